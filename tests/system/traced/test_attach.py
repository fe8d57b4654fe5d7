"""ckpt attach takes over a job that was started without ckpt, or leaves it unharmed."""

import os
import signal
from pathlib import Path

import pytest
from harness import AS_USER, EVICTED, PYTHON, REFUSED, lacking, require, wait_until
from launching import assert_each_line_once, await_more_lines, descendants, state_of
from static_programs import NO_PTRACE, is_traced, static_job


@pytest.fixture(autouse=True)
def _ptrace_of_any_process():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    if scope.exists() and scope.read_text() != "0\n":
        lacking("a ptrace_scope of 0", allowed_in_ci=True)


def attach(box, process, *options):
    supervisor = box.start("ckpt", "attach", "--image", "job.ckpt", *options, process.pid)
    wait_until(lambda: "attached to" in supervisor.stderr_text, "the attachment", supervisor)
    return supervisor


def start_scenario(box, job, scenario):
    process = box.start(box.job(job), scenario)
    box.await_file("ready", process)
    return process


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize(
    ("job", "scenario"),
    [
        ("threads", "churn"),
        ("process", "timers"),
        ("transfers", "blocking_writes_finish"),
        ("traced", "small_alternate_stack"),
        ("waits", "cancelled_while_waiting"),
        ("waits", "interrupted_by_own_signal"),
    ],
)
def test_attached_job_resumes(box, job, scenario, is_static):
    process = start_scenario(box, static_job(box, job) if is_static else job, scenario)
    supervisor = attach(box, process)
    assert "temporary files" in supervisor.stderr_text
    box.run("ckpt", "save", supervisor.pid)
    box.evict(process)
    supervisor.expect(EVICTED)
    box.evict(box.restart())
    box.finish_scenario(box.restart())


SCRIPT = """mkdir started || exit
"$0" | cat >out &
mkdir ready; until [ -e next ]; do sleep 0.01; done
echo once >>log; mkdir further; wait; mkdir passed"""


def test_script_is_rescued_with_its_children_and_files(box):
    process = box.start("bash", "-c", SCRIPT, box.job("lines"))
    await_more_lines(box.dir / "out", process)
    supervisor = attach(box, process)
    box.run("ckpt", "save", process.pid)
    box.mkdir("next")
    box.await_file("further", process)
    os.killpg(process.pid, signal.SIGKILL)
    supervisor.expect(-signal.SIGKILL)
    box.mkdir("finish")
    box.finish_scenario(box.restart())
    assert (box.dir / "log").read_text() == "once\n"
    assert_each_line_once((box.dir / "out").read_text())


WAITS = """import os, time
os.mkdir("started"); os.mkdir("ready")
while not os.path.exists("proceed"): time.sleep(0.01)
os.mkdir("passed")"""


def start_python(box):
    process = box.start(PYTHON, "-c", WAITS)
    box.await_file("ready", process)
    return process


def test_same_line_under_ckpt_run_resumes_it(box):
    process = start_python(box)
    box.run("ckpt", "attach", "--stop-after", "0.1s", process.pid, status=EVICTED, cwd="/")
    process.expect(EVICTED)
    box.finish_scenario(box.start("ckpt", "run", PYTHON, "-c", WAITS))


@pytest.mark.parametrize("first_line", ["#!/bin/bash", "#!/usr/bin/env bash"])
def test_rescued_script_resumes_by_its_name_and_runs_to_its_end(box, first_line):
    body = "mkdir started ready || exit; until [ -e proceed ]; do sleep 0.01; done; sleep 0.5"
    box.write("job.sh", f"{first_line}\n{body}; mkdir passed\n", 0o755)
    process = box.start("./job.sh")
    box.await_file("ready", process)
    box.run("ckpt", "attach", "--stop-after", "0.1s", process.pid, status=EVICTED)
    box.finish_scenario(box.start("ckpt", "run", "./job.sh"))


def test_released_job_leaves_no_image_that_would_be_resumed_unasked(box):
    process = start_python(box)
    for _ in range(2):
        supervisor = attach(box, process)
        box.run("ckpt", "save", process.pid)
        supervisor.send_signal(signal.SIGINT)
        assert "job.ckpt.released" in supervisor.expect(0).stderr_text
    box.finish_scenario(process)
    assert [path.name for path in box.dir.glob("*ckpt*")] == ["job.ckpt.released"]
    (box.dir / "passed").rmdir()
    box.run("ckpt", "restart", "job.ckpt.released")
    assert (box.dir / "passed").exists()


def test_image_that_another_run_has_claimed_is_left_alone(box):
    other = box.start("ckpt", "run", "--image", "other.ckpt", "sh", "-c", "mkdir other; sleep 100")
    box.await_file("other", other)
    process = start_python(box)
    supervisor = attach(box, process)
    box.run("ckpt", "save", process.pid)
    (box.dir / ".job.ckpt.lock").write_bytes((box.dir / ".other.ckpt.lock").read_bytes())
    supervisor.send_signal(signal.SIGINT)
    supervisor.wait()
    assert (box.dir / "job.ckpt").exists() and (box.dir / ".job.ckpt.journal").exists()
    box.finish_scenario(process)


def test_program_with_the_api_is_told_that_it_has_none(box):
    source = "int main(void) { return ckpt() == CKPT_FAILED && puts(ckpt_last_error()) ? 0 : 1; }"
    box.write("linked.c", f"#include <ckpt.h>\n#include <stdio.h>\n{source}\n")
    box.run("ckpt", "compile", require("cc"), "linked.c", "-o", "linked")
    process = box.start("sh", "-c", "until [ -e proceed ]; do sleep 0.01; done; ./linked")
    attach(box, process)
    box.mkdir("proceed")
    assert "ckpt attach" in process.expect(0).stdout_text


def test_trigger_from_outside_evicts_it(box):
    process = start_python(box)
    supervisor = attach(box, process)
    os.killpg(process.pid, signal.SIGTERM)
    supervisor.expect(EVICTED)
    box.finish_scenario(box.restart())


@pytest.mark.parametrize("last", ["exit 7", "exec sh -c 'exit 7'"])
def test_exit_status_is_passed_on(box, last):
    process = box.start("sh", "-c", f"until [ -e proceed ]; do sleep 0.01; done; {last}")
    supervisor = attach(box, process)
    box.mkdir("proceed")
    process.expect(7)
    supervisor.expect(7)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_job_outlives_the_command(box, number):
    process = start_scenario(box, "transfers", "blocking_writes_finish")
    supervisor = attach(box, process, "--every", "0.02s")
    box.run("ckpt", "save", process.pid)
    os.killpg(supervisor.pid, number)
    supervisor.expect(-number if number == signal.SIGKILL else 0)
    wait_until(lambda: not is_traced(process.pid), "the release", process)
    assert "not a ckpt job" in box.run("ckpt", "save", process.pid, status=REFUSED).stderr_text
    box.finish_scenario(process)


@pytest.mark.parametrize(
    ("job", "scenario"),
    [("waits", "interrupted_by_own_signal"), ("transfers", "blocking_writes_finish")],
)
def test_refusals_leave_the_process_unharmed(box, job, scenario):
    process = start_scenario(box, job, scenario)

    def refusal(*options, **how):
        return box.run("ckpt", "attach", *options, process.pid, status=REFUSED, **how).stderr_text

    assert "forbids ptrace" in refusal(env=NO_PTRACE)
    box.write("taken.ckpt", "other")
    assert "--fresh" in refusal("--image", "taken.ckpt")
    assert (box.dir / "taken.ckpt").read_text() == "other"
    supervisor = attach(box, process)
    assert "already" in refusal("--image", "second.ckpt")
    supervisor.send_signal(signal.SIGINT)
    supervisor.expect(0)
    box.finish_scenario(process)


@pytest.mark.parametrize("start", ['"$0" -c "$1"; exit', 'exec "$0" -c "$1"'])
def test_programs_started_meanwhile_are_released_too(box, start):
    script = f"until [ -e next ]; do sleep 0.01; done; {start}"
    process = box.start("sh", "-c", script, PYTHON, WAITS)
    supervisor = attach(box, process)
    box.mkdir("next")
    box.await_file("ready", process)
    supervisor.send_signal(signal.SIGINT)
    supervisor.expect(0)
    os.kill([process.pid, *descendants(process.pid)][-1], signal.SIGTERM)
    process.expect(-signal.SIGTERM if start.startswith("exec") else 128 + signal.SIGTERM)


def test_process_that_will_not_stop_is_given_up(box):
    """It waits in posix_spawn() for a child that waits for a FIFO."""
    gate = "file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'gate', os.O_RDONLY, 0)]"
    script = f"import os; os.mkfifo('gate'); os.posix_spawn('/bin/true', ['true'], {{}}, {gate})"
    process = box.start(PYTHON, "-c", script)
    wait_until(lambda: descendants(process.pid), "the spawn", process)
    assert "not stopped" in box.run("ckpt", "attach", process.pid, status=REFUSED).stderr_text
    with (box.dir / "gate").open("w"):
        process.expect(0)


def test_wait_that_cannot_be_continued_draws_a_warning(box):
    process = box.start("sleep", "100")
    for number, state in (0, "S"), (signal.SIGSTOP, "T"), (signal.SIGCONT, "S"):
        os.kill(process.pid, number)
        wait_until(lambda state=state: state_of(process.pid) == state, f"the state {state}")
    supervisor = attach(box, process)
    wait_until(lambda: "EINTR" in supervisor.stderr_text, "the warning", supervisor)


def test_child_that_cannot_be_had_leaves_the_whole_tree_unharmed(box):
    script = f'{require("strace")} -o /dev/null "$0" -c "$1"; exit'
    process = box.start("sh", "-c", script, PYTHON, WAITS)
    box.await_file("ready", process)
    assert "a debugger holds" in box.run("ckpt", "attach", process.pid, status=REFUSED).stderr_text
    assert not is_traced(process.pid)
    box.finish_scenario(process)


def test_process_without_room_for_the_runtime_is_unharmed(box):
    process = start_python(box)
    box.run(require("prlimit"), f"--pid={process.pid}", "--as=1:")
    assert "ulimit -v" in box.run("ckpt", "attach", process.pid, status=REFUSED).stderr_text
    box.run("prlimit", f"--pid={process.pid}", "--as=unlimited:")
    box.finish_scenario(process)


def test_stopped_process_is_refused_and_stays_stopped(box):
    process = start_python(box)
    process.send_signal(signal.SIGSTOP)
    wait_until(lambda: state_of(process.pid) == "T", "the stop")
    assert "kill -CONT" in box.run("ckpt", "attach", process.pid, status=REFUSED).stderr_text
    wait_until(lambda: state_of(process.pid) == "T", "the stop again")
    process.send_signal(signal.SIGCONT)
    box.finish_scenario(process)


def test_process_of_another_user_is_refused(box):
    if not AS_USER:
        lacking("a second user", allowed_in_ci=True)
    process = box.start("sleep", "100", user=None, group=None)
    assert "another user" in box.run("ckpt", "attach", process.pid, status=REFUSED).stderr_text
