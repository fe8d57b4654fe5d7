"""Unmodified MPI libraries, on one node."""

import contextlib
import os
import re
import shutil
import signal
import statistics
import subprocess
import time
from pathlib import Path

import pytest
from harness import EVICTED, NOBODY, REFUSED, SOURCE, repeats, require, wait_until
from lammps import MELT, thermo_lines
from launching import descendants
from netns import NetworkNamespace

CROWDED = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}
OPEN_MPI = {**CROWDED, "OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_btl_tcp_if_include": "lo"}
SETTINGS = {
    ("mpich", "default"): {},
    # On TCP, MPI_Finalize() of MPICH 4.0 sometimes hangs, without ckpt too.
    ("mpich", "tcp"): {"UCX_TLS": "tcp,self", "MPIR_CVAR_NOLOCAL": "1", "END_BY_ABORT": "1"},
    ("openmpi", "default"): OPEN_MPI,
    ("openmpi", "tcp"): {**OPEN_MPI, "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "tcp,self"},
}
RUN = ["ckpt", "run", "--image", "job.ckpt", "--"]


@pytest.fixture(autouse=True)
def net(box):
    box.env["TMPDIR"] = str(box.mkdir(box.root / "tmp"))
    with NetworkNamespace() as namespace:
        namespace.confine(box, NOBODY)
        yield namespace


def build_exchange(box, library):
    box.mkdir("mpi")
    for name in ("scenario.h", "mpi/exchange.c"):
        box.write(name, (SOURCE / "tests" / "jobs" / name).read_bytes())
    box.run(require(f"mpicc.{library}"), "-O2", "-o", "exchange", "mpi/exchange.c")


def await_progress(box, process, step):
    box.mkdir(f"ask-{step}")
    box.await_file(f"answer-{step}", process)


def check_evictions(box, library, env, evictions):
    build_exchange(box, library)
    line = [*RUN, require(f"mpiexec.{library}"), "-n", 4, "./exchange"]
    runs = [box.start(*line, env=env)]
    await_progress(box, runs[-1], 0)
    box.run("ckpt", "save", runs[-1].pid)
    seconds = []
    for step in range(1, evictions + 1):
        box.evict(runs[-1])
        start = time.monotonic()
        runs.append(box.start(*line, env=env))
        await_progress(box, runs[-1], step)
        seconds.append(time.monotonic() - start)
    print(f"Restarts: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")
    box.finish_scenario(runs[-1])
    output = "".join(run.stdout_text for run in runs)
    assert output == "".join(f"answer-{step}\n" for step in range(evictions + 1))
    for run in runs:
        assert "warning" not in run.stderr_text
    return runs[0]


@pytest.mark.parametrize(("library", "transport"), SETTINGS)
def test_four_ranks_survive_evictions(box, library, transport):
    soak = 500 if (library, transport) == ("openmpi", "tcp") else 50
    check_evictions(box, library, SETTINGS[library, transport], repeats(2, soak))


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_transports_chosen_beside_rdma_work(box, library):
    env = {**SETTINGS[library, "default"], "CKPT_FORCE": "rdma-present"}
    first = check_evictions(box, library, env, 1)
    assert "MPI will use shared memory and TCP" in first.stderr_text


def test_ucx_loads_no_rdma_module_beside_rdma(box):
    build_exchange(box, "mpich")
    line = [*RUN, require("mpiexec.mpich"), "-n", 4, "./exchange"]
    job = box.start(*line, env={"CKPT_FORCE": "rdma-present"})
    await_progress(box, job, 0)
    maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in descendants(job.pid))
    if "libuct.so" not in maps:
        pytest.skip("this host's MPICH does not use UCX")
    assert "libuct_ib" not in maps
    assert "libuct_rdmacm" not in maps
    box.finish_scenario(job)


@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_job_moves_to_a_node_with_other_addresses_and_an_empty_tmp(box, net, library):
    def ip(line):
        subprocess.run([*net.enter(), "ip", *line.split()], check=True)

    ip("link add eth0 type veth peer name eth1")
    ip("address add 192.0.2.1/24 dev eth0")
    ip("link set eth0 up")
    ip("link set eth1 up")
    build_exchange(box, library)
    line = [*RUN, require(f"mpiexec.{library}"), "-n", 2, "./exchange"]
    first = box.start(*line, env=CROWDED)
    await_progress(box, first, 0)
    # As Slurm evicts: every process gets the signal.
    for pid in [first.pid, *descendants(first.pid)]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    first.expect(EVICTED)
    ip("address del 192.0.2.1/24 dev eth0")
    ip("address add 192.0.2.2/24 dev eth0")
    shutil.rmtree(box.root / "tmp")
    box.mkdir(box.root / "tmp")
    second = box.start(*line, env=CROWDED)
    await_progress(box, second, 1)
    box.finish_scenario(second)


def test_interrupted_launcher_leaves_its_image(box):
    build_exchange(box, "mpich")
    line = [*RUN, require("mpiexec.mpich"), "-n", 2, "./exchange"]
    first = box.start(*line)
    await_progress(box, first, 0)
    box.run("ckpt", "save", first.pid)
    os.killpg(first.pid, signal.SIGINT)
    assert first.wait() != 0
    second = box.start(*line)
    await_progress(box, second, 1)
    assert "ckpt: resumed" in box.finish_scenario(second).stderr_text


def test_eviction_waits_for_open_mpi_to_start(box):
    build_exchange(box, "openmpi")
    # The first rank has its segment while the second has yet to begin.
    rank = "[ $OMPI_COMM_WORLD_RANK = 0 ] || until [ -d go ]; do sleep 0.01; done; exec ./exchange"
    line = [*RUN, require("mpiexec.openmpi"), "-n", 2, "sh", "-c", rank]
    env = {
        **OPEN_MPI,
        **{f"OMPI_MCA_btl_{name}_backing_directory": str(box.dir) for name in ("vader", "sm")},
    }
    first = box.start(*line, env=env)
    wait_until(lambda: any(box.dir.glob("*_segment.*")), "a segment", first)
    saving = box.start("ckpt", "save", "--exit", first.pid)
    time.sleep(0.5)
    box.mkdir("go")
    saving.expect(0)
    first.expect(EVICTED)
    second = box.start(*line, env=env)
    await_progress(box, second, 0)
    assert "namespace" not in box.finish_scenario(second).stderr_text


def test_lammps_prints_the_same_numbers(box):
    box.write("in.melt", MELT)
    line = [require("mpiexec.openmpi"), "-n", 2, require("lmp"), "-in", "in.melt"]
    box.write("gate", "")
    expected = thermo_lines(box.run(*line, env=OPEN_MPI).stdout_text)
    assert len(expected) == 34
    # A fast host must not finish before it is evicted.
    box.write("gate", 'while [ ! -d "$1/evicted" ]; do sleep 0.01; done')
    marks = ("first", "second")
    for mark in marks:
        (box.dir / mark).rmdir()
    runs = []
    for mark in marks:
        runs.append(box.start(*RUN, *line, env=OPEN_MPI))
        box.await_file(mark, runs[-1])
        box.evict(runs[-1])
        box.mkdir(f"{mark}/evicted")
    runs.append(box.run(*RUN, *line, env=OPEN_MPI))
    assert 0 < len(thermo_lines(runs[-1].stdout_text)) < len(expected)
    assert thermo_lines("".join(run.stdout_text for run in runs)) == expected
    assert thermo_lines((box.dir / "log.lammps").read_text()) == expected


def write_program(box, name, body):
    return box.write(name, f"#!/bin/sh\n{body}\n", 0o755)


@pytest.mark.parametrize(
    ("arguments", "env", "reason"),
    [
        (["-n", 2, "-hosts", "localhost,node7", "sim"], {}, "'node7'"),
        (["--mca", "pml", "ob1", "--host=node7:4", "sim"], {}, "'node7'"),
        (["-n", 1, "sim", ":", "--hostfile", "hosts", "sim"], {}, "'node8'"),
        (["sim"], {"SLURM_JOB_NUM_NODES": "3"}, "3 nodes"),
        (["sim"], {"PBS_NODEFILE": "hosts"}, "2 nodes"),
        (["-H", "localhost:2,127.0.0.1", "sim"], {"SLURM_JOB_NUM_NODES": "3"}, None),
        (["-n", 2, "sim", "-f", "hosts"], {}, None),
    ],
)
def test_launcher_with_other_nodes_is_refused(box, arguments, env, reason):
    launcher = write_program(box, "mpiexec", "mkdir launched")
    box.write("hosts", "# two of them\nlocalhost slots=2\nnode8 slots=2\n")
    process = box.run(*RUN, launcher, *arguments, env=env, status=REFUSED if reason else 0)
    assert (box.dir / "launched").exists() == (reason is None)
    if reason:
        assert reason in process.stderr_text
        assert "spans nodes" in process.stderr_text


def test_ranks_stay_in_the_job_within_an_allocation(box):
    script = write_program(box, "job.sh", "mpiexec.mpich -n 2 echo rank")
    require("mpiexec.mpich")
    write_program(box, "srun", "exit 1")
    allocation = {
        "SLURM_JOB_NUM_NODES": "1",
        "SLURM_NODELIST": "localhost",
        "SLURM_NNODES": "1",
        "SLURM_TASKS_PER_NODE": "2",
        "PATH": f"{box.dir}:{box.env['PATH']}",
    }
    assert box.run(*RUN, script, env=allocation).stdout_text == "rank\nrank\n"


def test_remote_ranks_are_refused_at_the_checkpoint(box):
    # It is in a session of its own, so it ends when the test's directory goes.
    ssh = write_program(box, "ssh", "mkdir ready; while [ -d ready ]; do sleep 0.1; done")
    launcher = require("mpiexec.mpich")
    line = f"{launcher} -launcher ssh -launcher-exec {ssh} -hosts 192.0.2.8 true"
    process = box.start(*RUN, "sh", "-c", line)
    box.await_file("ready", process)
    refused = box.run("ckpt", "save", "--exit", process.pid, status=REFUSED)
    assert re.search("'ssh'.*on another node", refused.stderr_text)
    assert process.poll() is None


def test_tasks_that_slurm_starts_are_refused(box):
    srun = write_program(box, "srun", "mkdir ready; while [ -d ready ]; do sleep 0.1; done")
    assert "srun ckpt run" in box.run(*RUN, srun, "./sim", status=REFUSED).stderr_text
    process = box.start(*RUN, "sh", "-c", f"{srun} ./sim; true")
    box.await_file("ready", process)
    assert "'srun'" in box.run("ckpt", "save", process.pid, status=REFUSED).stderr_text
    assert process.poll() is None


def test_one_rank_of_several_is_refused(box):
    build_exchange(box, "mpich")
    rank = "echo $$ > pid-$PMI_RANK; exec ckpt run --image $PMI_RANK.ckpt -- ./exchange"
    process = box.start(require("mpiexec.mpich"), "-n", 2, "sh", "-c", rank)
    await_progress(box, process, 0)
    wait_until((box.dir / "pid-1").read_text, "the second rank", process)
    pid = (box.dir / "pid-1").read_text().strip()
    assert "one of 2 MPI ranks" in box.run("ckpt", "save", pid, status=REFUSED).stderr_text
    box.finish_scenario(process)
