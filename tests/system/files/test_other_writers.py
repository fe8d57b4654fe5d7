"""A restart removes or cuts nothing that another job or the user has written."""

import shutil
import sqlite3
import time

import pytest
from file_steps import append
from gated import GatedJob, displaced_bytes, tree_of
from harness import PYTHON, REFUSED, lacking

OWN = [[], ["--own", "*"], ["--own", "."]]


def after_a_clock_tick():
    """The dates of files come from a clock that moves every few milliseconds."""
    time.sleep(0.03)


@pytest.mark.parametrize("options", OWN)
@pytest.mark.parametrize("wrapper", [[], ["ckpt", "run", "--"]], ids=["user", "job"])
def test_a_siblings_files_and_lines_stay(box, options, wrapper):
    box.write("theirs", "their start\n")
    script = "echo 1 >>log; gate 1; mkdir -p results; echo 1 >results/1; echo 1b >>log; gate 2"
    job = GatedJob.shell(box, script, options=options).crash()
    box.run(*wrapper, "sh", "-c", "echo 2 >results/2; echo 2 >>log; echo end >>theirs; echo 2 >new")
    messages = job.finish()
    assert {name: entry[1] for name, entry in tree_of(box.dir).items() if entry[1:]} == {
        "log": b"1\n1b\n2\n1b\n",
        "new": b"2\n",
        "results/1": b"1\n",
        "results/2": b"2\n",
        "theirs": b"their start\nend\n",
    }
    assert "/log' stays as it is" in messages
    assert displaced_bytes(box) == [b"1\n"]


@pytest.mark.parametrize("force", ["", "no-xattr", "no-xattr,remote-files,another-boot"])
def test_a_line_between_two_of_the_jobs_own_stays(box, force):
    job = GatedJob.shell(box, "exec 3>>log; gate 1; echo a >&3; gate 2; echo b >&3; gate 3")
    job.env["CKPT_FORCE"] = force
    job.start().reach(1).save().open(1).reach(2)
    append(box.dir / "log", b"theirs\n")
    after_a_clock_tick()
    job.open(2).reach(3).kill().open(3)
    assert "/log' stays as it is" in job.finish()
    assert (box.dir / "log").read_text() == "a\ntheirs\nb\na\nb\n"


def test_lines_from_before_the_jobs_first_append_do_not_keep_it_from_being_cut(box):
    job = GatedJob.shell(box, "echo a >>log; gate 1; echo b >>log; gate 2").start().reach(1).save()
    append(box.dir / "log", b"theirs\n")
    assert "warning" not in job.open(1).reach(2).kill().open(2).finish()
    assert (box.dir / "log").read_text() == "a\ntheirs\nb\n"


@pytest.mark.parametrize("existed", [True, False])
@pytest.mark.parametrize(
    "edit",
    [
        "printf user >file",
        "printf user >x; mv x file",
        "printf user >file; touch -d 2001-01-01 file",
    ],
)
def test_a_file_that_the_user_has_edited_since_stays(box, existed, edit):
    job = GatedJob.shell(box, f"{'echo old >file;' * existed} gate 1; printf mine >file; gate 2")
    job.crash()
    after_a_clock_tick()
    box.run("sh", "-c", edit)
    assert "/file' stays as it is" in job.take_files_back()
    assert (box.dir / "file").read_text() == "user"


@pytest.mark.parametrize("existed", [True, False])
@pytest.mark.parametrize("theirs", ["echo theirs >x; mv x file", "echo theirs >file"])
@pytest.mark.parametrize("again", ["echo 2 >new; mv new file", "rm file"])
def test_anothers_version_between_two_of_the_jobs_own_comes_back(box, existed, theirs, again):
    script = (
        f"{'echo 0 >file;' * existed} gate 1; echo 1 >new; mv new file; gate 2; {again}; gate 3"
    )
    job = GatedJob.shell(box, script).start().reach(1).save().open(1).reach(2)
    after_a_clock_tick()
    box.run("sh", "-c", theirs)
    job.open(2).reach(3).kill()
    assert "/file' was brought back as someone else had left it" in job.take_files_back()
    assert (box.dir / "file").read_text() == "theirs\n"


@pytest.mark.parametrize(
    "theirs", ["echo a >done/theirs", "mv done old; mkdir done; : >done/theirs"]
)
def test_anothers_files_are_not_renamed_back_with_a_directory(box, theirs):
    job = GatedJob.shell(box, "mkdir work; gate 1; echo a >work/mine; mv work done; gate 2").crash()
    after_a_clock_tick()
    box.run("sh", "-c", theirs)
    assert "the job renamed it to" in job.take_files_back()
    assert (box.dir / "done/theirs").exists()


def test_a_name_that_the_job_has_freed_and_another_has_taken_stays(box):
    job = GatedJob.shell(box, "echo old >file; gate 1; rm file; gate 2").crash()
    box.write("file", "theirs")
    assert "/file' stays as it is" in job.take_files_back()
    assert (box.dir / "file").read_text() == "theirs"


def test_a_log_that_another_process_holds_open_stays(box):
    job = GatedJob.shell(box, "gate 1; echo a >>log; gate 2").crash()
    with open(box.dir / "log", "a") as log:
        assert "/log' stays as it is" in job.take_files_back()
        log.write("theirs\n")
    assert (box.dir / "log").read_text() == "a\ntheirs\n"


def test_an_empty_directory_that_another_job_counts_on_stays(box):
    job = GatedJob.shell(box, "gate 1; mkdir -p results; gate 2").crash()
    box.run("ckpt", "run", "--", "mkdir", "-p", "results")
    assert "another job uses it" in job.take_files_back()
    assert (box.dir / "results").is_dir()


def test_a_rerun_is_not_taken_for_a_second_writer(box):
    box.run("ckpt", "run", "--", "sh", "-c", "echo earlier >>log")
    GatedJob.shell(box, "gate 1; echo a >>log; gate 2").crash().finish()
    assert (box.dir / "log").read_text() == "earlier\na\n"


INSERT = """import sqlite3
db = sqlite3.connect("all.db", isolation_level=None)
db.execute("create table if not exists t(x)"); db.execute("insert into t values ('{}')")
"""


def rows(box):
    with sqlite3.connect(f"file:{box.dir}/all.db?mode=ro", uri=True) as database:
        return [row[0] for row in database.execute("select x from t")]


def test_a_database_that_another_job_has_updated_stays(box):
    job = GatedJob.python(box, INSERT.format("a") + "gate(1)\n" + INSERT.format("c")).evict()
    box.run("ckpt", "run", "--", PYTHON, "-c", INSERT.format("b"))
    assert "another job has written to it" in job.finish()
    assert rows(box) == ["a", "b", "c"]


WAL = 'db.execute("pragma journal_mode=wal"); db.execute("insert into t values (0)")\n'


@pytest.mark.parametrize("ending", ["evict", "crash"])
@pytest.mark.parametrize("wrapper", [[], ["ckpt", "run", "--"]], ids=["user", "job"])
def test_a_shared_database_is_never_paired_with_an_old_log(box, ending, wrapper):
    script = INSERT.format("a") + WAL + "gate(1); db.execute('insert into t values (1)'); gate(2)"
    job = getattr(GatedJob.python(box, script), ending)().open(2)
    after_a_clock_tick()
    box.run(*wrapper, PYTHON, "-c", INSERT.format("b") + "db.close()")
    before = tree_of(box.dir)
    assert "the job had that database in use; move it away" in job.refusal()
    assert tree_of(box.dir) == before
    (box.dir / "all.db").rename(box.dir / "theirs.db")
    job.finish()
    assert rows(box) == ["a", 0, 1]


def test_the_log_of_a_database_that_stays_stays_too(box):
    job = GatedJob.python(box, "gate(1)\n" + INSERT.format("a") + "gate(2)")
    box.run(PYTHON, "-c", INSERT.format("old") + WAL + "db.close()")
    job.crash()
    after_a_clock_tick()
    # os._exit leaves the log unmerged, as a job that is still at work would.
    theirs = INSERT.format("b") + "import os; os._exit(0)"
    box.run(PYTHON, "-c", theirs)
    assert "someone else has written to this database too" in job.take_files_back()
    assert rows(box) == ["old", 0, "a", "b"]


@pytest.mark.parametrize("way_out", ["--allow", "move"])
def test_a_database_that_the_user_has_updated_is_refused(box, way_out):
    job = GatedJob.python(box, INSERT.format("a") + "gate(1)\n" + INSERT.format("c")).evict()
    box.run(PYTHON, "-c", INSERT.format("b"))
    assert "someone else has written to it; move it away" in job.refusal()
    assert rows(box) == ["a", "b"]
    if way_out == "move":
        (box.dir / "all.db").rename(box.dir / "theirs.db")
    job.finish(*["--allow", "files"] * (way_out == "--allow"))
    assert rows(box) == (["a", "c"] if way_out == "move" else ["a", "b", "c"])


@pytest.mark.parametrize("image_is_copied", [True, False])
def test_a_strangers_file_of_the_same_name_is_refused(box, image_is_copied):
    scratch, thesis = box.mkdir("scratch"), box.mkdir("thesis")
    job = GatedJob.shell(box, "exec 3>out; echo a >&3; gate 1", image=box.dir / "job.ckpt")
    job.image = job.line[3] = scratch / "job.ckpt" if image_is_copied else job.image
    box.evict(job.start(cwd=scratch).reach(1).process)
    image = box.give(shutil.copy(job.image, thesis)) if image_is_copied else job.image
    shutil.rmtree(scratch)
    box.write("thesis/out", "a\nchapter")
    message = box.run("ckpt", "restart", image, cwd=thesis, status=REFUSED).stderr_text
    assert "may be another's file" in message
    assert (thesis / "out").read_text() == "a\nchapter"
    assert not scratch.is_symlink()


def test_a_strangers_file_on_the_old_inode_number_is_refused(box):
    scratch, thesis = box.mkdir("scratch"), box.mkdir("thesis")
    job = GatedJob.shell(box, "exec 3>out; echo a >&3; gate 1", image=box.dir / "job.ckpt")
    box.evict(job.start(cwd=scratch).reach(1).process)
    inode = (scratch / "out").stat().st_ino
    shutil.rmtree(scratch)
    candidates = (box.write(f"thesis/{number}", "a\nchapter") for number in range(200))
    reused = next((path for path in candidates if path.stat().st_ino == inode), None)
    if not reused:
        lacking("a file system that has used the inode number again", allowed_in_ci=True)
    reused.rename(thesis / "out")
    refused = box.run("ckpt", "restart", job.image, cwd=thesis, status=REFUSED)
    assert "may be another's file" in refused.stderr_text
    assert (thesis / "out").read_text() == "a\nchapter"


@pytest.mark.parametrize("second", ["other image", "copy of the image", "after a later save"])
def test_a_second_restart_of_a_running_job_is_refused(box, second):
    job = GatedJob.shell(box, "gate 1; echo one >>out; gate 2; echo two >>out").evict()
    box.give(shutil.copy(box.dir / "job.ckpt", box.dir / "copy.ckpt"))
    job.start().reach(2)
    if second == "after a later save":
        job.save()
    line = ["--image", "b.ckpt", "job.ckpt"] if second == "other image" else ["copy.ckpt"]
    assert "is still running" in box.run("ckpt", "restart", *line, status=REFUSED).stderr_text
    box.run("ckpt", "verify", "job.ckpt")
    job.open(2).process.expect(0)
    assert (box.dir / "out").read_text() == "one\ntwo\n"


def test_a_copy_of_the_directory_goes_back_and_the_original_stays(box):
    script = "echo a >log; echo x >old; gate 1; echo b >>log; rm old; mkdir new; gate 2"
    job = GatedJob.shell(box, script).crash()
    original, crashed = box.dir, tree_of(box.dir)
    for name, flags in (("with-dates", "-a"), ("without", "-r")):
        box.dir = box.root / name
        box.run("cp", flags, f"{original}/.", box.mkdir(box.dir))
        job.finish()
        assert tree_of(box.dir) == crashed
    assert tree_of(original) == crashed
    assert (original / ".job.ckpt.journal").exists()
