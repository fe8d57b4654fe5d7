"""Runs the installed product as an ordinary user would, in a directory of the test's own."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TEST_BUILD_DIR", SOURCE / "build")).resolve()
PROGRAMS = SOURCE / "tests/system/programs"
# Where the compiler and other programs are, if they come from conda-forge.
TOOLS = os.environ["TEST_TOOLS"] + ":" if "TEST_TOOLS" in os.environ else ""
PYTHON = shutil.which("python3", path=f"{TOOLS}/usr/bin")  # The one that jobs run.
EVICTED, WRONG_HOST, REFUSED = 85, 86, 125
PATIENCE = 60  # Seconds until a test gives up on something that should take a moment.
NOBODY = 65534
GLIBC = int(os.confstr("CS_GNU_LIBC_VERSION").split(".")[1])  # Such as 36 for 2.36.
AS_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


def repeats(usual, soak):
    """How often a stress test goes round: TEST_SOAK=1 asks for the long run."""
    return soak if os.environ.get("TEST_SOAK") else usual


def lacking(what, allowed_in_ci=False):
    """Skips a test for which this host lacks something. CI must have it."""
    if os.environ.get("CI") and not allowed_in_ci:
        pytest.fail(f"CI lacks {what}")
    pytest.skip(f"this host lacks {what}")


def require(program):
    return shutil.which(program) or lacking(program)


def require_module(box, name):
    if box.start(PYTHON, "-c", f"import {name}").wait() != 0:
        lacking(f"Python's {name}")


def scenarios(job):
    """The scenarios of a program in tests/jobs."""
    return subprocess.check_output([BUILD / "jobs" / job], text=True).split()


def wait_until(condition, what, process=None, patience=PATIENCE):
    """Fails at once if `process` ends first."""
    deadline = time.monotonic() + patience
    while not condition():
        if process and process.poll() is not None and not condition():
            pytest.fail(f"exit {process.returncode} before {what}:\n{process.stderr_text}")
        if time.monotonic() > deadline:
            pytest.fail(f"timed out waiting for {what}")
        time.sleep(0.002)


class Process(subprocess.Popen):
    """A started command. Unless the test chose otherwise, its output goes to files of its own."""

    def __init__(self, command, logs, **options):
        self.stdout_path, self.stderr_path = logs.with_suffix(".out"), logs.with_suffix(".err")
        with open(self.stdout_path, "ab") as out, open(self.stderr_path, "ab") as err:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            super().__init__(command, **{**defaults, **options})

    @property
    def stdout_text(self):
        return self.stdout_path.read_text(errors="replace")

    @property
    def stderr_text(self):
        return self.stderr_path.read_text(errors="replace")

    def expect(self, status, patience=PATIENCE):
        """Waits for the end, checks the exit status and returns the process."""
        wait_until(lambda: self.poll() is not None, f"the end of {self.args}", patience=patience)
        assert self.returncode == status, f"{self.args}: exit {self.returncode}\n{self.stderr_text}"
        return self


class Sandbox:
    """`dir` is the job's working directory, and `prefix` the installed tree."""

    def __init__(self, root, prefix):
        self.prefix, self.root = prefix, root
        self.ckpt = prefix / "bin" / "ckpt"
        self.dir = self.mkdir(root / "job")
        self.logs = self.mkdir(root / "logs")
        self.env = {
            "PATH": f"{prefix}/bin:{TOOLS}/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.mkdir(root / "home")),
            "LANG": "C.UTF-8",
            **{name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")},
        }
        self.started = []

    def job(self, name):
        """The path of a program built from tests/jobs."""
        return self.prefix / "jobs" / name

    def give(self, path):
        """Makes a file the job's user's."""
        if AS_USER:
            os.chown(path, NOBODY, NOBODY, follow_symlinks=False)
        return path

    def mkdir(self, name):
        path = name if isinstance(name, Path) else self.dir / name
        path.mkdir()
        return self.give(path)

    def write(self, name, content, mode=0o644):
        path = self.dir / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)
        return self.give(path)

    def start(self, *command, env=None, **options):
        """Starts a command in a session of its own. "ckpt" is on its PATH."""
        options = {"cwd": self.dir, "start_new_session": True, **AS_USER, **options}
        logs = self.logs / str(len(self.started))
        environment = {**self.env, **(env or {})}
        if always := os.environ.get("TEST_FORCE"):
            given = environment.get("CKPT_FORCE")
            environment["CKPT_FORCE"] = f"{given},{always}" if given else always
        process = Process([str(word) for word in command], logs, env=environment, **options)
        self.started.append(process)
        return process

    def run(self, *command, status=0, patience=PATIENCE, **options):
        return self.start(*command, **options).expect(status, patience)

    def await_file(self, name, process):
        wait_until((self.dir / name).exists, f"the file {name}", process)

    def evict(self, process):
        self.run("ckpt", "save", "--exit", process.pid)
        return process.expect(EVICTED)

    def start_scenario(self, job, scenario, *run_options, **options):
        """Starts a scenario under `ckpt run`, saving to job.ckpt, and waits until it is ready."""
        line = ["ckpt", "run", "--image", "job.ckpt", *run_options, "--", self.job(job), scenario]
        process = self.start(*line, **options)
        self.await_file("ready", process)
        return process

    def restart(self, *restart_options, **options):
        return self.start("ckpt", "restart", *restart_options, "job.ckpt", **options)

    def finish_scenario(self, process):
        self.mkdir("proceed")
        process.expect(0)
        assert (self.dir / "passed").exists()
        return process

    def check_scenario(self, job, scenario, env=None):
        """A save that goes on and two evictions must leave the scenario's state as it was."""
        process = self.start_scenario(job, scenario, env=env)
        self.run("ckpt", "save", process.pid)
        for _ in range(2):
            self.evict(process)
            process = self.restart(env=env)
        return self.finish_scenario(process)

    def close(self):
        for process in self.started:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
            process.wait()
