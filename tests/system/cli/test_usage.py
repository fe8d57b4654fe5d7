"""What the command says to a wrong line, and which programs `ckpt run` refuses."""

import re
import shutil

import pytest
from harness import REFUSED, require
from launching import files_in
from static_programs import NO_PTRACE

SUBCOMMANDS = ["run", "restart", "save", "inspect", "verify", "diff", "core", "compile", "doctor"]
SUBCOMMANDS += ["try", "status", "clean"]


def test_help_and_version(box):
    assert re.fullmatch(r"ckpt \d+\.\d+\.\d+\n", box.run("ckpt", "--version").stdout_text)
    overview = box.run("ckpt", "--help").stdout_text
    for name in SUBCOMMANDS:
        assert f"\n  {name} " in overview
        assert f"ckpt {name}" in box.run("ckpt", name, "--help").stdout_text.split("Examples:")[1]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "give a command"),
        ("frobnicate", "'frobnicate' is not a command"),
        ("run", "PROGRAM is required"),
        ("run --every 5 --", "PROGRAM is required"),
        ("run --every -- true", "--every"),
        ("run --evry 5 -- true", "--evry"),
        ("run --every soon -- true", "1h30m"),
        ("run --every 0 -- true", "never"),
        ("run --stop-after=-5 -- true", "01:30:00"),
        ("run --evict-on TREM -- true", "TERM,USR1"),
        ("run --evict-on KILL -- true", "cannot be caught"),
        ("run --evict-on USR2 --save-on 12 -- true", "SIGUSR2 is in both"),
        ("run --exit-code 256 -- true", "0 to 255"),
        ("run --compression 20 -- true", "1 to 19"),
        ("run --keep 0 -- true", "1 to 100"),
        ("try", "PROGRAM is required"),
        ("try --for soon -- true", "30s"),
        ("try --every soon -- true", "1h30m"),
        ("status none", "'none'"),
        ("clean none", "'none'"),
        ("run --cpu v9 -- true", "x86-64-v3"),
        ("run --ids old -- true", "keep"),
        ("run --allow all -- true", "owner"),
        ("run --log loud -- true", "debug"),
        ("run --image /tmp -- true", "directory"),
        ("run --image none/job.ckpt -- true", "No such file"),
        ("run --image /usr/job.ckpt -- true", "cannot write the image"),
        ("run --stdout none/log -- true", "none/log"),
        ("restart", "IMAGE is required"),
        ("restart a b", "not expected"),
        ("restart none.ckpt", "none.ckpt"),
        ("save", "PID is required"),
        ("save abc", "not a process id"),
        ("save 0", "not a process id"),
        ("save 2147483647", "no process"),
        ("compile", "CC is required"),
    ],
)
def test_wrong_line(box, line, said):
    process = box.run("ckpt", *line.split(), status=REFUSED)
    assert process.stderr_text.startswith("ckpt: ")
    assert said in process.stderr_text
    assert files_in(box.dir) == []


def test_wrong_variable_is_named(box):
    process = box.run("ckpt", "run", "true", env={"CKPT_STOP_AFTER": "x"}, status=REFUSED)
    assert "CKPT_STOP_AFTER" in process.stderr_text


@pytest.mark.parametrize("before", [[], ["--"], ["--log", "quiet"], ["--own=a,b", "--own", "[c]"]])
def test_the_jobs_arguments_are_its_own(box, before):
    words = ["--help", "--", "--every", "", "a b", "[x,y]"]
    process = box.run("ckpt", "run", *before, "printf", "%s\\n", *words)
    assert process.stdout_text.splitlines() == words


@pytest.mark.parametrize(
    ("content", "mode", "status"),
    [
        ("#!/bin/sh\nexit 3\n", 0o755, 3),
        ("#!/usr/bin/env sh\nexit 3\n", 0o755, 3),
        ("exit 3\n", 0o755, 3),
        ("exit 3\n", 0o644, 126),
        ("\0\0\0", 0o755, 126),
        ("\x7fELF", 0o755, 126),
        ("#!./job\n", 0o755, 126),
        ("#!/no/such/shell\n", 0o755, 127),
    ],
)
def test_exit_status_for_a_file(box, content, mode, status):
    box.write("job", content, mode)
    box.run("ckpt", "run", "./job", status=status)
    assert files_in(box.dir) == ["job"]


def test_missing_program(box):
    box.write("job", "exit 3\n", 0o755)
    assert "'./job'" in box.run("ckpt", "run", "job", status=127).stderr_text
    box.run("ckpt", "run", "./none", status=127)
    box.run("ckpt", "run", "/usr", status=126)


def make_unprotectable(box, kind):
    if kind == "set-uid":
        shutil.copy("/bin/true", box.dir / "program")
        box.give(box.dir / "program").chmod(0o4755)
        return
    box.write("program.c", "void _start(void) { __builtin_trap(); }\n")
    flag = "-m32" if kind == "32-bit" else "-static-pie"
    box.run(require("cc"), flag, "-nostdlib", "-o", "program", "program.c")


@pytest.mark.parametrize("kind", ["static", "32-bit", "set-uid"])
def test_program_that_cannot_be_protected(box, kind):
    make_unprotectable(box, kind)
    box.write("script", f"#!{box.dir}/program\n", 0o755)
    box.write("through-env", "#!/usr/bin/env ./program\n", 0o755)
    for name in ["./program", "./script", "./through-env"]:
        message = box.run("ckpt", "run", name, status=REFUSED, env=NO_PTRACE).stderr_text
        assert kind in message
        assert "/program'" in message
