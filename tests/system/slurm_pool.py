"""A Slurm of one node, in a network namespace that has only loopback."""

import os
import socket
import subprocess
import time

import pytest
from harness import NOBODY, require

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={root}/munge/socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
KillWait=20
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=350
NodeName=n2 NodeHostname=absent NodeAddr=127.0.0.2 CPUs=1 State=DOWN
PartitionName=calm Nodes=n1,n2 PriorityTier=1 PreemptMode=OFF Default=YES
PartitionName=low Nodes=n1 PriorityTier=1
PartitionName=doomed Nodes=n1 PriorityTier=1 PreemptMode=CANCEL
PartitionName=grace Nodes=n1 PriorityTier=1 GraceTime=120
PartitionName=doomed_grace Nodes=n1 PriorityTier=1 PreemptMode=CANCEL GraceTime=120
PartitionName=high Nodes=n1 PriorityTier=2 PreemptMode=OFF
"""


def poll_until(condition, what, patience=100):
    """For conditions that cost a command each to test."""
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            pytest.fail(f"timed out waiting for {what}")
        time.sleep(0.3)


class SlurmCommands:
    """A subclass has `env`, and enter() for the words that lead to its controller's host."""

    def command(self, *words):
        """Runs one of Slurm's commands as the administrator."""
        command = [*self.enter(), *words]
        return subprocess.check_output(command, env=self.env, text=True, timeout=60)

    def submit(self, box, *arguments):
        """Submits as the sandbox's user, and returns the job's id."""
        line = [*self.enter(NOBODY), "sbatch", "--parsable", *arguments]
        env = {"SLURM_CONF": self.env["SLURM_CONF"]}
        return box.run(*line, env=env, user=0).stdout_text.strip()

    def field(self, job, name):
        words = self.command("scontrol", "show", "job", job).split()
        return next(word.partition("=")[2] for word in words if word.startswith(f"{name}="))

    def await_state(self, job, state):
        poll_until(lambda: self.field(job, "JobState") == state, f"job {job} to be {state}")


class SlurmPool(SlurmCommands):
    def __init__(self, root, network):
        self.root, self.network, self.daemons = root, network, []
        self.programs = {name: require(name) for name in ["munged", "slurmctld", "slurmd"]}
        self.env = {
            "PATH": os.environ["PATH"],
            "SLURM_CONF": str(root / "slurm.conf"),
            "SLURM_TIME_FORMAT": "%s",
        }

    def start(self):
        for name in ["munge", "state", "spool"]:
            (self.root / name).mkdir()
        host = socket.gethostname().split(".")[0]
        (self.root / "slurm.conf").write_text(CONFIGURATION.format(root=self.root, host=host))
        munge = self.root / "munge"
        (munge / "key").touch(0o600)
        (munge / "key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={munge}/{kind}" for kind in ["key", "pid", "seed"]]
        self.start_daemon("munged", "--foreground", f"--socket={munge}/socket", *files)
        poll_until((munge / "socket").exists, "munged")
        self.start_daemon("slurmctld", "-D", "-c")
        self.start_daemon("slurmd", "-D", "-N", "n1")
        poll_until(lambda: self.command("sinfo", "-ho%t", "-nn1").strip() == "idle", "the node")

    def start_daemon(self, name, *arguments):
        with open(self.root / f"{name}.log", "w") as log:
            command = [*self.network.enter(), self.programs[name], *arguments]
            self.daemons.append(subprocess.Popen(command, env=self.env, stdout=log, stderr=log))

    def enter(self, user=None):
        return self.network.enter(user)

    def year(self):
        """The first part of Slurm's version."""
        return int(self.command(self.programs["slurmd"], "-V").split()[1].split(".")[0])

    def stop(self):
        try:
            if len(self.daemons) == len(self.programs):
                self.command("scancel", f"--user={NOBODY}")
                poll_until(lambda: not self.command("squeue", "-h"), "the last job's end", 30)
        finally:
            for daemon in reversed(self.daemons):
                daemon.terminate()
                daemon.wait()
