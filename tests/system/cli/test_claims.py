"""Two nodes never run one job, and a dead node never locks it out, whatever flock() does.

A node is a namespace with a host name of its own. A takeover waits for half a minute, so all cases
run at once, and each test reports one of them."""

import contextlib
import fcntl
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import public_directory
from gated import GatedJob
from harness import REFUSED, Sandbox, wait_until
from nodes import start_on

pytestmark = pytest.mark.xdist_group("claims")
SCRIPT = "gate 1; echo once >>log; gate 2"
# No node sees another's locks.
LOCAL_LOCKS = "no-flock,another-boot"


def saved_on_first_node(box, force):
    job = GatedJob.shell(box, SCRIPT)
    start_on(job, "first", force)
    return job.reach(1).save().open(1).reach(2)


def a_running_job_keeps_its_claim(box):
    job = saved_on_first_node(box, LOCAL_LOCKS)
    first = job.process
    assert (
        " on first) is writing" in start_on(job, "second", LOCAL_LOCKS).expect(REFUSED).stderr_text
    )
    job.open(2)
    first.expect(0)
    assert (box.dir / "log").read_text() == "once\n"


def one_of_several_takes_over_from_a_dead_node(box):
    job = saved_on_first_node(box, LOCAL_LOCKS).kill()
    rivals = [start_on(job, f"rival{number}", LOCAL_LOCKS) for number in range(3)]
    wait_until(lambda: [run.poll() for run in rivals].count(REFUSED) == 2, "a winner", patience=120)
    (winner,) = [run for run in rivals if run.poll() is None]
    job.open(2)
    assert "resumed" in winner.expect(0).stderr_text
    assert (box.dir / "log").read_text() == "once\n"


def the_locks_of_a_dead_node_are_passed_over(box):
    job = saved_on_first_node(box, "").kill().open(2)
    partial = box.write("job.ckpt.partial", "")
    with contextlib.ExitStack() as stack:
        for path in box.dir / ".job.ckpt.lock", partial, *box.dir.glob(".job.ckpt.journal/*/log"):
            fcntl.flock(stack.enter_context(open(path)), fcntl.LOCK_EX)
        assert "resumed" in start_on(job, "second", "another-boot").expect(0, 120).stderr_text
    assert not partial.exists()
    assert (box.dir / "log").read_text() == "once\n"


def a_run_that_has_lost_its_claim_ends(box):
    job = saved_on_first_node(box, LOCAL_LOCKS)
    first, leader = job.process, job.leader()
    first.send_signal(signal.SIGSTOP)  # Its job runs on, but the claim is not renewed.
    second = start_on(job, "second", LOCAL_LOCKS)
    wait_until(lambda: "resumed" in second.stderr_text, "the takeover", second, 120)
    image = (box.dir / "job.ckpt").read_bytes()
    first.send_signal(signal.SIGCONT)
    assert "has taken over" in first.expect(REFUSED).stderr_text
    assert not os.path.exists(f"/proc/{leader}")
    assert (box.dir / "job.ckpt").read_bytes() == image
    job.open(2)
    second.expect(0)
    assert (box.dir / "log").read_text() == "once\n"


def a_deleted_lock_file_comes_back(box):
    job = saved_on_first_node(box, LOCAL_LOCKS)
    lock = box.dir / ".job.ckpt.lock"
    lock.unlink()
    wait_until(lambda: lock.exists() and " first " in lock.read_text(), "the lock", job.process)
    job.open(2).process.expect(0)
    assert not lock.exists()


def a_killed_run_on_this_node_causes_no_wait(box):
    job = GatedJob.shell(box, SCRIPT)
    job.env["CKPT_FORCE"] = "no-flock"
    assert "waiting" not in job.crash().finish()


CASES = [
    a_running_job_keeps_its_claim,
    one_of_several_takes_over_from_a_dead_node,
    the_locks_of_a_dead_node_are_passed_over,
    a_run_that_has_lost_its_claim_ends,
    a_deleted_lock_file_comes_back,
    a_killed_run_on_this_node_causes_no_wait,
]


@pytest.fixture(scope="module")
def running_cases(prefix):
    with contextlib.ExitStack() as stack:
        boxes = [Sandbox(public_directory(), prefix) for _ in CASES]
        for box in boxes:
            stack.callback(shutil.rmtree, box.root)
            stack.callback(box.close)
        threads = stack.enter_context(ThreadPoolExecutor(len(CASES)))
        yield {case: threads.submit(case, box) for case, box in zip(CASES, boxes, strict=True)}


@pytest.mark.parametrize("case", CASES)
def test_claims(running_cases, case):
    running_cases[case].result()


def test_a_save_is_refused_once_another_run_has_the_claim(box):
    job = GatedJob.shell(box, SCRIPT).start().reach(1)
    # The supervisor goes on renewing the moved file, so only the saver sees the other claim.
    (box.dir / ".job.ckpt.lock").rename(box.dir / "moved")
    box.write(".job.ckpt.lock", "1 other boot 1 77 0\n")
    assert "has taken over" in box.run("ckpt", "save", job.process.pid, status=REFUSED).stderr_text
    assert not (box.dir / "job.ckpt").exists()


def test_a_leftover_that_cannot_be_removed_is_an_error(box):
    box.write(box.mkdir("sealed") / ".job.ckpt.claim", "")
    (box.dir / "sealed").chmod(0o555)
    refusal = box.run("ckpt", "run", "--image", "sealed/job.ckpt", "true", status=REFUSED)
    assert "Permission denied" in refusal.stderr_text
