"""Looking into images: inspect, diff, core, verify and doctor."""

import json
import os
import re
import resource
import shutil
import socket

import pytest
from harness import EVICTED, REFUSED, SOURCE, WRONG_HOST, lacking, require

MIB = 1 << 20
EVIL = r'evil\x1b[2J\n\xff\xc2\x9b"\\name'  # As ckpt must show the name that the job chose.


def save(box, scenario):
    """Leaves job.ckpt, from a copy of the program that the test may remove."""
    box.write("sim", box.job("inspected").read_bytes(), 0o755)
    job = box.start("ckpt", "run", "--image", "job.ckpt", "--", "./sim", scenario)
    box.await_file("ready", job)
    box.evict(job)


def text(box, *arguments, **options):
    shown = box.run("ckpt", *arguments, **options).stdout_path.read_bytes().decode()
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", shown)
    return shown


def report(box, *arguments, **options):
    return json.loads(text(box, *arguments, "--json", **options))


def stacks(box, image="job.ckpt"):
    """The functions on each thread's stack, by the thread's name."""
    (process,) = report(box, "inspect", "--backtrace", image)["processes"]
    return {t["name"]: [f["function"] for f in t["backtrace"]] for t in process["threads"]}


def assert_in_order(names, *wanted):
    rest = iter(names)
    assert all(any(part in name for name in rest) for part in wanted), names


def gdb(box, *commands, image="job.ckpt", core_options=()):
    """Runs the gdb line that `ckpt core` suggests."""
    advice = text(box, "core", *core_options, image, "-o", "job.core")
    files = re.search(r"gdb '(.*)' '(.*)'", advice).groups()
    script = [word for command in commands for word in ("-ex", command)]
    session = box.run(require("gdb"), "-nx", "-batch", *script, *files)
    return session.stdout_text + session.stderr_text


def replace_program(box, fate):
    if fate != "kept":
        (box.dir / "sim").unlink()
    if fate == "rebuilt":
        box.write("sim", (box.prefix / "bin" / "ckpt").read_bytes(), 0o755)


def test_inspect_describes_the_job(box):
    save(box, "threads")
    box.evict(box.restart())
    found = report(box, "inspect", "job.ckpt")
    assert found["command"] == ["./sim", "threads"]
    assert found["host"]["name"] == socket.gethostname()
    assert found["restart_count"] == 1 and 0 <= found["age_seconds"] < 600
    assert found["image"]["size"] == (box.dir / "job.ckpt").stat().st_size
    (process,) = found["processes"]
    assert {"heap", "stack", "data", "code", "library"} <= {s["kind"] for s in process["segments"]}
    assert sum(segment["stored"] for segment in process["segments"]) == found["image"]["memory"]
    (stack,) = (segment for segment in process["segments"] if segment["kind"] == "stack")
    assert len(stack["mappings"]) == len(process["threads"]) == 4
    assert [each["stream"] for each in process["descriptors"]] == [0, 1, 2]

    shown = text(box, "inspect", "job.ckpt")
    assert_in_order(shown.splitlines(), "./sim threads", "Restarts   1", "needs", "libc", "spinner")
    assert "█" in shown and text(box, "inspect", "job.ckpt", env={"LANG": "C"}).isascii()


def test_every_json_key_is_documented(box):
    def keys(value):
        if isinstance(value, dict):
            return set(value).union(*map(keys, value.values()))
        return set().union(*map(keys, value)) if isinstance(value, list) else set()

    save(box, "threads")
    shutil.move(box.dir / "job.ckpt", box.dir / "old.ckpt")
    for mark in ("ready", "started"):
        (box.dir / mark).rmdir()
    save(box, "holdings")
    printed = [
        report(box, "inspect", "--backtrace", "job.ckpt"),
        report(box, "diff", "old.ckpt", "job.ckpt"),
    ]
    manual = (SOURCE / "docs" / "inspecting.md").read_text()
    assert keys(printed) - set(re.findall(r"[`.](\w+)(?=[`.[])", manual)) == set()


def test_long_lists_are_summarised_and_names_escaped(box):
    save(box, "holdings")
    brief, full = text(box, "inspect", "job.ckpt"), text(box, "inspect", "--all", "job.ckpt")
    assert brief.count("/dev/null") < 20 and "--all" in brief and full.count("/dev/null") > 200
    assert EVIL in brief and "--all lists" not in full
    (process,) = report(box, "inspect", "--all", "--backtrace", "job.ckpt")["processes"]
    assert process["descriptors"][3]["name"] == f"{box.dir}/{EVIL}"
    assert process["descriptors"][3]["offset"] == 1234
    assert EVIL.startswith(process["threads"][0]["name"])


@pytest.mark.parametrize(
    ("scenario", "restarted"),
    [("leak_small", False), ("leak_large", True), ("leak_from_thread", False)],
)
def test_diff_puts_a_leak_at_the_top(box, scenario, restarted):
    job = box.start_scenario("inspected", scenario)
    box.run("ckpt", "save", job.pid)
    box.run("cp", "job.ckpt", "old.ckpt")
    if restarted:
        box.evict(job)
        job = box.restart()
    box.mkdir("leak")
    box.await_file("leaked", job)
    box.evict(job)

    assert re.match(
        r"heap +\+6[4-9]\.\d MiB", text(box, "diff", "old.ckpt", "job.ckpt").split("\n")[1]
    )
    found = report(box, "diff", "old.ckpt", "job.ckpt")
    top = found["segments"][0]
    assert top["kind"] == "heap" and 64 * MIB <= top["growth"] < 70 * MIB
    assert top["growth_per_hour"] == pytest.approx(top["growth"] * 3600 / found["elapsed_seconds"])
    assert all(abs(other["growth"]) < 3 * MIB for other in found["segments"][1:])
    assert [each["name"] for each in found["descriptors"]["added"]] == [f"{box.dir}/leaked.log"]
    assert [each["name"] for each in found["threads"]["added"]] == ["latecomer"]
    assert found["descriptors"]["removed"] == found["threads"]["removed"] == []
    assert report(box, "diff", "job.ckpt", "job.ckpt")["segments"] == []
    assert "older" in box.run("ckpt", "diff", "job.ckpt", "old.ckpt").stderr_text


def assert_threaded_stacks(found):
    anonymous = "(anonymous namespace)::"
    assert found["spinner"][0] == f"{anonymous}spin()"
    assert_in_order(found["deep"], "solver::Grid<double>::relax(double)", "descend(int)")
    assert found["deep"].count(f"{anonymous}descend(int)") == 501
    assert_in_order(found["interrupted"], "relax(int)", "handle_signal", "raise", "interrupt_self")
    assert_in_order(found["sim"], f"{anonymous}threads()", "main", "_start")


@pytest.mark.parametrize("fate", ["kept", "rebuilt", "removed"])
def test_backtraces_and_gdb_show_a_threaded_job(box, fate):
    save(box, "threads")
    replace_program(box, fate)
    assert_threaded_stacks(stacks(box))
    assert "(500 times)" in text(box, "inspect", "--backtrace", "job.ckpt")

    shown = gdb(
        box,
        "thread apply all -ascending bt 12",
        "print solver::iteration",
        "thread apply all -q print $xmm9.v2_double[0]",
    )
    assert len(re.findall(r"^Thread \d+ ", shown, re.MULTILINE)) == 4
    for wanted in ("threads ()", "spin ()", "relax (tolerance=", "<signal handler called>"):
        assert wanted in shown
    assert "= 4711" in shown and "= 1234.5" in shown
    assert "xstate" not in shown and "may not match" not in shown


def test_names_come_from_a_program_replaced_before_its_first_checkpoint(box):
    box.write("sim", box.job("inspected").read_bytes(), 0o755)
    job = box.start("ckpt", "run", "--image", "job.ckpt", "--", "./sim", "threads")
    box.await_file("ready", job)
    replace_program(box, "rebuilt")
    box.evict(job)
    assert_threaded_stacks(stacks(box))


@pytest.mark.parametrize("flags", ["-no-pie", "-Wl,--build-id=none", "-fuse-ld=gold", "large"])
def test_gdb_names_functions_of_a_removed_program_however_it_was_built(box, flags):
    source = """#include <ckpt.h>
        static int buried(void) { return ckpt_and_exit(); }
        int main(void) { return buried(); }
    """
    if flags == "large":  # Too much debug information to travel.
        source += 'asm(".pushsection .debug_ranges; .zero 2000000; .popsection");'
    box.write("empty.c", "int main(void) { return 0; }\n")
    if "gold" in flags and box.start("cc", flags, "empty.c").wait() != 0:
        lacking("a gold linker that works with its compiler")
    box.write("sim.c", source)
    box.run("ckpt", "compile", "cc", "-g", flags.replace("large", "-O0"), "sim.c", "-o", "sim")
    box.run("./sim", status=EVICTED)
    replace_program(box, "removed")
    assert_in_order(stacks(box, "sim.ckpt")["sim"], "buried", "main")
    shown = gdb(box, "bt", image="sim.ckpt")
    assert_in_order(shown.splitlines(), "buried ()", "main ()")
    assert ("sim.c:2" in shown) == (flags != "large")


def test_names_outlive_the_program_through_later_generations(box):
    save(box, "threads")
    replace_program(box, "rebuilt")
    for _ in range(2):
        box.evict(box.restart())
    assert_threaded_stacks(stacks(box))
    box.finish_scenario(box.restart())


@pytest.mark.parametrize("fate", ["kept", "removed"])
def test_backtraces_and_gdb_show_a_fortran_job(box, fate):
    box.write("sim.f90", (SOURCE / "tests" / "jobs" / "inspected.f90").read_bytes())
    box.run("ckpt", "compile", require("gfortran"), "-g", "sim.f90", "-o", "sim")
    box.run("./sim", status=EVICTED)
    replace_program(box, fate)
    assert_in_order(stacks(box, "sim.ckpt")["sim"], "heat::diffuse", "march_", "MAIN__")
    shown = gdb(box, "bt", "frame function diffuse", "print field", image="sim.ckpt")
    assert_in_order(shown.splitlines(), "heat::diffuse (field=..., step=3)", "march ()")
    assert "(3.5, 3.5, 3.5, 3.5)" in shown


def test_a_tree_is_shown_and_core_picks_a_process(box):
    save(box, "tree")
    leader, *children = report(box, "inspect", "job.ckpt")["processes"]
    worker, ended = sorted(children, key=lambda child: child["zombie"])
    assert worker["parent"] == ended["parent"] == leader["pid"] and ended["zombie"]
    shown = text(box, "inspect", "--backtrace", "job.ckpt")
    assert "3 processes" in shown and "status 7" in shown and "work_as_child" in shown

    assert "$1 = 1" in gdb(box, "print solver::iteration")
    shown = gdb(box, "bt", "print solver::iteration", core_options=("--pid", worker["pid"]))
    assert "work_as_child" in shown and "$1 = 2" in shown
    for pid, reason in ((ended["pid"], "had ended"), (0, "no process"), ("x", "no process")):
        refusal = box.run("ckpt", "core", "--pid", pid, "job.ckpt", "-o", "x", status=REFUSED)
        assert reason in refusal.stderr_text


def test_a_core_is_private_sparse_and_has_every_kind_of_memory(box):
    save(box, "holdings")
    shown = gdb(
        box,
        "print texts",
        "x/2db texts[0] + 4000UL * 1024 * 1024",
        "x/db texts[0] + 4090UL * 1024 * 1024",
    )
    assert re.search(r":\s1\s0\n.*:\s0\n", shown)
    assert re.findall(r'0x\w+ "([a-z ]+)"', shown)[-5:] == [
        *("sparse", "mapped file", "shared", "memory file", "segment")
    ]
    status = (box.dir / "job.core").stat()
    assert status.st_mode & 0o777 == 0o600
    assert status.st_size > 4000 * MIB and status.st_blocks * 512 < 64 * MIB


def test_a_core_that_cannot_be_written_leaves_nothing(box):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    save(box, "threads")
    before = sorted(os.listdir(box.dir))
    for target in ("job.ckpt", "sim", "missing/core", "ready"):
        assert (
            target in box.run("ckpt", "core", "job.ckpt", "-o", target, status=REFUSED).stderr_text
        )
    box.run("ckpt", "core", "job.ckpt", status=REFUSED)
    box.run("ckpt", "core", "job.ckpt", "-o", "core", status=REFUSED, preexec_fn=limit_files)
    assert sorted(os.listdir(box.dir)) == before
    box.run("ckpt", "verify", "job.ckpt")


def test_verify_checks_bytes_and_files_and_changes_nothing(box):
    save(box, "holdings")
    (own,) = box.dir.glob("evil*")
    own.write_bytes(own.read_bytes() + b"later")
    before = {path: path.read_bytes() for path in box.dir.iterdir() if path.is_file()}
    assert "can resume" in text(box, "verify", "job.ckpt")
    assert {path: path.read_bytes() for path in box.dir.iterdir() if path.is_file()} == before

    image = bytearray(before[box.dir / "job.ckpt"])
    image[len(image) // 2] ^= 1
    box.write("flipped.ckpt", bytes(image), 0o600)
    assert "damaged" in box.run("ckpt", "verify", "flipped.ckpt", status=REFUSED).stderr_text


def test_verify_tells_a_wrong_host_from_a_bad_image(box):
    save(box, "tree")
    forbidden = {"CKPT_FORCE": "no-userns", "CKPT_NO_PID_CYCLING": "1"}
    assert "is sound" in text(box, "verify", "job.ckpt", status=WRONG_HOST, env=forbidden)


@pytest.mark.parametrize(
    "line", ["inspect bad", "verify bad", "diff bad bad", "core bad -o core", "inspect missing"]
)
def test_what_is_no_image_is_refused(box, line):
    box.write("bad", "not an image\n" * 100)
    refusal = box.run("ckpt", *line.split(), status=REFUSED)
    assert refusal.stderr_text.startswith("ckpt: ") and refusal.stdout_text == ""


def verdicts(box, **options):
    return {each["topic"]: each["verdict"] for each in report(box, "doctor", **options)["findings"]}


def test_doctor_restarts_a_job_and_leaves_nothing(box):
    environment = {"TMPDIR": str(box.dir), "CKPT_EXIT_CODE": "3", "SLURM_JOB_ID": "1"}
    shown = text(box, "doctor", env=environment)
    assert "ckpt works here" in shown and "--requeue" in shown
    assert os.listdir(box.dir) == []


def test_doctor_says_what_a_host_forbids(box):
    found = verdicts(box, env={"CKPT_FORCE": "no-userns,no-pagemap-scan"})
    assert found["restart"] == "ok"
    assert found["user namespaces"] == "limited"
    assert found["PAGEMAP_SCAN"] == "limited"


def test_doctor_fails_where_a_checkpoint_does(box):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (65536, 65536))

    assert verdicts(box, status=REFUSED, preexec_fn=limit_files)["restart"] == "failed"
