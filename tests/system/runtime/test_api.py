"""The API and flags of a linked program, and the signals and timers that evict it."""

import os
import re
import signal
import subprocess
import time

import pytest
from harness import EVICTED, GLIBC, REFUSED, lacking, repeats, wait_until

SELF_EVICTING = [
    "saves_and_goes_on",
    "hooks_nest",
    "overlapping_disables_do_not_starve",
    "thread_forks_around_checkpoints",
    "hooks_have_room_and_may_start_threads",
    "scratch_is_left_out",
    "full_descriptor_table",
    "no_memory_to_spare",
    "threads_call_at_once",
    "child_calls_for_the_tree",
]


def start(box, scenario, *launcher, **options):
    job = box.start(*launcher, box.job("api"), scenario, **options)
    box.await_file("ready", job)
    return job


def resume(box, **options):
    return box.start(box.job("api"), "-_restart", "api.ckpt", **options)


def expect_pass(box, job):
    job.expect(0)
    assert (box.dir / "passed").exists()


def saves(box):
    path = box.dir / "saves"
    return path.read_text() if path.exists() else ""


@pytest.mark.parametrize("scenario", SELF_EVICTING)
def test_calls(box, scenario):
    box.run(box.job("api"), scenario, status=EVICTED)
    expect_pass(box, resume(box))


def test_calls_reach_the_command_that_started_the_program(box):
    line = ["ckpt", "run", "--image", "api.ckpt", "--", box.job("api"), "child_calls_for_the_tree"]
    box.run(*line, status=EVICTED)
    expect_pass(box, box.start(*line))


def test_main_never_sees_the_flags(box):
    flags = ["-_ckpt", "x", "a", "-_condor_D_ALL", "-_condor_warning", "all", "on", "b"]
    flags += ["-_condor_nowarn", "-_condor_relocatable", "-_condor_ckpt", "y", "--", "-_ckpt", "c"]
    assert box.run(box.job("arguments"), *flags).stdout_text.split() == [
        "a",
        "b",
        "--",
        "-_ckpt",
        "c",
    ]
    assert (
        "lacks its value" in box.run(box.job("arguments"), "-_restart", status=REFUSED).stderr_text
    )


def test_unmodified_program_keeps_such_arguments(box):
    assert box.run("ckpt", "run", "--", "echo", "-_ckpt", "x").stdout_text == "-_ckpt x\n"


def test_flags_name_the_image(box):
    box.run(box.job("generations"), "-_condor_ckpt", "named", status=EVICTED)
    (box.dir / "named").rename(box.dir / "moved")
    for count in "12":
        job = box.run(box.job("generations"), "-_condor_restart", "moved", status=EVICTED)
        assert job.stdout_text.split()[0] == count
    assert sorted(os.listdir(box.dir)) == ["moved"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGTSTP])
def test_signal_from_outside_evicts_despite_a_handler(box, number):
    job = start(box, "waits_for_signals")
    job.send_signal(signal.SIGUSR2)
    wait_until((box.dir / "api.ckpt").exists, "the image", job)
    job.send_signal(number)
    job.expect(EVICTED)
    box.finish_scenario(resume(box))
    assert saves(box) == "sr"


def test_restarters_settings_win(box):
    job = start(box, "waits_for_signals", env={"CKPT_EVICT_ON": "HUP", "CKPT_EXIT_CODE": "3"})
    job.send_signal(signal.SIGHUP)
    job.expect(3)
    job = resume(box, env={"CKPT_EVICT_ON": "sigquit"})
    wait_until(lambda: saves(box) == "r", "the restart", job)
    job.send_signal(signal.SIGQUIT)
    job.expect(3)
    job = resume(box)
    wait_until(lambda: saves(box) == "rr", "the restart", job)
    job.send_signal(signal.SIGHUP)
    job.expect(-signal.SIGHUP)


@pytest.mark.parametrize("launcher", [[], ["ckpt", "run", "--image", "api.ckpt", "--"]])
def test_signal_to_every_process_gives_one_checkpoint(box, launcher):
    job = start(box, "tree_waits_for_signals", *launcher)
    os.killpg(job.pid, signal.SIGUSR2)
    wait_until((box.dir / "api.ckpt").exists, "the image", job)
    time.sleep(0.3)  # An echo would show by now.
    os.killpg(job.pid, signal.SIGTERM)
    job.expect(EVICTED)
    box.finish_scenario(resume(box))
    assert saves(box) == "sr"


@pytest.mark.parametrize("scenario", ["disabled_until_told", "child_disabled_until_told"])
def test_request_waits_for_enable(box, scenario):
    job = start(box, scenario)
    job.terminate()
    time.sleep(0.2)
    assert job.poll() is None
    box.mkdir("proceed")
    job.expect(EVICTED)
    expect_pass(box, resume(box))


def test_stop_after_counts_from_each_start(box):
    job = start(box, "waits_for_signals", env={"CKPT_STOP_AFTER": "0.3s"})
    job.expect(EVICTED)
    messages = resume(box, env={"CKPT_LOG": "info"}).expect(EVICTED).stderr_text
    assert "exits after each 300 ms, until it is given --stop-after never" in messages
    box.finish_scenario(resume(box, env={"CKPT_STOP_AFTER": "never"}))
    assert saves(box) == "rr"


def test_periodic_saves_leave_the_job_as_it_was(box):
    count = repeats(100, 10000)
    env = {"CKPT_EVERY": "0.001s", "SAVES": str(count)}
    box.run(box.job("api"), "periodic_saves_leave_no_trace", env=env, patience=count)
    assert (box.dir / "passed").exists()


def listed(*command):
    return subprocess.check_output([str(word) for word in command], text=True)


def test_runtime_needs_only_libc_and_never_its_allocator(prefix):
    library = prefix / "lib" / "libckpt.so"
    needed = re.findall(r"NEEDED.*\[(.*)\]", listed("readelf", "-d", library))
    # These two were apart from libc before glibc 2.34.
    assert set(needed) - {"libdl.so.2", "libpthread.so.0"} == {"libc.so.6"}
    imports = set(re.findall(r" [Uw] (\w+)", listed("nm", "-D", library)))
    assert "memcpy" in imports
    assert not imports & {"malloc", "calloc", "realloc", "free", "__tls_get_addr"}


@pytest.mark.parametrize("name", ["libckpt.so", "libckpt.a"])
def test_runtime_exports_only_the_api_and_wrappers_of_libc(prefix, name):
    def defined(*arguments):
        return set(re.findall(r" [A-Ziu] (\w+)", listed("nm", "--defined-only", *arguments)))

    exports = defined("-D" if name.endswith(".so") else "-g", prefix / "lib" / name)
    if GLIBC < 34:
        lacking("a libc that has every wrapped function")
    libc = defined("-D", listed("cc", "-print-file-name=libc.so.6").strip())
    assert {"ckpt", "ckpt_and_exit", "__libc_start_main"} <= exports
    assert {name for name in exports - libc if "ckpt" not in name} == set()
    hot = {"malloc", "free", "pthread_mutex_lock"}
    assert not exports & hot


def test_each_thread_of_a_child_waits_for_its_own_checkpoint(box):
    box.run(box.job("api"), "child_threads_get_their_own_answers")


def test_a_child_gets_an_answer_after_an_exec_and_no_warning(box):
    job = box.run("ckpt", "run", box.job("api"), "child_calls_before_and_after_an_exec")
    assert "warning" not in job.stderr_text
