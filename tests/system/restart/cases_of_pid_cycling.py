"""Trees get their real ids back. test_pid_cycling.py runs these in a pid namespace of their own."""

import os
import signal
import socket
from pathlib import Path

import pytest
from gated import GatedJob, tree_of
from harness import PYTHON, WRONG_HOST, repeats, wait_until
from launching import keeper_and_leader

SCRIPT = """
sleep 100 & echo $$ $! >ids$0
echo >>log$0; gate 1; echo >>log$0; gate 2
echo $(cut -d' ' -f1 /proc/$$/stat /proc/$!/stat) | cmp - ids$0
kill $!; wait $! || test $? = 143
"""

THREADS = """
import threading, multiprocessing
def ids(): return os.getpid(), threading.get_native_id(), os.readlink("/proc/thread-self")
def work(go):
    before = ids(); started.release(); go.wait()
    if ids() != before: os._exit(1)
def process(go):
    threads = [threading.Thread(target=work, args=[go]) for _ in range(4)]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
go, started = multiprocessing.Event(), multiprocessing.Semaphore(0)
workers = [multiprocessing.Process(target=process, args=[go]) for _ in range(4)]
for worker in workers: worker.start()
for _ in range(16): started.acquire()
gate(1); go.set()
for worker in workers: worker.join(); assert worker.exitcode == 0
"""

PROGRAM_LINK = """
import ctypes, subprocess
link, libc = "/proc/self/exe", ctypes.CDLL(None)
libc.realpath.restype = ctypes.c_char_p
def seen():
    return (os.readlink(link), os.readlink(f"/proc/{os.getpid()}/exe"), open(link, "rb").read(),
            libc.realpath(link.encode(), None), subprocess.check_output([link, "-V"]),
            os.waitpid(os.posix_spawn(link, [link, "-c", "exit(3)"], {}), 0)[1])
before = seen()
gate(1); assert seen() == before
gate(2); assert seen() == before
"""


def set_counter(last):
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(last))


def counter():
    return int(Path("/proc/sys/kernel/ns_last_pid").read_text())


def script_job(box, name="job"):
    return GatedJob(box, "bash", "-ec", f"gate 0\n{SCRIPT}", name, name=name)


def processes():
    states = (path.read_text().rsplit(") ", 1) for path in Path("/proc").glob("[0-9]*/stat"))
    return {name for name, rest in states if rest[0] != "Z"}


@pytest.mark.parametrize("force", ["", "no-clone-pidfd"])
def test_threads_and_processes_have_their_ids(box, force):
    job = GatedJob.python(box, THREADS).evict()
    assert "pid cycling" in box.run("ckpt", "verify", job.image).stdout_text
    job.env["CKPT_FORCE"] = force
    assert "warning" not in job.finish()


def test_a_job_whose_ids_wrap_around(box):
    set_counter(int(Path("/proc/sys/kernel/pid_max").read_text()) - 15)
    GatedJob.python(box, THREADS).evict().finish()
    set_counter(5000)


def test_the_link_to_the_program_is_right(box):
    job = GatedJob.python(box, PROGRAM_LINK).evict()
    box.evict(job.start().reach(2).process)
    job.open(2).finish()


def test_an_id_in_use_is_refused_before_any_file_is_touched(box):
    job = script_job(box).crash()
    wanted = int((box.dir / "idsjob").read_text().split()[1])
    wait_until(lambda: not Path(f"/proc/{wanted}").exists(), "the end of the first run")
    set_counter(wanted - 1)
    holder = box.start("sleep", "100")
    assert holder.pid == wanted
    set_counter(wanted + 100)
    before = tree_of(box.dir, dates=True)
    message = f"id {wanted} is in use here by 'sleep'"
    assert message in job.start().process.expect(WRONG_HOST).stderr_text
    assert message in box.run("ckpt", "verify", job.image, status=WRONG_HOST).stderr_text
    assert tree_of(box.dir, dates=True) == before
    holder.kill()
    holder.wait()
    job.finish()
    assert (box.dir / "logjob").read_text() == "\n\n"


def test_the_option_turns_it_off(box):
    job = script_job(box).open(2)
    job.env["CKPT_NO_PID_CYCLING"] = "1"
    assert "could not resume the job" in job.evict().process.stderr_text
    before = counter()
    assert "--no-pid-cycling" in job.start().process.expect(WRONG_HOST).stderr_text
    assert 0 < counter() - before < 100
    assert "--ids new" in job.start("--ids", "new").process.expect(WRONG_HOST).stderr_text
    job.env["CKPT_NO_PID_CYCLING"] = "0"
    job.finish()


@pytest.mark.parametrize("_", range(repeats(1, 20)))
def test_sixteen_trees_at_once(box, _):
    jobs = [script_job(box, f"job{number}").start() for number in range(16)]
    for job in jobs:
        box.evict(job.reach(1).process)
    for job in jobs:
        job.start()
    for job in jobs:
        wait_until(lambda job=job: "resumed" in job.process.stderr_text, "the restart", job.process)
    for job in jobs:
        job.open(1).open(2).process.expect(0)
        assert "at gate 0" not in job.process.stderr_text


def test_beside_a_program_that_starts_threads(box):
    busy = "import threading, time\nwhile True: threading.Thread().start(); time.sleep(0.001)"
    box.start(PYTHON, "-c", busy)
    GatedJob.python(box, THREADS).evict().finish()


def claim(pid):
    """Acts as another restart that needs `pid` next, and makes no progress."""
    holder = socket.socket(socket.AF_UNIX)
    holder.bind(f"\0ckpt-next-pid-{os.stat('/proc/self/ns/pid').st_ino}-{pid}-0")
    return holder


def await_own_claim(job, pid):
    wait_until(lambda: f"-{pid}-" in Path("/proc/net/unix").read_text(), "a claim", job.process)


def test_a_restart_yields_to_a_nearer_one_but_not_for_ever(box):
    set_counter(9000)
    job = script_job(box).open(2).evict()
    set_counter(6000)
    with claim(7000):
        await_own_claim(job.start(), (box.dir / "idsjob").read_text().split()[0])
        assert counter() < 7000
        job.process.expect(0)


@pytest.mark.parametrize("victims", ["keeper", "supervisor and keeper"])
def test_no_restorer_is_left_if_the_restart_is_killed(box, victims):
    set_counter(9000)
    os.mkfifo(box.dir / "pause", 0o666)
    box.give(box.dir / "pause")
    job = GatedJob(box, "bash", "-ec", "gate 0; read <pause\n" + SCRIPT, "job").open(2)
    job.start().reach(0)
    set_counter(12000)
    (box.dir / "pause").write_text("\n")
    box.evict(job.reach(1).process)
    job.open(1)
    set_counter(6000)
    before = processes()
    with claim(10000):
        await_own_claim(job.start(), (box.dir / "idsjob").read_text().split()[1])
        keeper = keeper_and_leader(job.process)[0]
        if victims != "keeper":
            job.process.send_signal(signal.SIGSTOP)
        os.kill(keeper, signal.SIGKILL)
        if victims != "keeper":
            job.process.kill()
        job.process.expect(-signal.SIGKILL)
    wait_until(lambda: processes() <= before, "the end of the restorers")
    set_counter(6000)
    job.finish()


def test_a_first_start_avoids_low_ids(box):
    set_counter(100)
    job = script_job(box).open(2).evict()
    assert int((box.dir / "idsjob").read_text().split()[0]) > 4096
    job.finish()


def test_ids_that_cannot_come_again_are_refused(box):
    set_counter(200)
    job = script_job(box).open(2)
    box.evict(job.start("--no-pid-cycling").reach(1).process)
    set_counter(5000)
    assert "below 300 only once" in job.start().process.expect(WRONG_HOST).stderr_text


def test_system_v_memory_that_is_gone_is_refused(box):
    attach = "import ctypes; c = ctypes.CDLL(None); i = c.shmget(0, 1, 0o600); c.shmat(i, None, 0)"
    job = GatedJob.python(box, f"{attach}; c.shmctl(i, 0, None); gate(1)").evict()
    assert "once its System V objects are gone" in job.process.stderr_text
    assert "only a private namespace" in job.start().process.expect(WRONG_HOST).stderr_text


def test_doctor_says_that_trees_work(box):
    report = box.run("ckpt", "doctor").stdout_text
    assert "pid cycling" in " ".join(report.split()) and "process trees too" in report
