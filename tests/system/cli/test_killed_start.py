"""A job that is killed before its first checkpoint starts over, with the files of its start."""

import os
import signal

import pytest
from gated import GatedJob, displaced_bytes

WORK = "mkdir made; echo a | tee -a old new; mv old made; gate 1; echo b | tee -a made/old new"


def rerun(job, *options):
    return job.open(1).start(*options).process.expect(0).stderr_text


@pytest.mark.parametrize("victim", ["every process", "the program"])
def test_nothing_is_appended_twice(box, victim):
    box.write("old", "0\n")
    job = GatedJob.shell(box, WORK).start().reach(1)
    if victim == "every process":
        job.kill()
    else:
        os.kill(job.leader(), signal.SIGKILL)
        job.process.expect(-signal.SIGKILL)
    assert "ckpt has put back" in rerun(job)
    assert (box.dir / "made/old").read_text() == "0\na\nb\n"
    assert (box.dir / "new").read_text() == "a\nb\n"
    assert displaced_bytes(box) == [b"a\n"] * 2


@pytest.mark.parametrize(
    ("change", "reason"),
    [("echo 1 >input", "overwritten"), ("rm -f input", "removed"), (": >x; mv x input", "removed")],
)
def test_files_stay_with_a_warning_if_old_data_is_gone(box, change, reason):
    box.write("input", "0\n")
    job = GatedJob.shell(box, f"{change}; echo a >>log; gate 1").start().reach(1).kill()
    assert f"{reason} '{box.dir}/input'; check those that it appends to" in rerun(job)
    assert (box.dir / "log").read_text() == "a\na\n"


def test_fresh_and_another_line_leave_the_files(box):
    job = GatedJob.shell(box, "echo a >>log; gate 1").start().reach(1).kill()
    job.start("--fresh").reach(1).kill()
    box.run("ckpt", "run", "--image", job.image, "--", "true")
    assert (box.dir / "log").read_text() == "a\na\n"


def test_what_the_user_has_written_since_stays(box):
    job = GatedJob.shell(box, "echo a >>log; gate 1").start().reach(1).kill()
    box.run("sh", "-c", "echo mine >>log")
    assert "warning" in rerun(job)
    assert (box.dir / "log").read_text() == "a\nmine\na\n"


def test_removing_the_image_takes_no_file_back(box):
    job = GatedJob.shell(box, "echo a >>log; gate 1", options=["--keep", "2"])
    job.start().reach(1).save().kill()
    (box.dir / job.image).unlink()
    rerun(job)
    assert (box.dir / "log").read_text() == "a\na\n"


def test_a_job_that_is_always_killed_early_gets_on(box):
    script = "for i in 1 2 3; do [ -e done$i ] && continue; echo >done$i; exit 137; done"
    line = ["ckpt", "run", "--", "sh", "-c", script]
    messages = [box.run(*line, status=status).stderr_text for status in [137] * 4 + [0]]
    assert "has put back" in messages[1]
    assert all("killed as early" in message for message in messages[2:])
