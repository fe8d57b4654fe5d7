"""The journal is bounded, never fails a call of the job, and is trusted only for what it has."""

import os
import shutil
import signal
import subprocess

import pytest
from gated import GatedJob, displaced_bytes, tree_of
from harness import NOBODY, REFUSED, lacking, require, wait_until

SCRIPT = "seq 30000 >data; echo x >old; gate 1; seq 9 >data; rm old; echo a >>log; gate 2"


def epoch_of(box):
    (epoch,) = (box.dir / ".job.ckpt.journal").iterdir()
    return epoch


def flip_byte(path, offset):
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), offset)


DAMAGE = {
    "old bytes": (lambda epoch: flip_byte(epoch / "data", 70000), "/data' since"),
    "data file": (lambda epoch: (epoch / "data").unlink(), "/data' since"),
    "link": (lambda epoch: next(epoch.glob("[0-9]*")).unlink(), "/old' since"),
    "header": (lambda epoch: flip_byte(epoch / "log", 20), "is damaged"),
    "record": (
        lambda epoch: flip_byte(epoch / "log", (epoch / "log").read_bytes().index(b"/old")),
        "is damaged",
    ),
    "truncated": (lambda epoch: os.truncate(epoch / "log", 20000), "is damaged"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_journal_is_refused_before_any_file_is_touched(box, damage):
    job = GatedJob.shell(box, SCRIPT.replace("rm old", "rm -f old")).crash()
    spoil, cause = DAMAGE[damage]
    spoil(epoch_of(box))
    before = tree_of(box.dir, dates=True)
    assert cause in job.refusal()
    assert tree_of(box.dir, dates=True) == before
    assert "warning" in job.finish("--allow", "files")


def test_a_periodic_image_without_its_journal_resumes_with_a_warning(box):
    job = GatedJob.shell(box, "exec 3>out; gate 1; echo a >&3; echo a >>log; gate 2").crash()
    shutil.rmtree(box.dir / ".job.ckpt.journal")
    assert ".job.ckpt.journal' is missing" in job.finish()
    assert [(box.dir / name).read_text() for name in ("out", "log")] == ["a\n", "a\na\n"]


def test_a_renamed_image_finds_its_journal(box):
    job = GatedJob.shell(box, "gate 1; echo a >>log; gate 2").crash()
    (box.dir / "job.ckpt").rename(box.dir / "renamed.ckpt")
    resumed = box.run("ckpt", "restart", "renamed.ckpt", env=job.env)
    assert "away from its journal" in resumed.stderr_text
    assert (box.dir / "log").read_text() == "a\n"


def test_an_evicted_image_needs_no_journal(box):
    job = GatedJob.shell(box, "echo a >>log; gate 1; echo b >>log; gate 2").evict()
    assert not (box.dir / ".job.ckpt.journal").exists()
    assert "warning" not in job.start().reach(2).kill().process.stderr_text
    job.open(2).finish()
    assert (box.dir / "log").read_text() == "a\nb\n"


@pytest.mark.parametrize("next_image", ["job.ckpt", "next.ckpt"])
@pytest.mark.parametrize("ending", ["crash", "eviction"])
def test_an_image_that_the_job_has_gone_on_from_warns(box, next_image, ending):
    job = GatedJob.shell(box, "gate 1; echo a >>log; gate 2").evict()
    box.give(shutil.copy(box.dir / "job.ckpt", box.dir / "old.ckpt"))
    job.process = box.start("ckpt", "restart", "--image", next_image, "job.ckpt")
    job.reach(2).save().kill() if ending == "crash" else box.evict(job.reach(2).process)
    job.open(2)
    older = "old.ckpt" if next_image == "job.ckpt" else "job.ckpt"
    assert "later changes to other files stay" in box.run("ckpt", "restart", older).stderr_text


def test_a_program_that_the_wrappers_miss_is_named_once_by_the_save_and_by_the_restart(box):
    static = f"{require('busybox')} true"
    script = f"{static}; gate 1; {static}; gate 2; {static}; gate 3"
    job = GatedJob.shell(box, script, options=["--no-trace"]).start()
    job.reach(1).save().open(1).reach(2).save().open(2).reach(3).kill().open(3)
    assert job.process.stderr_text.count("'busybox', whose changes to files ckpt cannot see") == 1
    assert "since its checkpoint the job has run 'busybox'" in job.finish()


@pytest.mark.parametrize("log_is_named", [True, False])
def test_own_takes_back_what_such_a_program_has_appended(box, log_is_named):
    script = f"echo a >log; gate 1; {require('busybox')} sh -c 'echo b >>log; : >later'; gate 2"
    options = ["--no-trace", "--own", "l*", *["--own", "log"] * log_is_named]
    messages = GatedJob.shell(box, script, options=options).crash().finish()
    assert (box.dir / "log").read_text() == ("a\nb\n" if log_is_named else "a\nb\nb\n")
    assert ("--own with its exact name" in messages) != log_is_named
    assert "later' did not exist at the checkpoint, and is left" in messages


def test_looking_a_library_up_is_no_unseen_change(box):
    job = GatedJob.python(box, "import ctypes.util as c; c.find_library('m'); gate(1)").evict()
    assert "warning" not in job.process.stderr_text


def test_without_its_journal_own_takes_back_only_what_the_job_has_marked(box):
    script = "echo a >mine; gate 1; echo b >>mine; gate 2"
    box.write("theirs", "a\n")
    job = GatedJob.shell(box, script, options=["--own", "*"]).crash()
    box.run("sh", "-c", "echo b >>theirs")
    shutil.rmtree(box.dir / ".job.ckpt.journal")
    assert "cannot tell who has written to it" in job.finish()
    assert [(box.dir / name).read_text() for name in ("mine", "theirs")] == ["a\nb\n"] * 2


def test_an_older_copy_of_an_evicted_image_takes_back_a_file_that_a_later_run_rewrote(box):
    job = GatedJob.shell(box, "echo old >f; exec 3<>f; gate 1; echo new >&3; gate 2").evict()
    older = (box.dir / "job.ckpt").read_bytes()
    box.evict(job.start().reach(2).process)
    box.write("job.ckpt", older, mode=0o600)
    job.open(2).finish()
    assert displaced_bytes(box) == [b"new\n"]


@pytest.mark.parametrize(
    ("force", "warning"),
    [("no-shared-mappings", "runs without a journal"), ("no-stdio-hooks", "ckpt cannot see")],
)
def test_a_host_on_which_the_journal_cannot_work_is_named(box, force, warning):
    job = GatedJob.shell(box, "exec 3>out; gate 1; echo a >&3; gate 2")
    job.env["CKPT_FORCE"] = force
    assert warning in job.crash().process.stderr_text
    job.finish()
    assert (box.dir / "out").read_text() == "a\n"


@pytest.mark.parametrize("existed", [True, False])
def test_a_shared_log_is_named_once_by_the_save(box, existed):
    job = GatedJob.shell(box, "for i in 1 2 3 4 5; do echo a >>log; gate $i; done")
    if existed:
        box.write("log", "")
    job.start()
    for gate in (1, 3) if existed else (1,):
        job.reach(gate)
        box.run("sh", "-c", "echo theirs >>log")
        job.open(gate).reach(gate + 1).save().open(gate + 1)
    job.open(3).open(4).open(5).process.expect(0)
    assert job.process.stderr_text.count("something else writes to") == 1


def test_a_full_log_brings_a_checkpoint_forward(box):
    script = """
gate(1)
for i in range(900): open(f"file{i}", "x").close(); os.unlink(f"file{i}")
gate(2)"""
    job = GatedJob.python(box, script)
    job.env["CKPT_FORCE"] = "small-journal"
    job.start().reach(1).save().open(1)
    wait_until(lambda: job.saves() > 1, "a second save", job.process)
    job.reach(2).kill().open(2).finish()
    assert tree_of(box.dir) == {}


class Disk:
    """An ext4 in a file, mounted in a private namespace. Jobs enter that namespace."""

    def __init__(self, box, size):
        if os.geteuid() != 0:
            lacking("root, to mount a file")
        self.box, self.file, self.holder = box, box.root / "ext4", None
        options = ["-q", "-b4096", "-m0", f"-Eroot_owner={NOBODY}:{NOBODY}"]
        subprocess.run([require("mkfs.ext4"), *options, self.file, size], check=True)
        self.mount()

    def mount(self):
        script = f"mount -o loop {self.file} {self.box.dir} && echo mounted && exec sleep 600"
        holder = self.box.start("unshare", "--mount", "sh", "-c", script, user=0, group=0)
        wait_until(lambda: holder.poll() is not None or holder.stdout_text, "the mount")
        if holder.poll() is not None:
            lacking("loop devices")
        self.holder = holder
        self.path = self.box.root / f"/proc/{holder.pid}/root{self.box.dir}"

    def start(self, job):
        user = [f"--setuid={NOBODY}", f"--setgid={NOBODY}"]
        enter = ["nsenter", "--mount", "--target", self.holder.pid, f"--wd={self.path}", *user]
        job.process = self.box.start(*enter, *job.line, env=job.env, user=0, group=0)
        return job

    def lose_power(self, job):
        """Keeps what has reached the device, and loses what is only in the page cache."""
        os.killpg(job.process.pid, signal.SIGSTOP)
        survivor = shutil.copy(self.file, self.file.with_name(f"{self.file.name}+"))
        job.kill()
        self.holder.kill()
        self.file = self.box.root / survivor
        self.mount()


def test_old_data_survives_the_loss_of_the_node(box):
    script = """seq 90000 >big; echo x >gone; echo a >>log; mkdir tree; echo y >tree/leaf; gate 1
    seq 7 >big; rm gone; echo b >>log; echo c >>new; mv tree moved; sync big log new .; gate 2"""
    disk, job = Disk(box, "64M"), GatedJob.shell(box, script)
    job.env["CKPT_FORCE"] = "another-boot"
    disk.start(job).reach(1).save()
    before = tree_of(disk.path)
    disk.lose_power(job.open(1).reach(2))
    assert (disk.path / "new").read_text() == "c\n"
    (job.gates / "1.open").unlink()
    disk.start(job)
    wait_until(lambda: "resumed" in job.process.stderr_text, "the restart", job.process)
    assert tree_of(disk.path) == before
    assert "warning" not in job.process.stderr_text


def test_an_image_survives_the_loss_of_the_node_with_its_closed_files(box):
    script = "mkdir out; for i in $(seq 99); do echo $i >out/$i; done; gate 1; cat out/* >all"
    disk, job = (
        Disk(box, "64M"),
        GatedJob.shell(box, script, image=box.mkdir(box.root / "safe") / "i"),
    )
    disk.lose_power(disk.start(job).reach(1).save())
    assert "resumed" in disk.start(job.open(1)).process.expect(0).stderr_text
    assert len((disk.path / "all").read_text().split()) == 99


FILL = "head -c {}M /dev/urandom >{}"


def test_the_journal_gives_its_space_to_the_job(box):
    script = f"{FILL.format(30, 'old')}; gate 1; rm old; {FILL.format(30, 'new')}; gate 2"
    disk, job = Disk(box, "64M"), GatedJob.shell(box, script, options=["--every", "never"])
    disk.start(job).reach(1).save()
    # No checkpoint can come to the journal's aid.
    (disk.path / "job.ckpt.partial").mkdir()
    job.open(1).reach(2).kill()
    assert (disk.path / "new").stat().st_size == 30 << 20
    assert "/old' since its checkpoint" in disk.start(job).process.expect(125).stderr_text


def test_a_file_too_large_for_the_journal_is_named_by_the_save_and_then_saved_early(box):
    script = f"{FILL.format(30, 'big')}; exec 3<>big; gate 1; {FILL.format(30, '&3')}; gate 2"
    disk, job = Disk(box, "64M"), GatedJob.shell(box, script)
    disk.start(job).reach(1).save()
    assert "the journal cannot hold all of" in job.process.stderr_text
    job.open(1).reach(2)
    wait_until(lambda: job.saves() > 1, "an early save", job.process)
    job.open(2).process.expect(0)


def test_a_file_that_cannot_be_examined_for_a_moment_is_not_taken_for_removed(box):
    box.write("data", "first\n")
    script = "mkdir ready; until [ -e go ]; do :; done; echo next >>data; mkdir -p wrote\n"
    script += "until [ -e proceed ]; do :; done"
    job = box.start("ckpt", "run", "--image", "job.ckpt", "sh", "-c", f"exec 3>>data; {script}")
    box.await_file("ready", job)
    box.run("ckpt", "save", job.pid)
    box.mkdir("go")
    box.await_file("wrote", job)
    job.kill()
    box.mkdir("proceed")
    strace = [require("strace"), "-f", "-o", "/dev/null", "-P", box.dir / "data"]
    failing = [*strace, "-e", "inject=newfstatat:error=EIO"]
    failed = box.run(*failing, "ckpt", "restart", "job.ckpt", status=REFUSED)
    assert "when its file system works" in failed.stderr_text
    assert "warning" not in box.restart().expect(0).stderr_text
    assert (box.dir / "data").read_text() == "first\nnext\n"
