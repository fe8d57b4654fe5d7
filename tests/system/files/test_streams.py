"""The standard streams become the restarter's."""

import os
import subprocess

import pytest
from file_steps import evict_steps, finish, refusal


def test_streams_and_their_duplicates_follow_the_restarter(box):
    first = evict_steps(box, "7=1 8=2 1+one wait 1+two 7+three 8+four 2=1 2+five", "--log", "quiet")
    resumed = finish(box, "--log", "quiet")
    assert first.stdout_text == "one\n"
    assert (resumed.stdout_text, resumed.stderr_text) == ("two\nthree\nfive\n", "four\n")


def test_streams_that_were_one_file_can_part(box):
    evict_steps(box, "9=2 2>own wait 1+out 9+error 2+own", stderr=subprocess.STDOUT)
    resumed = finish(box, "--log", "quiet")
    assert (resumed.stdout_text, resumed.stderr_text) == ("out\n", "error\n")
    assert (box.dir / "own").read_text() == "own\n"


def test_own_open_of_dev_null_is_not_the_stream(box):
    steps = "9=1 1>/dev/null 3</dev/null wait 1+hidden 9+shown 1=9 3:5 0:2"
    evict_steps(box, steps, stdout=subprocess.DEVNULL)
    with open(box.write("input", "abcdefgh")) as stdin:
        assert finish(box, stdin=stdin).stdout_text == "shown\nab"


def test_stream_that_the_restarter_has_closed(box):
    evict_steps(box, "3>own wait 1+lost 0:5 3+kept")
    finish(box, preexec_fn=lambda: os.closerange(0, 2))
    assert (box.dir / "own").read_text() == "kept\n"


def test_input_file_is_read_on_beside_the_jobs_own_open(box):
    with open(box.write("input", "abcdef")) as stdin:
        evict_steps(box, "0:2 3<input wait 0:9 3:1", stdin=stdin)
    assert finish(box).stdout_text == "cdefa"


def test_input_file_may_be_given_under_another_name(box):
    with open(box.write("input", "abcdef")) as stdin:
        evict_steps(box, "0:2 wait 0:9", stdin=stdin)
    (box.dir / "input").rename(box.dir / "moved")
    assert "input' is missing" in refusal(box)
    with open(box.dir / "moved") as stdin:
        assert finish(box, stdin=stdin).stdout_text == "cdef"


def test_input_file_that_only_the_caller_can_open_travels(box, tmp_path):
    (tmp_path / "input").write_text("abcdef")
    with open(tmp_path / "input") as stdin:
        evict_steps(box, "0:2 wait 0:9", stdin=stdin)
    assert finish(box).stdout_text == "cdef"


@pytest.mark.parametrize("writer_finished", [True, False])
def test_input_pipe(box, writer_finished):
    reader, writer = os.pipe()
    with open(reader) as stdin, open(writer, "wb", buffering=0) as feed:
        feed.write(b"abcdef")
        if writer_finished:
            feed.close()
        evict_steps(box, "0:2 wait 0:9", stdin=stdin)
    with open(box.write("other", "new")) as stdin:
        resumed = finish(box, stdin=stdin)
    assert resumed.stdout_text == ("cdef" if writer_finished else "new")
    assert ("warning" in resumed.stderr_text) != writer_finished


@pytest.mark.parametrize(
    ("mode", "expected"), [("a", "one\ntwo\n"), ("r+", "one\ntwo\n"), ("w", "two\n")]
)
def test_output_to_the_old_file(box, mode, expected):
    out = box.write("out", "")
    with open(out, "w") as stdout:
        evict_steps(box, "1+one wait 1+two", stdout=stdout)
    with open(out, mode) as stdout:
        message = finish(box, stdout=stdout).stderr_text
    assert out.read_text() == expected
    assert (">>" in message and "--stdout" in message) == (mode == "w")


def test_stdout_option_makes_the_stream_an_own_file(box):
    evict_steps(box, "1+one wait 1+two", "--stdout", "out")
    box.write("out", "one\ntwo\n")
    assert finish(box).stdout_text == ""
    assert (box.dir / "out").read_text() == "one\ntwo\n"


@pytest.mark.parametrize("first_options", [[], ["--stdout", "old", "--stderr", "old"]])
def test_restarter_redirects_without_losing_anything(box, first_options):
    evict_steps(box, "1+one wait 1+two 2+three", *first_options)
    box.write("new", "earlier\n")
    finish(box, "--stdout", "new", "--stderr", "new")
    assert (box.dir / "new").read_text() == "earlier\ntwo\nthree\n"
    if first_options:
        assert (box.dir / "old").read_text() == "one\n"


def test_jobs_own_open_of_dev_stdout_is_the_stream(box):
    out = box.write("out", "")
    with open(out, "w") as stdout:
        evict_steps(box, "3>/dev/stdout 3+one wait 3+two", stdout=stdout)
    assert (finish(box).stdout_text, out.read_text()) == ("two\n", "one\n")
