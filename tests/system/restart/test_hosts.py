"""What another host would change, as far as this one can show it. test_guest.py has a real one."""

import os
import signal
import subprocess
import time

import pytest
from harness import (
    AS_USER,
    EVICTED,
    GLIBC,
    NOBODY,
    PROGRAMS,
    PYTHON,
    REFUSED,
    lacking,
    require,
    require_module,
)

DAY = 86400
PROJECT_GROUP = 4300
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


def elapsed_times(box, *restart, **options):
    """How far the job's steady clocks have advanced, the real time, and the restart's messages."""
    process = box.finish_scenario(box.start(*restart, "job.ckpt", **options))
    *steady, real = map(float, process.stdout_text.split())
    return steady, real, process.stderr_text


@pytest.mark.parametrize("ids", ["keep", "new"])
def test_clocks_do_not_leap_where_the_uptime_is_more(box, ids):
    box.evict(box.start_scenario("other_node", "elapsed_time"))
    restart = [*with_uptime(10 * DAY), "ckpt", "restart", "--ids", ids]
    steady, real, messages = elapsed_times(box, *restart)
    assert all(0 <= seconds < real + 0.2 for seconds in steady) and "warning" not in messages


def test_clocks_stand_still_in_the_image(box):
    with_uptime(0)
    if not AS_USER and set(os.getgroups()) - {os.getegid()}:
        lacking("a user without supplementary groups", allowed_in_ci=True)
    box.evict(box.start_scenario("other_node", "elapsed_time"))
    time.sleep(1.2)
    steady, real, _ = elapsed_times(box, "ckpt", "restart")
    assert all(0 <= seconds < real - 1 for seconds in steady)


def test_supplementary_groups_are_not_given_up_to_stop_the_clocks(box):
    if not AS_USER:
        lacking("root, to give the job a supplementary group", allowed_in_ci=True)
    member = {"extra_groups": [NOBODY, PROJECT_GROUP]}
    script = f": >ready; until [ -e proceed ]; do :; done; chgrp {PROJECT_GROUP} ready"
    process = box.start("ckpt", "run", "--image", "job.ckpt", "--", "sh", "-c", script, **member)
    box.await_file("ready", process)
    box.evict(process)
    box.mkdir("proceed")
    time.sleep(1.2)
    box.run("ckpt", "restart", "job.ckpt", **member)
    assert (box.dir / "ready").stat().st_gid == PROJECT_GROUP


@pytest.mark.parametrize("forced", ["no-timens", "no-userns"])
def test_leap_that_cannot_be_prevented_is_warned_of(box, forced):
    box.evict(box.start_scenario("other_node", "elapsed_time"))
    restart = [*with_uptime(10 * DAY), "ckpt", "restart"]
    _, _, messages = elapsed_times(box, *restart, env={"CKPT_FORCE": forced})
    assert "warning" in messages and "ahead" in messages


def test_period_is_kept_after_an_exec_in_the_time_namespace(box):
    script = "mkdir ready; until [ -e proceed ]; do :; done; exec sleep 600"
    process = box.start("ckpt", "run", "--image", "job.ckpt", "--", "sh", "-c", script)
    box.await_file("ready", process)
    box.evict(process)
    box.mkdir("proceed")
    restart = [*with_uptime(10 * DAY), "ckpt", "restart", "--stop-after", "0.5s", "job.ckpt"]
    box.start(*restart).expect(EVICTED)


@pytest.mark.parametrize("ids", ["keep", "new"])
def test_remembered_cpus_stand_for_those_of_the_new_allocation(box, ids):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        lacking("two CPUs")
    first, second = ([require("taskset"), "--cpu-list", cpu, "ckpt"] for cpu in cpus[:2])
    job = [box.job("other_node"), "remembered_cpus"]
    process = box.start(*first, "run", "--image", "job.ckpt", "--", *job)
    box.await_file("ready", process)
    for _ in range(2):
        box.evict(process)
        process = box.start(*second, "restart", "--ids", ids, "job.ckpt")
    box.finish_scenario(process)


@pytest.mark.parametrize("ids", ["keep", "new"])
def test_converted_registers_and_redirected_vdso_last_for_generations(box, ids):
    evict_after_lap(box, start_traveller(box, "with_widest_registers"))
    for forced in ["convert-vector-state,foreign-vdso"] * 2 + [""]:
        evict_after_lap(box, box.restart("--ids", ids, env={"CKPT_FORCE": forced}))
    finish_after_lap(box, box.restart("--ids", ids, env={"CKPT_FORCE": ""}))


def require_level(level):
    report = subprocess.run([LINKER, "--help"], capture_output=True, text=True).stdout
    if f"{level} (supported" not in report:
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
    require_module(box, "numpy")
    script = PROGRAMS / "numpy_features.py"
    line = ["--cpu", level, "--", PYTHON, box.write(script.name, script.read_text())]
    process = box.run(
        "ckpt", "run", *line, env={"OPENBLAS_CORETYPE": "SkylakeX", "OPENBLAS_VERBOSE": "2"}
    )
    assert process.stderr_text == f"Core: {core}\n"
    features = process.stdout_text
    assert "AVX512" not in features and "X86_V4" not in features
    assert ("AVX2" in features or "X86_V3" in features) == (level == "x86-64-v3")


def test_too_small_a_save_area_for_lazy_binding_is_enlarged(box):
    box.write(
        "lazy.c",
        """#include <stdio.h>
        #include <stdlib.h>
        int main(void) {
          volatile char frame[4096];
          for (int i = 0; i < 4096; i++) frame[i] = 1;
          __asm__ volatile("vpcmpeqb %%ymm1, %%ymm1, %%ymm1" ::: "xmm1");
          int sum = atoi(getenv("FIRST"));
          for (int i = 0; i < 4096; i++) sum += frame[i];
          printf("%d", sum);
        }""",
    )
    require_level("x86-64-v3")
    box.run(require("cc"), "-Wl,-z,lazy", "lazy.c", "-o", "lazy")
    env = {"CKPT_FORCE": "small-xsave-area", "FIRST": "4"}
    job = box.run("ckpt", "run", "--cpu", "x86-64-v3", "./lazy", env=env)
    assert job.stdout_text == "4100"


def test_a_glibc_with_another_layout_is_refused_by_name(box):
    job = box.start_scenario("threads", "churn", env={"CKPT_FORCE": "other-pthread-layout"})
    assert "keeps its thread ids" in box.run("ckpt", "save", job.pid, status=REFUSED).stderr_text
    box.finish_scenario(job)


def test_linked_program_holds_itself_to_its_cpu_level(box):
    if GLIBC < 33:
        lacking("sys/platform/x86.h")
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
