"""The scenarios of the dynamic jobs hold for the same jobs when they are linked statically."""

import os
import signal
import time

import pytest
from gated import GatedJob, tree_of
from harness import EVICTED, PATIENCE, repeats, scenarios
from launching import keeper_and_leader
from static_programs import static_job

WAITS = [
    "interrupted_by_own_signal",
    "interrupted_by_own_trigger",
    "cancelled_while_waiting",
    "masks_with_every_bit_set",
]
STATE = [("waits", scenario) for scenario in WAITS] + [
    (job, scenario)
    for job in ("threads", "process", "settings", "transfers", "job_control", "traced")
    for scenario in scenarios(job)
    if not scenario.startswith(("unstoppable", "large", "special"))
]


@pytest.mark.parametrize(("job", "scenario"), STATE)
def test_state_comes_back(box, job, scenario):
    env = {"GLIBC_TUNABLES": "glibc.pthread.rseq=0"} if "rseq" in scenario else {}
    box.check_scenario(static_job(box, job), scenario, env=env)


@pytest.mark.parametrize("force", ["foreign-vdso", "convert-vector-state", "no-fork"])
def test_fallback(box, force):
    job = static_job(box, "memory")
    box.check_scenario(job, "clock_in_a_tight_loop", env={"CKPT_FORCE": force})


@pytest.mark.parametrize("scenario", scenarios("handles"))
def test_thread_handles_and_cpu_clocks(box, scenario):
    box.check_scenario(static_job(box, "handles"), scenario)


def test_waits_neither_fail_nor_start_over(box):
    box.evict(box.start_scenario(static_job(box, "waits"), "time_out_on_time"))
    process = box.restart()
    box.mkdir("storming")
    deadline = time.monotonic() + PATIENCE
    while not (box.dir / "done").exists():
        assert process.poll() is None, process.stderr_text
        assert time.monotonic() < deadline, "checkpoints keep a timeout from ending"
        box.run("ckpt", "save", process.pid)
    box.finish_scenario(process)


def test_no_wakeup_is_lost(box):
    process = box.start_scenario(static_job(box, "waits"), "no_wakeup_is_lost")
    for _ in range(repeats(30, 2000)):
        box.run("ckpt", "save", process.pid)
    box.finish_scenario(process)


@pytest.mark.parametrize(
    ("job", "scenario"),
    [
        ("waits", "takes_triggers_with_sigwait"),
        ("signal_sources", "signalfd_blocking_read"),
        ("signal_sources", "only_blocks_term"),
    ],
)
def test_blocked_trigger_evicts_the_job(box, job, scenario):
    process = box.start_scenario(static_job(box, job), scenario)
    os.kill(keeper_and_leader(process)[1], signal.SIGTERM)
    messages = process.expect(EVICTED).stderr_text
    assert ("through a signalfd" in messages) == (job == "signal_sources")
    box.finish_scenario(box.restart())


def test_advice_about_a_signalfd_works(box):
    process = box.start_scenario(static_job(box, "signal_sources"), "signalfd_poll")
    process.terminate()
    assert "send it only to the ckpt process" in process.expect(EVICTED).stderr_text
    box.finish_scenario(box.restart())


def test_parent_death_signal_is_no_trigger(box):
    process = box.start_scenario(static_job(box, "signal_sources"), "parents_die")
    assert "ckpt: saved" not in box.finish_scenario(process).stderr_text


@pytest.mark.parametrize("scenario", scenarios("file_calls"))
def test_every_kind_of_file_call_is_taken_back(box, scenario):
    job = GatedJob(box, box.job(static_job(box, "file_calls")), scenario).start().reach(1).save()
    before = tree_of(box.dir, dates=True)
    job.open(1).reach(2).kill()
    assert tree_of(box.dir, dates=True) != before
    assert "warning" not in job.take_files_back()
    assert tree_of(box.dir, dates=True) == before
