"""Processes without the runtime: the user is told, and a job that has lost one is never saved."""

import os
import random
import signal
import time

import pytest
from harness import (
    AS_USER,
    EVICTED,
    PATIENCE,
    PYTHON,
    REFUSED,
    lacking,
    repeats,
    require,
    wait_until,
)
from launching import descendants, keeper_and_leader, state_of
from static_programs import NO_PTRACE

TOOL = r"""
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
static void leave(int signal) { _exit(0); }
static void* idle(void* unused) { return unused; }
int main(int argc, char** argv) {
  pthread_t thread; /* With this, glibc handles signal 33. */
  pthread_create(&thread, NULL, idle, NULL);
  if (argc > 1) signal(SIGTERM, leave);
  char mark[32];
  sprintf(mark, "tool-%d", getpid());
  mkdir(mark, 0777);
  while (access("release", F_OK) != 0) usleep(1000);
  puts("42");
}
"""
SLURM = {"env": {"SLURM_JOB_ID": "7"}}


@pytest.fixture(autouse=True)
def _static_programs_are_unprotected(box):
    box.env.update(NO_PTRACE)


def build_tool(box, kind):
    box.write("tool.c", TOOL)
    linking = [] if kind == "set-uid" else ["-static"]
    box.run(require("cc"), *linking, "-pthread", "tool.c", "-o", "tool")
    if kind != "set-uid":
        return
    if not AS_USER or os.statvfs(box.dir).f_flag & os.ST_NOSUID:
        lacking("a second user and set-uid programs", allowed_in_ci=True)
    box.dir.chmod(0o777)
    os.chown(box.dir / "tool", AS_USER["user"] - 1, -1)
    (box.dir / "tool").chmod(0o4755)


def await_tool(box, process):
    """Returns its id."""
    wait_until(lambda: any(box.dir.glob("tool-*")), "the tool", process)
    return int(next(box.dir.glob("tool-*")).name.removeprefix("tool-"))


def signal_child_first(process, tool, number):
    """As a scheduler may, which signals the processes one by one."""
    others = [process.pid, *descendants(process.pid)]
    os.kill(tool, number)
    wait_until(lambda: not os.path.exists(f"/proc/{tool}"), "the script to reap the tool")
    for pid in filter(state_of, others):
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            break  # The keeper has ended the job.


@pytest.mark.parametrize(
    ("kind", "number", "child_first"),
    [
        ("static", signal.SIGTERM, False),
        ("static", signal.SIGTERM, True),
        ("static", signal.SIGUSR2, False),
        ("set-uid", signal.SIGTERM, False),
        ("exits 0", signal.SIGTERM, False),
    ],
)
def test_job_that_a_trigger_has_damaged_keeps_its_previous_image(box, kind, number, child_first):
    build_tool(box, kind)
    call = "./tool handler" if kind == "exits 0" else "./tool"
    script = f'mkdir started && ckpt save $$ && answer=$({call}); echo "$? $answer"'
    line = ["ckpt", "run", "--image", "job.ckpt", "--stdout", "out", "bash", "-c", script]
    process = box.start(*line, **SLURM)
    tool = await_tool(box, process)
    image = (box.dir / "job.ckpt").read_bytes()
    if child_first:
        signal_child_first(process, tool, number)
    else:
        os.killpg(process.pid, number)
    assert "without a checkpoint" in process.expect(-number).stderr_text
    assert (box.dir / "job.ckpt").read_bytes() == image
    box.mkdir("release")
    box.run(*line, **SLURM)
    assert (box.dir / "out").read_text() == "0 42\n"


# Sets its handler when told to. The handler removes itself, and the tool winds up until released.
LATE_HANDLER = r"""
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
static volatile sig_atomic_t signalled;
static void note(int signal) { signalled = 1; }
static void await(const char* mark) { while (access(mark, F_OK) != 0) usleep(1000); }
int main(void) {
  char mark[32];
  sprintf(mark, "tool-%d", getpid());
  mkdir(mark, 0777);
  await("set-handler");
  sigaction(SIGTERM, &(struct sigaction){.sa_handler = note, .sa_flags = SA_RESETHAND}, NULL);
  mkdir("has-handler", 0777);
  while (!signalled) usleep(1000);
  mkdir("signalled", 0777);
  await("release");
}
"""


def start_late_handler(box, *command):
    box.write("tool.c", LATE_HANDLER)
    box.run(require("cc"), "-static", "tool.c", "-o", "tool")
    return box.start("ckpt", "run", "--image", "job.ckpt", *command)


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: state_of(pid) == "T", "the stop")


def signal_unseen_handler(box, process):
    """The tool gets its handler and TERM while the keeper is stopped. Returns the keeper."""
    keeper = keeper_and_leader(process)[0]
    stop(keeper)
    box.mkdir("set-handler")
    box.await_file("has-handler", process)
    os.killpg(process.pid, signal.SIGTERM)
    box.await_file("signalled", process)
    return keeper


def end_tool(box, tool):
    box.mkdir("release")
    wait_until(lambda: state_of(tool) is None, "the tool's end")


def expect_damage(box, process):
    assert "without a checkpoint" in process.expect(-signal.SIGTERM).stderr_text
    assert not (box.dir / "job.ckpt").exists()


@pytest.mark.parametrize("before", [":", "trap '' TERM"])
def test_handler_that_the_keeper_has_not_seen_damages_the_job(box, before):
    process = start_late_handler(box, "bash", "-c", f"{before}; ./tool; sleep 100")
    tool = await_tool(box, process)
    wait_until(lambda: "cannot be saved while" in process.stderr_text, "the keeper's look", process)
    keeper = signal_unseen_handler(box, process)
    end_tool(box, tool)
    os.kill(keeper, signal.SIGCONT)
    expect_damage(box, process)


def test_handler_that_has_removed_itself_damages_the_job(box):
    process = start_late_handler(box, "bash", "-c", "./tool; sleep 100")
    tool = await_tool(box, process)
    wait_until(lambda: "cannot be saved while" in process.stderr_text, "the keeper's look", process)
    keeper = signal_unseen_handler(box, process)
    os.kill(keeper, signal.SIGCONT)
    wait_until(lambda: state_of(keeper) == "S", "the keeper to judge the signal")
    end_tool(box, tool)
    expect_damage(box, process)


def test_job_is_not_saved_while_the_keeper_cannot_say_whether_it_is_intact(box):
    # An exec of the last command would drop the request, which only the keeper repeats.
    process = start_late_handler(box, "bash", "-c", "./tool; sleep 100; exit")
    tool = await_tool(box, process)
    keeper = signal_unseen_handler(box, process)
    end_tool(box, tool)
    wait_until(
        lambda: "keeper process is stopped" in process.stderr_text or any(box.dir.glob("job.ckpt")),
        "the checkpoint's end",
    )
    os.kill(keeper, signal.SIGCONT)
    expect_damage(box, process)


# The child waits at the FIFO before its exec, and meanwhile its parent waits in posix_spawn().
SPAWNS_TOOL = """
import os, time
if os.fork() == 0:
    os.mkfifo("gate")
    gate = (os.POSIX_SPAWN_OPEN, 0, "gate", os.O_RDONLY, 0)
    os.waitpid(os.posix_spawn("./tool", ["tool"], os.environ, file_actions=[gate]), 0)
time.sleep(100)
"""


def test_tool_that_a_trigger_ends_before_posix_spawn_returns_damages_the_job(box):
    process = start_late_handler(box, PYTHON, "-c", SPAWNS_TOOL)
    wait_until(lambda: len(descendants(process.pid)) == 4, "the spawn", process)
    _keeper, _leader, spawner, tool = descendants(process.pid)
    os.kill(spawner, signal.SIGSTOP)  # It takes effect at the child's exec.
    with (box.dir / "gate").open("w"):
        await_tool(box, process)
    keeper = signal_unseen_handler(box, process)
    end_tool(box, tool)
    os.kill(keeper, signal.SIGCONT)
    expect_damage(box, process)


# Half of the time goes to a static tool, whose every answer must be right.
MIXED_SCRIPT = """
mkdir -p release
until [ -e proceed ]; do
  [ "$(./tool)" = 42 ] || wrong=yes
  [ "$(/bin/echo 42)" = 42 ] || wrong=yes
done
[ -z "$wrong" ]
"""


def test_group_signals_at_random_moments_give_no_wrong_result(box):
    chance = random.Random(2)
    build_tool(box, "static")
    line = ["ckpt", "run", "--ids", "keep", "--shared", "tool-*", "bash", "-c", MIXED_SCRIPT]
    for _ in range(repeats(6, 1000)):
        process = box.start(*line)
        box.run("ckpt", "save", process.pid)
        time.sleep(chance.uniform(0, 0.02))
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait(PATIENCE) in (EVICTED, -signal.SIGTERM), process.stderr_text
    box.mkdir("proceed")
    assert "resumed" in box.run(*line).stderr_text


@pytest.mark.parametrize("ending", ["mkdir release", "kill $!"])
def test_tool_that_ended_before_the_trigger_is_no_obstacle(box, ending):
    build_tool(box, "static")
    script = f"""./tool & until [ -e tool-$! ]; do sleep 0.01; done; {ending}; wait $!; sleep 0.2
        mkdir ready; until [ -e proceed ]; do sleep 0.01; done; mkdir passed"""
    process = box.start("ckpt", "run", "--image", "job.ckpt", "bash", "-c", script)
    box.await_file("ready", process)
    os.killpg(process.pid, signal.SIGTERM)
    process.expect(EVICTED)
    box.finish_scenario(box.restart())


RAW_EXEC = """
import ctypes
ctypes.CDLL(None).syscall(59, b"/bin/sleep", (ctypes.c_char_p * 3)(b"sleep", b"100"), 0)
"""


@pytest.mark.parametrize(
    ("command", "name"),
    [(["sh", "-c", "./tool; :"], "'tool'"), ([PYTHON, "-c", RAW_EXEC], "'sleep'")],
)
def test_user_is_told_when_the_job_becomes_unprotected(box, command, name):
    build_tool(box, "static")
    process = box.start("ckpt", "run", "--log", "quiet", *command)
    wait_until(lambda: f"cannot be saved while {name}" in process.stderr_text, "it", process)


def test_leader_that_only_seems_to_take_requests_is_reported_and_does_not_finish(box):
    build_tool(box, "static")
    line = ["ckpt", "run", "sh", "-c", "exec ./tool handler"]
    process = box.start(*line, **SLURM)
    await_tool(box, process)
    assert "'tool'" in box.run("ckpt", "save", process.pid, status=REFUSED).stderr_text
    os.killpg(process.pid, signal.SIGTERM)
    process.expect(-signal.SIGTERM)
    box.mkdir("release")
    assert box.run(*line, **SLURM).stdout_text == "42\n"


# A lookup in libc itself goes past the runtime's wrapper.
LOSES_HANDLER = """
import ctypes, os, time
if os.fork() == 0:
    ctypes.CDLL("libc.so.6").sigaction(15, bytes(256), None)
    os.mkdir("ready")
    time.sleep(100)
{}
"""


@pytest.mark.parametrize("parent", ["os.wait()", "time.sleep(100)"])
def test_child_that_has_removed_the_handler_is_not_saved_as_dead(box, parent):
    process = box.start("ckpt", "run", PYTHON, "-c", LOSES_HANDLER.format(parent))
    box.await_file("ready", process)
    os.killpg(process.pid, signal.SIGTERM)
    assert "without a checkpoint" in process.expect(-signal.SIGTERM).stderr_text


def test_linked_program_whose_child_is_killed_is_not_saved(box):
    box.write("linked.c", '#include <stdlib.h>\nint main(void) { return system("exec ./tool"); }\n')
    box.run("ckpt", "compile", require("cc"), "linked.c", "-o", "linked")
    build_tool(box, "static")
    process = box.start("./linked")
    await_tool(box, process)
    os.killpg(process.pid, signal.SIGTERM)
    assert "without a checkpoint" in process.expect(-signal.SIGTERM).stderr_text
    assert not (box.dir / "linked.ckpt").exists()


SETS_OWN_HANDLER = """
import ctypes, os, time
stopped = []
handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(stopped.append)
ctypes.CDLL("libc.so.6").signal(15, handler)
os.mkdir("ready")
while not stopped: time.sleep(0.001)
{}
"""


@pytest.mark.parametrize("ending", ["", "time.sleep(100)"], ids=["exits", "goes on"])
@pytest.mark.parametrize("shell", ['exec "$@"', '"$@"; sleep 100; exit'], ids=["leader", "child"])
def test_handler_that_was_set_past_the_wrappers_damages_the_job(box, shell, ending):
    python = [PYTHON, "-c", SETS_OWN_HANDLER.format(ending)]
    process = box.start("ckpt", "run", "--image", "job.ckpt", "sh", "-c", shell, "-", *python)
    box.await_file("ready", process)
    os.killpg(process.pid, signal.SIGTERM)
    expect_damage(box, process)


def test_such_a_handler_draws_a_warning_and_its_advice_works(box):
    python = [PYTHON, "-c", SETS_OWN_HANDLER.format("")]
    process = box.start("ckpt", "run", "--image", "job.ckpt", *python)
    box.await_file("ready", process)
    process.terminate()
    assert "send it only to the ckpt process" in process.expect(EVICTED).stderr_text


def test_tool_that_catches_a_trigger_well_before_the_rest_damages_the_job(box):
    build_tool(box, "static")
    script = "./tool handler; sleep 0.2; mkdir ended; sleep 100; exit"
    process = box.start("ckpt", "run", "--image", "job.ckpt", "bash", "-c", script)
    tool = await_tool(box, process)
    wait_until(lambda: "cannot be saved while" in process.stderr_text, "the keeper's look", process)
    os.kill(tool, signal.SIGTERM)
    box.await_file("ended", process)
    os.killpg(process.pid, signal.SIGTERM)
    expect_damage(box, process)


def test_tool_that_survives_a_signal_to_save_draws_a_warning(box):
    box.write("tool.c", TOOL.replace("_exit(0);", "").replace("SIGTERM", "SIGUSR2"))
    box.run(require("cc"), "-static", "-pthread", "tool.c", "-o", "tool")
    process = box.start("ckpt", "run", "bash", "-c", "./tool handler; exit")
    await_tool(box, process)
    os.killpg(process.pid, signal.SIGUSR2)
    wait_until(lambda: "SIGUSR2 has also reached 'tool'" in process.stderr_text, "it", process)
    box.mkdir("release")
    assert process.expect(0).stdout_text == "42\n"
