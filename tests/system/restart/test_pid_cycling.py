"""Runs tests as on a host that forbids user namespaces. They get a pid namespace of their own,
since the processes of other tests would take the ids that they need."""

import os
import subprocess
import sys

import pytest
from harness import SOURCE, lacking, require

# Before Linux 6.14, the namespace's pid_max is the host's, and must be left alone.
SET_UP = """limit=/proc/sys/kernel/pid_max
[ "$(cat $limit)" = "$0" ] || echo 32768 >$limit
echo 1000 >/proc/sys/kernel/ns_last_pid
"$@"
exit $?"""


@pytest.mark.parametrize(
    ("file", "selection"),
    [
        ("restart/cases_of_pid_cycling.py", ""),
        ("restart/test_trees.py", "family_comes_back or busy_script or does_not_go_on"),
        ("traced/test_static_programs.py", "both_directions or evicts_a_static_child"),
        ("applications/test_mpi.py", "four_ranks and default"),
    ],
)
def test_without_user_namespaces(file, selection):
    if os.geteuid() != 0:
        lacking("root, to make a pid namespace", allowed_in_ci=True)
    with open("/proc/sys/kernel/pid_max") as limit:
        own_pids = [require("unshare"), "--pid", "--fork", "--mount-proc"]
        host = [*own_pids, "sh", "-c", SET_UP, limit.read().strip()]
    pytest_line = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", selection]
    run = subprocess.run(
        [*host, *pytest_line, SOURCE / "tests/system" / file],
        env={**os.environ, "TEST_FORCE": "no-userns"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    if " passed" not in run.stdout:
        lacking(f"what {file} needs")
