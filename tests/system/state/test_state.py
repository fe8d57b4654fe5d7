"""Memory, signals, timers and threads come back as they were, with either kind of ids."""

import glob
import random
import time

import pytest
from harness import GLIBC, REFUSED, lacking, repeats, scenarios

IDS = ["keep", "new"]
CASES = [
    (job, scenario)
    for job in ("memory", "process", "threads")
    for scenario in scenarios(job)
    if scenario != "unstoppable" and not scenario.startswith("large")
]


def library(name):
    found = glob.glob(f"/usr/lib/*-linux-gnu/{name}") + glob.glob(f"/usr/lib64/{name}")
    return found[0] if found else lacking(name)


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize(("job", "scenario"), CASES)
def test_state_comes_back(box, job, scenario, ids):
    box.check_scenario(job, scenario, env={"CKPT_IDS": ids})


@pytest.mark.parametrize(
    ("force", "job", "scenario"),
    [
        ("no-pagemap-scan", "memory", "changed_file_pages"),
        ("no-pagemap-scan", "memory", "guarded_data"),
        ("no-files-on-disk", "memory", "heap_moves_both_ways"),
        ("no-program-restorer", "memory", "heap_moves_both_ways"),
        ("no-headroom", "memory", "advice"),
        ("no-fork", "memory", "advice"),
        ("foreign-vdso", "memory", "clock_in_a_tight_loop"),
        ("no-timer-ids", "process", "timers"),
        ("no-barrier-list", "process", "kernel_habits"),
        ("no-close-range", "process", "nothing_shows"),
        ("convert-vector-state", "threads", "smallest_stacks"),
        ("no-set-tid,no-tid-address", "threads", "churn"),
        ("no-userns", "threads", "churn"),
    ],
)
def test_fallback(box, force, job, scenario):
    if "no-tid-address" in force and GLIBC >= 43:
        lacking("a glibc with which ckpt can do without PR_GET_TID_ADDRESS")
    box.check_scenario(job, scenario, env={"CKPT_FORCE": force})


@pytest.mark.parametrize(
    ("job", "scenario", "force"),
    [
        ("memory", "advice", ""),
        ("memory", "large_not_dumped", ""),
        ("memory", "large_not_forked", ""),
        ("memory", "large_wiped_on_fork", ""),
        ("memory", "large_wiped_on_fork", "no-fork"),
        ("threads", "churn", ""),
        ("families", "sessions_and_orphans", ""),
    ],
)
def test_image_written_in_the_background_resumes(box, job, scenario, force):
    process = box.start_scenario(job, scenario, env={"CKPT_FORCE": force})
    box.run("ckpt", "save", process.pid)
    process.kill()
    process.wait()
    box.finish_scenario(box.restart())


def test_glibc_checks_its_heap(box):
    checking = {"LD_PRELOAD": library("libc_malloc_debug.so.0"), "MALLOC_CHECK_": "3"}
    box.check_scenario("memory", "aligned_blocks", env={**checking, "MALLOC_PERTURB_": "90"})


@pytest.mark.parametrize(("job", "scenario"), [("memory", "aligned_blocks"), ("threads", "churn")])
def test_job_brings_jemalloc(box, job, scenario):
    box.check_scenario(job, scenario, env={"LD_PRELOAD": library("libjemalloc.so.2")})


def test_thread_that_cannot_stop_is_named(box):
    job = box.start_scenario("threads", "unstoppable")
    assert "stubborn" in box.run("ckpt", "save", "--exit", job.pid, status=REFUSED).stderr_text
    assert not (box.dir / "job.ckpt").exists()
    box.finish_scenario(job)


@pytest.mark.parametrize("ids", IDS)
def test_busy_threads_survive_evictions_at_random_moments(box, ids):
    chance = random.Random(4)
    env = {"CKPT_IDS": ids}
    job = box.start_scenario("threads", "churn", env=env)
    for _ in range(repeats(50, 2500)):
        time.sleep(chance.uniform(0, 0.03))
        box.evict(job)
        job = box.restart(env=env)
    box.finish_scenario(job)
