"""Helpers for the tests of the command and of schedulers."""

import contextlib
import os
import shutil
from pathlib import Path

from harness import SOURCE, wait_until

SCHEDULER_EXAMPLES = SOURCE / "examples" / "schedulers"
LINES = SOURCE / "tests" / "jobs" / "lines.c"


def install_lines(box, name="sim"):
    """Copies the job in tests/jobs/lines.c to where a test may edit it."""
    shutil.copy(box.job("lines"), box.dir / name)
    return box.give(box.dir / name)


def count_lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def await_more_lines(path, process=None):
    count = count_lines(path)
    wait_until(lambda: count_lines(path) > count + 1, f"more lines in {path.name}", process)


def run_and_evict(box, *line, **options):
    """Returns what the job printed."""
    process = box.start("ckpt", "run", *line, **options)
    await_more_lines(process.stdout_path, process)
    return box.evict(process).stdout_text


def await_marker(process):
    """Returns, as soon as can be, once the command has begun to hold signals back for its job."""
    maps = Path(f"/proc/{process.pid}/maps")
    while "memfd:ckpt-job" not in maps.read_text():
        assert process.poll() is None, process.stderr_text


def assert_each_line_once(text):
    *numbers, last = text.splitlines()
    assert numbers
    assert (numbers, last) == ([str(n + 1) for n in range(len(numbers))], "done")


def state_of(pid):
    """The letter that ps shows, or None once the process has ended."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state in "ZX" else state


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(word) for path in lists for word in path.read_text().split()]
    return children + [further for child in children for further in descendants(child)]


def keeper_and_leader(supervisor):
    keeper = children_of(supervisor.pid)[-1]
    return keeper, children_of(keeper)[0]


def working_in(directory):
    """The processes whose current directory this is."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # Any process may end at any moment.
            if os.readlink(f"/proc/{pid}/cwd") == str(directory):
                found.append(int(pid))
    return found


def files_in(directory, records=False):
    """Unless asked, leaves out the directory of job records, which every job leaves."""
    return sorted(path.name for path in directory.iterdir() if records or path.name != ".ckpt-jobs")


def install_example(box, name):
    """Copies a file from examples/schedulers, with the job that it runs."""
    install_lines(box)
    return box.write(name, (SCHEDULER_EXAMPLES / name).read_text(), 0o755)
