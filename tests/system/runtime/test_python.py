"""`import ckpt`, with nothing installed."""

import signal

import pytest
from harness import EVICTED, PYTHON, wait_until

# As the job's first process, and as a member whose script has its own PYTHONPATH.
either_place = pytest.mark.parametrize(
    "python",
    [[PYTHON], ["sh", "-c", f'PYTHONPATH=src {PYTHON} "$@"; exit $?', "-"]],
    ids=["leader", "member"],
)
HOOKS = """import ckpt, os, threading, time
def log(*words): print(*words, flush=True)
ckpt.add_hooks(lambda: log("before", threading.current_thread().name), lambda r: log("after", r))
"""


def line_for(box, python, script):
    box.write("job.py", script)
    return ["ckpt", "run", "--image", "job.ckpt", "--stdout", "out", "--", *python, "job.py"]


def output(box):
    return (box.dir / "out").read_text().splitlines() if (box.dir / "out").exists() else []


@either_place
def test_saving_and_hooks(box, python):
    box.mkdir("ckpt")  # A common name for a directory of results.
    script = HOOKS + "log(ckpt.save()); log(ckpt.save_and_exit(), ckpt.restart_count())"
    line = line_for(box, python, script)
    box.run(*line, status=EVICTED)
    box.run(*line)
    before = "before MainThread"
    assert output(box) == [before, "after False", "False", before, "after True", "True 1"]


@either_place
def test_hooks_run_around_a_checkpoint_from_outside(box, python):
    script = HOOKS + "log('ready')\nwhile not ckpt.restart_count(): sum(range(9999))"
    line = line_for(box, python, script)
    process = box.start(*line)
    wait_until(lambda: output(box), "the job", process)
    box.run("ckpt", "save", process.pid)
    wait_until(lambda: "after False" in output(box), "the hook", process)
    process.send_signal(signal.SIGTERM)
    assert process.expect(EVICTED).stderr_text.count("ckpt: saved") == 2
    box.run(*line)
    before = "before MainThread"
    assert output(box) == ["ready", before, "after False", before, "after True"]


def test_several_sleeping_processes_with_hooks_and_a_forked_child(box):
    script = HOOKS + (
        "child = os.fork()\n"
        "if child: log('ready'); os.wait()\n"
        "while not ckpt.restart_count(): time.sleep(0.05)\n"
    )
    both = ["sh", "-c", f'{PYTHON} -u "$1" >>a & {PYTHON} -u "$1" >>b; wait', "-"]
    line = line_for(box, both, script)
    logs = [box.write(name, "") for name in "ab"]
    process = box.start(*line)
    wait_until(lambda: all(log.read_text() for log in logs), "the job", process)
    box.evict(process)
    box.run(*line)
    assert {log.read_text() for log in logs} == {"ready\nbefore MainThread\nafter True\n"}


@either_place
@pytest.mark.parametrize(
    "head", ["import ckpt, os, time; log = print\n", HOOKS], ids=["plain", "hooks"]
)
def test_disabled_holds_an_eviction_off(box, python, head):
    script = head + (
        "with ckpt.disabled():\n"
        "    os.mkdir('inside')\n"
        "    while not os.path.exists('asked'): time.sleep(0.01)\n"
        "    time.sleep(0.3); os.mkdir('whole')\n"
        "while not ckpt.restart_count(): time.sleep(0.01)\n"
    )
    line = line_for(box, python, script)
    process = box.start(*line)
    box.await_file("inside", process)
    process.terminate()
    box.mkdir("asked")
    process.expect(EVICTED)
    assert (box.dir / "whole").exists()
    box.run(*line)


@either_place
def test_a_failure_raises_with_the_message(box, python):
    script = HOOKS + (
        "import resource; resource.prlimit(int(os.environ['CKPT_JOB'].split(':')[0], 16),"
        " resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))\n"
        "try: ckpt.save()\n"
        "except ckpt.Error as error: log(error)\n"
    )
    box.run(*line_for(box, python, script))
    assert output(box)[1] == "after False"
    assert "cannot write the image" in output(box)[2]


def test_a_failing_hook_stops_a_call_but_not_an_eviction(box):
    script = HOOKS + (
        "ckpt.add_hooks(ckpt.save)\n"
        "try: ckpt.save()\n"
        "except ckpt.Error as error: log(error)\n"
        "time.sleep(3600)"
    )
    process = box.start(*line_for(box, [PYTHON], script))
    wait_until(lambda: len(output(box)) == 3, "the job", process)
    assert output(box)[1:] == [
        "after False",
        "a checkpoint cannot be made from one of its own hooks",
    ]
    assert not (box.dir / "job.ckpt").exists()
    assert "Traceback" in box.evict(process).stderr_text


def test_a_save_inside_disabled_fails_even_while_another_thread_waits(box):
    script = HOOKS + (
        "with ckpt.disabled():\n"
        "    threading.Thread(target=ckpt.save, name='other').start(); time.sleep(0.2)\n"
        "    try: ckpt.save()\n"
        "    except ckpt.Error as error: log(error)\n"
    )
    assert "ckpt: saved" in box.run(*line_for(box, [PYTHON], script)).stderr_text
    assert "a checkpoint cannot be made inside `with ckpt.disabled()`" in output(box)


def test_outside_ckpt_it_says_how_to_start(box):
    box.write("my job.py", HOOKS + "with ckpt.disabled(): log(ckpt.restart_count())\nckpt.save()")
    env = {"PYTHONPATH": f"{box.prefix}/lib/ckpt-python"}
    advice = box.run(PYTHON, "my job.py", env=env, status=1).stderr_text.rpartition("it with: ")[2]
    assert "after False" in box.run("sh", "-c", advice).stdout_text


def test_other_programs_keep_their_environment(box):
    assert box.run("ckpt", "run", "sh", "-c", "echo ${PYTHONPATH-unset}").stdout_text == "unset\n"
