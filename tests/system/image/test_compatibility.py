"""Images that an older commit saved must resume with this build."""

import json
import os
import re
import shutil
import subprocess

import pytest
from harness import BUILD, EVICTED, REFUSED, SOURCE, require

LISTED = re.sub("#.*", "", (SOURCE / "tests" / "releases.txt").read_text())
COMMITS = os.environ.get("TEST_OLD_COMMITS", LISTED).split()

pytestmark = pytest.mark.xdist_group("compatibility")


@pytest.fixture(scope="module", params=COMMITS)
def old_build(request):
    """A release takes minutes to build, so its build is kept in the build tree."""
    source = BUILD / "releases" / request.param
    source.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output([require("git"), "-C", SOURCE, "archive", request.param])
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    compile_step = ["--build", "build", "--parallel", str(os.cpu_count())]
    for step in (["-S", ".", "-B", "build"], compile_step):
        subprocess.run(["cmake", *step], cwd=source, check=True)
    return source / "build"


@pytest.fixture
def old_prefix(box, old_build):
    prefix = box.root / "old"
    subprocess.run(["cmake", "--install", old_build, "--prefix", prefix], check=True)
    return prefix


@pytest.mark.parametrize("scenario", ["threads", "tree", "holdings"])
def test_a_job_saved_by_the_old_command_resumes(box, old_prefix, scenario):
    old = old_prefix / "bin" / "ckpt"
    job = box.start(old, "run", "--image", "job.ckpt", "--", box.job("inspected"), scenario)
    box.await_file("ready", job)
    box.run(old, "save", "--exit", job.pid)
    job.expect(EVICTED)
    shutil.rmtree(old_prefix)

    box.run("ckpt", "verify", "job.ckpt")
    # The old runtime is still in the job, and must now answer the new command.
    box.evict(box.restart())
    report = json.loads(box.run("ckpt", "inspect", "--json", "job.ckpt").stdout_text)
    assert report["restart_count"] == 1
    box.finish_scenario(box.restart())


def test_a_program_linked_with_the_old_library_resumes(box, old_prefix):
    box.write("job.c", (SOURCE / "tests" / "packaging" / "job.c").read_bytes())
    box.run(old_prefix / "bin" / "ckpt", "compile", "cc", "job.c", "-o", "job")
    assert box.run("./job", status=EVICTED).stdout_text == "started\n"
    assert box.run("ckpt", "restart", "job.ckpt").stdout_text == "resumed 1\n"


def test_the_old_command_refuses_a_new_image_and_can_save_a_new_job(box, old_prefix):
    old = old_prefix / "bin" / "ckpt"
    job = box.start_scenario("process", "nothing_shows")
    box.run(old, "save", "--exit", job.pid)
    job.expect(EVICTED)
    assert "has a newer format" in box.run(old, "restart", "job.ckpt", status=REFUSED).stderr_text
    box.finish_scenario(box.restart())


def test_an_old_jobs_open_file_goes_back_after_a_crash(box, old_prefix):
    old = old_prefix / "bin" / "ckpt"
    steps = ["3>out", "3+before", "wait", "3+after"]
    job = box.start(old, "run", "--image", "job.ckpt", "--", box.job("file_steps"), *steps)
    box.await_file("ready", job)
    box.run(old, "save", "--exit", job.pid)
    job.expect(EVICTED)
    with open(box.dir / "out", "a") as out:
        out.write("after\n")
    box.finish_scenario(box.restart())
    assert (box.dir / "out").read_text() == "before\nafter\n"
