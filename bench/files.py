"""What the journal costs a job. The job is saved first, since only then does it keep old data."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from experiments import Figure, Setup, ratio
from tools import Command, Job

SOURCE = Path(__file__).resolve().parents[1]
CALLS = (
    ("open", "Open a file to read, and close it", 1.03),
    ("read", "Read 4 KiB", 1.03),
    ("write", "Write 4 KiB to a new file", 1.03),
    ("append", "Open a file, append a line and close it", None),
    ("create", "Create, write and delete a small file", 1.6),
)
# Small C programs, so that starting processes and making files count for more than in most builds.
TARGETS = ("job_lines", "job_churn", "job_pipes", "job_events", "job_ipc", "job_threads")


def after_a_checkpoint(job: Job, command: Command) -> Command:
    return job.wrap(["sh", "-c", 'ckpt save $$ && exec "$@"', "-", *command])


def file_calls(setup: Setup) -> Iterator[Figure]:
    program = setup.workload.with_name("file_workload")
    for kind, name, target in CALLS:
        for _ in range(setup.runs):
            # The host's speed drifts by more than the targets allow, so the two take turns.
            native = wrapped = math.inf
            for _ in range(3):
                with setup.fresh_job() as job:
                    native = min(native, float(job.run(program, kind)))
                with setup.fresh_job() as job:
                    line = after_a_checkpoint(job, [program, kind])
                    wrapped = min(wrapped, float(job.run(*line)))
            yield ratio(name, wrapped, native, target)


REWRITE = """
import os, time
start = time.monotonic()
for name in os.listdir("old"):
    with open("old/" + name, "w") as file:
        file.write("new")
print(time.monotonic() - start)
"""


def old_files(setup: Setup) -> Iterator[Figure]:
    """The first change to a file from before the checkpoint, which syncs its old bytes."""
    count = 200

    def seconds_of(wrapped: bool) -> float:
        with setup.fresh_job() as job:
            (job.directory / "old").mkdir()
            for number in range(count):
                (job.directory / "old" / str(number)).write_bytes(b"old" * 1000)
            os.sync()
            line: Command = [sys.executable, "-c", REWRITE]
            return float(job.run(*(after_a_checkpoint(job, line) if wrapped else line))) / count

    for _ in range(setup.runs):
        yield ratio("First rewrite of a small old file", seconds_of(True), seconds_of(False), None)


def make(setup: Setup) -> Iterator[Figure]:
    """Builds some of this project's own programs, each time after `make clean`."""
    with setup.fresh_job() as job:
        job.run("cmake", "-S", SOURCE, "-B", ".", "-GUnix Makefiles", "-DCKPT_BUILD_TESTS=ON")
        timed = ["sh", "-c", 'date +%s.%N; make "$@" >/dev/null && date +%s.%N', "-", *TARGETS]

        def seconds_of(line: Command) -> float:
            job.run("make", "clean")
            start, end = map(float, job.run(*line).split())
            return end - start

        seconds_of(timed)
        for _ in range(setup.runs):
            turns = [
                (seconds_of(timed), seconds_of(after_a_checkpoint(job, timed))) for _ in range(3)
            ]
            native, wrapped = (min(times) for times in zip(*turns, strict=True))
            yield ratio("make of a real project", wrapped, native, 1.05)
