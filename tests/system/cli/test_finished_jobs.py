"""What becomes of a line that has finished: --once, starting over, and `ckpt clean`."""

import os
import shutil
import time

from gated import GatedJob, displaced_bytes
from harness import REFUSED
from launching import files_in

COUNT = ["sh", "-c", "echo run >>count; wc -l <count"]
ONCE = ["ckpt", "run", "--image", "job.ckpt", "--once", "--"]


def runs(box):
    return len((box.dir / "count").read_text().split())


def test_once_holds_across_scheduler_jobs(box):
    for number in ("1", "2", ""):
        run = box.run(*ONCE, *COUNT, env={"SLURM_JOB_ID": number})
    assert runs(box) == 1
    assert "already finished; --fresh" in run.stderr_text
    box.run(*ONCE, *COUNT, env={"CKPT_FRESH": "1"})
    assert runs(box) == 2


def test_once_tells_lines_apart_and_repeats_a_failed_one(box):
    for _ in range(2):
        for name in "ab":
            box.run(*ONCE, "sh", "-c", f"echo {name} >>count")
        box.run(*ONCE, "sh", "-c", "echo c >>count; false", status=1)
    assert (box.dir / "count").read_text().split() == list("abcc")


def test_once_resumes_a_line_that_has_started_over(box):
    job = GatedJob.shell(box, "gate 1").open(1)
    job.start().process.expect(0)
    (job.gates / "1.open").unlink()
    job.evict().finish("--once")


def test_once_warns_of_an_edited_input_and_refuses_a_damaged_record(box):
    script = box.write("job.sh", "echo run >>count")
    box.run(*ONCE, "sh", "job.sh")
    os.utime(script, (0, time.time() + 5))
    assert "'job.sh' has changed" in box.run(*ONCE, "sh", "job.sh").stderr_text
    box.write(".ckpt-jobs/.job.ckpt.job", "garbage")
    assert "--fresh runs it" in box.run(*ONCE, "sh", "job.sh", status=REFUSED).stderr_text
    assert runs(box) == 1
    box.run(*ONCE, "sh", "job.sh", env={"CKPT_FRESH": "1"})
    assert runs(box) == 2


def test_starting_over_keeps_the_old_output(box):
    line = ["ckpt", "run", "--image", "job.ckpt", "--stdout", "out", "--", *COUNT]
    assert box.run(*line).stderr_text == ""
    assert "has finished before, and starts over" in box.run(*line).stderr_text
    assert (box.dir / "out").read_text() == "2\n"
    assert displaced_bytes(box) == [b"1\n"]

    shutil.rmtree(box.dir / "job.ckpt.displaced")
    box.write("job.ckpt.displaced", "")
    assert "move 'out' away" in box.run(*line, status=REFUSED).stderr_text
    (box.dir / "out").rename(box.dir / "kept")
    box.run(*line)


def after_a_crash(box, name, **options):
    """A job that has displaced some bytes, and is saved at gate 3."""
    script = f"gate 1; echo x >>{name}.out; gate 2; gate 3"
    return GatedJob.shell(box, script, name=name, **options).crash().start().reach(3).save()


def everything_in(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


def test_clean_removes_only_what_finished_jobs_have_left(box):
    others = [after_a_crash(box, name) for name in ("running", "crashed", "evicted")]
    others[1].kill()
    box.evict(others[2].process)
    box.write("model.ckpt", "the weights of another program")
    before = everything_in(box.dir)
    after_a_crash(box, "done").open(3).process.expect(0)
    box.write("done.ckpt.displaced/notes.203101311200", "mine")
    box.write("done.ckpt.partial", "mine")

    whole = everything_in(box.dir)
    listing = box.run("ckpt", "clean", "--dry-run").stdout_text
    assert "would remove done.ckpt.displaced/done.out." in listing
    assert everything_in(box.dir) == whole
    report = box.run("ckpt", "clean").stdout_text
    assert " in 2 files of 1 job.\nLeft 3 jobs" in report
    assert report.removeprefix("Removed") in listing
    kept = [
        "done.out",
        "done.ckpt.partial",
        "done.ckpt.displaced",
        "done.ckpt.displaced/notes.203101311200",
    ]
    assert everything_in(box.dir) == sorted(before + kept)

    others[0].open(3).process.expect(0)
    for job in others[1:]:
        job.open(3).finish()
    box.run("ckpt", "clean")
    assert [name for name in files_in(box.dir, records=True) if "ckpt" in name] == [
        "done.ckpt.displaced",
        "done.ckpt.partial",
        "model.ckpt",
    ]


def test_clean_keeps_what_an_unfinished_array_or_script_needs(box):
    env = {"PBS_JOBID": "7.server"}
    box.run(*ONCE, *COUNT, env=env)
    later = GatedJob.shell(box, "gate 1", name="later")
    later.env.update(env)
    later.evict()
    for paths in ([], ["job.ckpt"]):
        report = box.run("ckpt", "clean", *paths).stdout_text
        assert "--once still knows 1 job" in report
        assert "Kept the step log" in report
    assert "finished" not in box.run("ckpt", "status").stdout_text
    box.run("ckpt", "run", "--image", "job.ckpt", *COUNT, env=env)
    box.run(*ONCE, *COUNT)
    assert runs(box) == 1
    later.finish()
    assert "--once has forgotten 1 job" in box.run("ckpt", "clean").stdout_text
    assert files_in(box.dir, records=True) == ["count"]


def test_clean_leaves_images_and_forgets_failures_only_if_told(box):
    GatedJob.shell(box, "gate 1").evict()
    box.run("ckpt", "restart", "job.ckpt")
    box.run("ckpt", "run", "false", status=1)
    report = box.run("ckpt", "clean").stdout_text
    assert "remove its image first" in " ".join(report.split())
    assert "--all removes" in " ".join(report.split())
    box.run("ckpt", "clean", "--all")
    assert "1 job: 1 finished" in box.run("ckpt", "status").stdout_text
    (box.dir / "job.ckpt").unlink()
    box.run("ckpt", "clean")
    assert files_in(box.dir, records=True) == []
