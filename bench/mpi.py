"""MPI ping-pong between two ranks, under `ckpt run` and without it."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from experiments import Figure, Setup, ratio
from tools import ToolFailedError

LIBRARIES = {"mpich": "MPICH", "openmpi": "Open MPI"}
# Launchers listen on every interface, so they get a network with only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "-"]
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def one_way_seconds(command: list[str], directory: str) -> list[float]:
    """For one byte and for 1 MiB."""
    environment = {**os.environ, **ENVIRONMENT}
    done = subprocess.run(
        ISOLATED + command, cwd=directory, env=environment, capture_output=True, text=True
    )
    if done.returncode != 0:
        raise ToolFailedError(f"{' '.join(command)}: {done.stderr}")
    return [float(word) for word in done.stdout.split()]


def ping_pong(setup: Setup) -> Iterator[Figure]:
    source = Path(__file__).with_name("mpi_pingpong.c")
    for suffix, name in LIBRARIES.items():
        if not shutil.which(f"mpicc.{suffix}"):
            continue
        with tempfile.TemporaryDirectory(prefix="ckpt-bench-", dir=setup.directory) as directory:
            build = [f"mpicc.{suffix}", "-O2", "-o", "pingpong", str(source)]
            subprocess.run(build, cwd=directory, check=True)
            line = [f"mpiexec.{suffix}", "-n", "2", "--bind-to", "hwthread", "./pingpong"]
            for _ in range(setup.runs):
                plain = one_way_seconds(line, directory)
                ours = one_way_seconds(["ckpt", "run", "--", *line], directory)
                for index, size in enumerate(("1 byte", "1 MiB")):
                    yield ratio(f"{name} ping-pong, {size}", ours[index], plain[index], 1.05)
