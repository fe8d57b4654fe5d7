"""The PBS script and hooks under a real OpenPBS and a real Torque, where those are on the PATH."""

import shutil
import tempfile
from pathlib import Path

import pytest
from conftest import public_directory
from harness import EVICTED, Sandbox
from launching import assert_each_line_once, count_lines, files_in, install_example, install_lines
from netns import NetworkNamespace
from pbs_pool import OpenPBS, Torque
from slurm_pool import poll_until

pytestmark = pytest.mark.xdist_group("pbs")


@pytest.fixture(scope="module", params=[OpenPBS, Torque])
def pool(request, prefix):
    with NetworkNamespace() as network:
        root = public_directory()
        try:
            pool = request.param(root, prefix, network)
            try:
                pool.start()
                yield pool
            finally:
                pool.stop()
        finally:
            shutil.rmtree(root)


@pytest.fixture
def box(pool, prefix):
    """A sandbox that the node can see."""
    root = Path(tempfile.mkdtemp(dir=pool.root))
    root.chmod(0o755)
    box = Sandbox(root, prefix)
    yield box
    box.write("finish", "")


def await_progress(path):
    count = count_lines(path)
    poll_until(lambda: count_lines(path) > count + 1, f"more lines in {path}")


def messages(box):
    """What the server has delivered of the standard error of pbs.sh."""
    return "".join(path.read_text() for path in box.dir.glob("pbs.sh.e*"))


def await_end(pool, job):
    """Returns the job's exit status."""
    pool.await_state(job, pool.finished)
    return int(pool.field(job, "exit_status"))


def test_the_script_submits_its_successor_until_it_is_done(pool, box):
    install_example(box, "pbs.sh")
    pool.as_user(box, "qsub", "-v", "RUN_FOR=2", "pbs.sh")
    poll_until(lambda: "ckpt: resumed" in messages(box), "the second job's end")
    box.write("finish", "")
    poll_until(lambda: not list(box.dir.glob("*.ckpt")), "the last job's end")
    assert_each_line_once((box.dir / "sim.out").read_text())


def test_a_deleted_job_is_saved_and_stays_deleted(pool, box):
    install_example(box, "pbs.sh")
    job = pool.as_user(box, "qsub", "-N", "deleted", "pbs.sh")
    await_progress(box.dir / "sim.out")
    pool.await_running(job)
    pool.as_user(box, "qdel", job)
    await_end(pool, job)
    number, _, server = job.partition(".")
    assert "Unknown Job" in pool.command(*pool.show_job, f"{int(number) + 1}.{server}", check=False)
    assert len(list(box.dir.glob("*.ckpt"))) == 1

    box.write("finish", "")
    assert await_end(pool, pool.as_user(box, "qsub", "pbs.sh")) == 0
    assert_each_line_once((box.dir / "sim.out").read_text())


WHOLE_SCRIPT = """#!{run} /bin/bash
cd "$PBS_O_WORKDIR"
echo before >&2
./sim
echo after >&2
exit 3
"""
LAST_LINE = """#!/bin/bash
cd "$PBS_O_WORKDIR"
exec {run} ./sim
"""
PLAIN_SCRIPT = WHOLE_SCRIPT.replace("{run} ", "")


class HookedJob:
    def __init__(self, pool, box, script, *options):
        self.pool, self.box = pool, box
        install_lines(box)
        box.write("job.sh", script.format(run=pool.hooks / "run"))
        streams = ["-o", box.dir / "out", "-e", box.dir / "err"]
        self.id = pool.as_user(box, "qsub", *streams, *pool.checkpoint_options, *options, "job.sh")
        self.state = pool.images / self.id
        self.await_progress()

    def await_progress(self):
        poll_until((self.state / "stdout").is_symlink, "the job's start")
        spooled = (self.state / "stdout").readlink()
        if spooled.is_relative_to("/var/spool"):
            spooled = self.pool.root / spooled.relative_to("/var")
        await_progress(spooled)

    def hold_and_release(self):
        self.pool.await_running(self.id)
        self.pool.as_user(self.box, "qhold", self.id)
        self.pool.await_state(self.id, "H")
        assert not self.state.exists()
        self.pool.as_user(self.box, "qrls", self.id)
        self.await_progress()

    def finish(self):
        self.box.write("finish", "")
        status = await_end(self.pool, self.id)
        assert not self.state.exists()
        return status


@pytest.mark.parametrize("script", [WHOLE_SCRIPT, LAST_LINE], ids=["whole script", "last line"])
def test_a_held_job_resumes_with_its_output(pool, box, script):
    job = HookedJob(pool, box, script)
    job.hold_and_release()
    pool.acknowledge_restart(job.id)
    job.hold_and_release()
    assert job.finish() == (3 if script == WHOLE_SCRIPT else 0)
    assert_each_line_once((box.dir / "out").read_text())
    errors = (box.dir / "err").read_text().splitlines()
    assert sum(line.startswith("ckpt: resumed") for line in errors) == 2
    own_lines = [line for line in errors if not line.startswith("ckpt: ")]
    assert own_lines == (["before", "after"] if script == WHOLE_SCRIPT else [])


def test_joined_streams_stay_joined(pool, box):
    # Torque needs no help from the script.
    job = HookedJob(pool, box, PLAIN_SCRIPT if isinstance(pool, Torque) else WHOLE_SCRIPT, "-joe")
    job.hold_and_release()
    assert job.finish() == 3
    lines = (box.dir / "out").read_text().splitlines()
    first, *numbers, last = (line for line in lines if not line.startswith("ckpt: "))
    assert (first, last) == ("before", "after")
    assert_each_line_once("\n".join(numbers))
    assert "err" not in files_in(box.dir)


def test_a_resumed_job_can_be_deleted(pool, box):
    job = HookedJob(pool, box, LAST_LINE)
    job.hold_and_release()
    pool.as_user(box, "qdel", job.id)
    assert await_end(pool, job.id) not in (0, EVICTED)
    assert not job.state.exists()


def test_a_job_outside_ckpt_survives_a_hold(pool, box):
    """Torque does not call the hooks without `-c enabled`, and in OpenPBS the hook refuses."""
    install_lines(box)
    box.write("job.sh", PLAIN_SCRIPT.replace("./sim", "./sim > sim.out"))
    job = pool.as_user(box, "qsub", "job.sh")
    pool.await_running(job)
    pool.command("qhold", job, check=False)
    await_progress(box.dir / "sim.out")
    assert pool.field(job, "job_state") == "R"
    box.write("finish", "")
    assert await_end(pool, job) == 3
    assert_each_line_once((box.dir / "sim.out").read_text())
