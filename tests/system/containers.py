"""A container with a shell and the job in tests/jobs/lines.c, for a real Apptainer."""

import re
import shutil
import subprocess
from pathlib import Path

from harness import BUILD, lacking

RUN_SCRIPT = '#!/bin/sh\nexec /opt/sim "$@"\n'


def find_apptainer(box):
    """Puts Apptainer on the sandbox's PATH."""
    fetched = BUILD / "apptainer/bin/apptainer"
    program = shutil.which("apptainer") or shutil.which(fetched) or lacking("Apptainer")
    box.env["PATH"] += f":{Path(program).parent}"
    if box.start("sh", "-c", f'test -x "{program}"').wait() != 0:
        lacking("an Apptainer that the jobs' user may run", allowed_in_ci=True)
    if box.start("unshare", "--user", "--map-root-user", "true").wait() != 0:
        lacking("user namespaces")


def copy_libraries(root, program):
    listing = subprocess.check_output(["ldd", program], text=True)
    for library in re.findall(r"(/\S+) \(0x", listing):
        (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library[1:])


def make_root(box):
    """Returns a directory, which Apptainer takes as an image. Only there is /opt/sim."""
    find_apptainer(box)
    root = box.mkdir(box.root / "container")
    for name in ("bin", "opt", "etc", "tmp", "var/tmp", "proc", "sys", "dev", ".singularity.d"):
        (root / name).mkdir(parents=True)
    for program, path in [("/bin/sh", "bin/sh"), (box.job("lines"), "opt/sim")]:
        shutil.copy(program, root / path)
        copy_libraries(root, program)
    for program in (box.ckpt, box.prefix / "lib/libckpt.so"):
        copy_libraries(root, program)
    for name in ("passwd", "group"):
        shutil.copy(f"/etc/{name}", root / "etc")
    (root / ".singularity.d/runscript").write_text(RUN_SCRIPT)
    (root / ".singularity.d/runscript").chmod(0o755)
    return root
