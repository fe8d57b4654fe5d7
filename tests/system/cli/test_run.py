"""`ckpt run` never starts over in silence and never resumes the wrong job."""

import os
import random
import re
import shutil
import signal
import time

import pytest
from harness import EVICTED, PYTHON, REFUSED, repeats, require, wait_until
from launching import (
    LINES,
    assert_each_line_once,
    await_marker,
    await_more_lines,
    files_in,
    install_lines,
    run_and_evict,
    state_of,
    working_in,
)

SLURM_JOB = {"SLURM_JOB_ID": "7"}


def finish(box, *line, **options):
    (options.get("cwd", box.dir) / "finish").touch()
    return box.run("ckpt", "run", *line, **options).stdout_text


def refusal(box, *line, **options):
    return box.run("ckpt", "run", *line, status=REFUSED, **options).stderr_text


def edit(path):
    """Keeps a program runnable. Replaces the file, as linkers and editors do."""
    content, mode = path.read_bytes(), path.stat().st_mode
    path.unlink()
    path.write_bytes(content + b"edited")
    path.chmod(mode)


@pytest.fixture(autouse=True)
def sim(box):
    return install_lines(box)


def test_the_same_line_starts_and_resumes(box):
    printed = run_and_evict(box, "./sim") + run_and_evict(box, "--", box.dir / "sim")
    assert re.fullmatch(r"sim sim-[0-9a-f]{12}\.ckpt", " ".join(files_in(box.dir)))
    box.write(files_in(box.dir)[1] + ".partial", "left by a killed save")
    assert_each_line_once(printed + finish(box, "./sim"))
    assert files_in(box.dir) == ["finish", "sim"]


def test_evictions_by_signal_at_any_moment_lose_nothing(box):
    moments = random.Random(1)
    for _ in range(repeats(15, 1000)):
        process = box.start("ckpt", "run", "--stdout", "log", "./sim")
        await_marker(process)
        time.sleep(moments.choice([0, 0.002, 0.03]) * moments.random())
        moments.choice([os.kill, os.killpg])(process.pid, signal.SIGTERM)
        process.expect(EVICTED)
    process = box.start("ckpt", "run", "--stdout", "log", "./sim")
    await_more_lines(box.dir / "log", process)
    box.write("finish", "")
    assert "ckpt: resum" in process.expect(0).stderr_text
    assert_each_line_once((box.dir / "log").read_text())


def test_default_names_keep_lines_tasks_and_ranks_apart(box):
    run_and_evict(box, "./sim", "a", "b")
    run_and_evict(box, "./sim", "ab")
    for name in ["SLURM_ARRAY_TASK_ID", "PMI_RANK"]:
        run_and_evict(box, "./sim", "ab", env={name: "0"})
    run_and_evict(box, "./sim", "ab", env={"PBS_ARRAY_INDEX": "3", "SLURM_PROCID": "2"})
    suffixes = sorted(path.stem[len("sim-") + 12 :] for path in box.dir.glob("*.ckpt"))
    assert suffixes == ["", "", "-rank0", "-task0", "-task3-rank2"]


def test_the_image_stays_unless_the_job_succeeds(box):
    script = "ckpt save $$; test -e succeed"
    line = ["ckpt", "run", "--image", "job.ckpt", "sh", "-c", script]
    box.run(*line, status=1)
    assert files_in(box.dir) == [".job.ckpt.journal", "job.ckpt", "sim"]


def test_a_save_in_progress_does_not_outlive_the_job(box):
    script = "import os, time; data = os.urandom(1 << 24); time.sleep(0.1)"
    options = ["--every", "0.01", "--compression", "19", "--image", "i"]
    box.run("ckpt", "run", *options, PYTHON, "-c", script)
    assert files_in(box.dir) == ["sim"]
    assert not [pid for pid in working_in(box.dir) if state_of(pid)]


def test_an_eviction_with_exit_code_0_keeps_the_image(box):
    box.run("ckpt", "run", "--exit-code", "0", "--stop-after", "0.05", "--image", "i", "./sim")
    assert files_in(box.dir) == ["i", "sim"]


def test_restart_never_removes_the_image_and_can_leave_it_alone(box):
    printed = run_and_evict(box, "--image", "job.ckpt", "./sim")
    saved = (box.dir / "job.ckpt").read_bytes()
    printed += box.evict(box.restart("--image", "next.ckpt")).stdout_text
    assert (box.dir / "job.ckpt").read_bytes() == saved
    box.write("finish", "")
    assert_each_line_once(printed + box.run("ckpt", "restart", "next.ckpt").stdout_text)
    assert files_in(box.dir) == [
        ".job.ckpt.journal",
        ".next.ckpt.journal",
        "finish",
        "job.ckpt",
        "next.ckpt",
        "sim",
    ]


def test_restart_from_a_read_only_place_warns(box):
    place = box.mkdir("archive")
    printed = run_and_evict(box, "--image", "archive/i", "./sim")
    place.chmod(0o555)
    box.write("finish", "")
    process = box.run("ckpt", "restart", "archive/i")
    assert "later checkpoints will fail" in process.stderr_text
    assert_each_line_once(printed + process.stdout_text)


def test_an_image_behind_a_link(box):
    scratch = box.mkdir("scratch")
    (box.dir / "i").symlink_to("scratch/real")
    printed = run_and_evict(box, "--image", "i", "./sim")
    assert_each_line_once(printed + finish(box, "--image", "i", "./sim"))
    assert files_in(scratch) == []


def test_a_damaged_image_is_refused_until_fresh(box):
    run_and_evict(box, "--image", "i", "./sim")
    os.truncate(box.dir / "i", 5000)
    assert "--fresh" in refusal(box, "--image", "i", "./sim")
    assert (box.dir / "i").stat().st_size == 5000
    assert run_and_evict(box, "--image", "i", "--fresh", "./sim").startswith("1\n")


def test_another_lines_image_is_refused(box):
    run_and_evict(box, "--image", "i", "./sim", "one")
    for line in [["./sim", "two"], ["./sim"], ["true", "one"]]:
        assert "another command line, './sim one'" in refusal(box, "--image", "i", *line)


def test_a_running_jobs_image_is_refused(box):
    first = box.start("ckpt", "run", "--image", "job.ckpt", "./sim")
    box.run("ckpt", "save", first.pid)
    others = [box.start("ckpt", "run", "--image", "job.ckpt", "--fresh", "./sim"), box.restart()]
    for other in others:
        assert f"running job (process {first.pid} " in other.expect(REFUSED).stderr_text
    first.kill()
    resumed = box.restart()
    await_more_lines(resumed.stdout_path, resumed)


def test_a_moved_directory_resumes_under_its_new_path(box):
    old = box.mkdir("old")
    install_lines(box, "old/sim")
    box.write("old/input", "data")
    printed = run_and_evict(box, old / "sim", f"--in={old}/input", cwd=old)
    new = box.dir / "new"
    shutil.copytree(old, new, copy_function=shutil.copy)
    for path in [new, *new.iterdir()]:
        box.give(path)
    assert_each_line_once(printed + finish(box, new / "sim", f"--in={new}/input", cwd=new))


@pytest.mark.parametrize("edited", ["sim", "input", "mesh"])
def test_an_edit_is_refused_unless_allowed(box, edited):
    box.write("input", "data")
    box.write("mesh", "data")
    line = ["./sim", "input", "--mesh=mesh"]
    printed = run_and_evict(box, *line)
    (box.dir / edited).touch()
    printed += run_and_evict(box, *line)
    edit(box.dir / edited)
    assert f"'{edited}' has been edited" in refusal(box, *line)
    printed += run_and_evict(box, "--allow", "program", *line)
    assert_each_line_once(printed + finish(box, *line))


@pytest.mark.parametrize("edited", ["sim", "input"])
def test_only_a_requeue_resumes_over_an_edit(box, edited):
    box.write("input", "data")
    printed = run_and_evict(box, "./sim", "input", env=SLURM_JOB)
    edit(box.dir / edited)
    printed += run_and_evict(box, "./sim", "input", env=SLURM_JOB)
    assert "edited" in refusal(box, "./sim", "input", env={"SLURM_JOB_ID": "8"})
    assert_each_line_once(printed + finish(box, "./sim", "input", env=SLURM_JOB))


def test_code_edited_while_the_job_ran_is_refused(box):
    script = box.write("job.sh", "exec ./sim\n")
    process = box.start("ckpt", "run", "sh", "job.sh")
    await_more_lines(process.stdout_path, process)
    edit(script)
    box.evict(process)
    assert "'job.sh' has been edited" in refusal(box, "sh", "job.sh")


@pytest.mark.parametrize("writing", ['echo x > "$0"; exec ./sim', 'exec ./sim 3<> "$0"'])
def test_a_file_that_the_job_writes_is_no_edit(box, writing):
    result = box.write("result", "from an earlier job")
    printed = run_and_evict(box, "sh", "-c", writing, "result")
    if "3<>" in writing:
        result.write_text("from an earlier job, and more after the checkpoint")
    assert_each_line_once(printed + finish(box, "sh", "-c", writing, "result"))


def test_a_finished_step_is_not_repeated_within_a_scheduler_job(box):
    line = ["ckpt", "run", "--image", "i", "echo", "ran"]
    assert box.run(*line, env=SLURM_JOB).stdout_text == "ran\n"
    printed = run_and_evict(box, "--image", "i", "./sim", env=SLURM_JOB)
    again = box.run(*line, env=SLURM_JOB)
    assert (again.stdout_text, "already finished" in again.stderr_text) == ("", True)
    assert_each_line_once(printed + finish(box, "--image", "i", "./sim", env=SLURM_JOB))
    for environment in [{"SLURM_JOB_ID": "8"}, {"PBS_JOBID": "7.server"}, {}, {}]:
        assert box.run(*line, env=environment).stdout_text == "ran\n"


def test_fresh_acts_once_within_a_scheduler_job(box):
    run_and_evict(box, "./sim")
    printed = run_and_evict(box, "--fresh", "./sim", env=SLURM_JOB)
    assert_each_line_once(printed + finish(box, "--fresh", "./sim", env=SLURM_JOB))
    assert finish(box, "--fresh", "./sim", env=SLURM_JOB) == ""


def test_streams_become_the_jobs_own_files(box):
    log = box.write("log", "from an earlier job\n")
    line = ["ckpt", "run", "--stdout", "log", "--stderr", "./log", "--", "./sim"]
    process = box.start(*line)
    wait_until(lambda: log.read_text().startswith("1\n"), "the first line", process)
    box.run("ckpt", "save", process.pid)
    await_more_lines(log, process)
    process.kill()
    process = box.start(*line)
    box.evict(process)
    assert "ckpt: " in process.stderr_text
    assert finish(box, *line[2:]) == ""
    assert_each_line_once(log.read_text())


def test_a_restart_can_give_the_job_its_own_stdout(box):
    log = box.write("log", run_and_evict(box, "--image", "job.ckpt", "./sim"))
    process = box.restart("--stdout", "log")
    await_more_lines(log, process)
    box.evict(process)
    box.write("finish", "")
    box.restart().expect(0)
    assert_each_line_once(log.read_text())


def test_a_run_inside_a_job_joins_it(box):
    line = ["--image", "i", "sh", "-c", "exec ckpt run ./sim"]
    printed = run_and_evict(box, *line)
    assert files_in(box.dir) == ["i", "sim"]
    assert_each_line_once(printed + finish(box, *line))


def test_a_program_built_with_address_sanitizer(box):
    source = box.write("checked.c", LINES.read_text())
    box.run(require("cc"), "-fsanitize=address", "-o", "checked", source)
    printed = run_and_evict(box, "./checked")
    assert_each_line_once(printed + finish(box, "./checked"))


def test_an_installation_at_an_awkward_path(box):
    prefix = box.dir / "my tools:2"
    for folder in ["bin", "lib"]:
        shutil.copytree(box.prefix / folder, prefix / folder, symlinks=True)
    line = [prefix / "bin/ckpt", "run", "sh", "-c", 'echo "$LD_PRELOAD" > preload; exec ./sim']
    process = box.start(*line, env={"LD_PRELOAD": "libm.so.6"})
    await_more_lines(process.stdout_path, process)
    process.send_signal(signal.SIGTERM)
    printed = process.expect(EVICTED).stdout_text
    assert (box.dir / "preload").read_text().startswith("libm.so.6:")
    box.write("finish", "")
    assert_each_line_once(printed + box.run(*line).stdout_text)
