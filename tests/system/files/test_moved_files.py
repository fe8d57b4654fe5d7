"""Temporary files and scripts travel with the job, and its directories may have other names."""

import os
import shutil
from pathlib import Path

import pytest
from gated import GatedJob, tree_of
from harness import require

MAKE_TEMPORARIES = """
top=$(mktemp -d); mkdir "$top/inner"; echo a >"$top/part"; mv "$top/part" "$top/inner/whole"
mv "$top/inner" "$top/moved"; ln -s moved "$top/link"; mkfifo "$top/fifo"; chmod 500 "$top/moved"
"""


@pytest.fixture
def shared_memory(box):
    path = box.mkdir(Path("/dev/shm") / box.root.name)
    yield path
    shutil.rmtree(path, ignore_errors=True)


def clear(directory):
    for path in filter(Path.is_dir, directory.rglob("*")):
        path.chmod(0o700)
    for path in directory.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize("ending", ["evict", "crash"])
@pytest.mark.parametrize("place", ["/tmp", "/dev/shm"])
def test_temporary_files_travel(box, shared_memory, place, ending):
    temporary = shared_memory if place == "/dev/shm" else box.mkdir(box.root / "tmp")
    box.write(temporary / "theirs", "not the job's")
    make = MAKE_TEMPORARIES.replace("mktemp -d", f"mktemp -d -p {temporary}")
    later = 'echo b >>"$top/link/whole"; rm "$top/fifo"; gate 2; cat "$top/link/whole" >result'
    job = GatedJob.shell(box, f"{make}gate 1; {later}").start().reach(1).save()
    before = tree_of(temporary, dates=True)
    job.open(1).reach(2).kill() if ending == "crash" else box.evict(job.process)
    clear(temporary)
    assert "warning" not in job.open(1).take_files_back()
    del before["theirs"]
    assert tree_of(temporary, dates=True) == before
    clear(temporary)
    job.open(1).open(2).finish()
    assert (box.dir / "result").read_text() == "a\nb\n"


@pytest.mark.parametrize("old_name_can_be_made", [True, False])
@pytest.mark.parametrize("next_has_one", [True, False])
def test_tmpdir_may_have_another_name_on_each_node(box, old_name_can_be_made, next_has_one):
    script = 'f=$(mktemp); for i in 1 2; do echo $i >>"$f"; gate $i; done; mktemp; cp "$f" result'
    job = GatedJob.shell(box, f'{script}; find "$TMPDIR" -type f -delete')
    nodes = box.mkdir(box.root / "nodes")
    mode = 0o755 if old_name_can_be_made else 0o555
    for gate in (1, 2):
        job.env["TMPDIR"] = str(box.mkdir(nodes / str(gate)))
        nodes.chmod(mode)
        box.evict(job.start().reach(gate).process)
        job.open(gate)
        nodes.chmod(0o755)
        shutil.rmtree(nodes / str(gate))
    job.env["TMPDIR"] = str(box.mkdir(nodes / "3")) if next_has_one else ""
    nodes.chmod(mode)
    messages = job.finish()
    assert (box.dir / "result").read_text() == "1\n2\n"
    assert ("$TMPDIR follows, but the old path does not" in messages) != old_name_can_be_made
    assert os.listdir(nodes) == ["3"] * next_has_one
    assert not os.path.lexists(os.path.dirname(job.process.stdout_text))


def test_a_tmpdir_that_the_job_sets_itself_travels(box, request):
    own = Path("/var/tmp") / box.root.name
    request.addfinalizer(lambda: shutil.rmtree(own, ignore_errors=True))
    script = (
        f'export TMPDIR={own}; mkdir $TMPDIR; f=$(mktemp); echo a >"$f"; gate 1; cp "$f" result'
    )
    job = GatedJob.shell(box, script).evict()
    shutil.rmtree(own)
    job.finish()
    assert (box.dir / "result").read_text() == "a\n"


def test_the_jobs_own_file_from_an_earlier_run_on_this_node_is_replaced(box):
    file = box.mkdir(box.root / "tmp") / "file"
    job = GatedJob.shell(box, f"echo a >{file}; gate 1; echo b >{file}; gate 2; cp {file} result")
    job.evict()
    file.rename(box.root / "first-node")
    box.evict(job.start().reach(2).process)
    (box.root / "first-node").rename(file)
    job.open(2).finish()
    assert (box.dir / "result").read_text() == "b\n"


@pytest.mark.parametrize("way_out", ["move", "--shared"])
def test_anothers_temporary_file_of_the_same_name_is_refused(box, way_out):
    file = box.mkdir(box.root / "tmp") / "file"
    job = GatedJob.shell(box, f"echo mine >{file}; gate 1; cp {file} result").evict()
    box.write(box.root / "theirs", "theirs").rename(file)
    assert "not the job's temporary file of that name; move it away" in job.refusal()
    assert file.read_text() == "theirs"
    if way_out == "move":
        file.unlink()
    job.finish(*["--shared", file] * (way_out == "--shared"))
    assert (box.dir / "result").read_text() == ("mine\n" if way_out == "move" else "theirs")


@pytest.mark.parametrize("own", [True, False])
def test_too_many_temporary_bytes_are_named_by_the_save(box, own):
    temporary = box.mkdir(box.root / "tmp")
    script = f"seq 300000 >{temporary}/big; gate 1; wc -l <{temporary}/big >result"
    job = GatedJob.shell(box, script, options=["--own", temporary] * own)
    job.env["CKPT_FORCE"] = "few-temporary-bytes"
    assert ("some do not travel" in job.evict().process.stderr_text) != own
    clear(temporary)
    if own:
        job.finish()
        assert (box.dir / "result").read_text() == "300000\n"
    else:
        assert "/big' is missing" in job.refusal()


@pytest.mark.parametrize(
    ("interpreter", "text"),
    [
        ("bash", "gate 1\necho old >out\n"),
        ("sh", "gate 1\n" + "#\n" * 9000 + "echo old >out\n"),
        ("Rscript", 'system("gate 1")\n' + "#\n" * 9000 + 'writeLines("old", "out")\n'),
    ],
)
@pytest.mark.parametrize("edit", ["remove", "rewrite"])
def test_an_inner_script_travels(box, interpreter, text, edit):
    step = box.write("step", text)
    job = GatedJob.shell(box, f"{require(interpreter)} step; exit").evict()
    step.unlink() if edit == "remove" else step.write_text(text.replace("old", "new"))
    job.finish()
    assert (box.dir / "out").read_text() == "old\n"


@pytest.mark.parametrize("parent_is_writable", [True, False])
def test_a_moved_directory_is_found_by_its_old_path(box, parent_is_writable):
    parent = box.mkdir("parent")
    old, new = box.mkdir("parent/old"), box.dir / "new"
    job = GatedJob.shell(box, 'here=$PWD; gate 1; echo a >"$here/out" || echo lost >out')
    box.evict(job.start(cwd=old).reach(1).process)
    old.rename(new)
    parent.chmod(0o755 if parent_is_writable else 0o555)
    messages = job.open(1).finish(cwd=new)
    assert (new / "out").read_text() == ("a\n" if parent_is_writable else "lost\n")
    assert ("absolute paths that it remembers do not follow" in messages) != parent_is_writable
    assert os.listdir(parent) == []


def test_a_link_of_the_users_own_to_the_moved_directory_stays(box):
    old, new = box.mkdir("old"), box.dir / "new"
    job = GatedJob.shell(box, "gate 1")
    box.evict(job.start(cwd=old).reach(1).process)
    old.rename(new)
    old.symlink_to(new)
    assert "warning" not in job.open(1).finish(cwd=new)
    assert os.readlink(old) == str(new)


def test_a_database_accepts_writes_on_each_new_inode(box):
    script = """import sqlite3
db = sqlite3.connect("results.db", isolation_level=None)
db.execute("create table t(x)")
for step in (1, 2):
    gate(step); db.execute("insert into t values (1)")
    assert not os.path.samefile("results.db", "1.db")
print(db.execute("select count(*) from t").fetchone()[0])"""
    job = GatedJob.python(box, script)
    for gate in (1, 2):
        box.evict(job.start().reach(gate).process)
        box.run("sh", "-c", f"mv results.db {gate}.db; cp {gate}.db results.db")
        job.open(gate)
    job.finish()
    assert job.process.stdout_text == "2\n"


@pytest.mark.parametrize(
    "rotation", ["mv log log.1", "mv log log.1; : >log", "cp log log.1; : >log"]
)
def test_a_rotated_log_is_started_again(box, rotation):
    job = GatedJob.shell(box, "exec 3>>log; echo a >&3; gate 1; echo b >&3").evict()
    box.run("sh", "-c", rotation)
    assert "/log'" in job.finish()
    assert [(box.dir / name).read_text() for name in ("log.1", "log")] == ["a\n", "b\n"]


def test_a_tree_that_is_moved_into_tmp_travels_with_its_hard_links(box):
    temporary = box.mkdir(box.root / "tmp")
    box.run("sh", "-c", "mkdir -p input/inner; echo a >input/inner/f; ln input/inner/f input/g")
    job = GatedJob.shell(box, f"mv input {temporary}/a; mv {temporary}/{{a,b}}; gate 1").evict()
    before = tree_of(temporary)
    clear(temporary)
    job.finish()
    assert tree_of(temporary) == before


@pytest.mark.parametrize(
    "removal",
    [
        'rm -r "$TMPDIR"',
        'rm "$TMPDIR/f"; rmdir "${TMPDIR%/}"',
        'mv "$TMPDIR" kept; test -f kept/f',
        "python3 -c 'import shutil, tempfile; shutil.rmtree(tempfile.gettempdir())'",
    ],
)
def test_the_job_can_remove_a_linked_tmpdir_and_make_it_again(box, removal):
    directory = box.mkdir(box.mkdir(box.root / "nodes") / "1")
    script = f'echo a >"$TMPDIR/f"; {removal}; test ! -e {directory}; mkdir -p "$TMPDIR"; mktemp'
    run = box.run("ckpt", "run", "--", "bash", "-ec", script, env={"TMPDIR": str(directory)})
    assert ".tmpdir/" in run.stdout_text
    assert os.listdir(directory) == [os.path.basename(run.stdout_text.strip())]
