"""Generated jobs under the audit, and faults injected into ckpt's processes: see tests/checks."""

import contextlib
import os
import random
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import AS_USER, NOBODY, PATIENCE, lacking, repeats
from netns import NetworkNamespace


@pytest.fixture
def check(box):
    """Runs a check, and returns its report. The jobs work in memory, where syncs cost nothing."""
    directory = box.give(Path(tempfile.mkdtemp(prefix="ckpt-test-", dir="/dev/shm")))

    def run(name, seed, rounds, *fault, env=None):
        line = [box.job("checks"), name, box.ckpt, seed, rounds, *fault]
        process = box.start(*line, cwd=directory, env=env)
        process.wait(timeout=2 * PATIENCE + 5 * rounds)
        if "does not allow ptrace" in process.stderr_text:
            lacking("ptrace")
        assert process.returncode == 0, (
            f"first seed {seed}\n{process.stdout_text}{process.stderr_text}"
        )
        print(process.stdout_text)
        return process.stdout_text

    # Between an eviction and the restart, another program could take one of the job's ports.
    with contextlib.ExitStack() as stack:
        if AS_USER:
            stack.enter_context(NetworkNamespace()).confine(box, NOBODY)
        yield run
    shutil.rmtree(directory, ignore_errors=True)


# A soak has several parts, so that the workers can share it.
PARTS = range(repeats(1, 4))


def first_seed(part):
    """The short runs are the same every time. Each soak tries new jobs."""
    return int(os.environ.get("TEST_SEED", repeats(1, random.randrange(1 << 40)))) + 1250 * part


def outcomes(report):
    return set(re.findall(r"^ *\d+ \w+: (.*)$", report, re.MULTILINE))


@pytest.mark.parametrize("part", PARTS)
def test_generated_jobs_pass_the_audit(check, part):
    rounds = repeats(16, 5000) // len(PARTS)
    report = check("generations", first_seed(part), rounds)
    assert f"{rounds} jobs of 5 generations, 0 wrong" in report


@pytest.mark.parametrize("part", PARTS)
def test_job_is_intact_after_any_fault(check, part):
    rounds = repeats(40, 5000) // len(PARTS)
    assert f"{rounds} faults, 0 wrong" in check("faults", first_seed(part), rounds)


# The calls that put bytes back into a TCP connection, a terminal and a POSIX queue.
REFILLS = ["sendto", "write", "mq_timedsend"]


@pytest.mark.parametrize("call", REFILLS)
def test_job_runs_on_if_the_saver_dies_while_queues_are_out(check, call):
    assert outcomes(check("faults", 2, 3, f"kill-saver/queues/{call}")) == {"ran on"}


@pytest.mark.parametrize("call", REFILLS)
def test_job_ends_if_the_data_from_its_queues_is_lost(check, call):
    assert "ended" in outcomes(check("faults", 2, 3, f"kill/queues/{call}"))


def test_job_ends_if_the_saver_held_the_data_itself(check):
    env = {"CKPT_FORCE": "no-queue-guard"}
    report = check("faults", 2, 3, "kill/saver/mq_timedsend", env=env)
    assert outcomes(report) == {"ended"}
