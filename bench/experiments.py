"""Each experiment yields one figure for each of its rows and runs."""

import contextlib
import math
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tools import Ckpt, Job, LinkedCkpt, ToolFailedError

MIB = 1 << 20
TMPFS = Path("/dev/shm")


@dataclass(frozen=True)
class Row:
    name: str
    unit: str  # "ratio", "percent", "ms", "MiB" or "count"
    target: float | None = None


@dataclass(frozen=True)
class Figure:
    row: Row
    value: float
    baseline: float | None = None  # The seconds that a ratio is of.


@dataclass(frozen=True)
class Setup:
    tool: type[Job]
    workload: Path
    directory: Path
    size: int
    runs: int
    store: Path | None = None  # For images, if they are not to be in the job's directory.

    @contextlib.contextmanager
    def fresh_job(self) -> Iterator[Job]:
        with tempfile.TemporaryDirectory(prefix="ckpt-bench-", dir=self.directory) as directory:
            job = self.tool(Path(directory), self.store or Path(directory))
            try:
                yield job
            finally:
                job.stop()
                job.remove_image()

    @contextlib.contextmanager
    def running(self, kind: str, size: int | None = None) -> Iterator[Job]:
        with self.fresh_job() as job:
            job.start([self.workload, "job", kind, size or self.size])
            yield job


def ratio(name: str, seconds: float, baseline: float, target: float | None) -> Figure:
    return Figure(Row(name, "ratio", target), seconds / baseline, baseline)


def drop_from_cache(paths: list[Path]) -> None:
    for path in paths:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def meminfo() -> dict[str, int]:
    lines = Path("/proc/meminfo").read_text().splitlines()
    return {line.split(":")[0]: int(line.split()[1]) * 1024 for line in lines}


def fits_in_cache(size: int) -> bool:
    """The heap, the plain file and the image, with room to spare."""
    return 3.5 * size < meminfo()["MemTotal"]


def evict_and_restart(
    setup: Setup,
    kind: str,
    label: str,
    targets: tuple[float | None, float | None, float | None] = (None, None, None),
    cold: bool = False,
) -> Iterator[Figure]:
    """A full save and a restart, each beside plain I/O of the same heap."""
    if not cold and not fits_in_cache(setup.size):
        cold, targets = True, (targets[0], None, targets[2])
    with setup.running(kind) as job:
        plain, expected = job.store / "plain", job.ask("sum")
        for _ in range(setup.runs):
            job.remove_image()
            writing = job.ask(f"write {plain}")
            if cold:
                drop_from_cache([plain])
            yield ratio(f"Evict {label}", job.save(and_exit=True), writing, targets[0])
            drop_from_cache(job.image_files() if cold else [])
            reading = float(job.run(setup.workload, "read", plain))
            name = f"Restart {label}{', not cached' if cold else ''}"
            yield ratio(name, job.restart(), reading, targets[1])
            plain.unlink()
            yield Figure(
                Row(f"Size of {label}", "ratio", targets[2]), job.image_size() / setup.size
            )
            if job.ask("sum") != expected:
                raise ToolFailedError("the heap has changed across a restart")


def on_tmpfs(setup: Setup) -> Iterator[Figure]:
    # The plain file, the image and the heap are all in memory at once.
    if 4 * setup.size < min(meminfo()["MemAvailable"], shutil.disk_usage(TMPFS).free):
        yield from evict_and_restart(replace(setup, directory=TMPFS), "doubles", "doubles, tmpfs")


def cold_restart(setup: Setup) -> Iterator[Figure]:
    if not fits_in_cache(setup.size):  # Then every restart is cold.
        return
    for kind, label, target in (("random", "random bytes", 0.9), ("doubles", "doubles", 0.6)):
        figures = evict_and_restart(setup, kind, label, (None, target, None), cold=True)
        yield from (figure for figure in figures if figure.row.name.startswith("Restart"))


def save_and_go_on(setup: Setup) -> Iterator[Figure]:
    for _ in range(setup.runs):
        # A new job each time: a restarted one has huge pages, which make its pause shorter.
        with setup.running("random") as job:
            forking = job.ask("fork")
            first = job.save(and_exit=False)
            pause = job.ask("pause")
            yield Figure(
                Row("Pause in a save that goes on", "percent", 3), 100 * pause / first, first
            )
            yield ratio("That pause, to a bare fork", pause, forking, None)
            job.ask("change")
            yield ratio("Second save, 1% changed", job.save(and_exit=False), first, 0.03)
            job.ask("change")
            yield ratio("Third save, an eviction", job.save(and_exit=True), first, None)


def most_dirty_cache_during(action: Callable[[], object]) -> int:
    samples, done = [meminfo()], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            samples.append(meminfo())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        action()
    finally:
        done.set()
        watcher.join()
    dirty = [sample["Dirty"] + sample["Writeback"] for sample in samples]
    return max(dirty) - dirty[0]


def memory(setup: Setup) -> Iterator[Figure]:
    """The worst of a full save, an incremental one and a restart, once: it hardly varies."""
    with setup.running("doubles") as job:
        os.sync()
        own = job.ask("peak")
        dirty = most_dirty_cache_during(lambda: job.save(and_exit=False))
        # A writer counts once it has been reaped, which the next save waits for.
        for _ in range(2):
            job.ask("change")
            job.save(and_exit=False)
        saving = job.ask("peak")
        job.save(and_exit=True)
        job.restart()
        restarting = job.ask("peak")
    bound = 64 + setup.size / MIB / 1000
    yield Figure(Row("Extra memory in a save", "MiB", bound), (saving - own) / MIB)
    yield Figure(Row("Extra memory in a restart", "MiB", bound), (restarting - own) / MIB)
    yield Figure(Row("Dirty page cache in a save", "MiB"), dirty / MIB)


def round_trips(job: Job, label: str, count: int, target: float | None) -> Iterator[Figure]:
    for _ in range(count):
        yield Figure(Row(f"Evict {label}", "ms"), 1000 * job.save(and_exit=True))
        yield Figure(Row(f"Restart {label}", "ms", target), 1000 * job.restart())


def tiny_job(setup: Setup) -> Iterator[Figure]:
    count, tiny = 5 * setup.runs, 4096
    with setup.running("random", tiny) as job:
        yield from round_trips(job, "a tiny job", count, 5)
    if setup.tool is not Ckpt:
        return
    linked = replace(setup, tool=LinkedCkpt, workload=setup.workload.with_name("linked_workload"))
    with linked.running("random", tiny) as job:
        yield from round_trips(job, "a tiny linked job", count, 5)
    for _ in range(count):
        with setup.fresh_job() as job:
            seconds = job.time_to_answer([setup.workload, "job", "random", tiny])
        yield Figure(Row("Start that program without ckpt", "ms"), 1000 * seconds)


def scale(setup: Setup) -> Iterator[Figure]:
    """Ten times as many should take at most ten times as long."""
    for kind, count in (("reserved", 1024), ("mappings", 30_000), ("descriptors", 10_000)):
        for number in (count // 10, count):
            label = f"{number:,} {'GiB reserved' if kind == 'reserved' else kind}"
            with setup.running(kind, number) as job:
                yield from round_trips(job, label, setup.runs, None)


def call_overhead(setup: Setup) -> Iterator[Figure]:
    for calls, name in (("malloc", "malloc and free"), ("open", "open and close")):
        for _ in range(setup.runs):
            # The host's speed drifts by more than the target allows, so the two take turns.
            native = wrapped = math.inf
            for _ in range(5):
                with setup.fresh_job() as job:
                    native = min(native, float(job.run(setup.workload, calls)))
                    wrapped = min(wrapped, float(job.run(*job.wrap([setup.workload, calls]))))
            yield ratio(name, wrapped, native, 1.02)
