"""--keep N: each of the last N checkpoints can be resumed, with the files as they were then."""

import os
import shutil

import pytest
from file_steps import overwrite
from gated import GatedJob, tree_of
from harness import EVICTED, wait_until
from launching import files_in

# Each step appends, rewrites, creates, renames and deletes, also what earlier steps have made.
STEPS = """exec 7>>open.log; mkdir work0; echo 0 >work0/data
for n in 1 2 3 4 5; do
  echo $n >>closed.log; echo $n >&7; echo $n >state; mkdir work$n; echo $n >work$n/data
  mv work$((n - 1))/data old$n; rmdir work$((n - 1)); rm -f old$((n - 1)); gate $n
done"""


def kept_job(box, keep, script=STEPS, force=""):
    job = GatedJob.shell(box, script, options=["--keep", str(keep)])
    job.env["CKPT_FORCE"] = force
    return job


def images(box):
    return [name for name in files_in(box.dir) if name.rstrip(".0123456789") == "job.ckpt"]


def run_through(job, endings):
    """Takes a checkpoint at each gate. Returns the files as they were at each."""
    trees = []
    job.start()
    for gate, ending in enumerate(endings, 1):
        trees.append(tree_of(job.reach(gate).box.dir))
        if ending == "evict":
            job.process.terminate()
            job.process.expect(EVICTED)
        else:
            job.save()
        job.open(gate)
        if ending == "crash":
            job.reach(gate + 1).kill()
        if ending != "save" and gate < len(endings):
            job.start()
    if endings[-1] == "save":
        job.reach(len(endings) + 1).kill()
    for gate in job.gates.glob("*.open"):
        gate.unlink()
    return trees


def resume(job, *line):
    job.process = job.box.start(*line, env=job.env)
    wait_until(lambda: "ckpt: resumed" in job.process.stderr_text, "the restart", job.process)
    return job.process.stderr_text


def finish(job):
    for gate in range(1, 6):
        job.open(gate)
    job.process.expect(0)
    for log in ("open.log", "closed.log"):
        assert (job.box.dir / log).read_text().split() == list("12345")


@pytest.mark.parametrize("force", ["", "no-links"])
@pytest.mark.parametrize(
    "endings", ["save save save save", "evict evict evict evict", "crash evict crash crash"]
)
def test_each_image_resumes_with_its_files(box, endings, force):
    job = kept_job(box, 3, force=force)
    trees = run_through(job, endings.split())
    assert images(box) == ["job.ckpt", "job.ckpt.1", "job.ckpt.2"]
    assert len(list((box.dir / ".job.ckpt.journal").iterdir())) <= 3
    for age, image in enumerate(images(box)):
        assert "warning" not in resume(job, "ckpt", "restart", image), image
        assert tree_of(box.dir) == trees[-1 - age], image
        if age < 2:
            job.kill()
    assert images(box) == ["job.ckpt.2"]
    job.save()
    assert images(box) == ["job.ckpt", "job.ckpt.2"]
    finish(job)


DAMAGES = {
    "cut": lambda image: os.truncate(image, 100000),
    "empty": lambda image: os.truncate(image, 0),
    "header": lambda image: overwrite(image, 0, b"garbage"),
    "block": lambda image: overwrite(image, image.stat().st_size // 2, b"garbage"),
    "missing": os.unlink,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_run_takes_the_next_image(box, damage):
    job = kept_job(box, 3)
    trees = run_through(job, ["save", "evict", "evict"])
    for name in ("job.ckpt", "job.ckpt.1"):
        DAMAGES[damage](box.dir / name)
    # The job's record remembers --keep.
    messages = resume(job, *job.line[:4], *job.line[6:])
    assert "taking the older image" in messages
    assert messages.count("warning") == 1
    assert tree_of(box.dir) == trees[0]
    finish(job)
    assert images(box) == []
    assert not (box.dir / ".job.ckpt.journal").exists()


def test_nothing_changes_if_every_image_is_damaged(box):
    job = kept_job(box, 2)
    trees = run_through(job, ["save", "evict"])
    for name in images(box):
        DAMAGES["block"](box.dir / name)
    assert "all 2 images" in job.refusal()
    advice = box.run("ckpt", "verify", "job.ckpt", status=125).stderr_text
    assert "would try the older image 'job.ckpt.1'" in advice
    box.run("ckpt", "restart", "job.ckpt.1", status=125)
    assert images(box) == ["job.ckpt", "job.ckpt.1"]
    assert tree_of(box.dir) == trees[1]


def test_a_large_image_shares_nothing_with_the_one_before(box):
    job = GatedJob.python(box, "data = os.urandom(40 << 20); gate(1)", options=["--keep", "2"])
    job.start().reach(1).save().save().kill().open(1)
    DAMAGES["block"](box.dir / "job.ckpt")
    assert "job.ckpt.1" in job.finish()


def test_a_users_file_of_that_name_is_left_alone(box):
    job = kept_job(box, 2).start().reach(1).save()
    box.write("job.ckpt.1", "mine")
    job.save()
    assert "job.ckpt.1' is not an image; move it away" in job.process.stderr_text
    finish(job)
    assert (box.dir / "job.ckpt.1").read_text() == "mine"


def test_a_users_copy_is_an_image_of_its_own(box):
    job = GatedJob.shell(box, "gate 1").evict()
    box.give(shutil.copy(box.dir / "job.ckpt", box.dir / "job.ckpt.1"))
    box.run("ckpt", "restart", "job.ckpt.1")
    assert images(box) == ["job.ckpt", "job.ckpt.1"]
    job.finish()
    assert images(box) == ["job.ckpt.1"]


def test_a_lower_keep_removes_the_oldest(box):
    job = kept_job(box, 3)
    run_through(job, ["save", "save", "evict"])
    resume(job, "ckpt", "restart", "--keep", "2", "job.ckpt")
    assert images(box) == ["job.ckpt", "job.ckpt.1"]


def test_the_image_of_another_job_keeps_its_name(box):
    other = GatedJob.shell(box, "gate 1", name="other", image="job.ckpt.1").evict()
    assert "another --image" in kept_job(box, 2).refusal("--fresh")
    other.finish()


@pytest.mark.parametrize("first", ["save", "evict"])
def test_an_older_image_without_its_journal_is_not_taken_unasked(box, first):
    job = kept_job(box, 2)
    run_through(job, [first, "evict"])
    job.open(2).start("--no-journal").reach(3).kill()
    DAMAGES["cut"](box.dir / "job.ckpt")
    assert "--allow files" in job.refusal()
    assert "later changes to other files stay" in resume(job, "ckpt", "restart", "job.ckpt.1")


def test_a_copy_of_the_directory_leaves_the_original_its_journal(box):
    job = kept_job(box, 3)
    trees = run_through(job, ["save", "save", "evict"])
    box.run("cp", "-a", box.dir, box.mkdir(box.root / "copies") / "copy")
    job.start(cwd=box.root / "copies/copy")
    wait_until(lambda: "resumed" in job.process.stderr_text, "the restart", job.process)
    job.save().save().save().kill()
    assert "warning" not in resume(job, "ckpt", "restart", "job.ckpt.2")
    assert tree_of(box.dir) == trees[0]


def test_the_job_does_not_see_the_links_of_older_epochs(box):
    script = """echo a >a; ln a b; echo c >c; gate 1; exec 7<c; rm b c; gate 2
    stat -c %h a >>seen; gate 3; stat -c %h a >>seen; cat <&7 >>seen"""
    job = kept_job(box, 4, script)
    run_through(job, ["save", "save", "evict"])
    assert "warning" not in job.open(3).finish()
    assert (box.dir / "seen").read_text().split() == ["1", "1", "c"]


def test_going_back_removes_what_a_restart_has_made_again(box):
    script = f"""import socket
gate(1); os.mkdir("{box.root}/home/tmp/made"); os.mkfifo("{box.root}/home/tmp/made/fifo")
open("{box.root}/home/tmp/made/data", "w").write("x")
listener = socket.socket(socket.AF_UNIX); listener.bind("socket"); gate(2); gate(3)"""
    job = GatedJob.python(box, script, options=["--keep", "2"])
    temporary = box.mkdir(box.root / "home/tmp")
    job.env["TMPDIR"] = str(temporary)
    run_through(job, ["save", "evict"])
    # As on another node. The old inodes stay in use, so that the new ones get other numbers.
    (temporary / "made").rename(box.root / "old")
    os.link(box.dir / "socket", box.root / "old/socket")
    job.open(2).start().reach(3).kill()
    assert "warning" not in resume(job, "ckpt", "restart", "job.ckpt.1")
    assert files_in(temporary) == []
    job.open(1).open(3).process.expect(0)
