"""The kernel reports a failed write only once. If a checkpoint is what it reports it to, the job
must still learn of it, and no later image may count on the lost data."""

import os
import subprocess

import pytest
from gated import GatedJob
from harness import NOBODY, REFUSED, SOURCE, lacking, require, wait_until

# The gate is a line on stderr and a look at a file. Starting a program would flush the output.
WAIT = """import sys, time
def wait(gate):
    print("at gate", gate, file=sys.stderr, flush=True)
    while not os.path.exists(f"{os.environ['PATH'].split(':')[0]}/{gate}.open"): time.sleep(0.005)
"""
BY_DESCRIPTOR = """fd = os.open("disk/out", os.O_WRONLY)
wait(1); os.write(fd, b"result"); wait(2)
try: os.close(fd)
except OSError: sys.exit(9)"""
BY_STDIO = """import ctypes
libc = ctypes.CDLL(None); libc.fopen.restype = ctypes.c_void_p
stream = ctypes.c_void_p(libc.fopen(b"disk/out", b"r+"))
wait(1); libc.fputs(b"result", stream); libc.fflush(stream); wait(2)
sys.exit(9 if libc.fclose(stream) != 0 else 0)"""


@pytest.fixture
def server(box):
    if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
        lacking("root and /dev/fuse, to mount a file system", allowed_in_ci=True)
    flags = subprocess.run(["pkg-config", "--cflags", "--libs", "fuse3"], capture_output=True)
    if flags.returncode != 0:
        lacking("libfuse3-dev")
    program = box.root / "quota"
    source = SOURCE / "tests/jobs/fuse/quota.c"
    subprocess.run([require("cc"), source, "-o", program, *flags.stdout.split()], check=True)
    line = ["unshare", "--mount", program, box.mkdir("disk"), box.root / "full"]
    process = box.start(*line, user=0, group=0)
    wait_until(
        lambda: os.path.exists(f"/proc/{process.pid}/root{box.dir}/disk/out"), "the mount", process
    )
    return process


@pytest.mark.parametrize("journal", [True, False], ids=["journal", "no journal"])
@pytest.mark.parametrize("script", [BY_DESCRIPTOR, BY_STDIO], ids=["close", "fclose"])
def test_the_job_gets_the_error_that_a_save_has_met(box, server, script, journal):
    box.env["CKPT_NO_JOURNAL"] = str(int(not journal))
    job = GatedJob.python(box, WAIT + script)
    user = [f"--setuid={NOBODY}", f"--setgid={NOBODY}"]
    job.launcher = ["nsenter", "--mount", "--target", server.pid, f"--wdns={box.dir}", *user]
    job.start(user=0, group=0).reach(1).save()
    image = (box.dir / "job.ckpt").read_bytes()
    (box.root / "full").touch()
    job.open(1).reach(2)
    for _ in range(2):
        refusal = box.run("ckpt", "save", job.process.pid, status=REFUSED)
        assert "/disk/out' is lost" in refusal.stderr_text
        (box.root / "full").unlink(missing_ok=True)
    job.open(2).process.expect(9)
    assert (box.dir / "job.ckpt").read_bytes() == image

    job.finish(user=0, group=0)
    with open(f"/proc/{server.pid}/root{box.dir}/disk/out") as out:
        assert out.read() == "result"


def test_an_error_in_the_sync_of_a_whole_file_system_is_remembered(box):
    script = "files = [open(f'{n}', 'w') for n in range(100)]\nwait(1)"
    job = GatedJob.python(box, WAIT + script).start().reach(1)
    inject = ["--trace=syncfs", "--inject=syncfs:error=EIO"]
    tracer = box.start(require("strace"), "-f", *inject, "-p", job.leader())
    wait_until(lambda: "attached" in tracer.stderr_text, "strace", tracer)
    assert "is lost" in box.run("ckpt", "save", job.process.pid, status=REFUSED).stderr_text
    tracer.terminate()
    tracer.wait()
    assert "is lost" in box.run("ckpt", "save", job.process.pid, status=REFUSED).stderr_text
    job.open(1).process.expect(0)
