"""Every restart works, wherever the kernel happens to put the new process."""

import random
import resource
from pathlib import Path

import pytest
from harness import EVICTED, GLIBC, REFUSED, WRONG_HOST, lacking, repeats, require

COUNT = repeats(300, 10000)
STACK_LIMITS = [256 << 10, 1 << 20, 8 << 20, 64 << 20, 4 << 30, resource.RLIM_INFINITY]
IMAGE = "generations.ckpt"


@pytest.fixture(autouse=True)
def _addresses_are_random():
    if Path("/proc/sys/kernel/randomize_va_space").read_text().strip() != "2":
        lacking("address randomisation")


def restart_somehow(box, chance, *flags):
    """Returns the restart count, mappings, mapped bytes and descriptors that the job reports."""
    hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
    soft = chance.choice(
        [s for s in STACK_LIMITS if hard == resource.RLIM_INFINITY or 0 < s <= hard]
    )
    job = box.run(
        box.job("generations"),
        *("-_restart", IMAGE, *flags),
        status=EVICTED,
        env={"PADDING": "x" * chance.randrange(60000)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (soft, hard)),
    )
    return [int(word) for word in job.stdout_text.split()]


def test_one_image_restarts_every_time(box):
    chance = random.Random(1)
    box.run(box.job("generations"), status=EVICTED)
    for _ in range(COUNT):
        assert restart_somehow(box, chance, "-_ckpt", "next.ckpt")[0] == 1


def test_generations_do_not_grow(box):
    chance = random.Random(2)
    box.run(box.job("generations"), status=EVICTED)
    history = []
    for generation in range(1, COUNT + 1):
        count, *footprint = restart_somehow(box, chance)
        assert count == generation
        history.append([*footprint, (box.dir / IMAGE).stat().st_size])
    # Addresses and clock readings compress a little better or worse each time.
    tolerances = [0, 0, 0, 4096]
    # An old glibc's libraries make even this job large enough for incremental saves, which let the
    # file grow to twice its size.
    if GLIBC < 31:
        tolerances[3] += history[0][3]
    for column, tolerance in enumerate(tolerances):
        early = max(row[column] for row in history[:20])
        assert max(row[column] for row in history[20:]) <= early + tolerance, column


def build_versioned(box, version):
    source = f"""
        #include <ckpt.h>
        #include <stdio.h>
        int main(void) {{
          while (ckpt_and_exit() == CKPT_RESUMED) {{
            printf("{version} %u\\n", ckpt_restart_count());
            fflush(stdout);
          }}
        }}"""
    box.write("solver.c", source)
    box.run("ckpt", "compile", require("cc"), "solver.c", "-o", "solver")


def test_old_code_resumes_after_a_rebuild_and_without_the_program(box):
    build_versioned(box, "old")
    box.run("./solver", status=EVICTED)
    build_versioned(box, "a new version")
    assert box.run("./solver", "-_restart", "solver.ckpt", status=EVICTED).stdout_text == "old 1\n"
    assert box.run("ckpt", "restart", "solver.ckpt", status=EVICTED).stdout_text == "old 2\n"
    (box.dir / "solver").unlink()
    assert box.run("ckpt", "restart", "solver.ckpt", status=EVICTED).stdout_text == "old 3\n"


def test_job_resumes_when_its_library_has_gone(box):
    box.write("part.c", "int answer(void) { return 42; }")
    box.write(
        "user.c",
        "#include <ckpt.h>\nint answer(void);\n"
        "int main(void) { return ckpt_and_exit() == CKPT_RESUMED ? answer() : 1; }",
    )
    box.run(require("cc"), "-shared", "-fPIC", "part.c", "-o", "libpart.so")
    box.run("ckpt", "compile", "cc", "user.c", "-L.", "-lpart", "-Wl,-rpath,$ORIGIN", "-o", "user")
    box.run("./user", status=EVICTED)
    (box.dir / "libpart.so").unlink()
    assert "libpart" not in box.run("ckpt", "restart", "user.ckpt", status=42).stderr_text


def test_image_of_another_program_is_refused(box):
    box.run(box.job("generations"), status=EVICTED)
    refused = box.run(box.job("arguments"), "-_restart", IMAGE, status=REFUSED)
    assert "'generations'" in refused.stderr_text and "'arguments'" in refused.stderr_text


def test_image_that_others_can_write_is_refused(box):
    box.run(box.job("generations"), status=EVICTED)
    assert (box.dir / IMAGE).stat().st_mode & 0o777 == 0o600
    (box.dir / IMAGE).chmod(0o620)
    assert "--allow owner" in box.run("ckpt", "restart", IMAGE, status=REFUSED).stderr_text
    allowed = box.run("ckpt", "restart", "--allow", "owner", IMAGE, status=EVICTED)
    assert allowed.stdout_text.startswith("1 ")


def test_kernel_that_cannot_move_the_break_is_refused(box):
    box.run(box.job("generations"), status=EVICTED)
    refused = box.run("ckpt", "restart", IMAGE, env={"CKPT_FORCE": "no-mm-map"}, status=WRONG_HOST)
    assert "CONFIG_CHECKPOINT_RESTORE" in refused.stderr_text
