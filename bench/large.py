"""Jobs of many processes, and images on a slow shared file system."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from experiments import Figure, Row, Setup, evict_and_restart, ratio
from tools import Ckpt, Job, ToolFailedError

TREE_SIZES = (30, 300, 1000, 3000)
LARGEST_TREE_OF_PEERS = 1000


def descendants(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return [pid, *(found for child in children for found in descendants(child))]


def memory_of(job: Job) -> int:
    """The proportional set sizes and the page tables of all processes, the tool's own included."""
    return sum(
        int(line.split()[1])
        for pid in descendants(job.pid)
        for name in ("smaps_rollup", "status")
        for line in Path(f"/proc/{pid}/{name}").read_text().splitlines()
        if line.startswith(("Pss:", "VmPTE:"))
    )


def growth(label: str, job: Job, before: int, target: float) -> Figure:
    return Figure(Row(f"Memory of {label}, to before", "ratio", target), memory_of(job) / before)


def pool(setup: Setup) -> Iterator[Figure]:
    """A parent with eight forked readers, beside the same parent alone."""
    size = setup.size // 2
    with setup.running("random", size) as alone, setup.running("pool", size) as job:
        before = memory_of(job)
        for _ in range(setup.runs):
            times = []
            for each in (alone, job):
                each.remove_image()
                times.append((each.save(and_exit=True), each.restart()))
            yield ratio("Evict a pool, to its parent alone", times[1][0], times[0][0], None)
            yield ratio("Restart a pool, to its parent alone", times[1][1], times[0][1], 1)
            yield growth("a pool", job, before, 1.1)


def tree(setup: Setup) -> Iterator[Figure]:
    for count in TREE_SIZES:
        if setup.tool is not Ckpt and count > LARGEST_TREE_OF_PEERS:
            return
        label = f"{count:,} processes"
        with setup.running("processes", count) as job:
            before = memory_of(job)
            for _ in range(setup.runs):
                job.remove_image()
                yield Figure(Row(f"Evict {label}", "ms"), 1000 * job.save(and_exit=True))
                yield Figure(Row(f"Restart {label}", "ms"), 1000 * job.restart())
                yield growth(label, job, before, 1.15)


@contextlib.contextmanager
def mounted_store(program: Path, directory: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ckpt-bench-", dir=directory) as top:
        backing, store = Path(top, "backing"), Path(top, "store")
        backing.mkdir()
        store.mkdir()
        server = subprocess.Popen([program, backing, store])
        try:
            while not store.is_mount():
                if server.poll() is not None:
                    raise ToolFailedError("cannot mount a FUSE file system; leave slow-store out")
                time.sleep(0.01)
            yield store
        finally:
            server.terminate()
            server.wait()


def slow_store(setup: Setup) -> Iterator[Figure]:
    program = setup.workload.with_name("slow_store")
    if not program.exists():
        print("The slow store needs libfuse3 at build time", file=sys.stderr)
        return
    with mounted_store(program, setup.directory) as store:
        slow = replace(setup, store=store, size=setup.size // 4)
        for kind, label in (
            ("random", "random bytes"),
            ("doubles", "doubles"),
            ("objects", "small objects"),
        ):
            yield from evict_and_restart(slow, kind, f"{label}, slow store", cold=True)
