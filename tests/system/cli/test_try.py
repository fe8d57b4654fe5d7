"""`ckpt try` tells whether a job can be protected, and leaves the job's files as they were."""

import os
import signal

import pytest
from file_steps import overwrite
from gated import GatedJob, tree_of
from harness import PYTHON, REFUSED, require, wait_until
from launching import children_of, files_in, working_in

TRY = ["ckpt", "try", "--for", "0.5s"]
BUSY = """echo new >made; echo more >>appended; echo other >rewritten; rm deleted; mv dir moved
for ((i = 0; ; i++)); do mkdir -p step$((i % 3)); echo $i >>log; rm -rf step$(((i + 1) % 3))
echo $i; sleep 0.01; done"""


@pytest.fixture
def tree(box):
    for name in ("appended", "rewritten", "deleted", "out"):
        box.write(name, f"{name}\n")
    box.mkdir("dir")
    box.write("dir/inner", "inner\n")
    return tree_of(box.dir, dates=True)


def assert_nothing_is_left(box, tree):
    assert tree_of(box.dir, dates=True) == tree
    box.run("ckpt", "clean")
    assert [name for name in files_in(box.dir, records=True) if "ckpt" in name] == []
    assert working_in(box.dir) == []


def test_a_job_that_can_be_protected(box, tree):
    report = box.run(*TRY, "--stdout", "out", "--", "bash", "-c", BUSY).stdout_text
    assert_nothing_is_left(box, tree)
    assert report.startswith("ckpt can protect this job.\n")
    rows = [" ".join(line.split()) for line in report.splitlines()]
    for row in ("created made", "changed appended", "changed rewritten", "deleted deleted"):
        assert row in rows
    for figure in ("Size of the image", "Time to save", "Time to resume"):
        assert figure in report
    assert "Warnings" not in report
    assert "may not be as they were" not in report


def test_an_obstacle_is_named_and_the_files_still_go_back(box, tree):
    holds_device = (
        "import ctypes, os; os.remove('deleted'); ctypes.CDLL(None).syscall(425, 4, bytes(120))"
    )
    line = [PYTHON, "-c", f"{holds_device}; open('made', 'w'); os.system('sleep 99')"]
    for options in (["--io-uring"], []):
        report = box.run("ckpt", "try", "--for=1s", *options, *line, status=REFUSED).stdout_text
        assert report.startswith("ckpt cannot protect this job.\n")
        assert "io_uring" in report
        assert "#!" not in report
        assert_nothing_is_left(box, tree)


def test_a_job_that_cannot_resume_on_this_host(box, tree):
    env = {"CKPT_FORCE": "no-mm-map"}
    assert "PR_SET_MM" in box.run(*TRY, "bash", "-c", BUSY, env=env, status=REFUSED).stdout_text
    assert_nothing_is_left(box, tree)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("rm deleted; printf 'no \\033input' >&2; exit 3", "no \\x1binput"),
        ("rm deleted", "before it could be saved"),
        (
            "until [[ $CKPT_JOB = *:1:0:0 ]]; do sleep 0.01; "
            "CKPT_JOB=$(printenv CKPT_JOB); done; exit 4",
            "exited 4 after its restart",
        ),
    ],
)
def test_a_job_that_ends(box, tree, script, said):
    assert said in box.run(*TRY, "bash", "-c", script, status=REFUSED).stdout_text
    assert_nothing_is_left(box, tree)


def test_a_short_job_is_saved_sooner(box, tree):
    script = "set -e; rm deleted; read word; [ $word = out ]; sleep 1.5"
    with open(box.dir / "out") as given:
        assert " < out\n" in box.run("ckpt", "try", "bash", "-c", script, stdin=given).stdout_text
    assert_nothing_is_left(box, tree)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_trial_puts_the_files_back(box, tree, number):
    process = box.start("ckpt", "try", "--for", "1h", "bash", "-c", BUSY)
    box.await_file("log", process)
    os.killpg(process.pid, number)
    process.expect(REFUSED if number == signal.SIGINT else -number)
    wait_until(lambda: not working_in(box.dir), "the end of the trial")
    assert_nothing_is_left(box, tree)


@pytest.mark.parametrize("command", ["run", "try"])
def test_the_next_start_ends_a_trial_that_was_killed(box, tree, command):
    line = ["bash", "-c", f"[ ! -e ../home/stop ] || exit 3; {BUSY}"]
    process = box.start("ckpt", "try", "--for", "1h", *line)
    box.await_file("log", process)
    (worker,) = children_of(process.pid)
    (supervisor,) = children_of(worker)
    os.kill(worker, signal.SIGKILL)
    process.expect(REFUSED)
    assert "still running" in box.run("ckpt", "run", *line, status=REFUSED).stderr_text
    os.kill(supervisor, signal.SIGKILL)
    wait_until(lambda: not working_in(box.dir), "the end of the trial")
    box.mkdir(box.root / "home/stop")
    again = box.run("ckpt", command, *line, status=3 if command == "run" else REFUSED)
    assert "a trial of this line was killed" in again.stderr_text
    assert tree_of(box.dir, dates=True) == tree


def test_what_an_unseen_writer_has_written_is_kept(box):
    shared = box.write("shared", "." * 20)
    script = "import mmap, os, time; m = mmap.mmap(os.open('shared', 2), 0); m[0] = 65\n"
    process = box.start(*TRY, PYTHON, "-c", script + "os.mkdir('ready'); time.sleep(99)")
    box.await_file("ready", process)
    overwrite(shared, 9, b"OTHER")
    assert "displaced-by-trials" in process.expect(0).stdout_text
    assert any(b"OTHER" in path.read_bytes() for path in box.dir.glob(".ckpt-jobs/displaced*/*"))


def test_a_deleted_journal_is_reported(box):
    run = box.run(*TRY, "sh", "-c", "rm -rf .ckpt-jobs; sleep 99", status=REFUSED)
    assert "deleted the trial's journal" in run.stdout_text


def test_the_real_job_is_not_disturbed(box):
    job = GatedJob.shell(box, "echo once >>log; gate 1").start().reach(1)
    trial = ["ckpt", "try", *job.line[2:]]
    assert "is locked" in box.run(*trial, env=job.env, status=REFUSED).stderr_text
    box.evict(job.process)
    assert "ckpt verify" in box.run(*trial, env=job.env, status=REFUSED).stderr_text
    assert (box.dir / "log").read_text() == "once\n"


@pytest.mark.parametrize("commands", [[], ["sbatch"], ["qsub", "pbsnodes"], ["condor_submit"]])
def test_the_job_script_runs_the_same_line(box, commands):
    tools = box.mkdir(box.root / "tools")
    for name in commands:
        box.write(tools / name, "#!/bin/sh\n", 0o755)
    words = ["it's", "$HOME `x` \\", "", "a\nb\x1b'", "é"]
    script = 'printf "%s|" "$@"; [ -e go ] || /bin/sleep 99'
    line = [box.ckpt, *TRY[1:], "--stdout", "o u t", "--", require("sh"), "-c", script, "-", *words]
    report = box.run(*line, env={"PATH": str(tools)}).stdout_text
    assert "\x1b" not in report
    assert (commands[0] if commands else "no scheduler") in report
    box.write("job.sh", report[report.index("#!/bin/bash") :], 0o755)
    box.write("go", "")
    box.run("./job.sh", env={"PBS_O_WORKDIR": str(box.dir)})
    assert (box.dir / "o u t").read_text() == "|".join(words) + "|"
