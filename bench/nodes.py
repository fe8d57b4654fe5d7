"""Jobs that span nodes, on the tests' cluster of four. That takes root and Slurm."""

import contextlib
import importlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments import Figure, Row, Setup, ratio
from mpi import LIBRARIES
from tools import ToolFailedError

TESTS = Path(__file__).parents[1] / "tests" / "system"
NOBODY = 65534

# The runs without ckpt get the transport that ckpt chooses. Each rank has a processor to itself.
PING_PONG = """
export UCX_TLS=self,posix,cma,tcp OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader,tcp
rank='exec taskset -c $((PMI_RANK + OMPI_COMM_WORLD_RANK)) ./pingpong "$@"'
line=(mpiexec.{suffix} -n 2 --bind-to none sh -c "$rank" -)
await() {{ until eval "$1"; do sleep 0.1; done; }}
"${{line[@]}}" 0 >plain &
await '[ -d ready-0 ]'
ckpt run -- "${{line[@]}}" 1 >first &
ckpt run -- "${{line[@]}}" 2 &
await '[ -d ready-1 -a -d ready-2 ]'
ckpt save --exit $! >&2
wait $! || true
ckpt run -- "${{line[@]}}" 2 >resumed &
await 'grep -q "ckpt: resumed" err'
touch go
wait
cat plain first resumed
"""

# The job has no ranks, so that a save is little more than its coordination.
SAVES = """
printf '#!/bin/sh\\nmkdir ready; until [ -d go ]; do sleep 0.1; done' >mpiexec
chmod +x mpiexec
{setup}
ckpt run --log debug -- ./mpiexec 2>&1 &
until [ -d ready ]; do sleep 0.1; done
sleep 2
for _ in $(seq {saves}); do ckpt save $!; done
mkdir go
wait $!
"""
ON_ONE_NODE = "PATH=$PWD/bin:$PATH SLURM_JOB_NUM_NODES=64"


@contextlib.contextmanager
def four_nodes(setup: Setup) -> Iterator[Any]:
    sys.path.append(str(TESTS))
    os.environ["PATH"] += ":/usr/sbin"
    with tempfile.TemporaryDirectory() as installed:
        for name in ("bin/ckpt", "lib/libckpt.so", "lib/ckpt-mpi/srun", "lib/ckpt-mpi/ckpt-rsh"):
            (Path(installed) / name).parent.mkdir(exist_ok=True)
            source = setup.workload.parents[1] / name
            shutil.copy(source, Path(installed) / name, follow_symlinks="mpi" not in name)
        Path(installed).chmod(0o755)
        cluster = importlib.import_module("slurm_cluster").SlurmCluster(installed)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


def run_batch(cluster: Any, nodes: int, script: str) -> str:
    """Returns the output of a script that runs in a new directory."""
    directory = Path(tempfile.mkdtemp(dir=cluster.root))
    os.chown(directory, NOBODY, NOBODY)
    (directory / "bin").mkdir()
    shutil.copy(TESTS / "programs" / "local_srun.sh", directory / "bin" / "srun")
    shutil.copy(Path(__file__).with_name("mpi_pingpong.c"), directory)
    path = f"{cluster.prefix}/bin:/usr/bin:/bin"
    (directory / "job").write_text(f"#!/bin/bash\nset -e\nexport HOME=$PWD PATH={path}\n{script}")
    options = [f"--nodes={nodes}", "--ntasks-per-node=1", f"--chdir={directory}", "-oout", "-eerr"]
    words = ["sbatch", "--parsable", *options, directory / "job"]
    job = cluster.on("ctl", *words, user=NOBODY).strip()
    importlib.import_module("slurm_pool").poll_until(
        lambda: not cluster.command("squeue", "-h"), "the job's end", 600
    )
    if cluster.field(job, "JobState") != "COMPLETED":
        raise ToolFailedError((directory / "err").read_text() + (directory / "out").read_text())
    return (directory / "out").read_text()


def milliseconds(pattern: str, log: str) -> list[float]:
    units = {"µs": 1e-3, "us": 1e-3, "ms": 1.0, "s": 1e3}
    return [float(n) * units[unit] for n, unit in re.findall(pattern + r"([\d.]+) (\w?s)", log)]


def between_nodes(setup: Setup) -> Iterator[Figure]:
    if os.geteuid() != 0 or not shutil.which("sbatch"):
        print("Leaving out the nodes, which need root and Slurm", file=sys.stderr)
        return
    with four_nodes(setup) as cluster:
        for suffix, library in LIBRARIES.items():
            build = f"mpicc.{suffix} -O2 -o pingpong mpi_pingpong.c\n"
            for _ in range(setup.runs):
                lines = run_batch(cluster, 2, build + PING_PONG.format(suffix=suffix)).splitlines()
                plain, *ours = ([float(word) for word in line.split()] for line in lines)
                for run, times in zip(("first run", "resumed"), ours, strict=True):
                    for index, size in enumerate(("1 byte", "1 MiB")):
                        name = f"{library} between nodes, {size}, {run}"
                        yield ratio(name, times[index], plain[index], 1.02)
        for name, nodes, extra in [("4 nodes", 4, ""), ("64 agents", 1, ON_ONE_NODE)]:
            log = run_batch(cluster, nodes, SAVES.format(setup=extra, saves=setup.runs))
            for count in re.findall(r"passed (\d+) barriers", log):
                yield Figure(Row(f"Barriers of a save, {name}", "count"), int(count))
            for time in milliseconds("took the coordinator ", log):
                yield Figure(Row(f"Coordinator's work in a save, {name}", "ms"), time)
            for time in milliseconds(r"ckpt: saved .*(?:disk|added), ", log):
                yield Figure(Row(f"Save of an idle job, {name}", "ms"), time)
