"""Jobs do seeded file operations, and are killed at random moments while they are saved every few
milliseconds. Each must end with the tree of an uninterrupted run. A sibling writes beside it.
Half of the jobs keep three images, and lose the newer ones to damage."""

import fcntl
import os
import random
import re
import shutil
import signal
import time

import pytest
from gated import tree_of
from harness import PROGRAMS, PYTHON, repeats, wait_until
from static_programs import static_job
from test_crash_recovery import progress

ROUNDS = repeats(4, 334)  # For each language.
FIRST_SEED = int(os.environ.get("TEST_SEED", "0"))
STEPS = {"c": 1500, "static": 1500, "python": 150, "shell": 40}
KILLS = {"c": 8, "static": 4, "python": 3, "shell": 2}
# The job cannot start over, since it begins by making a directory that must be new.
JOB = """echo job >>shared.log; "$@" || exit; echo job >>shared.log
until [ -e ../proceed ]; do sleep 0.005; done"""
SIBLING = """for ((i = 0; ; i++)); do echo $i >>shared.log; echo $i >sibling.$i; echo $i
[ ! -e ../stop ] || exit 0; sleep 0.05; done"""


def command_for(box, language):
    if language == "c":
        return [box.job("random_files")]
    if language == "static":
        return [box.job(static_job(box, "random_files"))]
    name = "random_files.py" if language == "python" else "random_files.sh"
    script = shutil.copy(PROGRAMS / name, box.root)
    return [PYTHON, "-S", script] if language == "python" else ["bash", script]


def damage_newer_images(directory, chance):
    """Leaves at least the oldest. A save may have been killed when two names had one image."""
    with open(directory / ".job.ckpt.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The keeper holds it until the saver has ended.
    images = sorted([*directory.glob("job.ckpt"), *directory.glob("job.ckpt.[0-9]")])
    for image in images[: chance.randrange(len(images))]:
        if image.stat().st_nlink == 1:
            os.truncate(image, 1000)


def run_with_kills(box, command, directory, final_size, kills, chance, keep):
    every = f"{chance.choice([5, 20, 80])}ms"
    line = ["ckpt", "run", "--image", "job.ckpt", "--every", every, "--keep", keep]
    line += ["--", "sh", "-c", JOB, "-"]
    job = box.start(*line, *command, cwd=directory)
    wait_until(lambda: progress(directory / "trace") > 0, "the first step", job)
    wait_until((directory / "job.ckpt").exists, "the first image", job)
    for goal in sorted(chance.uniform(0, final_size) for _ in range(kills)):
        wait_until(lambda goal=goal: progress(directory / "trace") >= goal, "progress", job)
        for _ in range(chance.choice([1, 2])):  # A second kill falls into the restart.
            os.killpg(job.pid, signal.SIGKILL)
            job.expect(-signal.SIGKILL)
            if keep > 1:
                damage_newer_images(directory, chance)
            job = box.start(*line, *command, cwd=directory)
            time.sleep(chance.uniform(0, 0.02))
    box.mkdir(directory.parent / "proceed")
    assert "resumed" in job.expect(0).stderr_text


def play_round(box, command, kills, seed):
    chance, top = random.Random(seed), box.mkdir(str(seed))
    reference, directory = box.mkdir(top / "reference"), box.mkdir(top / "job")
    box.run(*command, cwd=reference)
    wrapper = ["ckpt", "run", "--"] * (seed % 2)
    sibling = box.start(*wrapper, "bash", "-c", SIBLING, cwd=directory)
    first_run = len(box.started)
    keep = 3 if seed % 4 >= 2 else 1
    run_with_kills(box, command, directory, progress(reference / "trace"), kills, chance, keep)
    box.mkdir(top / "stop")
    written = sibling.expect(0).stdout_text.split()

    messages = "".join(run.stderr_text for run in box.started[first_run:])
    found = tree_of(directory)
    lines = found.pop("shared.log")[1].decode().split()
    assert [line for line in lines if line != "job"] == written, f"seed {seed}\n{messages}"
    assert [found.pop(f"sibling.{number}")[1].decode() for number in written] == [
        f"{number}\n" for number in written
    ]
    assert found == tree_of(reference), f"seed {seed}\n{messages}"
    warnings = [line for line in messages.splitlines() if "warning" in line]
    expected = re.compile("shared.log|taking the older image")
    assert [line for line in warnings if not expected.search(line)] == [], f"seed {seed}"
    shutil.rmtree(top)


@pytest.mark.parametrize("language", STEPS)
def test_a_killed_job_ends_with_the_tree_of_an_uninterrupted_run(box, language):
    program = command_for(box, language)
    for seed in range(FIRST_SEED, FIRST_SEED + ROUNDS):
        play_round(box, [*program, seed, STEPS[language]], KILLS[language], seed)
