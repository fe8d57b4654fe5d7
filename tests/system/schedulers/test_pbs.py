"""The PBS script and hooks, called as Torque and OpenPBS call them. No real server takes part."""

import os
import pwd
import signal
from pathlib import Path

import pytest
from harness import AS_USER, EVICTED, REFUSED, lacking, require
from launching import (
    assert_each_line_once,
    await_more_lines,
    files_in,
    install_example,
    install_lines,
)
from pbs_pool import install_hooks

JOB_ID = "12.server"
AS_SERVER = {"user": 0, "group": 0} if AS_USER else {}


def start_script(box, run_for):
    install_example(box, "pbs.sh")
    box.write("qsub", '#!/bin/sh\necho "$@" >> submitted\n', 0o755)
    path = f"{box.dir}:{box.env['PATH']}"
    env = {"PBS_O_WORKDIR": str(box.dir), "PBS_JOBID": JOB_ID, "RUN_FOR": run_for, "PATH": path}
    return box.start(box.dir / "pbs.sh", cwd="/", env=env)


def test_the_script_submits_its_successor_until_it_is_done(box):
    start_script(box, "0.2").expect(0)
    box.write("finish", "")
    start_script(box, "1h").expect(0)
    assert (box.dir / "submitted").read_text() == "-v RUN_FOR=0.2 pbs.sh\n"
    assert_each_line_once((box.dir / "sim.out").read_text())


def test_a_deleted_job_is_saved_and_stays_deleted(box):
    script = start_script(box, "1h")
    await_more_lines(box.dir / "sim.out", script)
    os.killpg(script.pid, signal.SIGTERM)
    script.expect(EVICTED)
    assert not (box.dir / "submitted").exists()
    assert len(list(box.dir.glob("*.ckpt"))) == 1


class Node:
    """Calls the hooks as one of the servers would, for a job that prints lines."""

    def __init__(self, box, server):
        require("pgrep")
        self.box, self.spool = box, box.root / "spool"
        self.hooks = install_hooks(box.root / "hooks", box.ckpt, self.spool)
        user = pwd.getpwuid(AS_USER.get("user", os.getuid()))
        self.directory = box.root / f"{JOB_ID}.CK"
        self.directory.mkdir(0o700)
        if server == "Torque":
            box.give(self.directory)
            self.mode, self.where = [], [user.pw_name, user.pw_gid, self.directory, "saved"]
        else:
            self.mode = ["--openpbs"]
            self.where = [user.pw_uid, user.pw_gid, self.directory / "saved"]

    def start(self):
        line = [self.hooks / "run", install_lines(self.box)]
        self.job = self.box.start(*line, env={"PBS_JOBID": JOB_ID})
        self.output = self.job.stdout_path
        self.box.give(self.output)
        self.box.give(self.job.stderr_path)
        return self.job

    def await_progress(self):
        await_more_lines(self.output, self.job)

    def hook_line(self, name):
        return [self.hooks / name, *self.mode, self.job.pid, JOB_ID, *self.where]

    def checkpoint(self, signal_number, **options):
        return self.box.run(*self.hook_line("checkpoint"), signal_number, **AS_SERVER, **options)

    def hold(self):
        self.await_progress()
        self.checkpoint(15)
        self.job.expect(EVICTED)

    def restart(self, **options):
        self.job = self.box.start(*self.hook_line("restart"), **AS_SERVER, **options)
        return self.job

    def finish(self):
        self.box.write("finish", "")
        self.job.expect(0)
        assert_each_line_once(self.output.read_text())
        assert files_in(self.spool) == []


@pytest.fixture(params=["Torque", "OpenPBS"])
def node(request, box):
    return Node(box, request.param)


def roots_file(box):
    if not AS_USER:
        lacking("root, to call the hooks as a server does", allowed_in_ci=True)
    path = box.root / "roots"
    path.touch(0o600)
    path.write_text("only for root")
    return path


def test_hooks(node):
    node.start()
    for _ in range(2):
        node.await_progress()
        node.checkpoint(0)
        node.hold()
        assert files_in(node.directory) == ["saved"]
        assert files_in(node.spool) == []
        node.restart()
    node.finish()
    node.checkpoint(0, status=REFUSED)
    assert files_in(node.spool) == []


def test_output_that_torque_has_deleted_comes_back(box):
    node = Node(box, "Torque")
    node.start()
    node.hold()
    node.output.unlink()
    node.restart()
    node.await_progress()
    node.finish()


def test_a_job_runs_on_if_its_checkpoint_cannot_be_written(node):
    node.start()
    node.await_progress()
    node.directory.rmdir()
    node.checkpoint(15, status=1)
    node.await_progress()
    node.finish()


def test_a_resumed_job_gets_nothing_of_the_servers(node, box):
    node.start()
    node.hold()
    with open(roots_file(box)) as file:
        job = node.restart(stdin=file, pass_fds=[file.fileno()], env={"OF_THE_SERVER": "1"})
    node.await_progress()
    process = Path(f"/proc/{job.pid}")
    assert file.name not in [os.readlink(path) for path in (process / "fd").iterdir()]
    assert b"OF_THE_SERVER" not in (process / "environ").read_bytes()
    node.finish()
    assert job.stdout_text + job.stderr_text == ""


def test_root_follows_no_link_in_torques_directory(box):
    node, target = Node(box, "Torque"), roots_file(box)
    node.start()
    node.await_progress()
    (node.directory / "saved.new").symlink_to(target)
    node.checkpoint(15, status=1)
    (node.directory / "saved").symlink_to(target)
    node.hold()
    assert (target.read_text(), target.stat().st_uid) == ("only for root", 0)


def test_root_follows_no_link_to_the_output(node, box):
    target = roots_file(box)
    node.start()
    node.await_progress()
    link = node.spool / JOB_ID / "stdout"
    link.unlink()
    link.symlink_to(target)
    node.checkpoint(15, status=0 if node.mode else 1)
    if node.mode:
        node.restart().expect(1)
    assert target.read_text() == "only for root"
    assert not any(b"only for root" in path.read_bytes() for path in node.directory.iterdir())


def test_a_link_in_place_of_the_jobs_directory_is_refused(node, box):
    (node.spool / JOB_ID).symlink_to(box.dir)
    assert "is not a directory of this user's" in node.start().expect(REFUSED).stderr_text
