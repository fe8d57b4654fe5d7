"""Builds the programs that the keeper must trace, and makes a host that forbids that."""

from pathlib import Path

from harness import lacking, require

NO_PTRACE = {"CKPT_FORCE": "no-ptrace"}


def static_job(box, name):
    """A job of tests/jobs, as box.job() names its static twin."""
    if not box.job(f"static/{name}").exists():
        lacking("libc.a")
    return f"static/{name}"


def build_static(box, name, source, compiler="cc", linking="-static"):
    line = [
        require(compiler),
        "-D_GNU_SOURCE",
        "-pthread",
        *linking.split(),
        f"{name}.c",
        "-o",
        name,
    ]
    box.write(f"{name}.c", "int main(void) { return 0; }\n")
    if box.start(*line).wait() != 0 or box.start(f"./{name}").wait() != 0:
        lacking(f"a libc for {compiler} {linking}")
    box.write(f"{name}.c", source)
    box.run(*line)
    return f"./{name}"


def is_traced(pid):
    return "TracerPid:\t0\n" not in Path(f"/proc/{pid}/status").read_text()
