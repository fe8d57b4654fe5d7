"""`ckpt compile` makes programs that need nothing but their image."""

import pytest
from harness import EVICTED, REFUSED, require
from launching import LINES, assert_each_line_once, await_more_lines

C_SOURCE = """#include <ckpt.h>
#include <stdio.h>
int main(void) { puts("before"); fflush(stdout); printf("after %d\\n", ckpt_and_exit()); }
"""
FORTRAN_SOURCE = """use ckpt_module
integer :: status
print '(a)', 'before'
flush (6)
call ckpt_and_exit(status)
print '(a,i0)', 'after ', status
end
"""


def check_resumes(box):
    assert "libckpt" not in box.run("ldd", "job").stdout_text
    assert box.run("./job", status=EVICTED).stdout_text == "before\n"
    assert box.run("./job", "-_restart", "job.ckpt").stdout_text == "after 1\n"


@pytest.mark.parametrize(
    "line", ["cc job.c", "c++ -x c++ job.c", "cc job.c -lckpt", "gfortran job.f90"]
)
def test_one_line(box, line):
    require(line.split()[0])
    box.write("job.c", C_SOURCE)
    box.write("job.f90", FORTRAN_SOURCE)
    assert box.run("ckpt", "compile", *line.split(), "-o", "job").stderr_text == ""
    check_resumes(box)


def test_as_a_makefiles_compiler(box):
    box.write("job.c", C_SOURCE)
    for line in ["--version", "-v", "-c job.c", "-E job.c", "-shared -fPIC job.c", "job.o -o job"]:
        assert "warning" not in box.run("ckpt", "compile", "cc", *line.split()).stderr_text
    check_resumes(box)


@pytest.mark.parametrize("flags", ["-lc", "-O2 -flto -Wl,--gc-sections,--as-needed"])
def test_a_program_that_calls_nothing_gets_the_runtime(box, flags):
    box.run(
        "ckpt", "compile", "cc", box.write("job.c", LINES.read_text()), *flags.split(), "-o", "job"
    )
    process = box.start("./job")
    await_more_lines(process.stdout_path, process)
    printed = box.evict(process).stdout_text
    printed += box.evict(box.start("./job", "-_restart", "job.ckpt")).stdout_text
    box.write("finish", "")
    assert_each_line_once(
        printed + box.run("ckpt", "run", "--image", "job.ckpt", "./job").stdout_text
    )


def test_failures(box):
    box.write("job.c", C_SOURCE)
    refused = box.run("ckpt", "compile", "cc", "-static", "job.c", status=REFUSED)
    assert "leave out -static" in refused.stderr_text
    assert "CC=" in box.run("ckpt", "compile", "make", "job", status=REFUSED).stderr_text
    box.run("ckpt", "compile", "cc", "none.c", status=1)
    box.run("ckpt", "compile", "no-such-compiler", "job.c", status=127)
