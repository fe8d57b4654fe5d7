"""examples/schedulers/htcondor.sub under a real HTCondor, whose sandbox moves at every eviction."""

import pwd
import shutil
import signal
from pathlib import Path

import pytest
from harness import EVICTED, NOBODY, lacking
from launching import assert_each_line_once, count_lines, install_example, install_lines
from netns import NetworkNamespace
from slurm_pool import poll_until

CONFIGURATION = """
RELEASE_DIR = {release}
LIBEXEC = $(RELEASE_DIR)/libexec/condor
LOCAL_DIR = {root}
LOG = {root}/log
LOCK = {root}/log
RUN = {root}/log
SPOOL = {root}/spool
EXECUTE = {root}/execute
SEC_PASSWORD_DIRECTORY = {root}/log
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:9618
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
USE_SHARED_PORT = false
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = {user}@*
ALLOW_DAEMON = {user}@* condor@*
ALLOW_NEGOTIATOR = $(ALLOW_DAEMON)
ALLOW_ADMINISTRATOR = $(ALLOW_DAEMON)
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
BASE_CGROUP =
CREATE_CGROUP_WITHOUT_ROOT = false
ENABLE_KERNEL_TUNING = false
DISCARD_SESSION_KEYRING_ON_STARTUP = false
ENABLE_URL_TRANSFERS = false
MOUNT_UNDER_SCRATCH =
DOCKER =
SINGULARITY =
JAVA =
STARTD_DETECT_GPUS =
RunBenchmarks = false
UPDATE_INTERVAL = 2
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
"""


class CondorPool:
    """One node, run by the sandbox's user, with one job."""

    def __init__(self, box, master):
        self.box, self.root = box, box.mkdir(box.root / "condor")
        for name in ["log", "spool", "execute"]:
            box.mkdir(self.root / name)
        release = master.resolve().parents[1]
        user = pwd.getpwuid(NOBODY).pw_name
        (self.root / "config").write_text(
            CONFIGURATION.format(release=release, root=self.root, user=user)
        )
        box.env["CONDOR_CONFIG"] = str(self.root / "config")
        box.env["PATH"] += f":{release}/bin"
        self.master = box.start(master, "-f")
        self.sandboxes = []

    def submit(self, every):
        poll_until(lambda: self.box.start("condor_q").wait() == 0, "the scheduler")
        submit_file = install_example(self.box, "htcondor.sub")
        shutil.copytree(self.box.prefix, self.box.dir / "ckpt", ignore=lambda *_: ["jobs"])
        self.box.run("condor_submit", submit_file, "-append", f"every = {every}")

    def await_new_sandbox(self):
        def new_outputs():
            outputs = [  # Newer versions keep the sandbox in a subdirectory.
                *self.root.glob("execute/*/sim.out"),
                *self.root.glob("execute/*/scratch/sim.out"),
            ]
            return [path for path in outputs if path.parent not in self.sandboxes]

        poll_until(new_outputs, "a new sandbox")
        output = new_outputs()[0]
        self.sandboxes.append(output.parent)
        count = count_lines(output)
        poll_until(lambda: count_lines(output) > count + 5, "more lines")
        return output

    def log(self):
        return (self.box.dir / "sim.log").read_text()

    def finish(self):
        (self.sandboxes[-1] / "finish").touch()
        poll_until(lambda: "Job terminated" in self.log(), "the job's end")
        assert "return value 0" in self.log()
        assert_each_line_once((self.box.dir / "sim.out").read_text())
        messages = (self.box.dir / "sim.err").read_text()
        assert "warning" not in messages
        return messages

    def stop(self):
        self.master.send_signal(signal.SIGQUIT)
        self.master.wait(60)


@pytest.fixture
def pool(box):
    master = shutil.which("condor_master") or lacking("HTCondor", allowed_in_ci=True)
    with NetworkNamespace() as network:
        condor = CondorPool(network.confine(box, NOBODY), Path(master))
        yield condor
        condor.stop()


@pytest.mark.parametrize(
    ("attribute", "value", "advice"),
    [
        ("SuccessCheckpointExitCode", "", "checkpoint_exit_code = 85"),
        ("SuccessCheckpointExitCode", "77", "checkpoint_exit_code = 85"),
        ("WhenToTransferOutput", '"ON_EXIT"', "ON_EXIT_OR_EVICT"),
        ("TransferOutput", '"out,my-i"', "transfer_output_files"),
        ("TransferCheckpoint", '"out"', "transfer_checkpoint_files"),
    ],
)
def test_a_submit_file_that_loses_images_gets_a_warning(box, attribute, value, advice):
    sound = {
        "ShouldTransferFiles": '"YES"',
        "SuccessCheckpointExitCode": "85",
        "WhenToTransferOutput": '"ON_EXIT_OR_EVICT"',
        "TransferCheckpoint": '"out, i"',
    }

    def run(attributes, *command, **options):
        ad = box.write("ad", "".join(f"{k} = {v}\n" for k, v in attributes.items() if v))
        env = {"_CONDOR_SCRATCH_DIR": str(box.dir), "_CONDOR_JOB_AD": str(ad)}
        return box.run("ckpt", "run", "--image", "i", "--fresh", *command, env=env, **options)

    assert run(sound, "true").stderr_text == ""
    # A periodic checkpoint exits only if HTCondor would then start the job again.
    status = 0 if value == "" else EVICTED
    process = run({**sound, attribute: value}, "--every", "0.02", "sleep", "1", status=status)
    assert advice in process.stderr_text


def test_vacated_twice(pool):
    pool.submit(every="1h")
    for _ in range(2):
        pool.await_new_sandbox()
        pool.box.run("condor_vacate_job", "-all")
    pool.await_new_sandbox()
    assert pool.finish().count("ckpt: resum") == 2


def test_a_periodic_checkpoint_leaves_the_node(pool):
    pool.submit(every="2s")
    pool.await_new_sandbox()
    poll_until(lambda: list(pool.root.glob("spool/**/*0/sim.ckpt")), "an image in the spool")
    pool.box.run("condor_vacate_job", "-fast", "-all")
    output = pool.await_new_sandbox()
    assert "ckpt: resum" in (output.parent / "_condor_stderr").read_text()
    pool.finish()


def test_the_script_that_try_has_printed(pool):
    box, output = pool.box, pool.box.dir / "job.sh.out"
    install_lines(box)
    # ckpt writes for the first scheduler that it finds, and this host may have Slurm too.
    only = box.mkdir(box.root / "only-condor")
    (only / "condor_submit").symlink_to(shutil.which("condor_submit"))
    trial = box.run(box.prefix / "bin/ckpt", "try", "--for=1s", "./sim", env={"PATH": str(only)})
    advice, script = trial.stdout_text.split("\n\n#!")
    box.write("job.sh", "#!" + script)
    poll_until(lambda: box.start("condor_q").wait() == 0, "the scheduler")
    box.run("sh", "-c", advice.splitlines()[-1])
    poll_until(lambda: count_lines(output), "the job's start")
    box.run("condor_vacate_job", "-all")
    poll_until(lambda: "resumed" in (box.dir / "job.sh.err").read_text(), "the restart")
    box.write("finish", "")
    poll_until(lambda: "1 finished" in box.run("ckpt", "status").stdout_text, "the job's end")
    assert_each_line_once(output.read_text())
