"""A network namespace with nothing but loopback, so that servers under test reach no other host."""

import os
import subprocess
from pathlib import Path

from harness import lacking, require, wait_until

# Slurm resolves no address, not even 127.0.0.1, while loopback has only that one.
SET_UP = 'set -e; "$0" link set lo up; "$0" address add 127.0.0.2/8 dev lo; echo up; exec cat'


class NetworkNamespace:
    """Lives until close(), or until the tests end. Making one takes root."""

    def __init__(self):
        if os.geteuid() != 0:
            lacking("root, to make a network namespace", allowed_in_ci=True)
        self.nsenter = require("nsenter")
        command = [require("unshare"), "--net", "sh", "-c", SET_UP, require("ip")]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if self.holder.stdout.readline() != b"up\n":
            self.close()
            lacking("network namespaces")

    def enter(self, user=None):
        """The words to put before a command that root starts. The command keeps the process id."""
        identity = [] if user is None else [f"--setuid={user}", f"--setgid={user}"]
        return [self.nsenter, f"--net=/proc/{self.holder.pid}/ns/net", *identity, "--"]

    def confine(self, box, user):
        """From now on the sandbox starts every command in here, as `user`."""
        start = box.start

        def start_inside(*command, **options):
            process = start(*self.enter(user), *command, **{**options, "user": 0})

            # Until nsenter has dropped root, the user could not ask the process for a checkpoint.
            def is_the_users():
                status = Path(f"/proc/{process.pid}/status").read_text(errors="replace")
                return f"\nUid:\t{user}\t" in status

            wait_until(lambda: process.poll() is not None or is_the_users(), "nsenter")
            return process

        box.start = start_inside
        return box

    def close(self):
        self.holder.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
