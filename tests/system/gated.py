"""Jobs that stop at gates, so that a test decides what happens between a checkpoint and a crash.

A job calls `gate N`, which prints a line and waits. Neither step changes a file that the journal
would take back. The job also calls `gate 0` first, which shows a run that has started over."""

import os
import signal
import stat

from harness import EVICTED, PYTHON, wait_until
from launching import keeper_and_leader

GATE = """#!/bin/sh
echo "at gate $1" >&2
until [ "$1" = 0 ] || [ -e "${0%/*}/$1.open" ]; do sleep 0.005; done
"""
PYTHON_HEAD = "import os\ndef gate(n): os.system(f'gate {n}')\ngate(0)\n"


class GatedJob:
    def __init__(self, box, *command, options=(), name="job", image=None):
        self.box, self.process, self.launcher = box, None, []
        self.gates = box.mkdir(box.root / f"{name}-gates")
        box.write(self.gates / "gate", GATE, 0o755)
        self.image = image or f"{name}.ckpt"
        self.line = ["ckpt", "run", "--image", self.image, *options, "--", *command]
        self.env = {"PATH": f"{self.gates}:{box.env['PATH']}"}

    @classmethod
    def shell(cls, box, script, **options):
        return cls(box, "bash", "-ec", f"gate 0\n{script}", **options)

    @classmethod
    def python(cls, box, script, **options):
        return cls(box, PYTHON, "-c", PYTHON_HEAD + script, **options)

    def start(self, *extra_options, **options):
        line = [*self.launcher, *self.line[:2], *extra_options, *self.line[2:]]
        self.process = self.box.start(*line, env=self.env, **options)
        return self

    def reach(self, gate):
        arrived = f"at gate {gate}\n"
        wait_until(lambda: arrived in self.process.stderr_text, arrived, self.process)
        return self

    def open(self, gate):
        (self.gates / f"{gate}.open").touch()
        return self

    def save(self):
        """By a signal, which also reaches a job in another network namespace."""
        saves = self.saves()
        self.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: self.saves() > saves, "the save", self.process)
        return self

    def saves(self):
        return self.process.stderr_text.count("ckpt: saved ")

    def leader(self):
        return keeper_and_leader(self.process)[1]

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.expect(-signal.SIGKILL)
        return self

    def evict(self):
        """Runs the job to gate 1, and evicts it there."""
        self.start().reach(1).process.terminate()
        self.process.expect(EVICTED)
        return self.open(1)

    def crash(self):
        """Saves the job at gate 1, and lets it run on to gate 2, where it is killed."""
        return self.start().reach(1).save().open(1).reach(2).kill().open(2)

    def finish(self, *extra_options, **options):
        """Resumes the job and runs it to its end. Returns its messages."""
        messages = self.start(*extra_options, **options).process.expect(0).stderr_text
        assert "resumed" in messages
        assert "at gate 0" not in messages
        return messages

    def refusal(self, *extra_options):
        return self.start(*extra_options).process.expect(125).stderr_text

    def take_files_back(self, *extra_options):
        """Resumes the job at gate 1 and evicts it there, so that the files are as the restart left
        them. Returns its messages."""
        (self.gates / "1.open").unlink()
        self.start(*extra_options)
        wait_until(lambda: "resumed" in self.process.stderr_text, "the restart", self.process)
        return self.box.evict(self.process).stderr_text


def read_whatever_its_mode(path):
    if os.access(path, os.R_OK):
        return path.read_bytes()
    mode = path.stat().st_mode
    path.chmod(mode | stat.S_IRUSR)
    content = path.read_bytes()
    path.chmod(mode)
    return content


def tree_of(directory, dates=False):
    """What a user could see of a directory, but for ckpt's own files."""
    tree, inodes = {}, {}
    for path in sorted(directory.rglob("*")):
        name = str(path.relative_to(directory))
        if ".ckpt" in name:
            continue
        status = path.lstat()
        tree[name] = [stat.filemode(status.st_mode)]
        if path.is_symlink():
            tree[name].append(os.readlink(path))
        elif path.is_file():
            tree[name] += [read_whatever_its_mode(path), inodes.setdefault(status.st_ino, name)]
            tree[name] += [status.st_mtime_ns] * dates
    return tree


def displaced_bytes(box, image="job.ckpt"):
    return [path.read_bytes() for path in (box.dir / f"{image}.displaced").glob("*")]
