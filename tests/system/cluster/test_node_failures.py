"""A job that spans nodes loses nothing when a node, an agent, a save or a part fails."""

import itertools
import os
import subprocess

import pytest
from cluster_jobs import MPICH, OPEN_MPI, RUN, BatchJob, build_steps
from harness import NOBODY, REFUSED, repeats, require, wait_until

pytestmark = pytest.mark.xdist_group("cluster")


def run_past_a_checkpoint(cluster, shared, options="", setup=""):
    """The job has changed its files on both nodes since its checkpoint."""
    build_steps(shared, "openmpi")
    job = BatchJob(cluster, shared, f"{setup}\n{RUN} {options} -- {OPEN_MPI}")
    return job.submit("--nodelist=n1,n2").reach(0).save().open(0).reach(1)


# The loss of the first node costs the wait for its claim.
@pytest.mark.parametrize("node", repeats(["n2"], ["n1", "n2"]))
def test_node_is_lost_between_periodic_checkpoints(cluster, shared, uninterrupted, node):
    build_steps(shared, "mpich")
    # The first interval is short, and the job's changes after it must be undone.
    job = BatchJob(cluster, shared, f"{RUN} --requeue --every 4s -- {MPICH}").submit().reach(0)
    job.await_messages("ckpt: saved ", job.messages.count("ckpt: saved ") + 1)
    job.open(0).reach(1)
    cluster.power_off(node)
    # Slurm would take five minutes to notice.
    cluster.command("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=off")
    job.await_messages("ckpt: resumed ").finish(uninterrupted)
    assert node not in job.runs[-1]


def test_job_that_has_lost_an_agent_is_requeued(cluster, shared, uninterrupted):
    job = run_past_a_checkpoint(cluster, shared, "--requeue")
    cluster.kill("n2", "ckpt-agent")
    job.await_messages("ckpt: resumed ").finish(uninterrupted)
    assert "the job has lost the node n2" in job.messages


def kill_at_message(cluster, node, pid, number):
    """Has the process killed in place of sending that message, counted from now."""
    calls = "sendto,sendmsg"
    inject = ["-e", f"trace={calls}", "-e", f"inject={calls}:signal=KILL:when={number}"]
    line = [*cluster.enter(host=node), require("strace"), "-qq", "-o/dev/null", *inject, "-p", pid]
    tracer = subprocess.Popen(line)
    status = f"/proc/{pid}/status"
    wait_until(lambda: "TracerPid:\t0" not in cluster.on(node, "cat", status), "strace", tracer)
    return tracer


@pytest.mark.parametrize(
    ("node", "name", "signal"),
    [("n2", "ckpt-agent", "USR2"), ("n1", "ckpt-nodes", "TERM")]
    + repeats([], [("n2", "ckpt-agent", "TERM"), ("n1", "ckpt-nodes", "USR2")])
    + repeats([], [("n1", "ckpt-agent", "USR2"), ("n1", "ckpt-agent", "TERM")]),
)
def test_death_at_each_phase_of_a_save(cluster, shared, uninterrupted, node, name, signal):
    """Each barrier is a message. The soak goes through all, until a save ends before the kill."""
    job = run_past_a_checkpoint(cluster, shared, setup="export CKPT_FORCE=always-drain")
    for number in itertools.count(*repeats((4, 5), (1, 1))):
        tracer = kill_at_message(cluster, node, cluster.pids(node, name)[0], number)
        saves = job.messages.count("ckpt: saved ")
        job.signal(signal).until(
            lambda saves=saves: job.has_ended() or job.messages.count("ckpt: saved ") > saves,
            "the outcome",
        )
        was_saved = job.messages.count("ckpt: saved ") > saves
        cluster.command("scancel", job.id)
        job.until(job.has_ended, "its end")
        tracer.wait()
        job.run_on("n1", "n2").reach(1)
        if was_saved:
            break
    assert number > 8
    job.finish(uninterrupted)


def test_save_that_fails_on_one_node_lets_all_run_on(cluster, shared, uninterrupted):
    job = run_past_a_checkpoint(cluster, shared)
    image = (shared.dir / "job.ckpt").read_bytes()
    (server,) = [pid for pid in cluster.pids("n2", "ckpt") if is_part_leader(cluster, pid)]
    cluster.on("n2", "prlimit", f"--pid={server}", "--fsize=4096:", user=NOBODY)
    job.signal("TERM").await_messages("on n2: ")
    assert (shared.dir / "job.ckpt").read_bytes() == image
    job.open(1).reach(2)
    job.crash().run_on("n3", "n4").finish(uninterrupted)


def is_part_leader(cluster, pid):
    parent = cluster.on("n2", "ps", "-oppid=", pid).strip()
    return parent in cluster.pids("n2", "job-keeper")


def flip_middle_byte(path):
    with open(path, "r+b") as file:
        middle = path.stat().st_size // 2
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, middle)[0] ^ 1]), middle)


def test_incomplete_restart_is_refused_before_files_are_touched(cluster, shared, uninterrupted):
    job = run_past_a_checkpoint(cluster, shared).crash()
    files, (part,) = job.files(), job.parts()

    def expect_refusal(cause, *options):
        (shared.dir / "messages").unlink()
        job.submit(*options).end(REFUSED)
        assert cause in job.messages
        assert job.files() == files

    expect_refusal("runs on 2 nodes, but only this one", "--nodes=1")
    part.rename(shared.dir / "away")
    expect_refusal(f"{part.name}' of the image is missing")
    (shared.dir / "away").rename(part)
    flip_middle_byte(part)
    expect_refusal(part.name)
    assert part.name in job.ckpt("verify", "job.ckpt", status=REFUSED).stderr_text
    flip_middle_byte(part)
    (journal,) = part.parent.glob(".1*journal")
    journal.rename(shared.dir / "away")
    expect_refusal("on n2: this node's journal is missing", "--nodelist=n1,n2")
    (shared.dir / "away").rename(journal)
    job.submit("--nodes=3").await_messages("ckpt: resumed ").finish(uninterrupted)


def test_older_image_takes_over_from_a_damaged_part(cluster, shared, uninterrupted):
    job = run_past_a_checkpoint(cluster, shared, "--keep 2")
    older = job.parts()
    job.save().open(1).reach(2).crash()
    (newer,) = set(job.parts()) - set(older)
    flip_middle_byte(newer)
    job.run_on("n3", "n4").open(2).end()
    assert "taking the older image" in job.messages
    assert job.results() == uninterrupted
