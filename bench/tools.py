"""Starts, saves and restarts bench/workload.c under each checkpointer."""

import abc
import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

Command = Sequence[str | int | Path]
PATIENCE = 600


class ToolFailedError(Exception):
    pass


class Job(abc.ABC):
    """One job, in a directory of its own. Times are in seconds."""

    name: str

    def __init__(self, directory: Path, store: Path) -> None:
        self.directory, self.store = directory, store
        self.process: subprocess.Popen[bytes] | None = None

    @classmethod
    @abc.abstractmethod
    def available(cls) -> bool: ...

    @abc.abstractmethod
    def wrap(self, command: Command) -> Command:
        """The line that starts a program under this tool."""

    @abc.abstractmethod
    def checkpoint(self, and_exit: bool) -> None:
        """Returns when the image is on disk."""

    @abc.abstractmethod
    def restart_line(self) -> Command: ...

    @abc.abstractmethod
    def image_files(self) -> list[Path]: ...

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    def spawn(self, command: Command) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def run(self, *command: str | int | Path) -> str:
        words = [str(word) for word in command]
        done = subprocess.run(words, cwd=self.directory, capture_output=True, text=True)
        if done.returncode != 0:
            raise ToolFailedError(f"{' '.join(words)}: exit {done.returncode}\n{done.stderr}")
        return done.stdout

    def post(self, request: str) -> None:
        (self.directory / "request.new").write_text(request)
        (self.directory / "request.new").rename(self.directory / "request")

    def take_answer(self) -> float:
        answer, deadline = self.directory / "answer", time.monotonic() + PATIENCE
        while not answer.exists():
            if not self.process or self.process.poll() is not None or time.monotonic() > deadline:
                raise ToolFailedError(f"the job under {self.name} does not answer")
            time.sleep(0.01)
        value = float(answer.read_text())
        answer.unlink()
        return value

    def ask(self, request: str) -> float:
        self.post(request)
        return self.take_answer()

    def start(self, command: Command) -> None:
        self.process = self.spawn(self.wrap(command))
        self.ask("time")

    def save(self, and_exit: bool) -> float:
        start = time.time()
        self.checkpoint(and_exit)
        seconds = time.time() - start
        if and_exit and self.process:
            self.process.wait()
        return seconds

    def time_to_answer(self, command: Command) -> float:
        """From starting a command until the job's own code reads the clock."""
        self.post("time")
        start = time.time()
        self.process = self.spawn(command)
        return self.take_answer() - start

    def restart(self) -> float:
        return self.time_to_answer(self.restart_line())

    def image_size(self) -> int:
        return sum(path.stat().st_size for path in self.image_files())

    def remove_image(self) -> None:
        for path in self.image_files():
            path.unlink()
        os.sync()

    def stop(self) -> None:
        if self.process and self.process.poll() is None:
            self.post("exit")
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
            if self.process.poll() is None:
                os.killpg(self.pid, signal.SIGKILL)
            self.process.wait()


def sync_files(paths: list[Path]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


class Ckpt(Job):
    name = "ckpt"

    @classmethod
    def available(cls) -> bool:
        return True

    def wrap(self, command: Command) -> Command:
        return ["ckpt", "run", "--image", self.store / "job.ckpt", "--", *command]

    def checkpoint(self, and_exit: bool) -> None:
        self.run("ckpt", "save", *(["--exit"] if and_exit else []), self.pid)

    def restart_line(self) -> Command:
        return ["ckpt", "restart", self.store / "job.ckpt"]

    def image_files(self) -> list[Path]:
        return list(self.store.glob("job.ckpt"))


class LinkedCkpt(Ckpt):
    def wrap(self, command: Command) -> Command:
        self.program = command[0]
        return [*command, "-_ckpt", "job.ckpt"]

    def restart_line(self) -> Command:
        return [self.program, "-_restart", "job.ckpt"]


class Dmtcp(Job):
    name = "DMTCP"
    compression = "--gzip"
    coordinator = ("--new-coordinator", "--coord-port", "0", "--port-file", "port")

    @classmethod
    def available(cls) -> bool:
        return shutil.which("dmtcp_launch") is not None

    def wrap(self, command: Command) -> Command:
        return [
            "dmtcp_launch",
            *self.coordinator,
            "--ckptdir",
            self.store,
            self.compression,
            *command,
        ]

    def checkpoint(self, and_exit: bool) -> None:
        port = (self.directory / "port").read_text().strip()
        self.run("dmtcp_command", "--coord-port", port, "--bcheckpoint")
        sync_files(self.image_files())
        if and_exit:
            self.run("dmtcp_command", "--coord-port", port, "--quit")

    def restart_line(self) -> Command:
        return ["dmtcp_restart", *self.coordinator, *self.image_files()]

    def image_files(self) -> list[Path]:
        return list(self.store.glob("ckpt_*.dmtcp"))


class UncompressedDmtcp(Dmtcp):
    name = "DMTCP, no gzip"
    compression = "--no-gzip"


class Criu(Job):
    name = "CRIU"

    @classmethod
    def available(cls) -> bool:
        return shutil.which("criu") is not None and os.geteuid() == 0

    def wrap(self, command: Command) -> Command:
        return command

    def start(self, command: Command) -> None:
        super().start(command)
        self.job_pid = self.pid  # After a restart, `pid` is criu's own.

    def checkpoint(self, and_exit: bool) -> None:
        staying = [] if and_exit else ["--leave-running"]
        self.run("criu", "dump", "--tree", self.job_pid, "--images-dir", self.store, *staying)
        sync_files(self.image_files())

    def restart_line(self) -> Command:
        return ["criu", "restore", "--images-dir", self.store]

    def image_files(self) -> list[Path]:
        return list(self.store.glob("*.img"))


TOOLS: list[type[Job]] = [Ckpt, Dmtcp, UncompressedDmtcp, Criu]
