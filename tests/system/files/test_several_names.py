"""Files that the job reaches by more than one name, or moves in and out of --shared."""

import pytest
from gated import GatedJob, tree_of

# What a job does before and after its checkpoint.
HISTORIES = {
    "open by a name that is gone": ("echo x >a; ln a b; exec 3>>b 4>>a; rm a", "echo y >&4"),
    "open directory replaced": ("mkdir d; exec 3<d", "mv d e; echo x >d"),
    "open FIFO replaced": ("mkfifo p; exec 3<>p", "rm p; echo x >p"),
    "input written by another name": (":", "echo new >twin"),
    "input pointed elsewhere": ("echo other >other", "ln -sf other pointer"),
}


@pytest.mark.parametrize("history", HISTORIES)
def test_the_restart_objects_to_nothing_that_it_undoes(box, history):
    (box.dir / "twin").hardlink_to(box.write("input", "old"))
    (box.dir / "pointer").symlink_to("input")
    first, later = HISTORIES[history]
    job = GatedJob(box, "bash", "-ec", f"{first}; gate 1; {later}; gate 2", "-", "pointer")
    job.start().reach(1).save()
    before = tree_of(box.dir)
    job.open(1).reach(2).kill()
    assert "warning" not in job.take_files_back()
    assert tree_of(box.dir) == before


def test_a_mapping_keeps_its_file_under_a_new_name(box):
    script = """import ctypes
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p
with open("part", "w+") as file:
    file.write("old"); file.flush()
    address = libc.mmap(None, ctypes.c_size_t(3), 3, 1, file.fileno(), ctypes.c_long(0))
os.link("part", "final"); os.unlink("part")
gate(1); ctypes.memmove(address, b"new", 3)"""
    GatedJob.python(box, script).evict().finish()
    assert (box.dir / "final").read_text() == "new"


def test_a_rename_is_undone_on_the_side_that_is_not_shared(box):
    script = """mkdir s; echo in >in; echo old >out; gate 1; cat out >>log
    echo new >s/t; mv s/t out; mv in s/done; gate 2"""
    GatedJob.shell(box, script, options=["--shared", "s"]).crash().finish()
    texts = [(box.dir / name).read_text() for name in ("log", "out", "s/done")]
    assert texts == ["old\n", "new\n", "in\n"]
    assert not (box.dir / "in").exists()


def test_a_directory_that_has_moved_to_a_shared_path_is_refused_by_name(box):
    script = "mkdir s work; gate 1; [ -e s/work ] || mv work s; gate 2"
    job = GatedJob.shell(box, script, options=["--shared", "s"]).crash()
    assert "/work' since its checkpoint" in job.refusal()
    job.finish("--allow", "files")


@pytest.mark.parametrize("first", ["chmod 640 f", "touch f", "ln f g"])
def test_anothers_line_stays_if_it_came_between_two_changes_of_the_job(box, first):
    script = f"echo one >f; gate 1; {first}; gate 2; printf O 1<>f; gate 3"
    job = GatedJob.shell(box, script).start().reach(1).save().open(1).reach(2)
    box.run("sh", "-c", "echo two >>f")
    job.open(2).reach(3).kill()
    assert "someone else has written" in job.take_files_back()
    assert (box.dir / "f").read_text() == "One\ntwo\n"
