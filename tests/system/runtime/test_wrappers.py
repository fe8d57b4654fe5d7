"""The job does not notice: libc's waits, exec, thread handles and CPU clocks."""

import os
import signal
import time
from pathlib import Path

import pytest
from harness import (
    EVICTED,
    GLIBC,
    PATIENCE,
    PYTHON,
    lacking,
    repeats,
    require,
    scenarios,
    wait_until,
)
from launching import descendants

EITHER_IDS = pytest.mark.parametrize("ids", ["keep", "new"])
UNSHARE = ["unshare", "--user", "--map-current-user"]
DAYS_AHEAD = [*UNSHARE, "--time", "--monotonic=1000000", "--boottime=1000000"]
FRESH_PIDS = [*UNSHARE, "--pid", "--fork", "--kill-child", "--mount-proc"]


def weather(box, job, scenario, ids, **options):
    """Saves and evicts the job again and again."""

    def save(*flags):
        saver = box.start("ckpt", "save", *flags, process.pid, **options)
        saved = saver.wait(PATIENCE) == 0
        assert saved, f"{saver.stderr_text}exit {process.poll()}: {process.stderr_text}"

    process = box.start_scenario(job, scenario, "--every", "0.02s", "--ids", ids, **options)
    for _ in range(repeats(3, 100)):
        save()
        save("--exit")
        process.expect(EVICTED)
        process = box.restart("--every", "0.02s", "--ids", ids, **options)
    save()
    box.finish_scenario(process)


def run_line(box, job, scenario):
    return ["ckpt", "run", "--image", "job.ckpt", "--", box.job(job), scenario]


def await_sleep(process):
    """Until the job's first thread is in its wait."""

    def asleep():
        pid = process.pid
        try:
            while children := Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                pid = children[0]
            return "State:\tS" in Path(f"/proc/{pid}/status").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return False  # The walk reached the last save's writer, which has just ended.

    wait_until(asleep, "the job's wait", process)


@EITHER_IDS
def test_waits_neither_end_early_nor_stretch(box, ids):
    process = box.start_scenario("waits", "time_out_on_time")
    box.evict(process)
    process = box.restart("--ids", ids)
    box.mkdir("storming")
    deadline = time.monotonic() + PATIENCE
    while not (box.dir / "done").exists():
        assert process.poll() is None, process.stderr_text
        assert time.monotonic() < deadline, "checkpoints keep a timeout from ending"
        box.run("ckpt", "save", process.pid)
    box.finish_scenario(process)


@EITHER_IDS
@pytest.mark.parametrize(
    "scenario",
    [
        "interrupted_by_own_signal",
        "interrupted_by_own_trigger",
        "woken_without_a_handler",
        "cancelled_while_waiting",
        "masks_with_every_bit_set",
    ],
)
def test_waits_keep_their_other_ways_out(box, scenario, ids):
    box.check_scenario("waits", scenario, env={"CKPT_IDS": ids})


def test_no_wakeup_is_lost(box):
    process = box.start_scenario("waits", "no_wakeup_is_lost")
    for _ in range(repeats(30, 2000)):
        box.run("ckpt", "save", process.pid)
    box.finish_scenario(process)


@pytest.mark.parametrize("scenario", scenarios("late_signal"))
def test_signal_during_a_checkpoint_ends_the_wait(box, scenario):
    process = box.start_scenario("late_signal", scenario)
    await_sleep(process)
    box.run("ckpt", "save", process.pid)
    await_sleep(process)
    box.mkdir("last")
    box.start("ckpt", "save", process.pid)
    box.finish_scenario(process)


@pytest.mark.parametrize("jump", ["back", "forward"])
def test_waits_outlast_a_jump_of_the_clock(box, jump):
    if box.start(*DAYS_AHEAD, "true").wait() != 0:
        lacking("time namespaces")
    before, after = (DAYS_AHEAD, []) if jump == "back" else ([], DAYS_AHEAD)
    process = box.start(*before, *run_line(box, "waits", "outlast_a_jump_of_the_clock"))
    box.await_file("ready", process)
    await_sleep(process)
    box.evict(process)
    line = ["ckpt", "restart", "--ids", "new", "job.ckpt"]
    box.finish_scenario(box.start(*after, *line, env={"CKPT_FORCE": "no-timens"}))


def test_sigwait_does_not_take_an_eviction(box):
    process = box.start_scenario("waits", "takes_triggers_with_sigwait")
    os.killpg(process.pid, signal.SIGTERM)
    process.expect(EVICTED)
    box.finish_scenario(box.restart())


@EITHER_IDS
@pytest.mark.parametrize("scenario", scenarios("handles"))
def test_thread_handles_and_cpu_clocks(box, scenario, ids):
    weather(box, "handles", scenario, ids)


@pytest.mark.parametrize("force", ["no-merged-libc", "no-tid-address"])
def test_thread_handles_on_an_older_host(box, force):
    if "no-tid-address" in force and GLIBC >= 43:
        lacking("a glibc with which ckpt can do without PR_GET_TID_ADDRESS")
    environment = {"CKPT_IDS": "new", "CKPT_FORCE": force}
    box.check_scenario("handles", "every_call_on_a_crowd", env=environment)


@pytest.mark.parametrize(
    "scenario",
    ["every_call_on_a_crowd", "new_threads_own_no_old_locks", "credentials_reach_every_thread"],
)
def test_new_ids_that_other_threads_had(box, scenario):
    """Two containers give out the same small ids, here shifted by a few."""
    script = """ "$@" & until [ -d ready ]; do sleep 0.01; done; ckpt save --exit $!; wait $! """
    line = run_line(box, "handles", scenario)
    box.run(*FRESH_PIDS, "sh", "-c", script, "sh", *line, status=EVICTED)
    script = "/bin/true; /bin/true; /bin/true; ckpt restart --ids new job.ckpt; exit $?"
    box.finish_scenario(box.start(*FRESH_PIDS, "sh", "-c", script))


def test_root_changes_credentials_in_every_thread(box):
    if os.geteuid() != 0:
        lacking("root", allowed_in_ci=True)
    weather(box, "handles", "credentials_reach_every_thread", "new", user=0, group=0)


@pytest.mark.parametrize("scenario", scenarios("launches"))
def test_started_programs(box, scenario):
    weather(box, "launches", scenario, "keep")


def test_signal_to_every_process_kills_none_that_is_starting(box):
    process = box.start_scenario("launches", "every_form_with_a_cleared_environment")
    for _ in range(repeats(10, 300)):
        box.run("ckpt", "save", process.pid)
        os.killpg(process.pid, signal.SIGTERM)
        process.expect(EVICTED)
        process = box.restart()
    box.finish_scenario(process)


def build(box, name, source, *flags):
    box.write(f"{name}.c", source)
    box.run(require("cc"), *flags, f"{name}.c", "-o", name)


# Opening the FIFO holds the child between its birth and its exec.
SPAWN_MISSING = r"""
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
int main(int argc, char** argv) {
  pid_t child;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 9, "fifo", O_RDONLY, 0);
  return posix_spawnp(&child, argv[1], &actions, 0, argv, 0) != ENOENT;
}
"""


@pytest.mark.parametrize("program", ["/none", "none"])
def test_trigger_does_not_hide_the_failure_of_a_spawn(box, program):
    build(box, "spawn", SPAWN_MISSING)
    box.run("mkfifo", "fifo")
    process = box.start("ckpt", "run", "--", "./spawn", program)
    wait_until(lambda: len(descendants(process.pid)) == 3, "keeper, leader and child", process)
    os.kill(descendants(process.pid)[-1], signal.SIGTERM)
    os.close(os.open(box.dir / "fifo", os.O_WRONLY))
    process.expect(0)


SHOW_SIGNALS = r"""
#include <signal.h>
#include <stdio.h>
int main(void) {
  sigset_t mask;
  sigprocmask(SIG_BLOCK, NULL, &mask);
  printf("blocked %d ignored %d\n", sigismember(&mask, SIGTERM), signal(SIGUSR1, 0) == SIG_IGN);
}
"""


@pytest.mark.parametrize("path", ["/none:", ""])
def test_static_program_found_by_an_empty_path_entry_has_no_trigger_blocked(box, path):
    build(box, "static", SHOW_SIGNALS, "-static")
    script = "import os; os.posix_spawnp('static', ['static'], {}); os.wait()"
    line = ["env", f"PATH={path}", PYTHON, "-c", script]
    process = box.run("ckpt", "run", "--log", "quiet", "--", *line)
    assert process.stdout_text == "blocked 0 ignored 0\n"


@pytest.mark.parametrize("program", ["./static", "./script", "static"])
def test_program_without_the_runtime_gets_the_signals_that_the_job_wanted(box, program):
    build(box, "static", SHOW_SIGNALS, "-static")
    box.write("script", f"#! {box.dir}/static\n", 0o755)
    script = f"trap '' USR1; PATH=$PATH:. env {program}"
    process = box.run("ckpt", "run", "--log", "quiet", "--", "bash", "-c", script)
    assert (process.stdout_text, process.stderr_text) == ("blocked 0 ignored 1\n", "")


def test_program_for_another_libc_is_not_preloaded(box):
    """Its loader would stop at the runtime. This one is glibc's under musl's name."""
    loader = box.dir / "ld-musl-x86_64.so.1"
    loader.symlink_to("/lib64/ld-linux-x86-64.so.2")
    source = '#include <stdlib.h>\nint main(void) { return getenv("LD_PRELOAD") ? 1 : 7; }\n'
    build(box, "foreign", source, f"-Wl,--dynamic-linker={loader}")
    box.run("ckpt", "run", "--", "sh", "-c", "./foreign; exit $?", status=7)


def test_linked_program_starts_others_unharmed(box):
    """Requests that are on their way when it calls exec must not kill the new program."""
    source = r"""
    #include <signal.h>
    #include <unistd.h>
    int main(void) {
      signal(SIGUSR1, SIG_IGN);
      execl("/bin/bash", "bash", "-c", "kill -33 $$; kill -USR1 $$; echo $LD_PRELOAD.", NULL);
    }
    """
    box.write("starter.c", source)
    box.run("ckpt", "compile", require("cc"), "starter.c", "-o", "starter")
    assert box.run("./starter").stdout_text == ".\n"


def test_program_with_its_own_sleep_links_with_the_archive(box):
    source = "int usleep(unsigned n) { return n; }\nint main(void) { return usleep(7); }\n"
    box.write("own.c", source)
    archive = box.prefix / "lib/libckpt.a"
    box.run(require("cc"), "own.c", archive, "-ldl", "-pthread", "-o", "own")
    box.run("./own", status=7)
