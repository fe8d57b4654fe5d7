"""A job borrows the user's terminal: an eviction gives it back, and a restart takes it again."""

import os
import select
import termios

import pytest
from harness import wait_until
from launching import await_more_lines, children_of, install_lines

# Stands for the user's shell, which has no job control and so mends nothing itself.
SESSION = """
ckpt run --image job.ckpt -- "$@"
mkdir evicted; until [ -e again ]; do sleep 0.01; done
ckpt restart job.ckpt
mkdir ended; sleep 100
"""


@pytest.fixture
def terminal():
    master, slave = os.openpty()
    yield master, slave
    os.close(master)
    os.close(slave)


def start_session(box, slave, *command):
    streams = {"stdin": slave, "stdout": slave, "stderr": slave, "start_new_session": False}
    return box.start("setsid", "--ctty", "sh", "-c", SESSION, "-", *command, **streams)


def evict(box, session):
    box.await_file("ready", session)
    box.run("ckpt", "save", "--exit", children_of(session.pid)[0])
    box.await_file("evicted", session)


def echoes(slave):
    return bool(termios.tcgetattr(slave)[3] & termios.ECHO)


def test_modes_go_with_the_job(box, terminal):
    master, slave = terminal
    session = start_session(box, slave, "sh", "-c", "stty -echo; mkdir ready; read x; stty echo")
    evict(box, session)
    assert echoes(slave)
    box.mkdir("again")
    wait_until(lambda: not echoes(slave), "the job's modes", session)
    os.write(master, b"\n")
    box.await_file("ended", session)
    assert echoes(slave)


@pytest.mark.parametrize("at_eviction", ["", "; head -n 1"])
def test_resumed_shell_is_in_the_foreground(box, terminal, at_eviction):
    master, slave = terminal
    session = start_session(box, slave, "bash", "--norc", "-i")
    os.write(master, f"word=kept; (mkdir ready {at_eviction})\n".encode())
    evict(box, session)
    assert os.tcgetpgrp(master) == session.pid and echoes(slave)
    box.mkdir("again")
    wait_until(lambda: os.tcgetpgrp(master) != session.pid, "the job's turn", session)
    os.write(master, b"\nmkdir $word\n")
    box.await_file("kept", session)
    os.write(master, b"mkdir still\nexit\n")
    box.await_file("ended", session)
    assert (box.dir / "still").exists() and os.tcgetpgrp(master) == session.pid


@pytest.mark.parametrize("script", ["exec ./sim", "./sim | cat"])
def test_a_long_save_and_restart_show_their_progress(box, terminal, script):
    master, slave = terminal
    install_lines(box)
    line = ["ckpt", "run", "--stdout", "out", "--stderr", "err", "--", "sh", "-c", script]
    shown = b""
    for _ in range(2):
        process = box.start(*line, stderr=slave, env={"CKPT_FORCE": "early-progress"})
        await_more_lines(box.dir / "out", process)
        box.evict(process)
        while select.select([master], [], [], 0.1)[0]:
            shown += os.read(master, 4096)
    for activity in (b"saving", b"resuming" if "|" in script else b"loading"):
        assert b"\rckpt: " + activity + b" [" in shown
    # Each bar is erased before the next message.
    assert all(b"%" not in line.rpartition(b"\r")[2] for line in shown.split(b"\r\n"))
