"""A job that is killed in the middle of a change to a file, and a restart that is killed in the
middle of undoing one, leave files that the next restart takes back exactly."""

import os
import random
import signal
import time

import pytest
from gated import GatedJob, tree_of
from harness import PATIENCE, REFUSED, lacking, repeats, require, wait_until

FILES = """
os.mkdir('dir', 0o750); os.symlink('file', 'symlink')
for name in 'file', 'other': open(name, 'w').write(name)
gate(1)
"""
CALLS = {
    "link": "os.link('file', 'new')",
    "linkat": "os.link('symlink', 'new', follow_symlinks=False)",
    "symlink": "os.symlink('file', 'new')",
    "mkdir": "os.mkdir('new')",
    "rename": "os.rename('file', 'other')",
    "unlink": "os.unlink('symlink')",
    "rmdir": "os.rmdir('dir')",
    "truncate": "os.truncate('file', 1)",
    "chmod": "os.chmod('dir', 0o700)",
}


@pytest.mark.parametrize("call", CALLS)
def test_the_job_may_be_killed_as_a_call_returns(box, call):
    job = GatedJob.python(box, FILES + CALLS[call]).start().reach(1).save()
    before = tree_of(box.dir)
    hold = [f"--trace={call}", f"--inject={call}:delay_exit=600s"]
    tracer = box.start(require("strace"), *hold, "-p", job.leader())
    wait_until(lambda: "attached" in tracer.stderr_text, "strace", tracer)
    job.open(1)
    wait_until(lambda: " = 0" in tracer.stderr_text, "the call", tracer)
    assert tree_of(box.dir) != before
    job.kill()
    tracer.kill()
    assert "warning" not in job.take_files_back()
    assert tree_of(box.dir) == before


# What a job does before and after its checkpoint. Each undo has several dependent steps.
HISTORIES = {
    "symbolic link": ("ln -s x a", "mv a b; mv b c; rm c"),
    "second name of a symbolic link": ("ln -s x a; ln -P a b", "mv a c; rm b"),
    "directory": ("mkdir a c; echo x >a/x", "chmod 700 a; mv a b; mv b c; rm -r c"),
    "directory made again": ("mkdir -m 750 a", "rmdir a; mkdir -m 700 a"),
    "rewritten after a rename": ("echo old >a", "echo x >>a; mv a b; echo new text >b"),
    "written through a new link": ("echo old >a", "ln a b; echo new >b; rm b"),
    "symbolic link to directory": ("mkdir v; echo x >v/y; ln -s v a", "rm a; cp -al v a"),
    "failed rename": ("echo x >a; mkdir -p b/b c", "rm a; mv -T c b || :; echo y >a"),
}


@pytest.mark.parametrize("history", HISTORIES)
def test_the_undo_may_be_killed_at_each_of_its_syncs(box, history):
    first, later = HISTORIES[history]
    job = GatedJob.shell(box, f"{first}; gate 1; {later}; gate 2").start().reach(1).save()
    before = tree_of(box.dir)
    job.open(1).reach(2).kill()
    for number in range(20):  # These take the inode numbers that the job has freed.
        box.write(f"{number}.ckpt", "")
    (job.gates / "1.open").unlink()
    kills = 0
    while True:
        # The undo syncs its changes with fsync, and then the record of its progress with fdatasync.
        call = ["fsync", "fdatasync"][kills % 2]
        inject = [f"--trace={call}", f"--inject={call}:signal=KILL"]
        job.launcher = [require("strace"), "-f", "-o", os.devnull, *inject]
        run = job.start().process
        wait_until(lambda run=run: run.poll() is not None or "resumed" in run.stderr_text, call)
        assert "warning" not in run.stderr_text
        if run.poll() is None:
            break
        kills += 1
        assert kills < 40, run.stderr_text
    os.killpg(run.pid, signal.SIGKILL)
    assert kills > 0
    assert tree_of(box.dir) == before
    if history == "second name of a symbolic link":
        assert (box.dir / "a").lstat().st_ino == (box.dir / "b").lstat().st_ino


def test_the_undo_may_be_killed_at_any_moment(box):
    script = """mkdir d; for i in $(seq 12); do seq $i 20000 >d/$i; done; gate 1
    for i in 1 2 3 4; do echo more >>d/$i; mv d/$i d/x; echo new >d/$i; mv d e
      rm e/1$((i % 3)) || :
      echo y >e/$((i + 4)); mv e/x e/moved$i; mv e d; done; gate 2"""
    job, chance = GatedJob.shell(box, script).start().reach(1).save(), random.Random(1)
    before = tree_of(box.dir, dates=True)
    for _ in range(repeats(3, 40)):
        job.open(1).reach(2).kill()
        (job.gates / "1.open").unlink()
        delay = 0
        while "resumed" not in job.start().process.stderr_text:
            time.sleep(delay := delay + chance.uniform(0, 0.004))
            if "resumed" in job.process.stderr_text:
                break
            assert "warning" not in job.kill().process.stderr_text
        assert "warning" not in job.process.stderr_text
        assert tree_of(box.dir, dates=True) == before


@pytest.mark.parametrize("store", ["pass", "time.sleep(0.02); mapped[0] = 65"])
def test_a_deleted_file_comes_back_after_a_save_that_has_failed(box, store):
    script = f"""import mmap, time
file = open("a", "wb+", 0); file.write(b"old"); gate(1)
mapped = mmap.mmap(file.fileno(), 0); os.unlink("a"); gate(2)
{store}; file.write(b"new text"); gate(3)"""
    job = GatedJob.python(box, script).start().reach(1).save()
    before = tree_of(box.dir)
    job.open(1).reach(2)
    # The save begins a new epoch, and then fails to give the image its name.
    renames = "rename,renameat,renameat2"
    inject = [f"--trace={renames}", f"--inject={renames}:error=EIO", "-P", box.dir / "job.ckpt"]
    tracer = box.start(require("strace"), "-f", *inject, "-p", job.leader())
    wait_until(lambda: "attached" in tracer.stderr_text, "strace", tracer)
    status = box.start("ckpt", "save", job.process.pid).wait(PATIENCE)
    tracer.terminate()
    tracer.wait()
    if "INJECTED" not in tracer.stderr_text:
        lacking("an strace whose -P matches the target of a rename")
    assert status == REFUSED
    job.open(2).reach(3).kill()
    assert len(list((box.dir / ".job.ckpt.journal").iterdir())) > 1
    assert "warning" not in job.take_files_back()
    assert tree_of(box.dir) == before


def test_a_killed_undo_goes_on_toward_an_older_image(box):
    script = "gate 1; ln -s x a; gate 2; rm a; gate 3"
    job = GatedJob.shell(box, script, options=["--keep", "2"])
    job.env["CKPT_FORCE"] = "no-links"
    job.start().reach(1).save()
    before = tree_of(box.dir)
    job.open(1).reach(2).save().open(2).reach(3).kill()
    for number in range(20):  # These take the inode number that the job has freed.
        box.write(f"{number}.ckpt", "")
    (job.gates / "1.open").unlink()
    # The restart is killed after its undo, as it begins the newest epoch again.
    newest = max(box.dir.glob(".job.ckpt.journal/*/log"), key=os.path.getmtime)
    inject = ["--trace=openat", "--inject=openat:signal=KILL", "-P", f"{newest}.new"]
    job.launcher = [require("strace"), "-f", "-o", os.devnull, *inject]
    assert job.start().process.wait(60) != 0
    assert (box.dir / "a").is_symlink()
    job.launcher = []
    os.truncate(box.dir / "job.ckpt", 1000)
    run = job.start().process
    wait_until(lambda: "resumed" in run.stderr_text, "the restart", run)
    assert tree_of(box.dir) == before


def test_inode_numbers_of_one_undo_do_not_mislead_the_next(box):
    script = "ln -s x a; gate 1; gate 2; mv a b; gate 3; rm b; gate 4"
    job = GatedJob.shell(box, script, options=["--keep", "2"])
    job.env["CKPT_FORCE"] = "no-links"
    job.start().reach(1).save().open(1).reach(2).save().open(2).open(3).reach(4).kill()
    for number in range(20):  # These take the inode number that the job has freed.
        box.write(f"{number}.ckpt", "")
    os.truncate(box.dir / "job.ckpt", 1000)
    (job.gates / "3.open").unlink()
    job.start().reach(3).kill()
    assert "stays as it is" not in job.take_files_back()
    assert list(tree_of(box.dir)) == ["a"]
