"""`ckpt save` finds a job, leaves strangers alone and never hangs."""

import os
import signal

import pytest
from harness import AS_USER, EVICTED, PYTHON, REFUSED, lacking, repeats, scenarios, wait_until
from launching import keeper_and_leader, state_of


@pytest.mark.parametrize("scenario", scenarios("awkward_target"))
def test_any_of_a_jobs_ids_will_do(box, scenario):
    process = box.start_scenario("awkward_target", scenario)
    for pid in [process.pid, *keeper_and_leader(process)]:
        saving = box.start("ckpt", "save", pid)
        if scenario == "descriptors_used_up" and saving.wait() == REFUSED:
            assert "descriptors" in saving.stderr_text
            continue
        saving.expect(0)
        (box.dir / "job.ckpt").unlink()
    box.finish_scenario(process)


def test_a_command_started_by_posix_spawn(box):
    script = "import os, sys; print(os.posix_spawnp('ckpt', sys.argv[1:], os.environ)); os.wait()"
    line = ["ckpt", "run", "--image", "job.ckpt", box.job("awkward_target"), "plain"]
    parent = box.start(PYTHON, "-uc", script, *line)
    wait_until(lambda: parent.stdout_text.endswith("\n"), "the command's id", parent)
    box.run("ckpt", "save", "--exit", parent.stdout_text.strip())
    box.finish_scenario(box.restart())


def test_without_pidfd(box):
    process = box.start_scenario("awkward_target", "plain")
    box.run("ckpt", "save", "--exit", process.pid, env={"CKPT_FORCE": "no-pidfd"})
    assert process.poll() == EVICTED
    box.finish_scenario(box.restart())


def test_a_job_that_is_starting_or_resuming_is_waited_for(box):
    line = ["ckpt", "run", "--image", "job.ckpt", box.job("awkward_target"), "plain"]
    box.evict(box.start("sh", "-c", 'sleep 0.1; exec "$@"', "sh", *line))
    for _ in range(repeats(20, 1000)):
        box.evict(box.start(*line))
    box.finish_scenario(box.start(*line))


@pytest.mark.parametrize("scenario", ["plain", "not_dumpable", "first_thread_gone"])
def test_a_stranger_is_refused_unharmed(box, scenario):
    stranger = box.start(box.job("awkward_target"), scenario)
    box.await_file("ready", stranger)
    refused = box.run("ckpt", "save", "--exit", stranger.pid, status=REFUSED)
    assert "is not a ckpt job" in refused.stderr_text
    box.finish_scenario(stranger)


def test_another_users_job_is_refused_but_root_may_ask(box):
    if not AS_USER:
        lacking("a second user", allowed_in_ci=True)
    process = box.start_scenario("awkward_target", "plain")
    refused = box.run("ckpt", "save", process.pid, user=AS_USER["user"] - 1, status=REFUSED)
    assert "another user's" in refused.stderr_text
    assert not (box.dir / "job.ckpt").exists()
    box.run("ckpt", "save", "--exit", process.pid, user=0)
    process.expect(EVICTED)
    box.finish_scenario(box.restart())


def test_a_failure_reaches_the_requester(box):
    place = box.mkdir("images")
    process = box.start_scenario("awkward_target", "plain", "--image", "images/i")
    place.chmod(0o555)
    refused = box.run("ckpt", "save", "--exit", process.pid, status=REFUSED)
    assert "Permission denied" in refused.stderr_text
    box.finish_scenario(process)


def test_a_stopped_job_is_reported(box):
    process = box.start_scenario("awkward_target", "plain")
    os.killpg(process.pid, signal.SIGSTOP)
    wait_until(lambda: state_of(process.pid) == "T", "the stop")
    assert "stopped" in box.run("ckpt", "save", "--exit", process.pid, status=REFUSED).stderr_text
    os.killpg(process.pid, signal.SIGCONT)
    box.finish_scenario(process)


def test_a_job_that_is_killed_meanwhile_is_reported(box):
    process = box.start_scenario("awkward_target", "plain")
    keeper, _ = keeper_and_leader(process)
    os.kill(keeper, signal.SIGSTOP)  # So that the request cannot get through.
    saving = box.start("ckpt", "save", process.pid)
    wait_until(lambda: state_of(saving.pid) == "S", "the request", saving)
    process.kill()
    assert "ended" in saving.expect(REFUSED).stderr_text
    wait_until(lambda: state_of(keeper) is None, "the keeper's end")


def test_a_job_may_save_and_evict_itself(box):
    script = "echo 1; ckpt save $$ && echo 2; ckpt save --exit $$ && echo 3"
    line = ["ckpt", "run", "sh", "-c", script]
    assert box.run(*line, status=EVICTED).stdout_text == "1\n2\n"
    assert box.run(*line).stdout_text == "3\n"


ASK_WITH_PROTOCOL_16 = """
import ctypes, os, socket, struct, sys
answers = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
nonce = 2 * os.getpid() + 1
answers.bind(f"\\0ckpt-{nonce}")
info = struct.pack("iiiiiIQ96x", 33, 0x636B7F00 | 77, -1, 0, os.getpid(), 0, nonce)
assert ctypes.CDLL(None).syscall(129, int(sys.argv[1]), 33, info) == 0
print(answers.recv(999).decode())
"""


@pytest.mark.parametrize("target", ["supervisor", "leader"])
def test_request_of_a_newer_protocol_is_refused_by_name(box, target):
    job = box.start_scenario("process", "nothing_shows")
    pid = job.pid if target == "supervisor" else keeper_and_leader(job)[1]
    answer = box.run("python3", "-c", ASK_WITH_PROTOCOL_16, pid).stdout_text
    assert answer.startswith("Fthe request needs protocol 16, but the job runs under ckpt")
    box.finish_scenario(job)
