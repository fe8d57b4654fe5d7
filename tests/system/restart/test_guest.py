"""Moves jobs to a second host and back: a QEMU guest with another kernel, vDSO, CPU and uptime.

The guest has no network. It boots once for each kind of CPU."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import public_directory
from harness import AS_USER, EVICTED, PROGRAMS, SOURCE, WRONG_HOST, Sandbox, lacking, require

pytestmark = pytest.mark.xdist_group("guest")

KERNEL = Path(os.environ.get("TEST_GUEST_KERNEL", SOURCE / "build" / "guest" / "vmlinuz"))
RESUME = "ckpt restart job.ckpt"


def host_has(flag):
    return flag in Path("/proc/cpuinfo").read_text().split()


def start_line(box, scenario, *options):
    return ["ckpt", "run", "--image", "job.ckpt", *options, "--", str(box.job("hosts")), scenario]


def evict_after_lap(folder, box, *line):
    process = box.start(*line, cwd=folder)
    box.await_file(folder / "lap", process)
    process.send_signal(signal.SIGTERM)
    process.expect(EVICTED)


def copy_into(root, path):
    target = root / Path(path).relative_to("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if Path(path).is_dir() else shutil.copy)(path, target)


def make_initramfs(box):
    """The product, the libraries that it needs and the jobs' folders, at their paths here."""
    root = box.root / "guest"
    for folder in ["bin", "dev", "etc", "proc", "sys", "tmp", "usr/lib"]:
        (root / folder).mkdir(parents=True)
    (root / "lib").symlink_to("usr/lib")
    busybox = require("busybox")
    programs = [box.ckpt, box.job("hosts")]
    listing = subprocess.run(["ldd", busybox, *programs], capture_output=True, text=True).stdout
    libraries = set(re.findall(r"(/\S+) \(0x", listing))
    for path in [*programs, *libraries, *(box.prefix / "lib").glob("libckpt.so*"), box.dir]:
        copy_into(root, path)
    shutil.copy(busybox, root / "bin" / "busybox")
    (root / "bin" / "sh").symlink_to("busybox")
    shutil.copy(PROGRAMS / "guest_init.sh", root / "init")
    user = AS_USER.get("user", os.getuid())
    (root / "etc" / "passwd").write_text(f"user:x:{user}:{user}::/tmp:/bin/sh\n")
    (root / "settings").write_text(f"WORK={box.dir}\nPREFIX={box.prefix}\n")
    (root / "init").chmod(0o755)
    (root / "tmp").chmod(0o1777)
    pack = f"find . | {require('cpio')} --quiet -o -H newc -R 0:0 >../initramfs"
    subprocess.run(pack, shell=True, cwd=root, check=True)
    return box.root / "initramfs"


def visit_guest(box, cpu, kernel_options=""):
    """Carries out the plans in the job's folders, and brings back what they leave."""
    disk = box.root / "disk"
    with open(disk, "wb") as file:
        file.truncate(256 << 20)
    console = subprocess.run(
        [
            *(require("qemu-system-x86_64"), "-nodefaults", "-nic", "none", "-no-reboot"),
            *("-accel", "tcg", "-cpu", cpu, "-m", "1G", "-display", "none", "-serial", "stdio"),
            *("-kernel", KERNEL, "-initrd", make_initramfs(box)),
            *("-append", f"console=ttyS0 quiet panic=-1 mitigations=off {kernel_options}"),
            *("-drive", f"file={disk},format=raw,if=none,id=disk"),
            *("-device", "nvme,serial=1,drive=disk"),
        ],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=400,
    )
    subprocess.run(["tar", "-xf", disk, "-C", box.dir], check=True)
    assert (box.dir / "kernel").exists(), (console.stdout + console.stderr).decode(errors="replace")


def plan(box, name, *lines, first_run=None):
    folder = box.mkdir(name)
    if first_run:
        evict_after_lap(folder, box, *first_run)
    box.write(f"{name}/plan", "".join(f"{line}\n" for line in lines))


@contextlib.contextmanager
def sandbox_for_trip(prefix):
    if not KERNEL.exists():
        lacking("a kernel for the guest, which scripts/test fetches")
    if not host_has("avx2"):
        lacking("a CPU that can stand in for a Haswell")
    box = Sandbox(public_directory(), prefix)
    try:
        yield box
    finally:
        box.close()
        shutil.rmtree(box.root, ignore_errors=True)


@pytest.fixture(scope="module")
def trip(prefix):
    """A sandbox whose folders have been to a Haswell and back."""
    with sandbox_for_trip(prefix) as box:
        portable = start_line(box, "with_avx", "--cpu", "x86-64-v3")
        for ids in ["keep", "new"]:
            plan(box, ids, f"lap ckpt restart --ids {ids} job.ckpt", first_run=portable)
        plan(box, "stays", f"mkdir proceed && {RESUME}", first_run=portable)
        plan(box, "native", f"lap {RESUME}", first_run=start_line(box, "with_sse"))
        unheld = start_line(box, "with_widest_registers", "--cpu", "x86-64-v3")
        allowed = "lap ckpt restart --allow cpu job.ckpt"
        plan(box, "unheld", f"lap {RESUME}", allowed, first_run=unheld)
        plan(box, "born_there", "lap " + " ".join(start_line(box, "with_avx")))
        visit_guest(box, "Haswell")
        yield box


def guest_log(trip, name, *statuses):
    log = (trip.dir / name / "log").read_text()
    assert (trip.dir / name / "statuses").read_text().split() == list(map(str, statuses)), log
    return log


def finish_here(trip, name, *options):
    folder = trip.dir / name
    (folder / "lap").rmdir()
    process = trip.start("ckpt", "restart", *options, "job.ckpt", cwd=folder)
    trip.await_file(folder / "lap", process)
    trip.mkdir(folder / "proceed")
    process.expect(0)
    assert (folder / "passed").exists()


@pytest.mark.parametrize("ids", ["keep", "new"])
def test_portable_job_goes_there_and_back(trip, ids):
    # The job holds its vector registers across a sleep of its own, made without libc.
    warnings = re.findall("warning.*", guest_log(trip, ids, EVICTED))
    assert [warning for warning in warnings if "EINTR" not in warning] == []
    finish_here(trip, ids, "--ids", ids)


def test_portable_job_finishes_there(trip):
    guest_log(trip, "stays", 0)
    assert (trip.dir / "stays" / "passed").exists()


def test_job_from_the_older_host_resumes_here(trip):
    guest_log(trip, "born_there", EVICTED)
    finish_here(trip, "born_there")


def test_native_job_is_refused_there_by_name(trip):
    if not host_has("adx"):
        lacking("a CPU newer than Haswell", allowed_in_ci=True)
    log = guest_log(trip, "native", WRONG_HOST)
    assert " adx" in log and " avx2" not in log and "--cpu x86-64-v3" in log
    assert (" avx512f" in log) == host_has("avx512f")


def test_job_that_went_beyond_its_level_is_refused_there_unless_allowed(trip):
    if not host_has("avx512f"):
        lacking("AVX-512", allowed_in_ci=True)
    assert "AVX-512" in guest_log(trip, "unheld", WRONG_HOST, EVICTED)


def test_job_visits_a_host_with_neither_xsave_nor_a_vdso(prefix):
    with sandbox_for_trip(prefix) as box:
        portable = start_line(box, "with_sse", "--cpu", "x86-64-v2")
        plan(box, "back", f"lap {RESUME}", first_run=portable)
        plan(box, "stays", f"mkdir proceed && {RESUME}", first_run=portable)
        visit_guest(box, "Nehalem", "vdso=0")
        guest_log(box, "stays", 0)
        assert (box.dir / "stays" / "passed").exists()
        guest_log(box, "back", EVICTED)
        finish_here(box, "back")
