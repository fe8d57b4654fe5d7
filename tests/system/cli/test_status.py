"""`ckpt status` knows each job's state, wherever the job runs and however it has ended."""

import json
import os
import shutil
import signal
import time

from gated import GatedJob
from harness import REFUSED, wait_until
from nodes import start_on


def status(box, *paths, **options):
    """The jobs by their images' names, without the suffix."""
    report = json.loads(box.run("ckpt", "status", "--json", *paths, **options).stdout_text)
    return {job["image"].removesuffix(".ckpt"): job for job in report["jobs"]}


def states(box, *paths):
    return {name: job["state"] for name, job in status(box, *paths).items()}


def job_named(box, name, script="gate 1; gate 2", **options):
    return GatedJob.shell(box, script, name=name, **options)


def test_each_state(box):
    job_named(box, "running").start().reach(1)
    job_named(box, "evicted").evict()
    job_named(box, "crashed").crash()
    job_named(box, "unsaved").start().reach(1).kill()
    job_named(box, "failed", "exit 3").start().process.expect(3)
    job_named(box, "segfault", "kill -SEGV $$").start().process.expect(-signal.SIGSEGV)
    job_named(box, "finished").evict().open(2).finish()
    jobs = status(box)
    assert {name: job["state"] for name, job in jobs.items()} == {
        **{name: name for name in ("running", "evicted", "crashed", "failed", "finished")},
        "unsaved": "crashed",
        "segfault": "crashed",
    }
    assert [name for name, job in jobs.items() if job["checkpoint"]] == ["crashed", "evicted"]
    assert jobs["evicted"]["checkpoint"]["bytes"] == (box.dir / "evicted.ckpt").stat().st_size
    assert jobs["failed"]["message"] == "exit status 3"
    assert jobs["segfault"]["message"] == "killed by SIGSEGV"
    assert (jobs["finished"]["restarts"], jobs["finished"]["program"]) == (1, "bash")
    assert {job["host"] for job in jobs.values()} == {os.uname().nodename}
    head, *rows, totals = box.run("ckpt", "status").stdout_text.splitlines()
    assert head.split()[:4] == ["STATE", "PROGRAM", "TASK", "HOST"]
    assert [row.split()[0] for row in rows] == [job["state"] for job in jobs.values()]
    assert totals.startswith("7 jobs: 1 running, 1 evicted, 3 crashed, 1 failed, 1 finished; ")


def test_a_job_on_another_node_runs_until_its_claim_is_old(box):
    job = job_named(box, "job")
    start_on(job, "far", "no-flock")
    job.reach(1)
    assert (status(box)["job"]["state"], status(box)["job"]["host"]) == ("running", "far")
    job.kill()
    os.utime(box.dir / ".job.ckpt.lock", (0, time.time() - 31))
    assert states(box) == {"job": "crashed"}
    assert "no sign of life" in status(box)["job"]["message"]


def test_run_time_adds_up_over_runs(box):
    job = job_named(box, "job", "sleep 0.5; gate 1; sleep 0.5; gate 2")
    began = time.monotonic()
    job.evict()
    first = status(box)["job"]["run_seconds"]
    job.start().reach(2).save().kill().open(2).finish()
    assert 0.5 <= first <= status(box)["job"]["run_seconds"] - 0.45 < time.monotonic() - began


def test_the_last_problem_comes_from_any_process(box):
    job = GatedJob.python(box, "os.mkdir('job.ckpt.partial'); gate(1)")
    job.start().reach(1)
    box.run("ckpt", "save", job.process.pid, status=REFUSED)
    wait_until(lambda: "checkpoint failed" in status(box)["job"]["message"], "the saver's error")
    assert states(box) == {"job": "running"}

    job = job_named(box, "shared", "gate 1; echo job >>log; gate 2")
    box.write("log", "")
    job.crash()
    box.run("sh", "-c", "echo other >>log")
    job.finish()
    assert "warning: " in status(box)["shared"]["message"]
    assert "/log'" in status(box)["shared"]["message"]


def test_a_refused_restart_shows_its_reason(box):
    job = job_named(box, "job").evict().open(2)
    job.env["CKPT_FORCE"] = "no-mm-map"
    job.start().process.expect(86)
    assert states(box) == {"job": "evicted"}
    del job.env["CKPT_FORCE"]
    box.run("ckpt", "run", "--image", "job.ckpt", "true", status=REFUSED)
    assert states(box) == {"job": "evicted"}
    (box.dir / "job.ckpt").chmod(0o666)
    job.refusal()
    assert states(box) == {"job": "failed"}
    assert "other users can write" in status(box)["job"]["message"]
    (box.dir / "job.ckpt").chmod(0o600)
    job.finish()
    assert (status(box)["job"]["message"], status(box)["job"]["restarts"]) == ("", 1)


def test_images_without_records_and_damaged_ones(box):
    job_named(box, "job").evict()
    for name in ("copy", "cut"):
        box.give(shutil.copy(box.dir / "job.ckpt", box.dir / f"{name}.ckpt"))
    os.truncate(box.dir / "cut.ckpt", 1000)
    box.write("job.ckpt", "overwritten")
    box.write("model.ckpt", "the weights of another program")
    assert states(box) == {"copy": "evicted", "cut": "failed", "job": "failed"}
    assert "truncated" in status(box)["cut"]["message"]
    assert status(box)["copy"]["program"] == "bash"
    box.write(".ckpt-jobs/.job.ckpt.job", "garbage")
    assert "is damaged" in box.run("ckpt", "status").stderr_text


def test_paths(box):
    box.mkdir("runs")
    for task in (10, 9):
        directory = box.mkdir(f"runs/{task}")
        line = ["ckpt", "run", "--image", "state", "true"]
        box.run(*line, cwd=directory, env={"SLURM_ARRAY_TASK_ID": str(task)})
    assert [(name, job["task"]) for name, job in status(box).items()] == [
        ("runs/9/state", 9),
        ("runs/10/state", 10),
    ]
    assert list(states(box, "runs/9/state", "runs/9/", "./runs/9")) == ["runs/9/state"]
    assert box.run("ckpt", "status", box.mkdir("[a,b]").name).stdout_text == "0 jobs\n"
    assert "'absent'" in box.run("ckpt", "status", "absent", status=REFUSED).stderr_text


def test_the_tasks_of_an_array_come_in_order(box):
    for task in range(8, 14):
        box.run("ckpt", "run", "true", str(task), env={"SLURM_ARRAY_TASK_ID": str(task)})
    assert [job["task"] for job in status(box).values()] == list(range(8, 14))


def test_names_stay_text(box):
    box.write("a\x1b[2J\nb", "#!/bin/sh\n", 0o755)
    box.run("ckpt", "run", "--image", '\x1b".ckpt', "./a\x1b[2J\nb")
    text = box.run("ckpt", "status").stdout_text
    assert "\x1b" not in text
    assert len(text.splitlines()) == 3
    assert list(states(box).values()) == ["finished"]


def test_the_job_does_not_see_the_records(box):
    assert box.run("ckpt", "run", "find", ".", "-name", "*jobs").stdout_text == ""
    assert (box.dir / ".ckpt-jobs").is_dir()


def test_verify_takes_several_images(box):
    job_named(box, "good").evict()
    box.write("bad.ckpt", "")
    run = box.run("ckpt", "verify", "bad.ckpt", "good.ckpt", status=REFUSED)
    assert "'good.ckpt' is sound" in run.stdout_text
    assert "'bad.ckpt' is truncated" in run.stderr_text
    env = {"CKPT_FORCE": "no-mm-map"}
    box.run("ckpt", "verify", "good.ckpt", "good.ckpt", env=env, status=86)
