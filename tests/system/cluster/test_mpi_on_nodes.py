"""MPI jobs that span nodes are saved and resumed under a real Slurm."""

import random
import re

import pytest
from cluster_jobs import MPICH, OPEN_MPI, RUN, BatchJob, build_steps
from harness import EVICTED, repeats, require
from lammps import MELT, thermo_lines
from slurm_cluster import NODES

pytestmark = pytest.mark.xdist_group("cluster")

FORMS = {
    "mpich": ("mpich", MPICH),
    "openmpi": ("openmpi", OPEN_MPI),
    "srun-mpich": ("mpich", "srun ./steps"),
    "srun-openmpi": ("openmpi", "srun ./steps"),
}


@pytest.mark.parametrize("form", FORMS)
def test_preempted_job_finishes_on_the_other_nodes(cluster, shared, uninterrupted, form):
    library, command = FORMS[form]
    build_steps(shared, library)
    job = BatchJob(cluster, shared, f"exec ckpt run --requeue -- {command}").submit().reach(0)
    job.preempt()
    job.await_messages("ckpt: resumed ").finish(uninterrupted)
    first, second = job.runs
    assert sorted(first + second) == list(NODES)
    assert job.warnings() == []


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_job_survives_evictions_between_any_nodes(cluster, shared, uninterrupted, library):
    """Old and new nodes overlap, so the job's addresses and ports belong to other parts."""
    build_steps(shared, library)
    job = BatchJob(cluster, shared, f"{RUN} -- {FORMS[library][1]}")
    job.submit("--nodelist=n1,n2").reach(0)
    chance = random.Random(18)
    moves = [("n2", "n3"), ("n1", "n2")]
    moves += [chance.sample(NODES, 2) for _ in range(repeats(0, 98))]
    for number, nodes in enumerate(moves):
        job.evict().run_on(*nodes)
        if number in (0, len(moves) // 2):
            job.open(min(number, 1)).reach(min(number, 1) + 1)
    job.finish(uninterrupted)
    assert job.messages.count("ckpt: resumed ") == len(moves)
    assert job.warnings() == []


@pytest.mark.parametrize("force", ["always-drain", "no-large-buffers,no-userns"])
def test_fallbacks_work_between_nodes(cluster, shared, uninterrupted, force):
    build_steps(shared, "openmpi")
    job = BatchJob(cluster, shared, f"export CKPT_FORCE={force}\n{RUN} -- {OPEN_MPI}")
    job.submit("--nodelist=n1,n2").reach(0).save().save().evict().run_on("n3", "n4")
    job.finish(uninterrupted)


def test_first_message_may_wait_for_a_busy_rank(cluster, shared):
    build_steps(shared, "openmpi", "mpi/busy_root.c")
    job = BatchJob(cluster, shared, f"{RUN} -- {OPEN_MPI}").submit("--nodelist=n1,n2").reach(0)
    job.until(lambda: "\n2 " in "\n" + cluster.on("n1", "ss", "-Htn", "state", "listening"), "both")
    job.save().evict().run_on("n2", "n3").evict().run_on("n3", "n4").open(0).end()
    assert job.output == "at gate 0\nsum 6\n"
    assert job.warnings() == []


def test_script_starts_more_ranks_after_a_move(cluster, shared, uninterrupted):
    build_steps(shared, "mpich")
    script = f"""#!/bin/sh
        set -e
        {MPICH}
        mpiexec.mpich -n 4 sh -c 'echo $PMI_RANK $(hostname)' >hydra
        mpiexec.openmpi -n 4 sh -c 'echo $OMPI_COMM_WORLD_RANK $(hostname)' >orte
        srun --mpi=pmi2 sh -c 'echo $SLURM_PROCID $SLURMD_NODENAME' >slurm
        mkdir own
        TMPDIR=$PWD/own srun --mpi=pmix -n3 --exact sh -c 'echo $SLURM_NODEID $TMPDIR' >variables
    """
    shared.write("script", script, 0o755)
    job = BatchJob(cluster, shared, f"{RUN} -- ./script").submit("--nodelist=n1,n2").reach(0)
    job.evict().run_on("n3", "n4").finish(uninterrupted)
    for name in ("hydra", "orte", "slurm"):
        nodes = [line.split()[1] for line in sorted(job.read(name).splitlines())]
        assert nodes[0] == nodes[1] != nodes[2] == nodes[3]
    assert sorted(job.read("variables").splitlines()) == [f"{n} {shared.dir}/own" for n in "001"]


def test_srun_works_in_an_allocation_of_one_node(cluster, shared):
    build_steps(shared, "mpich")
    job = BatchJob(cluster, shared, f"{RUN} -- srun ./steps", nodes=1)
    job.submit("--nodelist=n1").reach(0).evict().run_on("n2").open(0, 1).reach(2)
    assert job.output.count("has started") == 2


def test_ckpt_save_works_on_any_node_and_is_incremental(cluster, shared, uninterrupted):
    build_steps(shared, "openmpi")
    job = BatchJob(cluster, shared, f"{RUN} -- {OPEN_MPI} 100").submit().reach(0).save()
    job.ckpt("save", cluster.pids("n1", "ckpt")[0], node="n1")
    first, second = re.findall(r"in memory, ([\d.]+) MiB (added|on disk)", job.messages)
    assert second[1] == "added"
    assert float(second[0]) < float(first[0]) / 2
    assert len(job.parts()) == 1
    job.ckpt("save", "--exit", cluster.pids("n2", "steps")[0], node="n2")
    job.end(EVICTED).run_on("n3", "n4").finish(uninterrupted)


def test_job_is_saved_before_its_time_limit(cluster, shared, uninterrupted):
    build_steps(shared, "openmpi")
    job = BatchJob(cluster, shared, f"{RUN} --requeue -- {OPEN_MPI}").submit("--time=1").reach(0)
    job.await_messages("ckpt: resumed ").finish(uninterrupted)
    assert "TIME LIMIT" not in job.messages


def test_signal_to_the_remote_tasks_evicts_the_whole_job(cluster, shared, uninterrupted):
    """This is what a grace time does, and --signal without B:."""
    build_steps(shared, "openmpi")
    job = BatchJob(cluster, shared, f"{RUN} -- {OPEN_MPI}").submit().reach(0)
    for pid in cluster.pids("n2", "steps") + cluster.pids("n2", "ckpt"):
        cluster.on("n2", "sh", "-c", f"kill -TERM {pid} || true")
    job.end(EVICTED).run_on("n3", "n4").finish(uninterrupted)


def test_lammps_prints_the_same_numbers_on_three_nodes(cluster, shared):
    shared.write("in.melt", MELT)
    shared.write("gate", "")
    command = f"mpiexec.openmpi -n 3 --map-by node {require('lmp')} -in in.melt"
    plain = BatchJob(cluster, shared, f"{command} >expected", nodes=3).submit().end()
    expected = thermo_lines(plain.read("expected"))
    assert len(expected) == 34
    shared.write("gate", 'while [ ! -d "$1/evicted" ]; do sleep 0.01; done')
    moves = {"first": ("n2", "n3", "n4"), "second": ("n1", "n3", "n4")}
    for mark in moves:
        (shared.dir / mark).rmdir()
    job = BatchJob(cluster, shared, f"{RUN} -- {command}", nodes=3).submit("--nodelist=n[1-3]")
    for mark, nodes in moves.items():
        job.until((shared.dir / mark).exists, mark).evict()
        assert 0 < len(thermo_lines(job.output)) < len(expected)
        job.run_on(*nodes)
        shared.mkdir(f"{mark}/evicted")
    job.end()
    assert thermo_lines(job.output) == thermo_lines(job.read("log.lammps")) == expected
