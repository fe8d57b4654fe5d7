"""A trigger is ckpt's however the job takes its signals, and the job's own signals stay its own."""

import os
import signal
from pathlib import Path

import pytest
from harness import EVICTED, PYTHON, REFUSED, lacking, require, scenarios, wait_until
from launching import descendants, keeper_and_leader

HIDDEN_TERM = [name for name in scenarios("signal_sources") if "signalfd" in name]
GATE = "mkdir started ready; until [ -e proceed ]; do sleep 0.01; done"


def await_resumed(box, process):
    box.run("ckpt", "save", process.pid)
    return process


@pytest.mark.parametrize("scenario", [*HIDDEN_TERM, "looks_at_pending_signals"])
def test_term_from_outside_never_reaches_a_job_without_a_handler(box, scenario):
    process = box.start_scenario("signal_sources", scenario)
    for _ in range(2):
        os.kill(keeper_and_leader(process)[1], signal.SIGTERM)
        process.expect(EVICTED)
        process = await_resumed(box, box.restart())
    os.killpg(process.pid, signal.SIGTERM)
    process.expect(EVICTED)
    box.finish_scenario(box.restart())


def test_trigger_that_its_only_receiver_blocks_is_found(box):
    process = box.start_scenario("signal_sources", "only_blocks_term")
    os.kill(keeper_and_leader(process)[1], signal.SIGTERM)
    process.expect(EVICTED)
    box.finish_scenario(box.restart())


def test_eviction_with_exit_code_0_is_not_the_end_of_the_job(box):
    slurm = {"env": {"SLURM_JOB_ID": "7"}}
    line = ["ckpt", "run", "--exit-code", "0", "--", box.job("signal_sources"), "signalfd_poll"]
    process = box.start(*line, **slurm)
    box.await_file("ready", process)
    os.killpg(process.pid, signal.SIGTERM)
    process.expect(0)
    assert "resumed" in box.finish_scenario(box.start(*line, **slurm)).stderr_text


@pytest.mark.parametrize("evictions", [0, 1])
def test_parent_death_signal_keeps_its_meaning(box, evictions):
    process = box.start_scenario("signal_sources", "parents_die")
    if evictions:
        box.evict(process)
        box.mkdir("proceed")  # The parents end while their children may still be resuming.
        process = box.restart().expect(0)
    else:
        box.finish_scenario(process)
    assert (box.dir / "passed").exists() and "ckpt: saved" not in process.stderr_text


def test_job_that_blocks_requests_is_reported_and_left_without_any(box):
    process = box.start_scenario("signal_sources", "blocks_the_control_signal")
    process.terminate()
    impatient = box.start("ckpt", "save", "--timeout", "0.1s", keeper_and_leader(process)[1])
    assert "signal 33" in box.run("ckpt", "save", process.pid, status=REFUSED).stderr_text
    assert "--timeout" in impatient.expect(REFUSED).stderr_text
    wait_until(lambda: "cannot save the job" in process.stderr_text, "the warning", process)
    box.finish_scenario(process)


HOLDS_OFF = """
import ctypes, os, time
ctypes.CDLL(None).ckpt_disable()
os.mkdir("ready")
while not os.path.exists("proceed"): time.sleep(0.01)
ctypes.CDLL(None).ckpt_enable()
time.sleep(100)
"""


def test_eviction_that_the_program_holds_off_is_reported(box):
    process = box.start("ckpt", "run", PYTHON, "-c", HOLDS_OFF)
    box.await_file("ready", process)
    process.terminate()
    wait_until(lambda: "ckpt_enable()" in process.stderr_text, "the warning", process)
    box.mkdir("proceed")
    process.expect(EVICTED)


def test_thread_that_blocks_requests_is_sent_none(box):
    process = box.start_scenario("threads", "unstoppable")
    box.run("ckpt", "save", "--timeout", "0.5s", process.pid, status=REFUSED)
    threads = Path(f"/proc/{keeper_and_leader(process)[1]}/task").glob("*/status")
    [stubborn] = [text for text in map(Path.read_text, threads) if "stubborn" in text]
    assert "SigPnd:\t0000000000000000" in stubborn
    box.finish_scenario(process)


@pytest.mark.parametrize("scenario", scenarios("transfers"))
def test_calls_in_progress_are_not_cut_short(box, scenario):
    box.check_scenario("transfers", scenario)


@pytest.mark.parametrize("script", [GATE, "mkdir started ready; until [ -e proceed ]; do :; done"])
def test_nohup_protects_a_resumed_job(box, script):
    process = box.start("ckpt", "run", "--image", "job.ckpt", "sh", "-c", f"{script}; mkdir passed")
    box.await_file("ready", process)
    box.evict(process)
    process = await_resumed(box, box.start("nohup", "ckpt", "restart", "job.ckpt"))
    os.killpg(process.pid, signal.SIGHUP)
    await_resumed(box, process)
    box.finish_scenario(process)


def test_nohup_warns_of_a_handler_and_its_way_out_works(box):
    script = f"trap : EXIT; {GATE}; mkdir passed"
    process = box.start("ckpt", "run", "--image", "job.ckpt", "bash", "-c", script)
    box.await_file("ready", process)
    box.evict(process)
    process = box.start("nohup", "ckpt", "restart", "job.ckpt")
    assert "--save-on HUP,USR2" in box.evict(process).stderr_text
    process = box.start("nohup", "ckpt", "restart", "--save-on", "HUP,USR2", "job.ckpt")
    os.killpg(await_resumed(box, process).pid, signal.SIGHUP)
    assert "warning" not in box.finish_scenario(await_resumed(box, process)).stderr_text


@pytest.mark.parametrize("resumed_by", [None, [], ["sh", "-c", '"$@"; exit $?', "-"]])
def test_script_ends_its_own_group(box, resumed_by):
    script = f"sleep 100 & {GATE}; trap '' TERM; kill -- -$$; wait $!; [ $? = 143 ] && mkdir passed"
    process = box.start("ckpt", "run", "--image", "job.ckpt", "bash", "-c", script)
    box.await_file("ready", process)
    if resumed_by is not None:
        box.evict(process)
        process = box.start(*resumed_by, "ckpt", "restart", "job.ckpt")
    box.finish_scenario(process)


def test_script_that_would_lead_no_group_signals_nobody(box):
    box.run("sh", "-c", "ckpt run bash -c 'kill -- -$$'; exit $?", status=1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_wait_for_the_reader_of_a_fifo_can_be_ended(box, number):
    box.run("mkfifo", "fifo")
    process = box.start("ckpt", "run", "--stdout", "fifo", "echo", "text")
    if number == signal.SIGTERM:
        assert "FIFO" in box.run("ckpt", "save", process.pid, status=REFUSED).stderr_text
    wait_until(lambda: "FIFO" in process.stderr_text, "the notice", process)
    assert not descendants(process.pid)
    process.send_signal(number)
    process.expect(-number)
    process = box.start("ckpt", "run", "--stdout", "fifo", "echo", "text")
    assert box.run("cat", "fifo").stdout_text == "text\n"
    process.expect(0)


@pytest.mark.parametrize("first_line", ["#!/bin/sh", "#!/usr/bin/env sh"])
def test_script_with_crlf_is_named(box, first_line):
    box.write("job.sh", f"{first_line}\r\ntrue\r\n", 0o755)
    assert "CRLF" in box.run("ckpt", "run", "./job.sh", status=127).stderr_text


def test_directory_that_cannot_be_synced_does_not_fail_the_save(box):
    process = box.start_scenario("awkward_target", "plain", env={"CKPT_FORCE": "no-directory-sync"})
    assert "cannot sync the directory" in box.evict(process).stderr_text
    box.finish_scenario(box.restart())


@pytest.mark.parametrize("use", ["never", "before", "after"])
def test_inherited_pipe_draws_a_warning_only_if_it_is_used(box, use):
    reader, writer = os.pipe()
    steps = {"never": ":", "before": ":", "after": ":", use: f"read -r line <&{reader}"}
    if use == "before":
        os.write(writer, b"line\n")
    script = f"{steps['before']}; {GATE}; {steps['after']}; mkdir passed"
    line = ["ckpt", "run", "--image", "job.ckpt", "bash", "-c", script]
    process = box.start(*line, pass_fds=[reader])
    box.await_file("ready", process)
    messages = ""
    for _ in range(2):
        messages += box.evict(process).stderr_text
        process = box.restart()
    messages += box.finish_scenario(process).stderr_text
    os.close(reader)
    os.close(writer)
    assert messages.count("outside the job") == (use != "never")


IO_URING_PROBE = r"""
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>
int main(void) {
  unsigned parameters[30] = {[2] = 2}; /* IORING_SETUP_SQPOLL, as libuv asks. */
  if (syscall(425, 4, parameters) < 0) return errno;
  mkdir("ready", 0777);
  while (access("proceed", F_OK) != 0) usleep(1000);
}
"""


def test_io_uring_is_absent_unless_asked_for_and_is_then_named(box):
    box.write("ring.c", IO_URING_PROBE)
    box.run(require("cc"), "ring.c", "-o", "ring")
    box.mkdir("proceed")
    if box.start("./ring").wait() != 0:
        lacking("io_uring", allowed_in_ci=True)
    box.run("ckpt", "run", "env", "-i", "./ring", status=38)
    for name in ("proceed", "ready"):
        (box.dir / name).rmdir()
    process = box.start("ckpt", "run", "--io-uring", "sh", "-c", "./ring; exit $?")
    box.await_file("ready", process)
    assert "io_uring" in box.run("ckpt", "save", process.pid, status=REFUSED).stderr_text
    box.mkdir("proceed")
    process.expect(0)
