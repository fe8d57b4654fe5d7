"""Each line of docs/recipes.md, on a small input: the job is tried, and then run with a crash and
an eviction. Its result must be that of an uninterrupted run. `scripts/recipes` installs the
programs."""

import os
import re
import shlex
import shutil
import signal

import pytest
from containers import make_root
from harness import EVICTED, PROGRAMS, SOURCE, lacking, require_module, wait_until

pytestmark = pytest.mark.skipif(
    not os.environ.get("TEST_RECIPES"), reason="scripts/recipes runs it"
)
PAGE = SOURCE / "docs/recipes.md"
ENVIRONMENT = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
# The inputs are in programs/recipes/NAME. Each has a file that grows, and one with the result.
RECIPES = {
    "GROMACS": ("gmx", "md.edr", "md.gro"),
    "LAMMPS": ("lmp", "progress", "result"),
    "PyTorch": ("python3", "progress", "result"),
    "h5py": ("python3", "progress", "result"),
    "R": ("Rscript", "progress", "result"),
    "Julia": ("julia", "progress", "result"),
    "Java": ("java", "progress", "result"),
    "make": ("make", "progress", "result"),
    "Snakemake": ("snakemake", "progress", "result"),
    "Apptainer": ("sh", "progress", "result"),
}


def prepare(box, name, directory):
    box.dir = box.mkdir(box.root / directory)
    for path in (PROGRAMS / "recipes" / name).iterdir():
        box.write(path.name, path.read_bytes())
    if name == "GROMACS":
        box.write("argon.gro", box.run("awk", "-f", "lattice.awk").stdout_text)
        box.run("gmx", "grompp", "-f", "md.mdp", "-c", "argon.gro", "-p", "argon.top", "-o", "md")
    if name == "Apptainer":
        (box.dir / "tools.sif").symlink_to(box.root / "container")


def size_of(path):
    return path.stat().st_size if path.exists() else 0


@pytest.mark.parametrize("name", RECIPES)
def test_recipe(box, name):
    program, progress, result = RECIPES[name]
    box.env.update(ENVIRONMENT, PATH=f"{box.env['PATH']}:{os.environ['TEST_RECIPES']}")
    shutil.which(program, path=box.env["PATH"]) or lacking(program)
    if program == "python3":
        require_module(box, {"PyTorch": "torch"}.get(name, name))
    if name == "Apptainer":
        make_root(box)
    line = shlex.split(re.search(rf"^\| {name}\b[^|]*\| `([^`]+)`", PAGE.read_text(), re.M)[1])
    prepare(box, name, "reference")
    box.run(*line[line.index("--") + 1 :], patience=300)
    expected, size = (box.dir / result).read_bytes(), size_of(box.dir / progress)

    prepare(box, name, "protected")
    inputs = sorted(box.dir.iterdir())
    report = box.run("ckpt", "try", "--for=3s", *line[2:], patience=300).stdout_text
    assert "may not be as they were" not in report
    assert sorted(box.dir.iterdir()) == inputs

    def reach(share, run):
        wait_until(lambda: size_of(box.dir / progress) > share * size, progress, run, 300)

    first = box.start(*line)
    reach(0.1, first)
    box.run("ckpt", "save", first.pid)
    reach(size_of(box.dir / progress) / size + 0.1, first)
    os.killpg(first.pid, signal.SIGKILL)
    first.expect(-signal.SIGKILL)
    second = box.start(*line)
    wait_until(lambda: "ckpt: resumed" in second.stderr_text, "the restart", second)
    reach(0.5, second)
    os.killpg(second.pid, signal.SIGTERM)
    second.expect(EVICTED)
    third = box.run(*line, patience=300)
    assert "(restart 2)" in third.stderr_text
    assert (box.dir / result).read_bytes() == expected
    assert size_of(box.dir / progress) == size
    assert "ckpt: warning" not in first.stderr_text + second.stderr_text + third.stderr_text
