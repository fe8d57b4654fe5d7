"""After a crash, the files that several nodes have changed go back to the checkpoint."""

import pytest
from cluster_jobs import RUN, BatchJob
from harness import PYTHON, SOURCE, repeats

pytestmark = pytest.mark.xdist_group("cluster")


def describe(tree):
    paths = sorted(tree.rglob("*"))
    return {str(path.relative_to(tree)): path.is_dir() or hash(path.read_bytes()) for path in paths}


def test_random_changes_by_three_nodes_are_undone(cluster, shared):
    shared.write("changes.py", (SOURCE / "tests/system/programs/changes_in_turn.py").read_text())
    tree, turns = shared.mkdir("tree"), shared.mkdir("turns")
    line = f"{RUN} --shared turns -- mpiexec.mpich -n 3 -ppn 1 {PYTHON} changes.py"
    job = BatchJob(cluster, shared, line, nodes=3).submit("--nodelist=n[1-3]")

    def change_files(seed):
        shared.write(f"turns/{seed}-0", "")
        job.until((turns / f"{seed}-200").exists, f"the changes of seed {seed}")
        for path in turns.iterdir():
            path.unlink()

    for seed in range(0, repeats(4, 60), 2):
        change_files(seed)
        job.save()
        expected = describe(tree)
        change_files(seed + 1)
        assert describe(tree) != expected
        job.crash().run_on(*[("n2", "n3", "n4"), ("n1", "n2", "n3")][seed // 2 % 2])
        assert describe(tree) == expected, f"seed {seed}:\n{job.messages[-5000:]}"
        assert job.warnings() == []


@pytest.mark.parametrize("place", ["/run/local", "$PWD/shared-tmp"])
def test_files_are_undone_where_their_file_system_is(cluster, shared, place):
    """One place is on each node's own disk but not temporary, and the other is the reverse."""
    for node in ("n1", "n2"):
        cluster.on(node, "sh", "-c", "rm -rf /run/local; mkdir -m 777 /run/local")
    script = f"""#!/bin/sh
        note() {{ echo "$1 $PMI_RANK" >>{place}/log; }}
        wait_for() {{ mkdir -p "$1-$PMI_RANK"; until [ -d "$1" ]; do sleep 0.05; done; }}
        note one; wait_for first; note two; wait_for second
        sort {place}/log >seen-$PMI_RANK
    """
    shared.write("rank", script, 0o755)
    shared.mkdir("shared-tmp")
    line = f"export TMPDIR=$PWD/shared-tmp\n{RUN} -- mpiexec.mpich -n 2 -ppn 1 ./rank"
    job = BatchJob(cluster, shared, line).submit("--nodelist=n1,n2")

    def arrive(gate):
        job.until(lambda: len(list(shared.dir.glob(f"{gate}-*"))) == 2, gate)

    arrive("first")
    job.save()
    shared.mkdir("first")
    arrive("second")
    job.crash().run_on("n1", "n2")
    arrive("second")
    shared.mkdir("second")
    job.end()
    ranks = [1] if place == "/run/local" else [0, 1]
    assert job.read("seen-1") == "".join(f"{word} {n}\n" for word in ("one", "two") for n in ranks)
