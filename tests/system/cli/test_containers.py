"""`ckpt run -- apptainer exec ...`, with the real Apptainer."""

import os
import shlex
import signal

import pytest
from containers import make_root
from harness import EVICTED, REFUSED, wait_until
from launching import assert_each_line_once, await_more_lines, files_in

RUN = ["ckpt", "run", "--stdout", "sim.out", "--"]


def evict_in_every_way(box, line):
    evictions = [
        box.evict,
        lambda job: job.send_signal(signal.SIGTERM),
        lambda job: os.killpg(job.pid, signal.SIGTERM),
    ]
    for evict in evictions:
        job = box.start(*line)
        await_more_lines(box.dir / "sim.out", job)
        box.run("ckpt", "save", job.pid)
        evict(job)
        job.expect(EVICTED)
    box.write("finish", "")
    assert "ckpt: resum" in box.run(*line).stderr_text
    assert_each_line_once((box.dir / "sim.out").read_text())
    assert files_in(box.dir) == ["finish", "sim.out"]


@pytest.mark.parametrize("options", [[], ["-eB", "/var/tmp"], ["--containall"]])
def test_a_job_in_a_container_is_evicted_and_resumed(box, options):
    line = ["apptainer", "exec", *options, "--pwd", box.dir, make_root(box), "/opt/sim"]
    evict_in_every_way(box, [*RUN, *line])


def test_a_tree_in_an_image_file_is_evicted_and_resumed(box):
    image = box.mkdir(box.root / "images") / "job.sif"
    root = make_root(box)
    box.run("apptainer", "build", image, root)
    # Unpacked, the image needs no /dev/fuse.
    line = ["apptainer", "exec", "--unsquash", image, "sh", "-c", "/opt/sim; exit"]
    evict_in_every_way(box, [*RUN, *line])
    direct = {"APPTAINER_UNSQUASH": "1", "CKPT_STOP_AFTER": "0.1"}
    (box.dir / "finish").unlink()
    box.run(*RUN, image, env=direct, status=EVICTED)


def test_the_run_script_is_evicted_and_resumed(box):
    evict_in_every_way(box, [*RUN, "apptainer", "--silent", "run", make_root(box)])


def test_options_from_variables_pass_cleanenv(box):
    line = [*RUN, "apptainer", "exec", "--cleanenv", make_root(box), "/opt/sim"]
    box.run(*line, env={"CKPT_STOP_AFTER": "0.1", "CKPT_EXIT_CODE": "7"}, status=7)


def test_a_program_that_exits_with_85_was_not_evicted(box):
    line = ["apptainer", "exec", make_root(box), "sh", "-c", "exit 85"]
    assert "requeue" not in box.run("ckpt", "run", "--requeue", *line, status=85).stderr_text


def test_other_options_of_the_container_make_another_job(box):
    root = make_root(box)
    run = ["ckpt", "run", "--image", "job.ckpt", "--stop-after", "0.1", "apptainer", "exec"]
    box.run(*run, "--env", "SEED=1", root, "/opt/sim", status=EVICTED)
    other = box.run(*run, "--env", "SEED=2", root, "/opt/sim", status=REFUSED)
    assert "other options" in other.stderr_text
    assert "the line that started it" in other.stderr_text
    again = box.run(*run, "--env", "SEED=1", root, "/opt/sim", status=EVICTED)
    assert "ckpt: resum" in again.stderr_text


def test_a_slash_after_a_sandbox_directory_makes_no_other_job(box):
    root, brief = make_root(box), {"CKPT_STOP_AFTER": "0.1"}
    box.run(*RUN, "apptainer", "exec", root, "/opt/sim", env=brief, status=EVICTED)
    box.write("finish", "")
    assert "ckpt: resum" in box.run(*RUN, "apptainer", "exec", f"{root}/", "/opt/sim").stderr_text
    assert files_in(box.dir) == ["finish", "sim.out"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [("missing.sif sim", "image is not there"), (". -e sim", "options go before the image")],
)
def test_a_mistyped_line_is_refused_with_its_cause(box, words, cause):
    assert cause in box.run(*RUN, "apptainer", "exec", *words.split(), status=REFUSED).stderr_text


def test_the_image_may_have_any_path(box):
    image = box.mkdir('10:00 lr=0.1,"bs"=32') / "job.ckpt"
    line = ["apptainer", "exec", "--contain", make_root(box), "/opt/sim"]
    box.run("ckpt", "run", "--image", image, "--stop-after", "0.1", *line, status=EVICTED)
    assert image.exists()


def test_a_script_that_starts_a_container_is_told_at_once(box):
    script = f"apptainer exec {make_root(box)} /opt/sim; exit"
    job = box.start("ckpt", "run", "sh", "-c", script)
    wait_until(lambda: "directly before 'apptainer'" in job.stderr_text, "the warning", job)
    box.write("finish", "")
    job.expect(0)


def test_the_job_is_not_resumed_outside_its_container(box):
    line = [*RUN, "apptainer", "exec", make_root(box), "/opt/sim"]
    box.run(*line, env={"CKPT_STOP_AFTER": "0.1"}, status=EVICTED)
    (image,) = box.dir.glob("*.ckpt")
    assert "in the container" in box.run("ckpt", "restart", image, status=REFUSED).stderr_text


@pytest.mark.parametrize("option", ["--compat", "--writable-tmpfs", "-ew", "--fakeroot", "-n"])
def test_a_form_that_cannot_work_is_refused_with_a_line_that_does(box, option):
    line = ["apptainer", "exec", option, make_root(box), "sh", "-c", 'echo "it\'s" $((1 + 1))']
    advice = box.run(*RUN, *line, status=REFUSED).stderr_text.partition("write: ")[2]
    box.run(*shlex.split(advice))
    assert (box.dir / "sim.out").read_text() == "it's 2\n"


def test_such_an_option_is_refused_as_a_variable_too(box):
    line = [*RUN, "apptainer", "exec", "i.sif", "sim"]
    refusal = box.run(*line, env={"APPTAINER_WRITABLE_TMPFS": "1"}, status=REFUSED)
    assert "APPTAINER_WRITABLE_TMPFS" in refusal.stderr_text


@pytest.mark.parametrize("words", ["shell i.sif", "exec instance://a sim", "exec i.sif", "-s"])
def test_other_forms_are_refused(box, words):
    refusal = box.run("ckpt", "run", "--", "apptainer", *words.split(), status=REFUSED)
    assert "apptainer exec IMAGE PROGRAM" in refusal.stderr_text


def test_a_container_in_which_ckpt_cannot_start_is_named(box):
    root = make_root(box)
    (root / "lib64/ld-linux-x86-64.so.2").unlink()
    refusal = box.run(*RUN, "apptainer", "exec", root, "/opt/sim", status=REFUSED)
    assert "could not start in the container" in refusal.stderr_text
