"""Static programs in C, Go and Rust: alone, in trees, and on a host that forbids ptrace."""

import os
import random
import shutil
import signal
import time

import pytest
from gated import GatedJob, tree_of
from harness import (
    AS_USER,
    EVICTED,
    NOBODY,
    PROGRAMS,
    PYTHON,
    REFUSED,
    WRONG_HOST,
    lacking,
    repeats,
    require,
    wait_until,
)
from launching import LINES, await_more_lines, count_lines, descendants, keeper_and_leader, state_of
from netns import NetworkNamespace
from static_programs import NO_PTRACE, build_static, is_traced

# Waits in two threads for the mark that its first argument names. It then executes the rest of its
# arguments, with an empty environment, or prints 42. A run that starts over exits with 9.
RELAY = r"""
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
static void* idle(void* unused) { for (;;) pause(); }
int main(int argc, char** argv) {
  pthread_t thread;
  char mark[64];
  void* result = NULL;
  pthread_create(&thread, NULL, idle, NULL);
  sprintf(mark, "at-%s", argv[1]);
  if (mkdir(mark, 0777) != 0) return 9;
  while (access(argv[1], F_OK) != 0) usleep(1000);
  if (pthread_cancel(thread) || pthread_join(thread, &result)) return 8;
  if (result != PTHREAD_CANCELED) return 8;
  if (argc > 2) execve(argv[2], argv + 2, (char*[]){NULL});
  puts("42");
}
"""
KINDS = {
    "glibc": ("cc", "-static"),
    "static-pie": ("cc", "-static-pie -fPIE"),
    "musl": ("musl-gcc", "-static"),
    "dynamic musl": ("musl-gcc", ""),
}
RUN = ["ckpt", "run", "--image", "job.ckpt", "--stdout", "out", "--"]


def evict_group_at(box, line, *marks):
    """Evicts the job at each mark by a TERM to its whole group, and returns what it has printed."""
    for mark in marks:
        process = box.start(*line)
        box.await_file(f"at-{mark}", process)
        os.killpg(process.pid, signal.SIGTERM)
        assert "warning" not in process.expect(EVICTED).stderr_text
        box.mkdir(mark)
    assert "resumed" in box.run(*line).stderr_text
    return (box.dir / "out").read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_exec_in_both_directions(box, kind):
    traced = build_static(box, "traced", RELAY, *KINDS[kind])
    dynamic = build_static(box, "dynamic", RELAY, linking="")
    # Without user namespaces, the dynamic program alone would get new ids and a warning.
    programs = [traced, "a", dynamic, "b", traced, "c", traced, "d"]
    line = [*RUN[:2], "--ids=keep", *RUN[2:], *programs]
    assert evict_group_at(box, line, *"abcd") == "42\n"


SPAWN = "import os; os.waitpid(os.posix_spawn('./tool', ['tool', 'a'], {}), 0)"


@pytest.mark.parametrize(
    "parent",
    [
        ["bash", "-c", "answer=$(./tool a | cat); echo $answer"],
        [PYTHON, "-c", SPAWN],
        [PYTHON, "-c", "import subprocess; subprocess.run(['./tool', 'a'], check=True)"],
        ["busybox", "sh", "-c", "./tool a | /bin/cat; true"],
        ["./script"],
    ],
    ids=["pipeline", "posix_spawn", "vfork", "static shell", "interpreter"],
)
def test_trigger_for_the_group_evicts_a_static_child(box, parent):
    require(parent[0].replace("./script", "busybox"))
    build_static(box, "tool", RELAY)
    box.write("script", f"#!{shutil.which('busybox')} sh\n./tool a; true\n", 0o755)
    assert evict_group_at(box, [*RUN, *parent], "a") == "42\n"


def test_job_keeps_its_own_term(box):
    build_static(box, "tool", RELAY)
    script = "./tool a & until [ -e at-a ]; do :; done; kill $!; wait $!"
    for shell in ["bash"], [require("busybox"), "sh"]:
        assert "saved" not in box.run(*RUN, *shell, "-c", script, status=143).stderr_text
        (box.dir / "at-a").rmdir()


def test_stop_is_mirrored(box):
    process = box.start(*RUN, build_static(box, "tool", RELAY), "a")
    box.await_file("at-a", process)
    leader = keeper_and_leader(process)[1]
    os.kill(leader, signal.SIGSTOP)
    wait_until(lambda: state_of(process.pid) == "T", "the supervisor's stop")
    box.mkdir("a")
    os.kill(leader, signal.SIGCONT)
    process.expect(0)


def test_program_that_outlives_the_job_runs_on_untraced(box):
    build_static(box, "tool", RELAY)
    box.run(*RUN, "sh", "-c", "./tool a & echo $! >pid; until [ -e at-a ]; do :; done")
    assert not is_traced(int((box.dir / "pid").read_text()))
    box.mkdir("a")
    wait_until(lambda: (box.dir / "out").read_text() == "42\n", "its answer")


def test_set_uid_child_keeps_its_privileges(box):
    if not AS_USER or os.statvfs(box.dir).f_flag & os.ST_NOSUID:
        lacking("a second user and set-uid programs", allowed_in_ci=True)
    shutil.copy(require("id"), box.dir / "id")
    os.chown(box.dir / "id", NOBODY - 1, -1)
    (box.dir / "id").chmod(0o4755)
    box.run(*RUN, require("busybox"), "sh", "-c", "./id -u; true")
    assert (box.dir / "out").read_text() == f"{NOBODY - 1}\n"


def test_changes_of_static_tools_are_taken_back_and_the_journal_is_hidden(box):
    script = """echo a >log; echo b >old; gate 1
        echo c >>log; mv old new; mkdir made; sed -i s/b/d/ new; ls -a >listing; gate 2"""
    job = (
        GatedJob(box, require("busybox"), "sh", "-ec", f"gate 0; {script}").start().reach(1).save()
    )
    before = tree_of(box.dir)
    job.open(1).reach(2).kill()
    assert "journal" not in (box.dir / "listing").read_text()
    assert "warning" not in job.take_files_back()
    assert tree_of(box.dir) == before


def test_rust(box):
    source = shutil.copy(PROGRAMS / "threads.rs", box.dir)
    compiler = shutil.which("rustc", path=box.env["PATH"]) or lacking("rustc")
    box.run(compiler, "-Ctarget-feature=+crt-static", source)
    process = box.start(*RUN, "./threads")
    box.await_file("ready", process)
    for _ in range(2):
        box.run("ckpt", "save", process.pid)
        os.killpg(process.pid, signal.SIGTERM)
        process.expect(EVICTED)
        process = box.restart()
    box.finish_scenario(process)


def build_server(box, cgo):
    source = shutil.copy(PROGRAMS / "busy_server.go", box.dir)
    box.run(require("go"), "build", source, env={"CGO_ENABLED": cgo}, patience=300)


def test_dynamic_go_program_falls_back_to_the_preload(box):
    build_server(box, "1")
    with NetworkNamespace() as namespace:
        namespace.confine(box, NOBODY)
        process = box.start(*RUN, "./busy_server", env=NO_PTRACE)
        await_more_lines(box.dir / "rounds", process)
        assert not is_traced(keeper_and_leader(process)[1])
        box.evict(process)
        box.mkdir("proceed")
        box.run(*RUN, "./busy_server", env=NO_PTRACE)


GO_RELAY = """package main
import ("os"; "time")
func main() {
	if os.Mkdir("at-a", 0777) != nil { os.Exit(9) }
	for _, err := os.Stat("a"); err != nil; _, err = os.Stat("a") { time.Sleep(time.Millisecond) }
	os.Stdout.WriteString("42\\n")
}
"""


def test_static_child_of_the_go_command_is_evicted_with_it(box):
    box.write("relay.go", GO_RELAY)
    assert evict_group_at(box, [*RUN, require("go"), "run", "relay.go"], "a") == "42\n"


def test_user_is_told_when_tracing_is_costly(box):
    build_static(box, "calls", "#include <unistd.h>\nint main(void) { for (;;) getppid(); }\n")
    process = box.start(*RUN, "./calls")
    wait_until(lambda: "--no-trace" in process.stderr_text, "the warning", process)


@pytest.mark.parametrize("cgo", ["0", "1"], ids=["static", "dynamic"])
def test_go(box, cgo):
    build_server(box, cgo)
    chance, rounds = random.Random(1), box.dir / "rounds"
    with NetworkNamespace() as namespace:
        namespace.confine(box, NOBODY)
        for _ in range(repeats(8, 200)):
            process = box.start(*RUN, "./busy_server")
            await_more_lines(rounds, process)
            time.sleep(chance.uniform(0, 0.02))
            os.killpg(process.pid, signal.SIGTERM)
            assert "warning" not in process.expect(EVICTED).stderr_text
        box.mkdir("proceed")
        box.run(*RUN, "./busy_server")
    count = count_lines(rounds)
    assert (box.dir / "out").read_text() == f"{count} rounds\n"
    assert rounds.read_text().split() == [str(n + 1) for n in range(count)]


def test_host_that_forbids_ptrace_refuses_at_the_start(box):
    build_static(box, "tool", RELAY)
    refusal = box.run(*RUN, "./tool", "a", status=REFUSED, env=NO_PTRACE).stderr_text
    assert "statically linked" in refusal and "forbids ptrace" in refusal
    assert not (box.dir / "at-a").exists()


def test_static_child_on_such_a_host_runs_with_a_warning(box):
    build_static(box, "tool", RELAY)
    box.mkdir("a")
    assert "forbids ptrace" in box.run(*RUN, "sh", "-c", "./tool a; :", env=NO_PTRACE).stderr_text
    assert (box.dir / "out").read_text() == "42\n"


def test_tracing_can_be_turned_off(box):
    line = ["ckpt", "run", "--no-trace"]
    assert "--no-trace" in box.run(*line, require("busybox"), "true", status=REFUSED).stderr_text
    script = "busybox grep TracerPid /proc/self/status; true"
    assert box.run(*line, "sh", "-c", script).stdout_text == "TracerPid:\t0\n"


FILTER = r"""
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
int main(int argc, char** argv) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JGE, atoi(argv[1]), 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_KILL), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps})) return 1;
  return mkdir("made", 0777);
}
"""


@pytest.mark.parametrize("first_forbidden", [232, 1 << 30], ids=["tgkill", "x32"])
def test_seccomp_filter_does_not_kill_the_program(box, first_forbidden):
    box.run(*RUN, build_static(box, "confined", FILTER), first_forbidden)
    assert (box.dir / "made").exists()


def test_debugger_is_named_at_the_start(box):
    build_static(box, "tool", RELAY)
    strace = [require("strace"), "-f", "-o", "/dev/null"]
    assert "'strace'" in box.run(*strace, *RUN, "./tool", "a", status=REFUSED).stderr_text
    box.mkdir("a")
    assert "a debugger holds" in box.run(*RUN, *strace, "./tool", "a").stderr_text


@pytest.mark.parametrize(
    ("options", "env", "cause"), [([], NO_PTRACE, "ptrace"), (["--ids", "new"], {}, "old ids")]
)
def test_restart_that_cannot_be_right_is_refused(box, options, env, cause):
    process = box.start(*RUN, build_static(box, "tool", RELAY), "a")
    box.await_file("at-a", process)
    box.evict(process)
    assert cause in box.restart(*options, env=env).expect(WRONG_HOST).stderr_text
    box.mkdir("a")
    box.restart().expect(0)


def test_killed_supervisor_takes_a_threaded_program_with_it(box):
    process = box.start(*RUN, build_static(box, "tool", RELAY), "a")
    box.await_file("at-a", process)
    others = descendants(process.pid)
    process.kill()
    wait_until(lambda: not any(map(state_of, others)), "the end of the keeper and the job")


def test_image_of_a_static_program_can_be_inspected(box):
    build_static(box, "lines", LINES.read_text())
    process = box.start(*RUN, "./lines")
    await_more_lines(box.dir / "out", process)
    box.evict(process)
    box.run("ckpt", "verify", "job.ckpt")
    assert "main" in box.run("ckpt", "inspect", "--backtrace", "job.ckpt").stdout_text
