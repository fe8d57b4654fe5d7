"""Process trees are stopped as a whole and forked again in their old shape."""

import os
import random
import signal
import time

import pytest
from harness import EVICTED, REFUSED, WRONG_HOST, lacking, repeats, require, scenarios
from static_programs import NO_PTRACE

# Any command that a checkpoint disturbs changes the sum or ends the script.
BUSY_SCRIPT = """
set -euo pipefail
mkdir started ready
sum=0 rounds=0
until [[ -e proceed ]]; do
  rounds=$((rounds + 1))
  env -i /bin/true &
  sum=$((sum + $(seq 1 100 | tac | head -n 100 | wc -l)))
  sh -c 'exec /bin/true'
  wait $!
done
((sum == 100 * rounds)) && mkdir passed
"""


@pytest.mark.parametrize("force", ["", "no-set-tid,no-children-file,no-fork"])
@pytest.mark.parametrize("scenario", scenarios("families"))
def test_family_comes_back(box, scenario, force):
    box.check_scenario("families", scenario, env={"CKPT_FORCE": force})


def test_busy_script_survives_evictions_at_random_moments(box):
    chance = random.Random(6)
    box.write("busy.sh", BUSY_SCRIPT)
    line = ["ckpt", "run", "--ids", "keep", "--", "bash", "busy.sh"]
    job = box.start(*line)
    box.await_file("ready", job)
    for eviction in range(repeats(40, 1000)):
        if eviction % 2:
            time.sleep(chance.uniform(0, 0.05))
            box.evict(job)
        else:
            # The save shows that the job is up, so that TERM does not find the command starting.
            box.run("ckpt", "save", job.pid)
            time.sleep(chance.uniform(0, 0.02))
            os.killpg(job.pid, signal.SIGTERM)
            job.expect(EVICTED)
        job = box.start(*line)
    box.finish_scenario(job)


def test_job_does_not_go_on_without_a_child_that_failed_at_the_end_of_the_restart(box):
    child = "mkdir started ready; until [ -e proceed ]; do :; done; mkdir passed"
    job = box.start("ckpt", "run", "--image", "job.ckpt", "--", "sh", "-c", f"({child}); true")
    box.await_file("ready", job)
    box.evict(job)
    failed = box.restart(env={"CKPT_FORCE": "child-cannot-resume"}).expect(-signal.SIGKILL)
    assert "run the same command" in failed.stderr_text
    assert "exists" not in box.finish_scenario(box.restart()).stderr_text


def start_with_untraced_child(box):
    box.write(
        "lump.c",
        "#include <sys/stat.h>\n#include <unistd.h>\n"
        'int main(void) { mkdir("ready", 0777); while (access("release", 0)) usleep(1000); }',
    )
    box.run(require("cc"), "-static", "lump.c", "-o", "lump")
    script = "mkdir started && ./lump && until [ -e proceed ]; do :; done && mkdir passed"
    job = box.start("ckpt", "run", "--image", "job.ckpt", "--", "sh", "-c", script, env=NO_PTRACE)
    box.await_file("ready", job)
    return job


def test_untraced_child_delays_the_checkpoint(box):
    job = start_with_untraced_child(box)
    request = box.start("ckpt", "save", "--exit", job.pid)
    time.sleep(0.3)
    assert request.poll() is None
    box.mkdir("release")
    request.expect(0)
    job.expect(EVICTED)
    box.finish_scenario(box.restart())


def test_untraced_child_that_stays_fails_it_by_name(box):
    job = start_with_untraced_child(box)
    message = box.run("ckpt", "save", "--exit", job.pid, status=REFUSED).stderr_text
    assert "'lump'" in message and "static" in message
    box.mkdir("release")
    box.finish_scenario(job)


def on_host_with(box, settings, *command):
    """Starts a command in a pid namespace whose kernel settings are its own."""
    writes = [f"echo {value} >/proc/sys/kernel/{name}" for name, value in settings.items()]
    isolated = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "sh", "-c"]
    if box.start(*isolated, " && ".join(writes)).wait() != 0:
        lacking("a pid_max for each namespace, as Linux 6.14 has")
    return box.start(*isolated, " && ".join([*writes, '"$@"; exit $?']), "-", *command)


@pytest.mark.parametrize("first_id, limit_in_job", [(500, 1000), (5000, 4194304)])
def test_ids_keep_to_the_hosts_limit_unless_the_job_is_beyond_it(box, first_id, limit_in_job):
    script = "mkdir started && ckpt save --exit $$ && cat /proc/sys/kernel/pid_max && echo $$"
    line = ["ckpt", "run", "--image", "job.ckpt", "--", "sh", "-c", script]
    on_host_with(box, {"ns_last_pid": first_id}, *line).expect(EVICTED)
    if first_id > 1000:
        older = on_host_with(box, {"pid_max": 1000}, "env", "CKPT_FORCE=no-own-id-limit", *line)
        assert "ids end at 1000" in older.expect(WRONG_HOST).stderr_text
    limit, pid = on_host_with(box, {"pid_max": 1000}, *line).expect(0).stdout_text.split()
    assert int(limit) == limit_in_job and first_id < int(pid) < first_id + 10
