"""Damaged images, full disks and kills, for full saves, incremental saves and compaction."""

import contextlib
import ctypes
import os
import random
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest
from harness import EVICTED, NOBODY, REFUSED, lacking, repeats, require, wait_until

SAVES = ["full", "incremental", "patching", "compacting"]
APPENDING = {"incremental", "patching"}
WAYS = {"background": [], "evicting": ["--exit"]}
DIRECT = ["direct-io"]  # Writes pass the page cache.
HEADER_SIZE = 128
PATCH = 3


class Churn:
    """tests/jobs/churn.c, saved so that its next save is of the kind that names the scenario."""

    def __init__(self, box, saves, directory=None, force=""):
        self.box, self.saves = box, saves
        self.image = (directory or box.dir) / "job.ckpt"
        line = ["ckpt", "run", "--image", self.image, "--", box.job("churn"), saves]
        self.process = box.start(*line, env={"CKPT_FORCE": force})
        box.await_file("ready", self.process)
        self.save()
        if saves == "compacting":
            self.change()
            self.save()
            assert self.generation() == 2
        self.saved_rounds = self.rounds()
        self.change()

    def save(self, *options, status=0):
        return self.box.run("ckpt", "save", *options, self.process.pid, status=status)

    def change(self):
        mark = self.box.dir / "change"
        mark.mkdir()
        wait_until(lambda: not mark.exists(), "a change", self.process)

    def rounds(self):
        return (self.box.dir / "rounds").read_text().split()

    def generation(self):
        with open(self.image, "rb") as image:
            return struct.unpack_from("<Q", image.read(HEADER_SIZE), 16)[0]

    def save_as_named(self, *options):
        self.save(*options)
        assert self.generation() == (2 if self.saves in APPENDING else 1)
        codecs = [codec for _, _, codec in stored_blocks(self.image.read_bytes())]
        assert self.saves != "patching" or codecs.count(PATCH) > 200

    def members(self):
        """Every living process in the job's session."""
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            stat = Path(f"/proc/{pid}/stat")
            with contextlib.suppress(OSError):
                state, _, _, session = (
                    stat.read_text(errors="replace").rpartition(")")[2].split()[:4]
                )
                if int(session) == self.process.pid and state != "Z":
                    found.append(int(pid))
        return found

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        wait_until(lambda: not self.members(), "the end of the job's processes")

    def restart(self):
        self.process = self.box.start("ckpt", "restart", self.image)

    def finish(self):
        self.box.finish_scenario(self.process)


def snapshot_of(directory):
    return {
        path.name: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in directory.iterdir()
    }


def with_newer_version(image):
    library = ctypes.CDLL("libxxhash.so.0")

    class Hash(ctypes.Structure):
        _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]

    library.XXH3_128bits.restype = Hash
    header = image[:8] + struct.pack("<I", 3) + image[12 : HEADER_SIZE - 8]
    checksum = library.XXH3_128bits(header, ctypes.c_size_t(len(header))).low
    return header + struct.pack("<Q", checksum) + image[HEADER_SIZE:]


def flipped(image, position):
    damaged = bytearray(image)
    damaged[position] ^= 1 << position % 8
    return bytes(damaged)


def stored_blocks(image):
    """The position, size and codec of each block in use, by docs/image-format.md."""
    tables, contents, blocks = struct.unpack_from("<QII", image, 24)
    start = tables + 16 * contents
    return [struct.unpack_from("<QIH", image, start + 48 * block + 24) for block in range(blocks)]


@pytest.mark.parametrize("saves", SAVES)
def test_a_bad_image_is_refused_before_any_file_is_touched(box, saves):
    job = Churn(box, saves)
    job.save_as_named()
    saved_rounds = job.rounds()
    job.change()  # A restart would cut this round from the log.
    job.kill()
    image = job.image.read_bytes()
    blocks = stored_blocks(image)
    if saves not in APPENDING:
        assert (
            HEADER_SIZE + sum(size for _, size, _ in set(blocks))
            == struct.unpack("<Q", image[24:32])[0]
        )

    chance = random.Random(1)
    smallest = sorted(set(blocks), key=lambda block: block[1])[: repeats(8, 100)]
    chosen = smallest + chance.sample(blocks, repeats(8, 500)) + [blocks[0], blocks[-1]]
    positions = [9, 20, 100, len(image) - 1] + [
        at + chance.randrange(size) for at, size, _ in chosen
    ]
    faults = [(flipped, position, "damaged") for position in positions]
    faults += [(lambda i, n: i[:n], size, "truncated") for size in (0, 60, len(image) // 2, -1)]
    faults += [(lambda i, _: with_newer_version(i), 0, "has a newer format")]
    faults += [(lambda i, _: b"\x7fELF" + i[4:], 0, "not a ckpt image")]
    bad = box.mkdir(box.root / "elsewhere") / "bad.ckpt"
    job.image.rename(kept := bad.with_name("good.ckpt"))
    before = snapshot_of(box.dir)
    for spoil, argument, cause in faults:
        box.write(bad, spoil(image, argument), 0o600)
        assert cause in box.run("ckpt", "restart", bad, status=REFUSED).stderr_text, argument
        assert snapshot_of(box.dir) == before

    kept.rename(job.image)
    job.restart()
    job.finish()
    assert job.rounds() == saved_rounds


def test_what_is_not_a_file_is_refused_without_a_wait(box):
    os.mkfifo(box.dir / "fifo")
    for path in (box.give(box.dir / "fifo"), box.mkdir("directory")):
        refused = box.run("ckpt", "restart", path, status=REFUSED)
        assert "not a ckpt image" in refused.stderr_text


def expect_failures_to_lose_nothing(job, cause, mend):
    before, names = job.image.read_bytes(), sorted(os.listdir(job.image.parent))
    for options in WAYS.values():
        assert cause in job.save(*options, status=REFUSED).stderr_text
        assert job.image.read_bytes() == before
        assert sorted(os.listdir(job.image.parent)) == names
    mend()
    job.save_as_named("--exit")
    job.process.expect(EVICTED)
    job.restart()
    job.finish()


@pytest.fixture
def small_disk(box):
    """A tmpfs in a private mount namespace, reached through the process that is in it."""
    script = "mount -t tmpfs -o size=96m none disk && cd disk && mkdir ../mounted && exec sleep 600"
    box.mkdir("disk")
    holder = box.start(require("unshare"), "--map-root-user", "--mount", "sh", "-c", script)
    wait_until(lambda: holder.poll() is not None or (box.dir / "mounted").exists(), "the mount")
    if holder.poll() is not None:
        lacking("user namespaces")
    return Path(f"/proc/{holder.pid}/cwd")


@pytest.fixture
def small_ext4(box):
    """The same with a file system to which an eviction can write directly."""
    if os.geteuid() != 0:
        lacking("root, to mount a file")
    box.mkdir("disk")
    options = ["-q", "-b4096", "-m0", f"-Eroot_owner={NOBODY}:{NOBODY}"]
    subprocess.run([require("mkfs.ext4"), *options, box.dir / "ext4", "110M"], check=True)
    script = (
        f"mount -o loop ext4 disk && cd disk && exec setpriv --reuid={NOBODY} --regid={NOBODY} "
        "--clear-groups sh -c 'mkdir ../mounted && exec sleep 600'"
    )
    holder = box.start("unshare", "--mount", "sh", "-c", script, user=0, group=0)
    wait_until(lambda: holder.poll() is not None or (box.dir / "mounted").exists(), "the mount")
    if holder.poll() is not None:
        lacking("loop devices")
    return Path(f"/proc/{holder.pid}/cwd")


@pytest.mark.parametrize(
    "disk_fixture, force",
    [("small_disk", "")] + [("small_ext4", force) for force in ("frequent-syncs", *DIRECT)],
)
@pytest.mark.parametrize("saves", SAVES)
def test_a_full_disk_fails_the_save(box, request, disk_fixture, force, saves):
    directory = request.getfixturevalue(disk_fixture)
    job = Churn(box, saves, directory, force)
    disk = os.statvfs(directory)
    filler = directory / "filler"
    box.run("fallocate", "--length", disk.f_bavail * disk.f_bsize - 500_000, filler)
    expect_failures_to_lose_nothing(job, "No space left", lambda: box.run("rm", filler))


def test_appending_leaves_room_to_compact(box, small_disk):
    job = Churn(box, "incremental", small_disk)
    disk = os.statvfs(small_disk)
    room = job.image.stat().st_size * 5 // 4
    box.run("fallocate", "--length", disk.f_bavail * disk.f_bsize - room, small_disk / "filler")
    generations = []
    for _ in range(12):
        job.save()
        generations.append(job.generation())
        job.change()
    assert 1 in generations and 2 in generations
    job.finish()


def test_an_eviction_mends_damage_by_the_disk(box):
    job = Churn(box, "incremental")
    before = job.image.stat()
    damaged = flipped(job.image.read_bytes(), before.st_size // 2)
    job.image.write_bytes(damaged)
    os.utime(job.image, ns=(before.st_atime_ns, before.st_mtime_ns))
    job.save_as_named("--exit")
    job.process.expect(EVICTED)
    job.restart()
    job.finish()


@pytest.mark.parametrize("saves", SAVES)
def test_an_unwritable_directory_fails_the_save(box, saves):
    directory = box.mkdir("images")
    job = Churn(box, saves, directory)
    directory.chmod(0o555)
    expect_failures_to_lose_nothing(job, "Permission denied", lambda: directory.chmod(0o755))


@pytest.mark.parametrize("force", ["", *DIRECT])
@pytest.mark.parametrize("saves", SAVES)
def test_a_file_size_limit_fails_the_save(box, saves, force):
    job = Churn(box, saves, force=force)

    def limit(size):
        for pid in job.members():
            box.start("prlimit", f"--fsize={size}:", "--pid", pid).wait()

    limit(2_000_000)
    expect_failures_to_lose_nothing(job, "File too large", lambda: limit("unlimited"))


@pytest.mark.parametrize(
    "way, force", [(way, "") for way in WAYS] + [("evicting", force) for force in DIRECT]
)
@pytest.mark.parametrize("saves", SAVES)
def test_a_kill_at_any_moment_leaves_an_image_that_resumes(box, saves, way, force):
    job = Churn(box, saves, force=force)
    start = time.monotonic()
    job.save_as_named()
    duration = time.monotonic() - start
    chance = random.Random(2)
    for _ in range(repeats(10, 300)):
        # A kill may spoil the seal that incremental saves need, so a sound save comes first.
        job.change()
        job.save()
        job.change()
        latest = job.rounds()
        saver = box.start("ckpt", "save", *WAYS[way], job.process.pid)
        time.sleep(chance.uniform(0, 1.5 * duration))
        job.kill()
        wait_until(lambda saver=saver: saver.poll() is not None, "the end of ckpt save")
        job.restart()
        job.change()
        resumed_from = job.rounds()[:-1]
        assert resumed_from in ([latest] if saver.returncode == 0 else [latest, latest[:-1]])
    job.save()
    assert [path.name for path in box.dir.glob("*.partial")] == []
    job.finish()


@pytest.mark.parametrize("saves", SAVES)
def test_a_job_outlives_a_writer_that_is_killed(box, saves):
    job = Churn(box, saves)
    chance = random.Random(3)
    failures = 0
    while failures < repeats(4, 100):
        request = box.start("ckpt", "save", job.process.pid)
        while request.poll() is None and not job.image.with_suffix(".ckpt.partial").exists():
            time.sleep(0.0005)
        time.sleep(chance.uniform(0, 0.005))
        for pid in job.members():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text() == "ckpt-saver\n":
                    os.kill(pid, signal.SIGKILL)
        wait_until(lambda request=request: request.poll() is not None, "the end of ckpt save")
        assert request.returncode == 0 or "killed" in request.stderr_text
        failures += request.returncode != 0
        box.run("ckpt", "verify", job.image)
        job.change()
        job.save()
        job.change()
        assert len(box.started) < repeats(500, 10_000), "no kill has hit a save"
    box.evict(job.process)
    job.restart()
    job.finish()
