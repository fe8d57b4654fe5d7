"""A Slurm of four nodes. Each host has its own name, address, process ids, /tmp and /dev/shm.

All hosts are namespaces, joined by a bridge that has no way out."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import NOBODY, lacking, require
from slurm_pool import SlurmCommands, poll_until

NODES = ("n1", "n2", "n3", "n4")
ADDRESSES = {"ctl": "192.0.2.100", **{node: f"192.0.2.{node[1]}" for node in NODES}}

CONFIGURATION = """
ClusterName=test
SlurmctldHost=ctl
SlurmUser=root
AuthInfo=cred_expire=5
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
KillWait=30
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=n[1-4] CPUs=2 CoresPerSocket=2
PartitionName=low Nodes=ALL PriorityTier=1 Default=YES
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""

# The shell stays as the host's init, and the host ends with its standard input. A user namespace
# can mount a /proc only if the host has one in which nothing is covered.
BOOT = """
set -e
hostname "$1"
for place in /run /tmp /dev/shm; do mount -t tmpfs tmpfs $place; done
chmod 755 /run
mkdir /run/munge /run/proc
mount -t proc proc /run/proc
mount -t sysfs sysfs /sys
mount --bind "$2/hosts" /etc/hosts
cat /proc/sys/kernel/random/uuid >/run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
ip link set lo up
echo booted
read -r _
ip address add "$3/24" dev eth0
ip link set eth0 up
munged --force --key-file="$2/key" --log-file=/run/munge/log --seed-file=/run/munge/seed
$4 </dev/null >>"$2/$1.log" 2>&1 &
exec 3<&0
cat <&3 &
wait $!
"""


class SlurmCluster(SlurmCommands):
    """`root` is the directory that all hosts share, and `prefix` a ckpt that is installed there."""

    def __init__(self, installed):
        if os.geteuid() != 0:
            lacking("root, to make the nodes of a cluster", allowed_in_ci=True)
        for program in ("unshare", "nsenter", "ip", "munged", "slurmctld", "slurmd"):
            require(program)
        self.root = Path(tempfile.mkdtemp(prefix="ckpt-test-", dir="/var/tmp")).resolve()
        self.root.chmod(0o755)
        self.prefix = self.root / "prefix"
        shutil.copytree(
            installed, self.prefix, symlinks=True, ignore=shutil.ignore_patterns("jobs")
        )
        self.env = {"PATH": os.environ["PATH"], "SLURM_CONF": str(self.root / "slurm.conf")}
        self.hosts = {}

    def start(self):
        (self.root / "slurm.conf").write_text(CONFIGURATION.format(root=self.root))
        (self.root / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        lines = [f"{address} {host}\n" for host, address in ADDRESSES.items()]
        (self.root / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
        (self.root / "key").touch(0o600)
        (self.root / "key").write_bytes(os.urandom(128))
        self.boot("ctl")
        self.repair()

    def init_of(self, host):
        pid = self.hosts[host].pid
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()

    def enter(self, user=None, host="ctl"):
        identity = [] if user is None else [f"--setuid={user}", f"--setgid={user}"]
        return ["nsenter", "--all", f"--target={self.init_of(host)}", *identity, "--"]

    def on(self, host, *words, user=None):
        """Runs a command on a host, and returns its output."""
        command = [*self.enter(user, host), *map(str, words)]
        return subprocess.check_output(command, env=self.env, text=True, timeout=120)

    def boot(self, host):
        namespaces = ["--net", "--mount", "--pid", "--uts", "--ipc", "--mount-proc", "--kill-child"]
        daemon = "slurmctld -D -c" if host == "ctl" else "slurmd -D"
        command = ["unshare", *namespaces, "bash", "-c", BOOT, "init", host, self.root]
        self.hosts[host] = process = subprocess.Popen(
            [*command, ADDRESSES[host], daemon],
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        if process.stdout.readline() != b"booted\n":
            lacking("the namespaces for a cluster")
        # Only the network namespace is entered, so that ip understands the node's process id.
        ip = ["nsenter", "--net", f"--target={self.init_of('ctl')}", "ip", "link", "add"]
        if host == "ctl":
            link = ["eth0", "address", "02:00:00:00:00:01", "type", "bridge"]
        else:
            link = [f"v{process.pid}", "up", "master", "eth0", "type", "veth", "peer", "eth0"]
            link += ["address", f"02:00:00:00:01:0{host[1]}", "netns", self.init_of(host)]
        subprocess.run([*ip, *link], env=self.env, check=True)
        process.stdin.write(b"\n")

    def power_off(self, host):
        """Ends all processes of the host at once."""
        process = self.hosts.pop(host)
        process.communicate()

    def repair(self):
        """Ends all jobs, boots the nodes that are off, and waits until all are idle."""
        for node in NODES:
            if node not in self.hosts:
                self.boot(node)
        self.command("scancel", "--signal=KILL", "--full", f"--user={NOBODY}")
        self.command("scancel", f"--user={NOBODY}")

        def is_idle():
            states = self.command("sinfo", "-hN", "-plow", "-o%N %T").split("\n")[:-1]
            for node, state in map(str.split, states):
                if state.startswith(("down", "drain")):
                    subprocess.run(
                        [*self.enter(), "scontrol", "update", f"NodeName={node}", "State=RESUME"],
                        env=self.env,
                        capture_output=True,
                    )
            return [line.split()[1] for line in states] == ["idle"] * len(NODES)

        poll_until(is_idle, "the nodes")
        for node in NODES:
            self.on(node, "find", "/tmp", "/dev/shm", "-mindepth", 1, "-delete")

    def nodes_of(self, job):
        return self.command("scontrol", "show", "hostnames", self.field(job, "NodeList")).split()

    def pids(self, node, name):
        """The ids, on that node, of the processes of this name."""
        found = subprocess.run(
            [*self.enter(host=node), "pgrep", "-x", name], capture_output=True, text=True
        )
        return found.stdout.split()

    def kill(self, node, name):
        self.on(node, "sh", "-c", f"kill -KILL {' '.join(self.pids(node, name))}")

    def stop(self):
        for host in list(self.hosts):
            self.power_off(host)
        shutil.rmtree(self.root, ignore_errors=True)
