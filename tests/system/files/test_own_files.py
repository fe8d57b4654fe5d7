"""The job's own files go back in time with it, and other files are never altered."""

import os
import random
import shutil
import signal
import time

import pytest
from file_steps import append, displaced, evict_steps, finish, overwrite, refusal, start_steps
from harness import repeats

MIB = 1 << 20
WRITER = "3>out 3+before wait 3+after"


def large_file(box, name, size):
    """Mostly a hole, with bytes at both ends."""
    path = box.write(name, "start")
    overwrite(path, size - 3, b"end")
    return path


@pytest.mark.parametrize(
    ("later", "kept"),
    [
        (b"before\n", []),
        (b"before\nmore\n", [b"more\n"]),
        (b"BEFORE\n", [b"BEFORE\n"]),
        (b"rewritten and longer\n", [b"rewritten and longer\n"]),
        (b"bef", []),
        (b"", []),
        (None, []),
    ],
)
def test_own_file_goes_back_in_time(box, later, kept):
    evict_steps(box, WRITER)
    out = box.dir / "out"
    out.unlink() if later is None else out.write_bytes(later)
    message = finish(box, "--log", "quiet").stderr_text
    assert out.read_text() == "before\nafter\n"
    assert displaced(box) == kept
    assert ("job.ckpt.displaced/out." in message) == bool(kept)


def test_same_bytes_are_displaced_once(box):
    evict_steps(box, WRITER)
    finish(box)
    for _ in range(3):
        (box.dir / "passed").rmdir()
        box.restart().expect(0)
    assert (box.dir / "out").read_text() == "before\nafter\n"
    assert displaced(box) == [b"after\n"]


def test_own_file_comes_back_with_its_directories_and_mode(box):
    box.mkdir("a")
    box.mkdir("a/b")
    box.write("a/b/out", "old\n", mode=0o751)
    evict_steps(box, "3<>a/b/out 4<a/b wait 3+new")
    shutil.rmtree(box.dir / "a")
    finish(box)
    assert (box.dir / "a/b/out").read_text() == "old\nnew\n"
    assert (box.dir / "a/b/out").stat().st_mode & 0o777 == 0o751


def test_writable_mapping_makes_a_file_own(box):
    data = box.write("data", "old")
    evict_steps(box, "3<>data 3m wait")
    overwrite(data, 0, b"new")
    finish(box)
    assert (data.read_text(), displaced(box)) == ("old", [b"new"])


def test_large_own_file_is_cut_back_but_not_resumed_once_rewritten(box):
    big = large_file(box, "big", 300 * MIB)
    evict_steps(box, "3<>big 4>small wait 3+after")
    assert (box.dir / "job.ckpt").stat().st_size < 16 * MIB
    append(big, b"later")
    append(box.dir / "small", b"untouched by a refusal")
    overwrite(big, 123_456_789, b"x")
    assert "big' is different" in refusal(box)
    assert (box.dir / "small").read_text() == "untouched by a refusal"
    overwrite(big, 123_456_789, b"\0")
    finish(box)
    assert big.stat().st_size == 300 * MIB + len("after\n")
    assert b"later" in displaced(box)


@pytest.mark.parametrize("rewritten_at", [None, 1, 200_000_000])
def test_hash_of_a_large_sequential_file_is_carried_forward(box, rewritten_at):
    big = large_file(box, "big", 300 * MIB)
    with open(os.open(big, os.O_WRONLY), "wb", buffering=0) as file:
        file.seek(0, os.SEEK_END)
        job = start_steps(box, "wait", "--log", "debug", pass_fds=[file.fileno()])
        box.run("ckpt", "save", job.pid)
        overwrite(big, 2, b"a new header")
        box.run("ckpt", "save", job.pid)
        file.write(b"y" * 100_000)
        box.evict(job)
    assert job.stderr_text.count("hashing only what was added") == 1
    append(big, b"later")
    if rewritten_at is None:
        finish(box)
        assert big.stat().st_size == 300 * MIB + 100_000
    else:
        overwrite(big, rewritten_at, b"x")
        assert "big' is different" in refusal(box)


@pytest.mark.parametrize(("size", "options"), [(16 * MIB, []), (17 * MIB, ["--own", "b*"])])
def test_what_travels_in_the_image(box, size, options):
    big = large_file(box, "big", size)
    before = big.read_bytes()
    evict_steps(box, "3<>big wait", *options)
    big.unlink()
    finish(box)
    assert big.read_bytes() == before


def test_larger_own_file_that_is_missing_is_refused(box):
    big = large_file(box, "big", 16 * MIB + 1)
    evict_steps(box, "3<>big wait")
    big.unlink()
    message = refusal(box)
    assert "big' is missing" in message
    assert "--own" in message


@pytest.mark.parametrize("journal", [True, False])
def test_own_covers_closed_files_and_leaves_later_ones(box, journal):
    box.mkdir("state")
    box.mkdir("state/empty")
    for name in ("state/a", "state/b", "state/common", "db"):
        box.write(name, f"old {name}")
    options = ["--own", "state", "--own", "db*", "--shared", "*/comm?n"]
    evict_steps(box, "wait", *options, *["--no-journal"] * (not journal))
    (box.dir / "state/a").unlink()
    (box.dir / "state/empty").rmdir()
    box.mkdir("state/later")
    for name in ("state/b", "state/common", "state/later/c", "db-journal", "unrelated"):
        box.write(name, f"new {name}")
    message = finish(box).stderr_text
    assert ("state/b' is different" if journal else "db-journal' did not exist") in message
    assert sorted(os.listdir(box.dir / "state")) == ["a", "b", "common", "empty", "later"]
    assert (box.dir / "state/a").read_text() == "old state/a"
    assert (box.dir / "state/b").read_text() == ("new state/b" if journal else "old state/b")
    assert displaced(box) == ([] if journal else [b"new state/b"])
    for name in ("state/common", "state/later/c", "db-journal", "unrelated"):
        assert (box.dir / name).read_text() == f"new {name}"


def test_pattern_that_matched_nothing_yet(box):
    evict_steps(box, "wait", "--own", "*.tmp", "--no-journal")
    later = box.write("later.tmp", "later")
    assert "later.tmp' did not exist at the checkpoint, and is left" in finish(box).stderr_text
    assert later.read_text() == "later"


def test_patterns_never_cover_ckpts_own_files(box):
    job = start_steps(box, WRITER, "--own", "*.*", "--own", ".*")
    box.run("ckpt", "save", job.pid)
    for later in (b"one", b"two"):
        box.evict(job)
        box.give(shutil.copy(box.dir / "job.ckpt", box.dir / "another.ckpt"))
        append(box.dir / "out", later)
        job = box.restart()
    box.finish_scenario(job)
    assert displaced(box) == [b"one", b"two"]
    assert (box.dir / "another.ckpt").exists()


def test_restarters_new_pattern_moves_nothing_away(box):
    box.write("old.dat", "was there all along")
    evict_steps(box, "wait")
    finish(box, "--own", "*.dat")
    assert (box.dir / "old.dat").exists()


@pytest.mark.parametrize(
    ("steps", "first", "second", "left_alone"),
    [
        ("3>>log", [], [], True),
        ("3>>log", ["--own", "log"], [], True),
        ("3>>log", ["--no-journal"], [], True),
        ("3>>log", ["--no-journal", "--own", "log"], [], False),
        ("3>>log", [], ["--own", "l*"], True),
        ("3>>log", [], ["--own", "log"], False),
        ("3>log", ["--shared", "log"], [], True),
        ("3>log", [], ["--shared", "l*"], True),
    ],
)
def test_log_that_has_grown(box, steps, first, second, left_alone):
    evict_steps(box, f"{steps} 3+one wait", *first)
    append(box.dir / "log", b"two\n")
    message = finish(box, *second).stderr_text
    assert (box.dir / "log").read_text() == ("one\ntwo\n" if left_alone else "one\n")
    assert ("is left as it is" in message) == left_alone
    assert ("--own" in message) == (first == ["--no-journal"])


@pytest.mark.parametrize("steps", ["3<data wait 3:9", "3<data 3m wait"])
@pytest.mark.parametrize(("later", "cause"), [(None, "missing"), ("a", "short"), ("aXc", "differ")])
def test_other_file_is_refused_by_name_unless_allowed(box, steps, later, cause):
    data = box.write("data", "abc")
    evict_steps(box, steps)
    dates = data.stat()
    if later is None:
        data.unlink()
    else:
        data.write_text(later)
        os.utime(data, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert f"data' is {cause}" in refusal(box)
    assert f"data' is {cause}" in finish(box, "--allow", "files").stderr_text
    assert (data.read_text() if data.exists() else None) == later


def test_other_file_is_recognised_by_content(box):
    data = large_file(box, "data", 40 * MIB)
    evict_steps(box, "3<data 3:2 wait 3:3")
    content = data.read_bytes()
    data.unlink()
    box.write("data", content)  # A new inode, a new date and no hole.
    overwrite(data, 23_456_789, b"x")
    assert "data' is different" in refusal(box)
    overwrite(data, 23_456_789, b"\0")
    resumed = finish(box)
    assert resumed.stdout_text == "art"
    assert "warning" not in resumed.stderr_text


def test_huge_input_is_sampled(box):
    data = large_file(box, "data", 1 << 40)
    evict_steps(box, "3<data wait")
    overwrite(data, 0, b"S")
    assert "data' is different" in refusal(box)
    overwrite(data, 0, b"s")
    assert "samples" in finish(box).stderr_text


def test_missing_directory_is_refused(box):
    box.mkdir("inner")
    evict_steps(box, "3<inner wait")
    (box.dir / "inner").rmdir()
    assert "inner" in refusal(box)
    finish(box, "--allow", "files")


@pytest.mark.parametrize("old_directory_stays", [True, False])
def test_files_move_with_the_directory(box, old_directory_stays):
    box.write("input", "abcdef")
    evict_steps(box, f"4<input 4:2 {WRITER} 4:9")
    old, box.dir = box.dir, box.root / "moved"
    shutil.copytree(old, box.dir)
    for path in [box.dir, *box.dir.iterdir()]:
        box.give(path)
    if not old_directory_stays:
        shutil.rmtree(old)
    assert finish(box, *["--here"] * old_directory_stays).stdout_text == "cdef"
    assert (box.dir / "out").read_text() == "before\nafter\n"
    if old_directory_stays:
        assert (old / "out").read_text() == "before\n"


def test_rollback_may_be_killed_at_any_moment(box):
    chance = random.Random(1)
    box.mkdir("state")
    names = [f"state/{number}" for number in range(8)]
    saved = {name: box.write(name, chance.randbytes(100_000)).read_bytes() for name in names}
    evict_steps(box, "wait", "--own", "state", "--no-journal")
    later = []
    for _ in range(repeats(10, 200)):
        # Files that are back as they were get new bytes, none of which may ever be lost.
        for name in names:
            path = box.dir / name
            if (path.read_bytes() if path.exists() else None) == saved.get(name):
                later.append(chance.randbytes(50_000))
                box.write(name, chance.choice([saved.get(name, b""), b""]) + later[-1])
        restart = box.restart()
        time.sleep(chance.uniform(0, 0.04))
        os.killpg(restart.pid, signal.SIGKILL)
        restart.wait()
        time.sleep(0.02)
    finish(box)
    assert {name: (box.dir / name).read_bytes() for name in names} == saved
    assert set(later) <= set(displaced(box))


@pytest.mark.parametrize(("steps", "mode"), [("3<data wait", 0), ("3<>data wait", 0o444)])
def test_file_that_has_been_protected_since_is_refused(box, steps, mode):
    data = box.write("data", "abc")
    evict_steps(box, steps)
    data.chmod(mode)
    assert "data' as the job had it: Permission denied" in refusal(box)


def test_file_stays_as_found_if_its_bytes_cannot_be_kept(box):
    evict_steps(box, WRITER)
    append(box.dir / "out", b"more\n")
    keep = box.mkdir("job.ckpt.displaced")
    keep.chmod(0o500)
    assert "job.ckpt.displaced" in refusal(box)
    assert (box.dir / "out").read_text() == "before\nmore\n"
    keep.chmod(0o700)
    finish(box)
    assert displaced(box) == [b"more\n"]


def test_directory_that_own_cannot_list_fails_the_checkpoint(box):
    box.mkdir("out").chmod(0o300)
    job = box.start_scenario("process", "nothing_shows", "--own", "out")
    assert "/out'" in box.run("ckpt", "save", job.pid, status=125).stderr_text
    box.finish_scenario(job)


WAITING_SCRIPT = (
    "#!/bin/bash\nmkdir ready || exit\nuntil [ -e go ]; do sleep 0.01; done\necho old\n"
)


def test_edited_script_goes_on_with_its_old_text(box):
    box.write("job.sh", WAITING_SCRIPT, mode=0o755)
    job = box.start("ckpt", "run", "--", "./job.sh")
    box.await_file("ready", job)
    box.evict(job)
    box.write("job.sh", WAITING_SCRIPT.replace("old", "new"), mode=0o755)
    box.mkdir("go")
    assert box.run("ckpt", "run", "--allow", "program", "--", "./job.sh").stdout_text == "old\n"
    assert "new" in (box.dir / "job.sh").read_text()


def test_lock_that_the_caller_takes_for_the_job_is_no_obstacle(box):
    box.write("job.sh", WAITING_SCRIPT, mode=0o755)
    line = ["flock", "lock", "ckpt", "run", "--", "./job.sh"]
    box.run(*line, env={"CKPT_STOP_AFTER": "0.5"}, status=85)
    box.mkdir("go")
    assert box.run(*line, env={"CKPT_STOP_AFTER": "never"}).stdout_text == "old\n"
