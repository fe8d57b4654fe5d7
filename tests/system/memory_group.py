"""A memory control group below the tests' own, as a scheduler gives to a job."""

import contextlib
import os
import signal
import tempfile
from pathlib import Path

from harness import AS_USER, lacking, wait_until


def own_group():
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = {controllers: path for _, controllers, path in lines}
    if "memory" in paths:
        return Path("/sys/fs/cgroup/memory" + paths["memory"])
    return Path("/sys/fs/cgroup" + paths.get("", "/"))


def numbers_in(path):
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}


class MemoryGroup:
    def __enter__(self):
        try:
            self.path = Path(tempfile.mkdtemp(prefix="ckpt-test-", dir=own_group()))
        except OSError:
            lacking("a control group that the tests may divide", allowed_in_ci=True)
        self.path.chmod(0o755)
        self.is_version_1 = (self.path / "memory.limit_in_bytes").exists()
        if not self.is_version_1 and not (self.path / "memory.max").exists():
            self.path.rmdir()
            lacking("a memory controller that the tests may use", allowed_in_ci=True)
        (self.path / ("memory.swappiness" if self.is_version_1 else "memory.swap.max")).write_text(
            "0"
        )
        return self

    def __exit__(self, *_):
        def is_emptied():
            pids = (self.path / "cgroup.procs").read_text().split()
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            return not pids

        wait_until(is_emptied, "the end of the group's processes")
        self.path.rmdir()

    def options(self):
        """The options of Sandbox.start() that put a command into the group."""

        def enter():
            (self.path / "cgroup.procs").write_text("0")
            if AS_USER:
                os.setgroups([])
                os.setgid(AS_USER["group"])
                os.setuid(AS_USER["user"])

        return {"preexec_fn": enter, **dict.fromkeys(AS_USER)}

    def used(self):
        """The bytes in use, the kernel's included, without the page cache."""
        stat = numbers_in(self.path / "memory.stat")
        usage = self.path / ("memory.usage_in_bytes" if self.is_version_1 else "memory.current")
        return int(usage.read_text()) - stat["active_file"] - stat["inactive_file"]

    def limit(self, size):
        name = "memory.limit_in_bytes" if self.is_version_1 else "memory.max"
        (self.path / name).write_text(str(int(size)))

    def kills(self):
        events = self.path / ("memory.oom_control" if self.is_version_1 else "memory.events")
        return numbers_in(events)["oom_kill"]
