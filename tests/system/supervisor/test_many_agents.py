"""Many agents on one host, without Slurm."""

import re

import pytest
from harness import NOBODY, SOURCE
from netns import NetworkNamespace


@pytest.mark.parametrize("agents", [2, 64])
def test_save_passes_six_barriers_however_many_nodes(box, agents):
    box.mkdir("bin")
    box.write("bin/srun", (SOURCE / "tests/system/programs/local_srun.sh").read_text(), 0o755)
    box.write("mpiexec", "#!/bin/sh\nmkdir ready; until [ -d go ]; do sleep 0.05; done", 0o755)
    env = {
        "PATH": f"{box.dir}/bin:{box.env['PATH']}",
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NUM_NODES": str(agents),
        "SLURMD_NODENAME": "node0",
    }
    line = ["ckpt", "run", "--log", "debug", "--image", "job.ckpt", "--", "./mpiexec"]
    with NetworkNamespace() as network:
        network.confine(box, NOBODY)
        first = box.start(*line, env=env)
        box.await_file("ready", first)
        box.evict(first)
        assert re.findall(r"(\d+) nodes passed (\d+) ", first.stderr_text) == [(str(agents), "6")]
        box.mkdir("go")
        assert "ckpt: resumed " in box.run(*line, env=env).stderr_text
