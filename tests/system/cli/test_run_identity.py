"""`ckpt run` tells jobs apart, and harms no file that is not its own."""

import shutil

import pytest
from gated import GatedJob
from harness import EVICTED, PYTHON, REFUSED, wait_until
from launching import (
    assert_each_line_once,
    await_more_lines,
    files_in,
    install_lines,
    run_and_evict,
)

SLURM_JOB = {"SLURM_JOB_ID": "7"}


@pytest.fixture(autouse=True)
def sim(box):
    return install_lines(box)


def test_absolute_patterns_move_with_the_directory(box):
    old = box.mkdir("old")
    box.mkdir("old/out")
    box.write("old/out/earlier", "the job's")
    line = ["--image", "i", "--own", old / "out", "--stdout", old / "log", box.dir / "sim"]
    box.run("ckpt", "run", "--stop-after", "0.1", *line, cwd=old, status=EVICTED)
    new = shutil.copytree(old, box.dir / "new")
    for path in [new, *new.iterdir()]:
        box.give(path)
    box.write("old/out/later", "the original's")
    for copy in (old, new):
        (copy / "out/earlier").unlink()
    box.write("new/finish", "")
    box.run("ckpt", "restart", "--here", "i", cwd=new)
    assert (files_in(old / "out"), files_in(new / "out")) == (["later"], ["earlier"])
    assert_each_line_once((new / "log").read_text())


def test_another_standard_input_is_another_job(box):
    with box.write("a", "a").open() as first, box.write("b", "b").open() as second:
        run_and_evict(box, "--image", "job.ckpt", "./sim", stdin=first)
        box.evict(box.restart())
        line = ["ckpt", "run", "--image", "job.ckpt", "./sim"]
        assert "standard input, 'a'" in box.run(*line, stdin=second, status=REFUSED).stderr_text
        run_and_evict(box, *line[2:], stdin=first)
        for stream, text in [(first, "a"), (second, "b"), (first, "")]:
            stream.seek(0)
            assert box.run("ckpt", "run", "cat", stdin=stream, env=SLURM_JOB).stdout_text == text


def test_steps_with_other_outputs_both_run(box):
    for name in ["a", "b"]:
        box.run("ckpt", "run", "--stdout", name, "echo", "ran", env=SLURM_JOB)
        assert (box.dir / name).read_text() == "ran\n"


def test_another_tasks_image_is_refused(box):
    line = ["--image", "i", "./sim"]
    run_and_evict(box, *line, env={"SLURM_ARRAY_TASK_ID": "1"})
    other = box.run("ckpt", "run", *line, env={"SLURM_ARRAY_TASK_ID": "12"}, status=REFUSED)
    assert "'task1'" in other.stderr_text
    assert not run_and_evict(box, *line).startswith("1\n")


def test_a_file_that_is_no_image_is_never_deleted(box):
    box.run("ckpt", "run", "--image", "i", "sh", "-c", "echo weights > i")
    assert "i.old" in box.run("ckpt", "run", "--image", "i", "--fresh", "true").stderr_text
    assert (box.dir / "i.old").read_text() == "weights\n"
    refused = box.run("ckpt", "run", "--image", "i", "--stdout", "./i", "true", status=REFUSED)
    assert "both" in refused.stderr_text


def test_own_covers_data_in_a_directory_but_never_code(box):
    box.mkdir("out")
    data, script = box.write("out/data", "old"), box.write("job.sh", "exec ./sim\n")
    line = ["--own", "out", "--own", "*.sh", "sh", "job.sh", "out/data"]
    run_and_evict(box, *line)
    data.write_text("written after the checkpoint")
    run_and_evict(box, *line)
    script.write_text("exec ./sim edited\n")
    assert "'job.sh' has been edited" in box.run("ckpt", "run", *line, status=REFUSED).stderr_text
    assert "edited" in script.read_text()


def test_an_input_that_changed_during_the_run_gets_a_warning(box):
    data = box.write("input", "old")
    process = box.start("ckpt", "run", "./sim", "input")
    await_more_lines(process.stdout_path, process)
    data.write_text("new")
    box.evict(process)
    box.write("finish", "")
    assert "start over with --fresh" in box.run("ckpt", "run", "./sim", "input").stderr_text


def test_starting_over_is_announced(box):
    process = box.start("ckpt", "run", "./sim")
    await_more_lines(process.stdout_path, process)
    process.kill()
    box.write("finish", "")
    for env, announced in [({}, True), ({}, False), ({"SLURM_RESTART_COUNT": "1"}, True)]:
        said = box.run("ckpt", "run", "./sim", env=env).stderr_text
        assert ("from the beginning" in said) == announced


def test_streams_may_name_the_callers(box):
    log = box.write("log", "earlier\n")
    line = ["--stdout", "/dev/stdout", "--stderr", "/dev/stdout", "sh", "-c", "echo 1; echo 2 >&2"]
    with log.open("a") as stream:
        box.run("ckpt", "run", *line, stdout=stream)
    assert log.read_text() == "earlier\n1\n2\n"


@pytest.mark.parametrize(
    ("error", "calls"),
    [("Socket timed out on send/recv", "show requeue show requeue"), ("disabled", "show requeue")],
)
def test_a_requeue_outlasts_a_busy_controller(box, error, calls):
    script = f"""#!/bin/sh
echo "$1" >> calls
[ "$1" = show ] && exec echo JobState=RUNNING Restarts=0
mkdir failed || exit 0
echo '{error}'; exit 1
"""
    box.write("scontrol", script, 0o755)
    env = {**SLURM_JOB, "PATH": f"{box.dir}:{box.env['PATH']}"}
    options = ["--requeue", "--no-early-eviction", "--stop-after", "0.05"]
    box.run("ckpt", "run", *options, "./sim", env=env, status=EVICTED)
    assert (box.dir / "calls").read_text().split() == calls.split()


def test_two_jobs_that_one_array_task_has_submitted_both_run(box):
    task = {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2"}
    runs = [box.run("ckpt", "run", "echo", "ran", env={**task, "SLURM_JOB_ID": n}) for n in "778"]
    assert [run.stdout_text for run in runs] == ["ran\n", "", "ran\n"]


def test_a_job_hears_that_its_save_would_outlast_kill_wait(box):
    script = """#!/bin/sh
[ "$2" = config ] && printf 'KillOnBadExit = 0\\nKillWait = 1 sec\\n' && exit
echo JobId=7 JobState=RUNNING PreemptMode=OFF StartTime=1 EndTime=$(($(date +%s) + 60))
"""
    box.write("scontrol", script, 0o755)
    env = {**SLURM_JOB, "PATH": f"{box.dir}:{box.env['PATH']}"}
    large = "import time; memory = b'x' * (300 << 20); time.sleep(600)"
    job = box.start("ckpt", "run", "--requeue", PYTHON, "-c", large, env=env)
    wait_until(lambda: "Slurm waits only 1.0 s (KillWait)" in job.stderr_text, "the warning", job)


def test_a_batch_script_with_a_negative_step_id_has_no_rank(box):
    line = ["ckpt", "run", "--stop-after", "0.05", box.job("lines")]
    batch = {"SLURM_PROCID": "0", "SLURM_STEP_ID": "-5"}
    box.run(*line, env=batch, status=EVICTED)
    (image,) = box.dir.glob("*.ckpt")
    assert "rank" not in image.name
    image.rename(image.with_stem(f"{image.stem}-rank0"))
    assert "ckpt: resum" in box.run(*line, env=batch, status=EVICTED).stderr_text


def test_a_changed_variable_is_named(box):
    job = GatedJob.shell(box, "gate 1; echo $TEMP >seen")
    job.env.update(TEMP="300", API_TOKEN="old", UNSET_LATER="1", WORK="/scratch/4711", SAME="1")
    others = ["SLURM_NTASKS", "PBS_NODEFILE", "TERM", "COLUMNS", "OLDPWD", "SSH_TTY", "_", "SHLVL"]
    job.env.update(dict.fromkeys(others, "1"), SLURM_JOB_ID="4711")
    job.evict()
    del job.env["UNSET_LATER"]
    job.env.update(dict.fromkeys(others, "2"), SLURM_JOB_ID="4712", WORK="/scratch/4712")
    job.env.update(TEMP="350", API_TOKEN="new")
    (warning,) = [line for line in job.finish().splitlines() if "warning" in line]
    assert "started with: TEMP ('300', not '350'), API_TOKEN; " in warning
    assert (box.dir / "seen").read_text() == "300\n"
