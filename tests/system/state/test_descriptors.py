"""Descriptors and shared mappings come back as they were."""

import contextlib
import fcntl
import os
import resource
from pathlib import Path

import pytest
from file_steps import evict_steps, finish, refusal, start_steps
from harness import REFUSED, WRONG_HOST, scenarios

SCENARIOS = [(job, s) for job in ("descriptors", "pipes", "shared_memory") for s in scenarios(job)]


@pytest.mark.parametrize(("job", "scenario"), SCENARIOS)
def test_scenario(box, job, scenario):
    assert "warning" not in box.check_scenario(job, scenario).stderr_text


@pytest.mark.parametrize(
    ("job", "scenario", "forced"),
    [
        ("descriptors", "many_descriptors", "no-kcmp,no-close-range"),
        ("descriptors", "tree_shares_an_offset_but_not_locks", "no-kcmp"),
        ("descriptors", "deleted", "no-tmpfile"),
    ],
)
def test_fallback(box, job, scenario, forced):
    box.check_scenario(job, scenario, env={"CKPT_FORCE": forced})
    assert {path.name for path in box.dir.glob(".ckpt-*")} <= {".ckpt-jobs"}


def test_proc_files_with_the_old_ids(box):
    box.check_scenario("descriptors", "kernel_files", env={"CKPT_IDS": "keep"})


def test_posix_objects_come_back_on_a_node_without_them(box):
    box.evict(box.start_scenario("shared_memory", "posix_objects"))
    name = str(box.dir)[1:].replace("/", "-")
    for path in (name, f"sem.{name}"):
        Path("/dev/shm", path).unlink()
    finish(box)


def test_missing_fifos_are_made_again(box):
    box.evict(box.start_scenario("pipes", "fifos"))
    for name in ("both", "unused", "unread"):
        (box.dir / name).unlink()
    finish(box)


def test_fifo_that_stayed_open_outside_has_its_bytes_once(box):
    os.mkfifo(box.dir / "fifo")
    with open(box.give(box.dir / "fifo"), "r+b", buffering=0) as fifo:
        fifo.write(b"one ")
        evict_steps(box, "3<fifo wait 3:7")
        fifo.write(b"two")
        assert finish(box).stdout_text == "one two"


def test_inherited_pipe_comes_back_closed_at_the_far_end(box):
    reader, writer = os.pipe()
    os.write(writer, b"tokens")
    evict_steps(box, f"wait {reader}:100", pass_fds=[reader])
    assert os.read(reader, 100) == b"tokens"
    os.close(reader)
    os.close(writer)
    resumed = finish(box)
    assert resumed.stdout_text == "tokens"
    assert "outside the job" in resumed.stderr_text


def test_device_is_refused_by_name_and_the_job_runs_on(box):
    with contextlib.ExitStack() as stack:
        # A pseudo-terminal would be saved, and few other devices are open to everyone.
        if os.geteuid() == 0:
            os.mknod(box.dir / "device", 0o20600, os.makedev(1, 11))
            path = box.dir / "device"
        else:
            path = Path("/dev/fuse")
        try:
            device = stack.enter_context(open(path, "rb"))
        except OSError:
            pytest.skip("this host lets the test open no device")
        job = start_steps(box, "wait", pass_fds=[device.fileno()])
        message = box.run("ckpt", "save", job.pid, status=REFUSED).stderr_text
        assert f"descriptor {device.fileno()} of 'file_steps'" in message
        assert str(path) in message
    box.finish_scenario(job)


def test_lease_is_refused_and_the_job_runs_on(box):
    box.write("data", "text")
    job = start_steps(box, "3<data 3L wait")
    assert "lease" in box.run("ckpt", "save", job.pid, status=REFUSED).stderr_text
    box.finish_scenario(job)


def test_file_locked_by_another_process_is_not_taken_back_in_time(box):
    evict_steps(box, "3>out 3l 3+old wait")
    with open(box.dir / "out", "a") as rival:
        fcntl.flock(rival, fcntl.LOCK_EX)
        print("the rival's", file=rival, flush=True)
        assert "another process holds" in refusal(box)
        assert (box.dir / "out").read_text() == "old\nthe rival's\n"
    finish(box)


def limit_descriptors(count):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


def test_descriptor_above_the_hard_limit_is_a_wrong_host(box):
    evict_steps(box, "500>out wait 500+line")
    refused = box.restart(preexec_fn=limit_descriptors(100)).expect(WRONG_HOST)
    assert "ulimit" in refused.stderr_text
    finish(box, preexec_fn=limit_descriptors(501))
    assert (box.dir / "out").read_text() == "line\n"


def test_proc_file_of_a_process_that_has_gone_comes_back_empty(box):
    stranger = box.start("sleep", "600")
    evict_steps(box, f"3</proc/{stranger.pid}/stat wait 3:9")
    stranger.kill()
    stranger.wait()
    resumed = finish(box)
    assert resumed.stdout_text == ""
    assert f"warning: cannot open '/proc/{stranger.pid}/stat'" in resumed.stderr_text


def test_log_that_only_the_caller_can_open_does_not_stop_a_checkpoint(box):
    hidden = box.mkdir("hidden")
    with open(hidden / "log", "w") as log:
        hidden.chmod(0)
        evict_steps(box, f"wait {log.fileno()}+line", pass_fds=[log.fileno()])
    hidden.chmod(0o755)
    assert "cannot open it itself" in finish(box).stderr_text
