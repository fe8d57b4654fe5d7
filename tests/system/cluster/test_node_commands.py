"""What ckpt's commands say about a job that spans nodes, and whom its agents let in."""

import json
import stat

import pytest
from cluster_jobs import MPICH, OPEN_MPI, RUN, BatchJob, build_steps
from harness import NOBODY, PYTHON, REFUSED, require

pytestmark = pytest.mark.xdist_group("cluster")

# Sends each of the given ports noise, an oversized message and a wrong secret, and then holds a
# silent connection until its input ends.
STRANGER = """
import os, socket, struct, sys
held = []
for port in sys.argv[2:]:
    for data in [os.urandom(5000), struct.pack("<I", 2**32 - 1), struct.pack("<I", 0), b""]:
        held.append(socket.create_connection((sys.argv[1], int(port))))
        held[-1].sendall(data)
os.mkdir("connected")
while not os.path.isdir("hang-up"):
    os.system("sleep 0.05")
"""


def test_commands_treat_the_job_as_one(cluster, shared):
    build_steps(shared, "mpich")
    job = BatchJob(cluster, shared, f"{RUN} --keep 2 -- {MPICH}").submit("--nodelist=n1,n2")
    job.reach(0).save().open(0).reach(1).evict()

    def report(*arguments):
        return json.loads(job.ckpt(*arguments, "--json").stdout_text)

    nodes = report("inspect", "job.ckpt")["nodes"]
    assert [(node["name"], node["ranks"]) for node in nodes] == [("n1", [0, 1]), ("n2", [2, 3])]
    assert "The job spans 2 nodes" in job.ckpt("inspect", "job.ckpt").stdout_text
    processes = report("inspect", "--rank", 3, "job.ckpt")["processes"]
    assert {process["rank"] for process in processes} == {None, 2, 3}
    assert "rank '9'" in job.ckpt("inspect", "--rank", 9, "job.ckpt", status=REFUSED).stderr_text
    assert "It needs 2 nodes" in job.ckpt("verify", "job.ckpt").stdout_text
    assert "is sound" in job.ckpt("verify", "--rank", 2, "job.ckpt").stdout_text
    for options, ranks in [([], {0, 1, 2, 3}), (["--rank=3"], {2, 3})]:
        segments = report("diff", *options, "job.ckpt.1", "job.ckpt")["segments"]
        assert {segment["rank"] for segment in segments} - {None} == ranks
    job.ckpt("core", "--rank", 3, "job.ckpt", "-o", "core")
    gdb = [require("gdb"), "-batch", "-ex", "p (int)*(int*)&rank", "steps", "core"]
    assert "$1 = 3" in shared.run(*gdb).stdout_text
    assert job.ckpt("status").stdout_text.count("job.ckpt") == 1
    assert "one node's part" in job.ckpt("restart", job.parts()[0], status=REFUSED).stderr_text
    job.ckpt("clean", "--all")
    assert len(job.parts()) == 2
    for name in ("job.ckpt", "job.ckpt.1"):
        (shared.dir / name).unlink()
    job.ckpt("clean", "--all")
    assert not list(shared.dir.glob("job.ckpt*"))


def listening_ports(cluster, node, name):
    lines = cluster.on(node, "ss", "-Hltnp").splitlines()
    return [line.split()[3].rpartition(":")[2] for line in lines if f'"{name}"' in line]


def connect_stranger(job, source, target, ports):
    assert ports
    home = job.box.mkdir(f"stranger-to-{target}")
    line = [*job.cluster.enter(NOBODY, source), "env", f"--chdir={home}", PYTHON, "-c", STRANGER]
    stranger = job.box.start(*line, target, *ports, user=0)
    job.box.await_file(f"{home.name}/connected", stranger)
    return home


def test_stray_connections_change_nothing(cluster, shared, uninterrupted):
    build_steps(shared, "openmpi")
    # The agent starts late, so that the strangers come first.
    shared.mkdir("bin")
    wait = "until [ -d go ]; do sleep 0.05; done"
    shared.write("bin/srun", f'#!/bin/sh\n{wait}\nexec {require("srun")} "$@"\n', 0o755)
    job = BatchJob(cluster, shared, f"PATH=$PWD/bin:$PATH\n{RUN} -- {OPEN_MPI}")
    job.submit("--nodelist=n1,n2")
    job.until(lambda: cluster.pids("n1", "srun"), "srun")
    (run_file,) = shared.dir.glob("job.ckpt.parts/.run-*")
    assert stat.S_IMODE(run_file.stat().st_mode) == 0o400
    homes = [connect_stranger(job, "n2", "n1", listening_ports(cluster, "n1", "ckpt-nodes"))]
    shared.mkdir("go")
    job.reach(0)
    assert not run_file.exists()
    assert listening_ports(cluster, "n1", "ckpt-nodes") == []
    homes.append(connect_stranger(job, "n1", "n2", listening_ports(cluster, "n2", "ckpt")))
    job.save().evict().run_on("n3", "n4").finish(uninterrupted)
    for home in homes:
        (home / "hang-up").mkdir()


def test_rdma_hardware_is_announced(cluster, shared):
    line = f"export CKPT_FORCE=rdma-present\n{RUN} -- mpiexec.mpich -n 4 true"
    job = BatchJob(cluster, shared, line).submit().end()
    assert job.messages.count("MPI will use TCP between the nodes") == 1


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("srun --multi-prog tasks", "'--multi-prog'"),
        ("srun ./absent", "'./absent' is not found"),
        ("srun -N1 -n1 true", "only some of the job's nodes"),
        ("mpiexec.mpich -launcher slurm -n 4 true", "'-launcher'"),
    ],
)
def test_form_that_cannot_work_is_refused_with_one_that_does(cluster, shared, command, cause):
    job = BatchJob(cluster, shared, f"{RUN} -- {command}").submit().end(REFUSED)
    assert cause in job.messages
    assert "ckpt run -- mpiexec" in job.messages


def test_steps_side_by_side_are_left_to_slurm(cluster, shared):
    meet = "mkdir -p $SLURMD_NODENAME; until [ -d n1 -a -d n2 ]; do sleep 0.05; done"
    step = f"srun -N1 -n2 sh -c 'hostname; {meet}'"
    shared.write("farm", f"#!/bin/sh\n{step} &\n{step} &\nwait\n", 0o755)
    job = BatchJob(cluster, shared, f"{RUN} -- ./farm").submit("--nodelist=n1,n2").end()
    assert sorted(job.output.split()) == ["n1", "n1", "n2", "n2"]
    assert "cannot be saved while this srun runs" in job.messages
