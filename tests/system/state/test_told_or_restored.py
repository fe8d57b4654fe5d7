"""State that a restart cannot always give back. The result is right, or the user is told."""

import os
import signal
import subprocess

import pytest
from harness import AS_USER, EVICTED, NOBODY, PYTHON, lacking, require, wait_until
from launching import keeper_and_leader, state_of

PRELUDE = """import ctypes, os, sys, time
libc = ctypes.CDLL(None, use_errno=True)
def pause():
    os.mkdir("ready")
    while not os.path.exists("proceed"): time.sleep(0.002)
"""


def python(script):
    return [PYTHON, "-c", PRELUDE + script]


def start(box, *command, **options):
    process = box.start("ckpt", "run", "--image", "job.ckpt", *command, **options)
    box.await_file("ready", process)
    return process


def resume(box, *options, **process_options):
    box.mkdir("proceed")
    process = box.restart(*options, **process_options).expect(0)
    assert "resumed" in process.stderr_text
    return process


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    with open(reader, "rb") as reading, open(writer, "wb", buffering=0) as writing:
        yield reading, writing


READS = {"never": "", "read": "os.read(0, 9)", "stdio": "libc.getchar()"}


@pytest.mark.parametrize("way", READS)
def test_empty_input_pipe_draws_a_warning_only_if_the_job_has_read_it(box, pipe, way):
    pipe[1].write(b"" if way == "never" else b"x")
    box.evict(start(box, *python(f"{READS[way]}\npause()"), stdin=pipe[0]))
    assert ("standard input was a pipe" in resume(box).stderr_text) == (way != "never")


@pytest.mark.parametrize("cut", [True, False], ids=["with the trigger", "long before"])
def test_end_of_input_draws_a_warning_if_the_trigger_may_have_caused_it(box, pipe, cut):
    pipe[1].write(b"xy")
    if not cut:
        pipe[1].close()
    script = "os.read(0, 1); time.sleep(0.5); pause(); print(sys.stdin.read())"
    process = start(box, *python(script), stdin=pipe[0])
    if cut:
        # The leader must not begin its checkpoint until the writer has gone too.
        leader = keeper_and_leader(process)[1]
        os.kill(leader, signal.SIGSTOP)
        wait_until(lambda: state_of(leader) == "T", "the stop")
    os.killpg(process.pid, signal.SIGTERM)
    if cut:
        pipe[1].close()
        os.killpg(process.pid, signal.SIGCONT)
    process.expect(EVICTED)
    resumed = resume(box)
    assert resumed.stdout_text == "y\n"
    for told in (process.stderr_text, resumed.stderr_text):
        assert ("the rest of its standard input" in told) == cut


def test_output_that_dies_with_its_reader_draws_a_warning(box, pipe):
    process = start(box, *python("os.write(1, b'12345'); pause()"), stdout=pipe[1])
    pipe[0].close()
    assert "5 B of the job's output is lost" in box.evict(process).stderr_text


@pytest.mark.parametrize(("ids", "warns"), [("auto", True), ("new", False), ("keep", False)])
def test_job_that_sees_its_id_change_is_warned_of(box, ids, warns):
    box.evict(start(box, *python("pid = os.getpid(); pause(); print(pid == os.getpid())")))
    resumed = resume(box, "--ids", ids)
    assert resumed.stdout_text == f"{ids == 'keep'}\n"
    assert ("process id again" in resumed.stderr_text) == warns


def test_wait_that_ckpt_cannot_repeat_is_warned_of(box):
    script = """real = ctypes.CDLL("libc.so.6"); os.mkdir("ready"); real.sleep(100)"""
    process = start(box, *python(script))
    wait_until(
        lambda: (
            subprocess.run([box.ckpt, "save", str(process.pid)], capture_output=True).returncode
        ),
        "a checkpoint to cut the sleep short",
    )
    assert "fail with EINTR" in process.expect(0).stderr_text


def test_stdio_reads_on_from_a_socket_with_a_timeout(box):
    script = """import socket, struct, threading
ours, theirs = socket.socketpair()
ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 100, 0))
libc.fdopen.restype = ctypes.c_void_p
stream = ctypes.c_void_p(libc.fdopen(ours.fileno(), b"r"))
threading.Thread(target=lambda: (time.sleep(0.1), pause(), theirs.send(b"A"))).start()
print(libc.fgetc(stream))"""
    box.evict(start(box, *python(script)))
    assert resume(box).stdout_text == "65\n"


def test_system_v_queue_of_a_step_that_has_exited_travels(box):
    script = """import struct
key = 0x636B0000 + os.getpid() % 65536
if os.fork() == 0:
    os._exit(libc.msgsnd(libc.msgget(key, 0o3600), struct.pack("l5s", 1, b"hello"), 5, 0))
assert os.wait()[1] == 0
print(key, flush=True); pause()
message = ctypes.create_string_buffer(16)
print(libc.msgrcv(libc.msgget(key, 0), message, 8, 0, 0o4000))"""
    key = box.evict(start(box, *python(script))).stdout_text.strip()
    box.run("ipcrm", "--queue-key", key)
    assert resume(box).stdout_text == "5\n"


@pytest.mark.parametrize("asks", [True, False])
def test_job_that_knows_the_name_of_its_pseudo_terminal_is_warned_of(box, asks):
    script = f"ends = os.openpty(); {asks} and os.ttyname(ends[1]); pause()"
    box.evict(start(box, *python(script)))
    assert ("/dev/pts" in resume(box).stderr_text) == asks


def test_keyring_from_before_an_exec_is_warned_of(box):
    script = f"""if libc.syscall(250, 1, None) < 0: sys.exit(3)
os.execv(sys.executable, {python("pause()")!r})"""
    process = box.start("ckpt", "run", "--image", "job.ckpt", *python(script))
    wait_until(lambda: (box.dir / "ready").exists() or process.poll() == 3, "the exec")
    if process.poll() == 3:
        lacking("kernel keyrings", allowed_in_ci=True)
    box.evict(process)
    assert "kernel keyrings" in resume(box).stderr_text


def test_leaders_parent_death_signal_is_warned_of(box):
    box.evict(start(box, *python("libc.prctl(1, 1); pause()")))
    assert "parent-death signal" in resume(box).stderr_text


def test_parent_learns_the_cpu_time_that_its_descendants_used_before_the_restart(box):
    worker = python("while time.process_time() < 0.3: pass\npause()")
    script = 'TIMEFORMAT="%U %S"; { time sh -c \'"$@"; exit\' - "$@"; } 2>&1'
    box.evict(start(box, "bash", "-c", script, "-", *worker))
    assert sum(map(float, resume(box).stdout_text.split())) >= 0.3


def test_group_that_the_user_namespace_lacks_is_warned_of(box):
    if not AS_USER:
        lacking("root, to give the job a supplementary group", allowed_in_ci=True)
    member = {"extra_groups": [NOBODY, 4300]}
    script = (
        ": >a; chgrp 4300 a; mkdir ready; until [ -e proceed ]; do :; done; chgrp 4300 ready; :"
    )
    box.evict(start(box, require("sh"), "-c", script, **member))
    assert "owner or group" in resume(box, "--ids", "keep", **member).stderr_text


@pytest.mark.parametrize(
    ("before", "after", "warning"),
    [
        ("pass", "pass", "old names of its pseudo-terminals"),
        ("os.open(name, os.O_RDWR)", "os.access(name, 0)", None),
        ("os.open(name, os.O_RDWR)", "ctypes.CDLL(None).open(name.encode(), 0)", "under /dev/pts"),
    ],
)
def test_job_that_keeps_a_terminals_name_is_warned_of(box, before, after, warning):
    script = f"pair = os.openpty(); name = os.ttyname(pair[1]); {before}; pause(); {after}"
    box.evict(start(box, *python(script)))
    messages = resume(box).stderr_text
    assert warning in messages if warning else "warning" not in messages


def test_job_that_asks_for_a_queues_notification_is_warned_of(box):
    script = """ctypes.CDLL("librt.so.1", ctypes.RTLD_GLOBAL)
c = ctypes.CDLL(None); name = b"/ckpt-test-%d" % os.getpid()
queue = c.mq_open(name, os.O_CREAT | os.O_RDWR, 0o600, None); c.mq_unlink(name)
assert c.mq_notify(queue, (ctypes.c_int * 16)(0, 0, 17)) == 0"""
    assert "mq_notify" in box.run("ckpt", "run", "--", *python(script)).stderr_text
