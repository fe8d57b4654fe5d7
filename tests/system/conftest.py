import ctypes
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from cluster_jobs import GATES, BatchJob, build_steps, new_sandbox
from harness import BUILD, Sandbox
from slurm_cluster import SlurmCluster


def pytest_configure():
    # A shell's background commands ignore these, and every job would inherit that.
    # Through libc, since Python allows it only on the main thread, and a worker may be on another.
    for number in (signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            ctypes.CDLL(None).signal(int(number), None)


def public_directory():
    """pytest's own directories are closed to the user who runs the jobs."""
    path = Path(tempfile.mkdtemp(prefix="ckpt-test-")).resolve()
    path.chmod(0o755)
    return path


@pytest.fixture(scope="session")
def prefix():
    path = public_directory()
    install = ["cmake", "--install", BUILD, "--prefix", path]
    if tarball := os.environ.get("TEST_TARBALL"):
        install = ["tar", "-xf", tarball, "-C", path, "--strip-components=1"]
    subprocess.run(install, check=True, capture_output=True)
    shutil.copytree(BUILD / "jobs", path / "jobs")
    if command := os.environ.get("TEST_COMMAND"):  # Such as one built with sanitizers.
        shutil.copy(command, path / "bin" / "ckpt")
    yield path
    shutil.rmtree(path)


@pytest.fixture
def box(prefix):
    sandbox = Sandbox(public_directory(), prefix)
    yield sandbox
    sandbox.close()
    shutil.rmtree(sandbox.root, ignore_errors=True)


@pytest.fixture(scope="session")
def cluster(prefix):
    four_nodes = SlurmCluster(prefix)
    try:
        four_nodes.start()
        yield four_nodes
    finally:
        four_nodes.stop()


@pytest.fixture
def shared(cluster):
    """A sandbox that all nodes of the cluster see."""
    sandbox = new_sandbox(cluster)
    yield sandbox
    sandbox.close()
    cluster.repair()
    shutil.rmtree(sandbox.root, ignore_errors=True)


@pytest.fixture(scope="session")
def uninterrupted(cluster):
    """The results of tests/jobs/mpi/steps.c on two nodes, without ckpt."""
    sandbox = new_sandbox(cluster)
    build_steps(sandbox, "openmpi")
    job = BatchJob(cluster, sandbox, "mpiexec.openmpi -n 4 ./steps").open(*GATES).submit().end()
    return job.results()
