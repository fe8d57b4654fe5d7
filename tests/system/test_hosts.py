"""What another host would change, as far as this one can show it. test_guest.py has a real one."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import EVICTED, lacking, require

DAY = 86400
LINKER = "/lib64/ld-linux-x86-64.so.2"


def start_traveller(box, scenario, *options, launcher=(), env=None):
    line = ["ckpt", "run", "--image", "job.ckpt", *options, "--", box.job("hosts"), scenario]
    return box.start(*launcher, *line, env=env)


def with_uptime(extra):
    """A launcher that adds to the uptime, and notes the pid of the command that it runs."""
    clocks = ["--time", f"--monotonic={extra}", f"--boottime={extra}"]
    unshare = [require("unshare"), "--map-current-user", "--fork", "--kill-child", *clocks]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        lacking("time namespaces")
    return [*unshare, "sh", "-c", 'echo $$ >../home/pid; exec "$@"', "sh"]


def evict_after_lap(box, process):
    box.await_file("lap", process)
    noted = box.root / "home" / "pid"
    os.kill(int(noted.read_text()) if noted.exists() else process.pid, signal.SIGTERM)
    process.expect(EVICTED)
    noted.unlink(missing_ok=True)
    (box.dir / "lap").rmdir()
    return process


def finish_after_lap(box, process):
    box.await_file("lap", process)
    return box.finish_scenario(process)


@pytest.mark.parametrize("ids", ["keep", "new"])
def test_clocks_carry_on_where_the_uptime_is_less(box, ids):
    evict_after_lap(box, start_traveller(box, "with_sse", launcher=with_uptime(30 * DAY)))
    # This restarter is itself in a time namespace, whose offsets a new one does not add to.
    evict_after_lap(box, box.start(*with_uptime(DAY), "ckpt", "restart", "--ids", ids, "job.ckpt"))
    process = finish_after_lap(box, box.restart("--ids", ids, "--stop-after", "1h"))
    assert "warning" not in process.stderr_text and "ckpt: saved" not in process.stderr_text


@pytest.mark.parametrize("forced", ["no-timens", "no-userns"])
def test_waits_end_where_the_clock_cannot_be_set(box, forced):
    launcher = with_uptime(30 * DAY)
    evict_after_lap(box, start_traveller(box, "with_clocks_set_back", launcher=launcher))
    process = finish_after_lap(box, box.restart(env={"CKPT_FORCE": forced}))
    assert "warning" in process.stderr_text and "clock" in process.stderr_text


@pytest.mark.parametrize("ids", ["keep", "new"])
def test_converted_registers_and_redirected_vdso_last_for_generations(box, ids):
    evict_after_lap(box, start_traveller(box, "with_widest_registers"))
    for forced in ["convert-vector-state,foreign-vdso"] * 2 + [""]:
        evict_after_lap(box, box.restart("--ids", ids, env={"CKPT_FORCE": forced}))
    finish_after_lap(box, box.restart("--ids", ids, env={"CKPT_FORCE": ""}))


def require_level(level):
    if f"{level} (supported" not in subprocess.check_output([LINKER, "--help"], text=True):
        lacking(f"an {level} CPU, or a glibc that reports it")


@pytest.mark.parametrize("level, above", [("x86-64-v2", "x86-64-v3"), ("x86-64-v3", "x86-64-v4")])
def test_cpu_level_holds_glibc(box, level, above):
    require_level(level)
    report = box.run("ckpt", "run", "--cpu", level, "--", "sh", "-c", f"{LINKER} --help")
    assert f"{level} (supported" in report.stdout_text
    assert f"{above} (supported" not in report.stdout_text


@pytest.mark.parametrize("level, core", [("x86-64-v2", "Nehalem"), ("x86-64-v3", "Haswell")])
def test_cpu_level_holds_numpy_and_openblas(box, level, core):
    require_level(level)
    script = Path(__file__).with_name("programs") / "numpy_features.py"
    line = ["--cpu", level, "--", "/usr/bin/python3", box.write(script.name, script.read_text())]
    process = box.run(
        "ckpt", "run", *line, env={"OPENBLAS_CORETYPE": "SkylakeX", "OPENBLAS_VERBOSE": "2"}
    )
    assert process.stderr_text == f"Core: {core}\n"
    features = process.stdout_text
    assert "AVX512" not in features and "X86_V4" not in features
    assert ("AVX2" in features or "X86_V3" in features) == (level == "x86-64-v3")


def test_linked_program_holds_itself_to_its_cpu_level(box):
    require_level("x86-64-v3")
    box.write(
        "level.c",
        """#include <stdio.h>
        #include <sys/platform/x86.h>
        int main(int argc, char** argv) {
          printf("%d %s %d", argc, argv[1], CPU_FEATURE_ACTIVE(AVX2));
        }""",
    )
    box.run("ckpt", "compile", require("cc"), "level.c", "-o", "level")
    line = ["./level", "-_ckpt", "job.ckpt", "word"]
    assert box.run(*line).stdout_text == "2 word 1"
    assert box.run(*line, env={"CKPT_CPU": "x86-64-v2"}).stdout_text == "2 word 0"
