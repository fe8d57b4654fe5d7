"""Unmodified programs, evicted twice in the middle, give the output of an uninterrupted run."""

import os
import random
import shutil
import signal
import subprocess

import pytest
from harness import EVICTED, PROGRAMS, PYTHON, lacking, require, wait_until

# More threads than cores must not spin, or a busy machine takes minutes.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "3",
    "OMP_WAIT_POLICY": "passive",
    "OPENBLAS_NUM_THREADS": "2",
    "OPENBLAS_THREAD_TIMEOUT": "10",
    **{name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")},
}
either_ids = pytest.mark.parametrize("ids", ["keep", "new"])


def source(box, name):
    return box.write(name, (PROGRAMS / name).read_bytes()).name


def installed(box, program):
    """Where the job's user finds a program. Ours may be in a home that is closed to that user."""
    return shutil.which(program, path=box.env["PATH"]) or require(program)


def python_with_numpy():
    """TEST_PYTHON names another Python to try, such as conda's."""
    python = os.environ.get("TEST_PYTHON", PYTHON)
    if subprocess.run([python, "-c", "import numpy"], capture_output=True).returncode != 0:
        lacking("NumPy")
    return python


def evict_after(process, output_size):
    def has_written():
        return process.stdout_path.stat().st_size >= output_size

    wait_until(has_written, f"{output_size} bytes of output", process)
    process.send_signal(signal.SIGTERM)
    process.expect(EVICTED)


def check_program(box, *command, options=()):
    """Each run writes a part of the output, so one that started over would repeat a part."""
    expected = box.run(*command, env=ENVIRONMENT).stdout_path.read_bytes()
    assert len(expected) > 200
    line = ["ckpt", "run", *options, "--", *command]
    runs = []
    for _ in range(2):
        runs.append(box.start(*line, env=ENVIRONMENT))
        evict_after(runs[-1], len(expected) // 6)
    runs.append(box.run(*line, env=ENVIRONMENT))

    parts = [run.stdout_path.read_bytes() for run in runs]
    assert all(parts)
    assert b"".join(parts) == expected
    for run in runs:
        for message in run.stderr_text.splitlines():
            assert message.startswith("ckpt: ") and "warning" not in message
    assert not list(box.dir.glob("*.ckpt"))


def heat_solver(box, *flags):
    box.run(require("gfortran"), "-O2", *flags, source(box, "heat.f90"), "-o", "heat")
    return "./heat"


@pytest.mark.parametrize(
    "interpreter, script",
    [("python3", "collatz.py"), ("perl", "words.pl"), ("bc", "logistic.bc")],
)
def test_interpreter(box, interpreter, script):
    check_program(box, installed(box, interpreter), source(box, script))


def test_fortran(box):
    check_program(box, heat_solver(box))


def test_r(box):
    check_program(box, installed(box, "Rscript"), source(box, "bootstrap.R"))


@either_ids
def test_fortran_with_openmp(box, ids):
    check_program(box, heat_solver(box, "-fopenmp"), options=["--ids", ids])


@either_ids
def test_python_with_threads_and_numpy(box, ids):
    check_program(box, python_with_numpy(), source(box, "matrices.py"), options=["--ids", ids])


@either_ids
def test_xz_with_threads(box, ids):
    box.write("input", random.Random(1).randbytes(1_500_000).hex())
    xz = [installed(box, "xz"), "-T2", "--block-size=64KiB", "--stdout", "input"]
    check_program(box, *xz, options=["--ids", ids])


@either_ids
def test_node(box, ids):
    check_program(box, installed(box, "node"), source(box, "workers.js"), options=["--ids", ids])


@either_ids
def test_java(box, ids):
    box.run(installed(box, "javac"), source(box, "Trees.java"))
    check_program(box, installed(box, "java"), "Trees", options=["--ids", ids])


def test_shell_script_with_pipelines_and_background_jobs(box):
    check_program(box, "bash", source(box, "pipelines.sh"))


def test_multiprocessing_pool(box):
    check_program(box, python_with_numpy(), source(box, "pool.py"))
