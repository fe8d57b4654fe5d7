"""The scripts in examples/schedulers under a real Slurm.

Slurm takes its time, so all cases run at once in one pool, and each test reports one of them.
"""

import contextlib
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import public_directory
from containers import make_root
from harness import NOBODY, SOURCE, Sandbox, require
from launching import LINES, assert_each_line_once, count_lines, install_example, install_lines
from netns import NetworkNamespace
from slurm_pool import SlurmPool, poll_until

pytestmark = pytest.mark.xdist_group("slurm")


class Job:
    """A submitted example, which prints until it is told to finish."""

    def __init__(self, pool, box, *options, script="slurm.sbatch", edit=("", ""), output="sim.out"):
        self.pool, self.box, self.output = pool, box, box.dir / output
        path = install_example(box, script)
        assert edit[0] in path.read_text()
        path.write_text(path.read_text().replace(*edit))
        self.id = pool.submit(box, *options, script)
        self.await_progress()

    def messages(self):
        return "".join(path.read_text() for path in self.box.dir.glob("slurm-*.out"))

    def images(self):
        return sorted(self.box.dir.glob("*.ckpt"))

    def await_progress(self):
        count = count_lines(self.output)
        poll_until(lambda: count_lines(self.output) > count, f"lines in {self.output}")

    def await_restart(self, count):
        poll_until(lambda: self.messages().count("ckpt: resum") >= count, f"restart {count}")
        self.await_progress()

    def finish(self, restarts, state="COMPLETED", idle_restarts=0):
        self.await_restart(restarts)
        self.box.write("finish", "")
        self.pool.await_state(self.id, state)
        assert self.pool.field(self.id, "Restarts") == str(restarts + idle_restarts)
        assert_each_line_once(self.output.read_text())
        assert not self.images()

    def finish_after_grace_time(self, is_cancelled=False):
        # Slurm 24.11 remembers the grace time across `scontrol requeue`. It takes the end of the
        # resumed job for the preemption, and so requeues it once more or marks it as preempted.
        if self.pool.year() != 24:
            self.finish(restarts=1)
        elif is_cancelled:
            self.finish(restarts=1, state="PREEMPTED")
        else:
            self.finish(restarts=1, idle_restarts=1)

    def cancel(self):
        self.pool.command("scancel", self.id)
        poll_until(lambda: "was cancelled" in self.messages(), "the job's last word")
        self.pool.await_state(self.id, "CANCELLED")
        assert self.pool.field(self.id, "Restarts") == "0"
        assert len(self.images()) == 1


class Preemption:
    """Once its victims are running, submits a job that needs the CPUs of them all."""

    def __init__(self, victims):
        self.all_running = threading.Barrier(victims, timeout=100)

    def submit_victim(self, pool, box, partition, **options):
        job = Job(pool, box, f"--partition={partition}", "--cpus-per-task=40", **options)
        self.await_other_victims(pool, box)
        return job

    def await_other_victims(self, pool, box):
        if self.all_running.wait() == 0:
            pool.submit(box, "--partition=high", "--cpus-per-task=311", "--wrap=true")


WITHOUT_WATCHER = ("run --requeue", "run --requeue --no-early-eviction")
SLOW_SAVE = """#include <ckpt.h>
#include <unistd.h>
static void take_seconds(void* unused) { sleep(3); }
__attribute__((constructor)) static void add_hook(void) { ckpt_add_hooks(take_seconds, 0, 0); }
"""
# In the job's first run, this starts the step only once the grace time has begun.
LATE_SRUN = """#!/bin/sh
if mkdir srun-waits; then
  while scontrol show job "$SLURM_JOB_ID" | grep -q PreemptTime=None; do sleep 0.3; done
fi
exec {srun} "$@"
"""
PREEMPTION = Preemption(victims=8)


def preempted(pool, box):
    PREEMPTION.submit_victim(pool, box, "low").finish(restarts=1)


def preempted_by_a_site_that_cancels(pool, box):
    PREEMPTION.submit_victim(pool, box, "doomed").finish(restarts=1)


def given_grace_time(pool, box):
    edit = ("exec ckpt", "exec srun ckpt")
    PREEMPTION.submit_victim(pool, box, "grace", edit=edit).finish_after_grace_time()


def preempted_under_srun_with_a_slow_save(pool, box):
    box.write("slow.c", SLOW_SAVE + LINES.read_text())
    box.run("ckpt", "compile", require("cc"), "-o", "slow", "slow.c")
    edit = (
        "ckpt run --requeue --stdout sim.out -- ./sim",
        "srun ckpt run --requeue --stdout sim.out -- ./slow",
    )
    PREEMPTION.submit_victim(pool, box, "low", edit=edit).finish(restarts=1)


def given_grace_time_without_srun(pool, box):
    job = PREEMPTION.submit_victim(pool, box, "grace")
    job.finish_after_grace_time()
    assert "grace time has begun" in job.messages()


def given_grace_time_before_its_idle_step_runs(pool, box):
    box.mkdir("slow")
    box.write("slow/srun", LATE_SRUN.format(srun=require("srun")), 0o755)
    edit = ("exec ckpt", "PATH=$PWD/slow:$PATH exec ckpt")
    job = Job(pool, box, "--partition=grace", "--cpus-per-task=40", edit=edit)
    poll_until((box.dir / "srun-waits").exists, "the watcher's srun")
    PREEMPTION.await_other_victims(pool, box)
    job.finish_after_grace_time()
    assert "grace time has begun" in job.messages()


def given_grace_time_by_a_site_that_cancels(pool, box):
    PREEMPTION.submit_victim(pool, box, "doomed_grace").finish_after_grace_time(is_cancelled=True)


def cancelled_in_its_grace_time(pool, box):
    job = PREEMPTION.submit_victim(pool, box, "grace", edit=WITHOUT_WATCHER)
    poll_until(lambda: pool.field(job.id, "PreemptTime") != "None", "the grace time")
    job.cancel()


def requeued_by_hand(pool, box):
    job = Job(pool, box)
    for count in (1, 2):
        pool.command("scontrol", "requeue", job.id)
        job.await_restart(count)
    job.finish(restarts=2)


def warned(pool, box):
    Job(pool, box, "--time=2", "--signal=B:USR1@120").finish(restarts=1)


def near_its_time_limit(pool, box):
    job = Job(pool, box, "--time=1")
    end = int(pool.field(job.id, "EndTime"))
    poll_until(job.images, "the eviction")
    assert job.images()[0].stat().st_mtime < end
    job.finish(restarts=1)


def given_more_time(pool, box):
    job = Job(pool, box, "--time=1")
    end = int(pool.field(job.id, "EndTime"))
    pool.command("scontrol", "update", f"JobId={job.id}", "TimeLimit=60")
    poll_until(lambda: time.time() > end - 20, "the time of the eviction to pass")
    job.finish(restarts=0)


def submitted_by_an_array_task(pool, box):
    install_example(box, "slurm.sbatch")
    task = pool.submit(box, "--array=4", "--wrap=sbatch --parsable slurm.sbatch >child")
    pool.await_state(f"{task}_4", "COMPLETED")
    child = (box.dir / "child").read_text().strip()
    poll_until(lambda: count_lines(box.dir / "sim.out"), "the child's start")
    pool.command("scancel", "--batch", "--signal=USR1", child)
    poll_until(lambda: pool.field(child, "Restarts") == "1", "the requeue")
    box.write("finish", "")
    pool.await_state(child, "COMPLETED")
    assert_each_line_once((box.dir / "sim.out").read_text())
    assert pool.field(f"{task}_4", "Restarts") == "0"


def on_a_node_that_cannot_resume_it(pool, box):
    job = Job(pool, box, edit=("exec ckpt", "CKPT_FORCE=no-mm-map exec ckpt"))
    pool.command("scancel", "--batch", "--signal=USR1", job.id)
    poll_until(lambda: pool.field(job.id, "ExcNodeList") == "n1", "the node's exclusion")
    assert pool.field(job.id, "Restarts") == "2"
    assert len(job.images()) == 1
    pool.command("scancel", job.id)


def out_of_time(pool, box):
    job = Job(pool, box, edit=WITHOUT_WATCHER)
    pool.command("scontrol", "update", f"JobId={job.id}", "EndTime=now+2")
    poll_until(lambda: "asking Slurm" in job.messages(), "the time limit")
    pool.await_state(job.id, "PENDING")
    pool.command("scontrol", "update", f"JobId={job.id}", "TimeLimit=60")
    job.finish(restarts=1)


def cancelled(pool, box):
    job = Job(pool, box)
    job.cancel()
    box.write("finish", "")
    pool.await_state(pool.submit(box, "slurm.sbatch"), "COMPLETED")
    assert_each_line_once(job.output.read_text())


def suspended(pool, box):
    job = Job(pool, box)
    pool.command("scontrol", "suspend", job.id)
    pool.await_state(job.id, "SUSPENDED")
    pool.command("scontrol", "resume", job.id)
    job.finish(restarts=0)
    assert job.messages() == ""


def array(pool, box):
    job = Job(pool, box, script="slurm-array.sbatch", output="sim-3.out")
    outputs = {f"{job.id}_{task}": box.dir / f"sim-{task}.out" for task in (1, 2, 3)}
    poll_until(lambda: all(map(count_lines, outputs.values())), "every task")
    # The last task has the whole array's id, yet must requeue only itself.
    for task in (2, 3):
        pool.command("scancel", "--batch", "--signal=USR1", f"{job.id}_{task}")
    job.await_restart(2)
    assert [image.stem[-6:] for image in job.images()] == ["-task2", "-task3"]
    box.write("finish", "")
    for task, output in outputs.items():
        pool.await_state(task, "COMPLETED")
        assert_each_line_once(output.read_text())
    assert [pool.field(task, "Restarts") for task in outputs] == ["0", "1", "1"]


def array_submitted_again(pool, box):
    """The README's daily routine, with one task for each way in which a task can end."""
    install_lines(box)
    script = '[ "$SLURM_ARRAY_TASK_ID" = 1 ] && set -- echo done || set -- ./sim\n'
    script += 'exec ckpt run --requeue --once --stdout "out$SLURM_ARRAY_TASK_ID" -- "$@"'
    box.write("array.sh", f"#!/bin/bash\n{script}\n")
    line = ["--array=1-3", "--open-mode=append", "array.sh"]

    def states():
        jobs = json.loads(box.run("ckpt", "status", "--json").stdout_text)["jobs"]
        return {job["task"]: job["state"] for job in jobs}

    def clean():
        command = [*pool.network.enter(NOBODY), "ckpt", "clean"]
        return box.run(*command, env={"SLURM_CONF": pool.env["SLURM_CONF"]}, user=0).stdout_text

    first = pool.submit(box, *line)
    poll_until(lambda: states() == {1: "finished", 2: "running", 3: "running"}, "the tasks")
    pool.command("scancel", "--batch", "--signal=USR2", f"{first}_2")
    poll_until(lambda: list(box.dir.glob("*-task2.ckpt")), "the save")
    pool.command("scancel", "--batch", "--signal=KILL", f"{first}_2")
    pool.command("scancel", f"{first}_3")
    poll_until(lambda: states() == {1: "finished", 2: "crashed", 3: "evicted"}, "their ends")
    assert "--once still knows 1 job" in clean()
    finished_at = (box.dir / "out1").stat().st_mtime_ns
    second = pool.submit(box, *line)
    logs = [box.dir / f"slurm-{second}_{task}.out" for task in (2, 3)]
    poll_until(
        lambda: all(log.exists() and "resumed" in log.read_text() for log in logs), "restarts"
    )
    box.write("finish", "")
    poll_until(lambda: not pool.command("squeue", "-h", f"--jobs={second}"), "the array's end")
    assert (box.dir / "out1").stat().st_mtime_ns == finished_at
    for task in (2, 3):
        assert_each_line_once((box.dir / f"out{task}").read_text())
    clean()
    assert [path.name for path in box.dir.iterdir() if "ckpt" in path.name] == []


def script_that_try_has_printed(pool, box):
    install_lines(box)
    report = box.run("ckpt", "try", "--for=1s", "--stdout=sim.out", "./sim").stdout_text
    box.write("job.sh", report[report.index("#!") :])
    job = pool.submit(box, "job.sh")
    poll_until(lambda: count_lines(box.dir / "sim.out"), "the job's start")
    pool.command("scancel", "--batch", "--signal=USR1", job)
    poll_until(lambda: pool.field(job, "Restarts") == "1", "the requeue")
    box.write("finish", "")
    pool.await_state(job, "COMPLETED")
    assert "resumed" in (box.dir / f"slurm-{job}.out").read_text()
    assert_each_line_once((box.dir / "sim.out").read_text())


def several_steps(pool, box):
    job = Job(pool, box, script="slurm-steps.sbatch")
    started = (box.dir / "started.txt").read_text()
    pool.command("scancel", "--batch", "--signal=USR1", job.id)
    job.await_restart(1)
    pool.command("scontrol", "requeue", job.id)
    job.finish(restarts=2)
    assert (box.dir / "started.txt").read_text() == started
    assert (box.dir / "result.txt").read_text() == "done\n"


def tree(pool, box):
    box.write("steps.sh", "#!/bin/bash\n./sim | cat\n", 0o755)
    job = Job(pool, box, edit=("-- ./sim", "-- ./steps.sh"))
    pool.command("scancel", "--batch", "--signal=USR2", job.id)
    poll_until(job.images, "a save that goes on")
    pool.command("scontrol", "requeue", job.id)
    job.await_restart(1)
    pool.command("scontrol", "requeue", job.id)
    job.finish(restarts=2)
    assert job.messages().count("ckpt: saved") == 3


def in_a_container(pool, box):
    edit = ("-- ./sim", f"-- apptainer exec {make_root(box)} /opt/sim")
    Job(pool, box, "--time=1", edit=edit).finish(restarts=1)


def linked_program(pool, box):
    source = box.write("lines.c", LINES.read_text())
    box.run("ckpt", "compile", require("cc"), "-o", "linked", source)
    line = "[ -e linked.ckpt ] && set -- -_restart linked.ckpt\n"
    line += 'CKPT_REQUEUE=1 CKPT_LOG=info exec ./linked "$@" >> sim.out #'
    job = Job(pool, box, edit=("exec ckpt", line))
    for count in (1, 2):
        pool.command("scancel", "--batch", "--signal=USR1", job.id)
        job.await_restart(count)
    (box.dir / "linked.ckpt").unlink()
    job.finish(restarts=2)


def mpi(pool, box):
    source = box.write("pi.c", (SOURCE / "examples" / "c" / "mpi_pi.c").read_text())
    box.run(require("mpicc"), "-O2", "-o", "pi", source)
    # The pool's network has only loopback, which Open MPI leaves out unless told.
    loopback = "OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo "
    unbound = "OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none "
    edit = ("exec ckpt", loopback + unbound + "exec ckpt")
    job = Job(
        pool, box, "--nodes=1", "--ntasks=2", script="slurm-mpi.sbatch", edit=edit, output="pi.out"
    )
    pool.command("scancel", "--batch", "--signal=USR1", job.id)
    job.await_restart(1)
    job.await_progress()
    pool.command("scancel", job.id)
    pool.await_state(job.id, "CANCELLED")
    rounds = [line.partition(":")[0] for line in job.output.read_text().splitlines()]
    assert rounds == [f"round {n + 1}" for n in range(len(rounds))]


CASES = [
    preempted,
    preempted_by_a_site_that_cancels,
    preempted_under_srun_with_a_slow_save,
    given_grace_time,
    given_grace_time_without_srun,
    given_grace_time_before_its_idle_step_runs,
    given_grace_time_by_a_site_that_cancels,
    cancelled_in_its_grace_time,
    requeued_by_hand,
    warned,
    near_its_time_limit,
    given_more_time,
    submitted_by_an_array_task,
    on_a_node_that_cannot_resume_it,
    out_of_time,
    cancelled,
    suspended,
    array,
    array_submitted_again,
    script_that_try_has_printed,
    several_steps,
    tree,
    in_a_container,
    linked_program,
    mpi,
]


@pytest.fixture(scope="module")
def running_cases(prefix):
    with contextlib.ExitStack() as stack:
        root = public_directory()
        stack.callback(shutil.rmtree, root)
        pool = SlurmPool(root, stack.enter_context(NetworkNamespace()))
        stack.callback(pool.stop)
        pool.start()
        threads = stack.enter_context(ThreadPoolExecutor(len(CASES)))
        running = {}
        for case in CASES:
            (root / case.__name__).mkdir()
            box = Sandbox(root / case.__name__, prefix)
            running[case] = box, threads.submit(case, pool, box)
        yield running


@pytest.mark.parametrize("case", CASES)
def test_slurm(running_cases, case):
    box, future = running_cases[case]
    future.exception()
    for path in box.dir.glob("slurm-*.out"):
        print(path.read_text())
    future.result()
