"""Real programs with periodic checkpoints are killed at random moments and started again with the
same line. Their files must end as after an uninterrupted run."""

import os
import random
import signal
import time

from harness import SOURCE, repeats, require, wait_until

KILLS = repeats(20, 200)
PATIENCE = repeats(120, 1800)
# Each job ends with this, or its like, so that none can finish before its last kill.
AWAIT_PROCEED = "until [ -e proceed ]; do sleep 0.01; done"


def progress(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def run_with_kills(box, options, command, output, final_size):
    """Kills by the job's progress, not by the clock, so that a slow machine sees them all."""
    chance = random.Random()
    line = ["ckpt", "run", "--image", "job.ckpt", "--every", "0.02s", *options, "--", *command]
    for kill in range(KILLS):
        job = box.start(*line)
        if kill == 0:  # An earlier image would repeat the step that shows up a second start.
            wait_until(lambda: progress(box.dir / output) > 0, "the first output", job)
            box.run("ckpt", "save", job.pid)
        if chance.random() < 0.8:  # The others die while they resume.
            goal = final_size * 0.7 * (kill + chance.random()) / KILLS
            wait_until(lambda goal=goal: progress(box.dir / output) >= goal, "progress", job)
        time.sleep(chance.uniform(0, 0.04))
        os.killpg(job.pid, signal.SIGKILL)
        job.expect(-signal.SIGKILL)
    box.mkdir("proceed")
    assert "resumed" in box.run(*line, patience=PATIENCE).stderr_text


def test_fortran_writes_a_sequential_file(box):
    source = box.write("trajectory.f90", (SOURCE / "tests/jobs/trajectory.f90").read_text())
    program = source.with_suffix("")
    box.run(require("gfortran"), "-O1", source, "-o", program)
    reference = box.mkdir("reference")
    box.mkdir("reference/proceed")
    steps = KILLS * 200
    box.run(program, steps, 0, cwd=reference, patience=PATIENCE)

    run_with_kills(box, [], [program, steps, 500], "steps.txt", progress(reference / "steps.txt"))
    for name in ("steps.txt", "states.bin"):
        assert (box.dir / name).read_bytes() == (reference / name).read_bytes()


def transactions(count):
    """Each makes and deletes a journal, rewrites old pages and adds new ones. Run twice, the first
    statement fails the job."""
    yield "CREATE TABLE events(id INTEGER PRIMARY KEY, total, note); PRAGMA synchronous = OFF;"
    for number in range(count):
        yield f"""BEGIN;
        INSERT INTO events VALUES({number}, 0, printf('%.500c', 'x'));
        UPDATE events SET total = total + (
          WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4000)
          SELECT sum(i) FROM n) WHERE id = {number * 7919 % (number + 3) % (number + 1)};
        COMMIT;"""
    yield f".shell {AWAIT_PROCEED}"


def test_sqlite_writes_a_database(box):
    script = box.write("script.sql", "\n".join(transactions(KILLS * 60)))
    command = [require("sqlite3"), "-bail", "data.db", f".read {script}"]
    reference = box.mkdir("reference")
    box.mkdir("reference/proceed")
    box.run(*command, cwd=reference, patience=PATIENCE)

    run_with_kills(box, ["--own", "data.db*"], command, "data.db", progress(reference / "data.db"))
    assert (box.dir / "data.db").read_bytes() == (reference / "data.db").read_bytes()
    assert not (box.dir / "data.db-journal").exists()


def test_shell_script_with_pipelines(box):
    count = KILLS * 8
    box.write("input", "".join(f"{number}\n" for number in range(count)))
    script = f"""set -e; mkdir started; exec 5> out
    cat input | while read -r line; do
      echo "$line" | cat >&5; read -r again <<< "$line"; echo "$again" >> log; sleep 0.005
    done; {AWAIT_PROCEED}"""
    final_size = progress(box.dir / "input")
    run_with_kills(box, ["--own", "log"], ["bash", "-c", script], "out", final_size)
    for name in ("out", "log"):
        assert (box.dir / name).read_text() == (box.dir / "input").read_text()
