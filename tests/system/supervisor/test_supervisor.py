"""The started process stands for the job: signals, stops, streams and the end."""

import os
import select
import signal
import subprocess
from pathlib import Path

import pytest
from harness import EVICTED, PATIENCE, PYTHON, REFUSED, require, wait_until
from launching import LINES, await_more_lines, children_of, count_lines, keeper_and_leader, state_of
from static_programs import NO_PTRACE

# Gives the command a process group that is not orphaned, as an interactive shell does.
AS_FOREGROUND_JOB = {"start_new_session": False, "process_group": 0}


@pytest.fixture(params=["started", "new", "keep"])
def launch(request, box):
    """Gives a running job: as first started, or resumed with either kind of ids."""

    def start(*command, **options):
        process = box.start("ckpt", "run", "--image", "job.ckpt", *command, **options)
        box.await_file("ready", process)
        if request.param == "started":
            return process
        box.evict(process)
        process = box.restart("--ids", request.param, **options)
        box.run("ckpt", "save", process.pid)
        return process

    return start


def signals_logged(process):
    process.send_signal(signal.SIGRTMAX)
    return [int(line) for line in process.expect(0).stdout_text.split()][:-1]


def await_logged(process, count):
    wait_until(lambda: count_lines(process.stdout_path) >= count, "a signal", process)


def await_taken(process, number):
    """Until then the kernel would merge a second signal of that number into the first."""

    def is_taken():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return not int(status.partition("ShdPnd:")[2].split()[0], 16) >> (number - 1) & 1

    wait_until(is_taken, "the command to take a signal", process)


def test_each_signal_arrives_once(box, launch):
    process = launch(box.job("signal_log"))
    sent = [signal.SIGHUP, signal.SIGINT, signal.SIGRTMIN]
    deliveries = [(send, number) for number in sent for send in (os.killpg, os.kill, os.killpg)]
    for count, (send, number) in enumerate(deliveries, 1):
        send(process.pid, number)
        await_logged(process, count)
        await_taken(process, number)
    assert signals_logged(process) == [number for _, number in deliveries]


def test_a_leader_that_left_the_group_gets_its_signals(box):
    process = box.start("ckpt", "run", box.job("signal_log"), "apart")
    box.await_file("ready", process)
    os.killpg(process.pid, signal.SIGINT)
    await_logged(process, 1)
    assert signals_logged(process) == [signal.SIGINT]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_trigger_from_outside_is_ckpts(box, launch, send):
    process = launch(box.job("signal_log"))
    (box.dir / "job.ckpt").unlink(missing_ok=True)
    send(process.pid, signal.SIGTERM)
    assert process.expect(EVICTED).stdout_text == ""
    assert (box.dir / "job.ckpt").exists()


def test_a_trigger_from_the_job_is_the_jobs(box, launch):
    script = """
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: print("got it", flush=True))
os.mkdir("ready")
while not os.path.exists("go"): time.sleep(0.01)
os.killpg(0, signal.SIGTERM)
time.sleep(0.3)
"""
    process = launch(PYTHON, "-c", script)
    box.write("go", "")
    assert process.expect(0).stdout_text == "got it\n"


def test_a_trigger_from_a_member_that_has_exited_is_the_jobs(box):
    script = "trap 'echo got it' TERM; /bin/sh -c 'kill -TERM 0'; sleep 0.3"
    assert box.run("ckpt", "run", "sh", "-c", script).stdout_text == "got it\n"


@pytest.mark.parametrize(
    "send",
    ["libc.syscall(424, libc.syscall(434, pid, 0), 15, 0, 0)", "libc.syscall(234, pid, pid, 15)"],
)
def test_a_trigger_that_a_member_sent_by_a_raw_system_call_is_the_jobs(box, send):
    # The calls are pidfd_send_signal and tgkill.
    # The receiver is stopped until the sender has been reaped.
    script = f"""import ctypes, os, signal, time
libc = ctypes.CDLL(None)
signal.signal(15, lambda *_: os._exit(7))
if not (pid := os.fork()):
    os.kill(os.getpid(), signal.SIGSTOP); time.sleep(50)
os.waitpid(pid, os.WUNTRACED)
if not (sender := os.fork()):
    {send}; os._exit(0)
os.waitpid(sender, 0); os.kill(pid, signal.SIGCONT)
os._exit(os.waitpid(pid, 0)[1] >> 8)"""
    box.run("ckpt", "run", PYTHON, "-c", script, status=7)


def test_a_job_that_became_an_untraced_program_can_still_be_ended(box):
    source = box.write("static.c", LINES.read_text())
    box.run(require("cc"), "-static", "-o", "static", source)
    process = box.start("ckpt", "run", "sh", "-c", "exec ./static", env=NO_PTRACE)
    await_more_lines(process.stdout_path, process)
    assert "'static'" in box.run("ckpt", "save", process.pid, status=REFUSED).stderr_text
    await_more_lines(process.stdout_path, process)
    process.terminate()
    assert "'static'" in process.expect(-signal.SIGTERM).stderr_text


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGSEGV, signal.SIGKILL])
def test_a_killed_job_looks_killed(box, number):
    box.run("ckpt", "run", "sh", "-c", f"kill -{number} $$; sleep 5", status=-number)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_stops_are_mirrored(box, launch, send):
    process = launch(box.job("signal_log"), **AS_FOREGROUND_JOB)
    _, leader = keeper_and_leader(process)
    send(process.pid, signal.SIGTSTP)
    wait_until(lambda: state_of(process.pid) == "T", "the stop", process)
    assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
    assert state_of(leader) == "T"
    send(process.pid, signal.SIGCONT)
    assert signals_logged(process) == []


@pytest.mark.parametrize("number", [signal.SIGCONT, signal.SIGKILL])
def test_the_supervisor_wakes_with_the_leader(box, launch, number):
    process = launch(box.job("signal_log"))
    _, leader = keeper_and_leader(process)
    os.kill(leader, signal.SIGSTOP)
    wait_until(lambda: state_of(process.pid) == "T", "the stop", process)
    os.kill(leader, number)
    if number == signal.SIGKILL:
        process.expect(-signal.SIGKILL)
    else:
        assert signals_logged(process) == []


@pytest.mark.parametrize("victim", ["supervisor", "keeper", "leader"])
def test_a_kill_takes_the_whole_job(box, victim):
    script = "setsid sleep 100 & (sleep 100 &); mkdir ready; wait"
    process = box.start("sh", "-c", 'sleep 100 & exec ckpt run sh -c "$0"', script)
    box.await_file("ready", process)
    bystander = children_of(process.pid)[0]
    keeper, leader = keeper_and_leader(process)
    members = children_of(keeper) + children_of(leader)
    assert len(members) >= 3
    os.kill({"supervisor": process.pid, "keeper": keeper, "leader": leader}[victim], signal.SIGKILL)
    process.expect(-signal.SIGKILL)
    wait_until(lambda: not any(map(state_of, members)), "the end of every member")
    assert state_of(bystander)
    os.kill(bystander, signal.SIGKILL)


def test_children_may_outlive_the_leader(box):
    box.run("ckpt", "run", "sh", "-c", "(until [ -e go ]; do sleep 0.01; done; mkdir late) &")
    box.write("go", "")
    box.await_file("late", None)


def test_only_the_job_holds_its_streams(box):
    script = "exec <&- >&-; exec sleep 100"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    process = box.start("ckpt", "run", "sh", "-c", script, **pipes)
    assert process.stdout.read() == b""
    # The two pipes close in either order. The end of one that has no reader polls as readable.
    assert select.select([process.stdin], [], [], PATIENCE)[0]
    with pytest.raises(BrokenPipeError):
        process.stdin.write(bytes(1 << 20))
    assert process.poll() is None


def test_the_job_inherits_what_it_would_without_ckpt(box):
    def prepare():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR2])
        os.close(0)

    for command in [["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]]:
        plain = box.run(*command, preexec_fn=prepare).stdout_text
        assert box.run("ckpt", "run", *command, preexec_fn=prepare).stdout_text == plain


def test_a_terminal_interrupt_arrives_once(box):
    master, slave = os.openpty()
    terminal = {"stdin": slave, "start_new_session": False}
    process = box.start("setsid", "--ctty", "ckpt", "run", box.job("signal_log"), **terminal)
    box.await_file("ready", process)
    os.write(master, b"\x03")
    await_logged(process, 1)
    os.close(master)
    os.close(slave)
    await_logged(process, 2)
    assert signals_logged(process) == [signal.SIGINT, signal.SIGHUP]
