"""Jobs that come near their limits on memory and on descriptors."""

import resource
import tempfile

import pytest
from harness import REFUSED, repeats, scenarios
from memory_group import MemoryGroup

MIB = 1 << 20


@pytest.fixture
def group():
    with MemoryGroup() as made:
        yield made


def with_descriptor_limit(limit):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))}


def save_evict_and_finish(box, process, evictions=2, **options):
    box.run("ckpt", "save", process.pid)
    for _ in range(evictions):
        box.evict(process)
        process = box.restart(**options)
    return box.finish_scenario(process)


@pytest.mark.parametrize("scenario", scenarios("forked_memory"))
def test_shared_pages_stay_shared(box, scenario):
    box.check_scenario("forked_memory", scenario)


@pytest.mark.parametrize("force", ["little-memory", "no-files-on-disk", "large-blocks,no-set-tid"])
def test_shared_pages_stay_shared_on_other_paths(box, force):
    box.check_scenario("forked_memory", "scattered_writers", env={"CKPT_FORCE": force})


def test_shared_pages_stay_shared_after_a_background_save(box):
    process = box.start_scenario("forked_memory", "scattered_writers")
    box.run("ckpt", "save", process.pid)
    process.kill()
    process.wait()
    box.finish_scenario(box.restart())


def test_a_pool_resumes_under_its_limit(box, group):
    size = repeats(256, 512)
    group.limit(size * MIB * 1.15)
    process = box.start_scenario(
        "forked_memory", "readers", env={"MIB": str(size)}, **group.options()
    )
    save_evict_and_finish(box, process, **group.options())
    assert group.kills() == 0


@pytest.mark.parametrize(
    ("scenario", "count", "share"), [("workers", 100, 0.97), ("mappings", 50_000, 0.91)]
)
def test_a_job_near_its_limit_is_saved_and_resumed(box, group, scenario, count, share):
    process = box.start_scenario("large", scenario, env={"COUNT": str(count)}, **group.options())
    group.limit(group.used() / share)
    save_evict_and_finish(box, process, repeats(2, 20), **group.options())
    assert group.kills() == 0


@pytest.mark.parametrize(
    ("scenario", "count", "spare"),
    [("workers", 40, 1), ("mappings", 50_000, 6), ("idle_processes", 300, 8)],
)
def test_a_save_that_cannot_fit_is_refused(box, group, scenario, count, spare):
    process = box.start_scenario("large", scenario, env={"COUNT": str(count)}, **group.options())
    used = group.used()
    group.limit(used + spare * MIB)
    refused = box.run("ckpt", "save", "--exit", process.pid, status=REFUSED)
    assert "too near its memory limit" in refused.stderr_text
    group.limit(2 * used + 64 * MIB)
    box.evict(process)
    box.finish_scenario(box.restart(**group.options()))
    assert group.kills() == 0


def test_an_image_in_memory_does_not_get_the_job_killed(box, group):
    group.limit(100 * MIB)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        line = ["--image", f"{box.give(directory)}/job.ckpt", "--", box.job("large"), "rewriter"]
        process = box.start("ckpt", "run", *line, env={"COUNT": "64"}, **group.options())
        box.await_file("ready", process)
        refused = box.run("ckpt", "save", process.pid, status=REFUSED)
        assert "put it on a disk" in refused.stderr_text
        box.finish_scenario(process)
    assert group.kills() == 0


def test_jobs_that_save_at_once_share_the_free_memory(box, group):
    group.limit((4 * 128 + 250) * MIB)  # Room for one copy, with its writer, and not for two.
    folders = [box.mkdir(str(number)) for number in range(4)]
    line = ["ckpt", "run", "--image", "job.ckpt", "--", box.job("large"), "rewriter"]
    jobs = [box.start(*line, cwd=f, env={"COUNT": "128"}, **group.options()) for f in folders]
    for folder, job in zip(folders, jobs, strict=True):
        box.await_file(folder / "ready", job)
    for save in [box.start("ckpt", "save", job.pid) for job in jobs]:
        save.expect(0)
    for folder, job in zip(folders, jobs, strict=True):
        box.mkdir(folder / "proceed")
        job.expect(0)
    assert group.kills() == 0


@pytest.mark.parametrize(
    ("scenario", "count", "limit"),
    [
        ("idle_processes", repeats(1200, 3000), 1024),
        ("processes_with_own_files", repeats(200, 3000), repeats(128, 1024)),
    ],
)
def test_more_processes_than_descriptors(box, scenario, count, limit):
    options = with_descriptor_limit(limit)
    process = box.start_scenario("large", scenario, env={"COUNT": str(count)}, **options)
    save_evict_and_finish(box, process, **options)


@pytest.mark.parametrize(
    ("scenario", "count"),
    [
        ("at_soft_limit", 100),
        ("at_hard_limit", 32),
        ("at_hard_limit", 1024),
        ("children_at_hard_limit", 5),
    ],
)
def test_a_job_with_no_descriptor_to_spare(box, scenario, count):
    box.check_scenario("large", scenario, env={"COUNT": str(count)})


def test_a_job_that_this_host_could_not_resume_is_refused(box):
    options = with_descriptor_limit(128)
    process = box.start_scenario("large", "at_hard_limit", env={"COUNT": "128"}, **options)
    refused = box.run("ckpt", "save", "--exit", process.pid, status=REFUSED)
    assert "start the job under a higher limit" in refused.stderr_text
    box.finish_scenario(process)


@pytest.mark.parametrize(
    ("job", "scenario"),
    [(job, s) for job in ("pipes", "events", "shared_memory") for s in scenarios(job)[::3]],
)
def test_descriptors_that_are_stored_in_other_threads(box, job, scenario):
    process = box.start_scenario(job, scenario, env={"CKPT_FORCE": "store-descriptors"})
    box.evict(process)
    box.finish_scenario(box.restart("--ids", "keep", env={"CKPT_FORCE": "store-descriptors"}))
