"""The PBS script and hooks, called as Torque and OpenPBS document. No real server takes part."""

import os
import pwd
import shutil
import signal

import pytest
from harness import AS_USER, EVICTED, REFUSED, require
from launching import (
    SCHEDULER_EXAMPLES,
    assert_each_line_once,
    await_more_lines,
    files_in,
    install_example,
    install_lines,
)

JOB_ID = "12.server"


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
    assert (box.dir / "submitted").read_text() == "pbs.sh\n"
    assert_each_line_once((box.dir / "sim.out").read_text())


def test_a_deleted_job_is_saved_and_stays_deleted(box):
    script = start_script(box, "1h")
    await_more_lines(box.dir / "sim.out", script)
    os.killpg(script.pid, signal.SIGTERM)
    script.expect(EVICTED)
    assert not (box.dir / "submitted").exists()
    assert len(list(box.dir.glob("*.ckpt"))) == 1


@pytest.mark.parametrize("server", ["Torque", "OpenPBS"])
def test_hooks(box, server):
    require("pgrep")
    hooks = shutil.copytree(SCHEDULER_EXAMPLES / "pbs-hooks", box.root / "hooks")
    box.env["CKPT_SPOOL"] = str(box.mkdir("spool"))
    as_server = {"user": 0, "group": 0} if AS_USER else {}
    user = pwd.getpwuid(AS_USER.get("user", os.getuid()))
    directory = box.root / f"{JOB_ID}.CK"
    # Torque names the user and starts the job through the hook. In OpenPBS the job's script does.
    torque = server == "Torque"
    where = [JOB_ID, user.pw_name if torque else user.pw_uid, user.pw_gid, directory, "image"]
    line = [hooks / "run", install_lines(box)]
    job = box.start(
        *(line if torque else ["sh", "-c", '"$@"; exit $?', "sh", *line]), env={"PBS_JOBID": JOB_ID}
    )

    printed = ""
    for restarts in range(2):
        for signal_number in (0, 15):
            await_more_lines(job.stdout_path, job)
            box.run(hooks / "checkpoint", job.pid, *where, signal_number, 1, **as_server)
            # A restart keeps a journal beside the image that it has resumed.
            assert files_in(directory) == [".image.journal"] * restarts + ["image"]
        printed += job.expect(EVICTED).stdout_text
        assert files_in(box.dir / "spool") == []
        job = box.start(hooks / "restart", job.pid, *where, cwd="/", **as_server)
    box.write("finish", "")
    assert_each_line_once(printed + job.expect(0).stdout_text)
    box.run(hooks / "checkpoint", job.pid, *where, 0, 1, status=REFUSED, **as_server)
