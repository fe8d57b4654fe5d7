"""Batch jobs on the cluster of four nodes, and the MPI program in tests/jobs/mpi/steps.c."""

import re
import tempfile
from pathlib import Path

import pytest
from harness import NOBODY, REFUSED, SOURCE, Sandbox, require
from slurm_pool import poll_until

# Two processors serve all nodes.
CROWDED = "export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_hwloc_base_binding_policy=none"
GATES = range(3)
MPICH = "mpiexec.mpich -n 4 ./steps"
OPEN_MPI = "mpiexec.openmpi -n 4 ./steps"
RUN = "exec ckpt run --image job.ckpt --stdout out"


def new_sandbox(cluster):
    root = Path(tempfile.mkdtemp(dir=cluster.root))
    root.chmod(0o755)
    return Sandbox(root, cluster.prefix)


def build_steps(box, library, source="mpi/steps.c"):
    box.mkdir("mpi")
    for name in ("scenario.h", source):
        box.write(name, (SOURCE / "tests" / "jobs" / name).read_bytes())
    box.run(require(f"mpicc.{library}"), "-O2", "-o", "steps", source)


class BatchJob:
    """Each run of the script appends to the file "messages", and leaves a line in "runs"."""

    def __init__(self, cluster, box, script, nodes=2, options=()):
        self.cluster, self.box, self.id = cluster, box, None
        self.options = [f"--nodes={nodes}", "--ntasks-per-node=2", *options]
        note_run = "scontrol show hostnames | xargs >>runs"
        box.write("job.sbatch", f"#!/bin/bash\n{CROWDED}\n{note_run}\n{script}\n")

    def submit(self, *options):
        streams = ["--output=printed", "--error=messages", "--open-mode=append"]
        line = [f"--chdir={self.box.dir}", *streams, *self.options, *options]
        self.id = self.cluster.submit(self.box, *line, self.box.dir / "job.sbatch")
        return self

    def run_on(self, *nodes):
        """Submits the script once more, and waits until it has resumed the job."""
        resumes = self.messages.count("ckpt: resumed ")
        self.submit(f"--nodelist={','.join(nodes)}")
        return self.await_messages("ckpt: resumed ", resumes + 1)

    def read(self, name):
        path = self.box.dir / name
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def messages(self):
        return self.read("messages")

    @property
    def runs(self):
        return [line.split() for line in self.read("runs").splitlines()]

    def has_ended(self):
        state = self.cluster.field(self.id, "JobState")
        return state in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")

    def until(self, condition, what):
        def is_met():
            if not condition() and self.has_ended() and not condition():
                pytest.fail(f"the job has ended before {what}")
            return condition()

        try:
            poll_until(is_met, what)
        except BaseException:
            print(f"Messages until {what}:\n{self.messages}")
            raise
        return self

    @property
    def output(self):
        return self.read("printed") + self.read("out")

    def reach(self, gate):
        return self.until(lambda: f"at gate {gate}\n" in self.output, f"gate {gate}")

    def open(self, *gates):
        for gate in gates:
            (self.box.dir / f"open-{gate}").mkdir(exist_ok=True)
        return self

    def await_messages(self, text, count=1):
        return self.until(lambda: self.messages.count(text) >= count, f"{count} times {text!r}")

    def signal(self, name):
        self.cluster.command("scancel", "--batch", f"--signal={name}", self.id)
        return self

    def save(self):
        saves = self.messages.count("ckpt: saved ")
        return self.signal("USR2").await_messages("ckpt: saved ", saves + 1)

    def evict(self):
        """Slurm sends SIGTERM to every process on every node, as at a preemption."""
        evictions = self.messages.count("; the job exits")
        self.cluster.command("scancel", self.id)
        self.until(self.has_ended, "its end")
        assert self.messages.count("; the job exits") == evictions + 1, self.messages
        return self

    def crash(self):
        self.cluster.kill(self.runs[-1][1], "ckpt-agent")
        return self.end(REFUSED)

    def ckpt(self, *arguments, node="ctl", status=0):
        """Runs ckpt in the job's directory, on the login host unless a node is given."""
        line = [*self.cluster.enter(NOBODY, node), "env", f"--chdir={self.box.dir}", "ckpt"]
        env = {"SLURM_CONF": self.cluster.env["SLURM_CONF"]}
        return self.box.run(*line, *arguments, env=env, user=0, status=status)

    def parts(self):
        return sorted((self.box.dir / "job.ckpt.parts").glob("[0-9]*.????????*"))

    def preempt(self):
        """A job of higher priority takes the nodes, and keeps them."""
        nodes = ",".join(self.runs[-1])
        urgent = ["--partition=high", "--exclusive", f"--nodelist={nodes}", "--output=/dev/null"]
        return self.cluster.submit(self.box, *urgent, "--chdir=/", "--wrap=sleep 1000")

    def end(self, status=0):
        self.until(self.has_ended, "its end")
        assert self.cluster.field(self.id, "ExitCode") == f"{status}:0", self.messages
        return self

    def results(self):
        """All that steps.c has produced. The ranks' lines mix in any order."""
        files = sorted(path.name for path in self.box.dir.glob("rank-*.log"))
        return {
            "output": sorted(self.output.splitlines()),
            "all.log": sorted(self.read("all.log").splitlines()),
            **{name: (self.box.dir / name).read_bytes() for name in ["table", "result", *files]},
        }

    def finish(self, expected):
        self.open(*GATES).end()
        assert self.results() == expected, self.messages
        assert {path.suffix for path in self.box.dir.glob("[!.]*.ckpt*")} <= {".displaced"}
        return self

    def files(self):
        """The job's own files, for a test that none is touched."""
        paths = [self.box.dir / name for name in ("out", "all.log", "table", "result")]
        return [(path.read_bytes(), path.stat().st_mtime_ns) for path in paths]

    def warnings(self):
        return re.findall(r"^ckpt: .*(?:warning|failed).*", self.messages, re.MULTILINE)
