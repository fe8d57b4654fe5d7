"""An OpenPBS or a Torque of one node, in namespaces of its own.

Both have paths, ports and sockets compiled in, and daemons that detach. So the node has its own
/etc, /run, /tmp and /var/spool, and its own process ids: when its first process ends, all do.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import NOBODY, lacking, require
from launching import SCHEDULER_EXAMPLES
from slurm_pool import poll_until

HOST = "node"
# OpenPBS ignores 127.0.0.0/8. This address is on the namespace's loopback device.
ADDRESS = "192.0.2.1"
RUNNING = "42"  # A job's substate, in both systems.
SET_UP = f"""
set -e
root=$1 prefix=$2
hostname {HOST}
ip address add {ADDRESS}/32 dev lo
mount -t overlay -o "lowerdir=$root/etc:/etc" overlay /etc
mount -t tmpfs -o mode=755 tmpfs /run
mount --bind "$root/spool" /var/spool
for shared in "$root" "$prefix"; do
  mkdir -p "$root/tmp/${{shared#/tmp/}}"
  mount --bind "$shared" "$root/tmp/${{shared#/tmp/}}"
done
mount --rbind "$root/tmp" /tmp
echo up
# The shell stays, to collect the daemons that end.
cat
exit
"""
TORQUE_DIRECTORIES = """
aux checkpoint job_logs mom_logs mom_priv/jobs sched_logs sched_priv server_logs spool undelivered
server_priv/accounting server_priv/acl_groups server_priv/acl_hosts server_priv/acl_svr
server_priv/acl_users server_priv/arrays server_priv/bad_job_state server_priv/credentials
server_priv/disallowed_types server_priv/hostlist server_priv/jobs server_priv/node_usage
server_priv/queues
"""


def installation_of(daemon):
    """The two systems share most names, so each is found by a daemon that only it has."""
    path = shutil.which(daemon) or lacking(daemon, allowed_in_ci=True)
    return Path(path).resolve().parents[1]


def documented_configuration(system):
    """The lines for mom_priv/config that the manual gives."""
    manual = (SCHEDULER_EXAMPLES.parents[1] / "docs" / "schedulers.md").read_text()
    return re.search(rf"```\n# {system}\n(.*?)```", manual, re.DOTALL)[1]


def install_hooks(directory, ckpt, spool):
    """Copies the hooks and edits their settings, as an administrator would."""
    shutil.copytree(SCHEDULER_EXAMPLES / "pbs-hooks", directory)
    text = (directory / "common.sh").read_text()
    for name, value in {"ckpt": ckpt, "spool": spool}.items():
        text, count = re.subn(rf"(?m)^{name}=.*", f"{name}={value}", text)
        assert count == 1
    (directory / "common.sh").write_text(text)
    spool.mkdir()
    spool.chmod(0o1777)
    return directory


class PbsPool:
    """`root` and the installed ckpt in `prefix` have the same paths on the node as outside."""

    def __init__(self, root, prefix, network):
        self.root, self.prefix, self.network, self.holder = root, prefix, network, None
        self.installation = installation_of(self.own_daemon)
        self.hooks, self.images = root / "hooks", root / "images"
        directories = [self.installation / "bin", self.installation / "sbin", prefix / "bin"]
        self.path = ":".join(map(str, directories)) + ":/usr/bin:/bin:/usr/sbin:/sbin"

    def start(self):
        for name in ["etc", "spool", "tmp", "home"]:
            (self.root / name).mkdir()
        (self.root / "tmp").chmod(0o1777)
        os.chown(self.root / "home", NOBODY, NOBODY)
        install_hooks(self.hooks, self.prefix / "bin" / "ckpt", self.images)
        for name, text in self.files_in_etc().items():
            (self.root / "etc" / name).write_text(text)
        namespaces = ["--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc"]
        script = ["bash", "-c", SET_UP, "set-up", self.root, self.prefix]
        self.holder = subprocess.Popen(
            [*self.network.enter(), require("unshare"), *namespaces, *script],
            env={"PATH": self.path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if self.holder.stdout.readline() != b"up\n":
            lacking("mount and pid namespaces with overlayfs", allowed_in_ci=True)
        self.start_daemons()
        poll_until(lambda: "state = free" in self.command("pbsnodes", "-a"), "the node")

    def files_in_etc(self):
        """A job's user needs a home and a shell."""
        users = Path("/etc/passwd").read_text().splitlines()
        users = [line for line in users if line.split(":")[2] != str(NOBODY)]
        users.append(f"nobody:x:{NOBODY}:{NOBODY}::{self.root}/home:/bin/bash")
        return {
            "passwd": "\n".join(users) + "\n",
            "hosts": f"127.0.0.1 localhost\n{ADDRESS} {HOST}\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
            "profile": f"export PATH={self.path}\n",
        }

    def mom_configuration(self):
        hooks = documented_configuration(type(self).__name__)
        return hooks.replace("/opt/ckpt-hooks", str(self.hooks)) + "$usecp *:/ /\n"

    def command(self, *words, user=0, cwd="/", check=True):
        """Runs a command on the node, and returns what it printed."""
        kinds = {"net": "net", "mount": "mnt", "uts": "uts", "ipc": "ipc"}
        kinds["pid"] = "pid_for_children"
        enter = [f"--{kind}=/proc/{self.holder.pid}/ns/{name}" for kind, name in kinds.items()]
        identity = [f"--setuid={user}", f"--setgid={user}"]
        line = [self.network.nsenter, *enter, *identity, "env", "-C", cwd, *words]
        # A daemon may keep the command's output open, so that cannot be a pipe.
        with open(os.memfd_create("output"), "r+") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            status = subprocess.call(line, env={"PATH": self.path}, timeout=120, **streams)
            output.seek(0)
            text = output.read()
        assert status == 0 or not check, f"{words}: exit {status}\n{text}"
        return text

    def configure(self, *directives):
        for directive in directives:
            self.command("qmgr", "-c", directive)

    def as_user(self, box, *words):
        return self.command(*words, user=NOBODY, cwd=box.dir).strip()

    def field(self, job, name):
        found = re.search(rf"(?im)^\s*{name} = (.*)", self.command(*self.show_job, job))
        return found and found[1]

    def await_state(self, job, state):
        poll_until(lambda: self.field(job, "job_state") == state, f"job {job} to be in {state}")

    def await_running(self, job):
        """While a job is still starting, OpenPBS shows it as R, but holds it without a save."""
        poll_until(lambda: self.field(job, "substate") == RUNNING, f"job {job} to run")

    def acknowledge_restart(self, job):
        """Whatever the server needs before it will save a resumed job again."""

    def stop(self):
        if self.holder:
            self.holder.communicate()


class OpenPBS(PbsPool):
    own_daemon = "pbs_comm"
    show_job = ("qstat", "-fx")
    finished = "F"
    checkpoint_options = ()

    def files_in_etc(self):
        settings = {"EXEC": self.installation, "HOME": "/var/spool/pbs", "TMPDIR": "/tmp"}
        settings |= {f"START_{daemon}": 1 for daemon in ["SERVER", "SCHED", "COMM", "MOM"]}
        settings["SERVER"] = HOST
        text = "".join(f"PBS_{name}={value}\n" for name, value in settings.items())
        return {**super().files_in_etc(), "pbs.conf": text}

    def acknowledge_restart(self, job):
        """The node never reports a resumed job's session, so the server takes it to be starting."""
        for name in ["suspend", "resume"]:
            self.command("qsig", "-s", name, job)

    def start_daemons(self):
        # A user's commands authenticate through pbs_iff, which `make install` leaves unprivileged.
        helper = self.installation / "sbin" / "pbs_iff"
        self.command("install", "-m4755", helper, "/run/pbs_iff")
        self.command("mount", "--bind", "/run/pbs_iff", helper)
        self.command("install", "-d", "-opostgres", "/run/postgresql")
        self.command(self.installation / "libexec" / "pbs_habitat")
        home = self.root / "spool" / "pbs"
        (home / "mom_priv" / "config").write_text(self.mom_configuration())
        for daemon in ["pbs_comm", "pbs_mom", "pbs_sched", "pbs_server"]:
            self.command(daemon)
        poll_until(lambda: "Active" in self.command("qstat", "-B", check=False), "the server")
        self.configure(
            f"set node {HOST} resources_available.ncpus = 16",
            "set server job_history_enable = true",
            "set server scheduler_iteration = 2",
        )


class Torque(PbsPool):
    own_daemon = "trqauthd"
    show_job = ("qstat", "-f")
    finished = "C"
    checkpoint_options = ("-c", "enabled")

    def start_daemons(self):
        home = self.root / "spool" / "torque"
        for name in TORQUE_DIRECTORIES.split():
            (home / name).mkdir(parents=True)
        for name in ["spool", "checkpoint", "undelivered"]:
            (home / name).chmod(0o1777)
        for name, text in {
            "server_name": f"{HOST}\n",
            "pbs_environment": "PATH=/bin:/usr/bin\n",
            "mom_priv/config": self.mom_configuration() + "$status_update_time 2\n",
            "sched_priv/sched_config": "",
            "sched_priv/resource_group": "",
        }.items():
            (home / name).write_text(text)
        self.command("trqauthd")
        self.command("pbs_server", "-f", "-t", "create")
        poll_until(lambda: "Max" in self.command("qstat", "-B", check=False), "the server")
        self.configure(
            "create queue batch queue_type = execution, enabled = true, started = true",
            "set server default_queue = batch, keep_completed = 600",
            "set server scheduling = true, scheduler_iteration = 2",
            "set server checkpoint_dir = /var/spool/torque/checkpoint",
            f"create node {HOST} np = 16",
        )
        self.command("pbs_mom")
        self.command("pbs_sched")
