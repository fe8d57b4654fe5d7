"""With default options, real programs end with the files of an uninterrupted run."""

import pytest
import real_programs
from gated import GatedJob, tree_of
from harness import lacking, require

# Each run gets a network, a /tmp and a /dev/shm of its own, as on a new node.
NEW_NODE = """
ip link set lo up; mount -n -t tmpfs none /dev/shm
mkdir /dev/shm/tmp; mount -n -t tmpfs none /dev/shm/tmp
for kept in "$1" "$2"; do mkdir -p "/dev/shm$kept"; mount -n --bind "$kept" "/dev/shm$kept"; done
mount -n --move /dev/shm/tmp /tmp; rm -rf /dev/shm/tmp; cd "$PWD"; shift 2
exec setpriv --inh-caps=-all --ambient-caps=-all "$@"
"""
ON_NODE = ["unshare", "-Uc", "--keep-caps", "--mount", "--net", "sh", "-ec"]


@pytest.fixture
def reference(box, name):
    if box.start(*ON_NODE, "true").wait() != 0:
        lacking("user namespaces")
    directory, box.dir = box.dir, box.mkdir(box.root / "reference")
    job = GatedJob.shell(box, real_programs.set_up(box, name), name="reference").open(1).open(2)
    setup = f'{require("ip")} link set lo up; exec "$@"'
    box.run(*ON_NODE, setup, "-", *job.line[job.line.index("--") + 1 :], env=job.env)
    tree, box.dir = tree_of(box.dir), directory
    return tree


@pytest.mark.parametrize("name", real_programs.PROGRAMS)
def test_files_after_a_crash_and_after_a_move(box, name, reference):
    directory = box.dir
    for ending, changes_node in (("crash", False), ("crash", True), ("evict", True)):
        label = f"{ending}-{changes_node}"
        box.dir = box.mkdir(directory / label)
        job = GatedJob.shell(box, real_programs.set_up(box, name), name=label)
        job.env["PATH"] += ":/usr/sbin"
        same_node = (
            'ip link set lo up; shift 2; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"'
        )
        job.launcher = [
            *ON_NODE,
            NEW_NODE if changes_node else same_node,
            "-",
            box.root,
            box.prefix,
        ]
        job.crash() if ending == "crash" else job.evict().open(2)
        assert "warning" not in job.finish(), label
        assert tree_of(box.dir) == reference, label
