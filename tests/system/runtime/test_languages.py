"""The examples, Fortran and Condor's library, built as a user would build them."""

import pytest
from harness import EVICTED, REFUSED, SOURCE, require


def compile_job(box, compiler, name, source, *flags):
    box.write(name, source)
    box.run("ckpt", "compile", require(compiler), *flags, name, "-o", "job")


@pytest.mark.parametrize(
    ("compiler", "path", "first_status", "answer"),
    [
        ("cc", "c/primes.c", EVICTED, "78498 primes below 1000000"),
        ("c++", "cpp/collatz.cc", 0, "837799 starts a chain of 525"),
        ("gfortran", "fortran/heat.f90", EVICTED, "the middle is at 50.000"),
    ],
)
def test_example(box, compiler, path, first_status, answer):
    example = SOURCE / "examples" / path
    compile_job(box, compiler, example.name, example.read_text())
    box.run("./job", status=first_status)
    assert box.run("./job", "-_restart", "job.ckpt").stdout_text == f"{answer}; restarts: 1\n"


def link_plainly(box, name, source, *flags):
    box.write(name, source)
    lib = box.prefix / "lib"
    paths = [f"-I{box.prefix}/include", f"-L{lib}", f"-Wl,-rpath,{lib}"]
    box.run(require("gfortran"), *paths, *flags, name, "-lckpt", "-o", "job")


@pytest.mark.parametrize("flags", [[], ["-ff2c"]])
def test_fortran_77_needs_no_module(box, flags):
    source = """
      PROGRAM OLD
      PRINT '(A)', 'first'
      CALL FLUSH(6)
      CALL CKPT()
      PRINT '(A)', 'second'
      CALL FLUSH(6)
      CALL CKPT_AND_EXIT()
      PRINT '(A,I1)', 'arguments ', IARGC()
      END
"""
    link_plainly(box, "old.f", source, *flags)
    assert box.run("./job", "-_ckpt", "old.ckpt", status=EVICTED).stdout_text == "first\nsecond\n"
    assert box.run("./job", "-_restart", "old.ckpt").stdout_text == "arguments 0\n"


@pytest.mark.parametrize("flags", [["-std=f2018"], ["-fdefault-integer-8"]])
def test_fortran_module(box, flags):
    source = """
program new
  use ckpt_module
  character(len=300) :: path = 'missing/new.ckpt', reason
  integer :: status
  call ckpt_set_image(path)
  call ckpt(status)
  call ckpt_last_error(reason)
  if (index(reason, 'missing') == 0) error stop 1
  path = 'new.ckpt'
  call ckpt_set_image(path, status)
  if (status /= 0) error stop 2
  call ckpt_disable()
  call ckpt_enable()
  call ckpt()
  call ckpt(status)
  if (status /= CKPT_SAVED) error stop 3
  call ckpt_and_exit(status)
  if (status /= CKPT_RESUMED) error stop 4
  call ckpt_and_exit()
  print '(i0)', ckpt_restart_count()
end program
"""
    link_plainly(box, "new.f90", source, *flags)
    box.run("./job", status=EVICTED)
    box.run("./job", "-_restart", "new.ckpt", status=EVICTED)
    assert box.run("./job", "-_restart", "new.ckpt").stdout_text == "2\n"


# As old sources did, this declares the functions itself.
CONDOR_JOB = r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
extern void ckpt_and_exit(), restart(), _condor_ckpt_disable(), _condor_ckpt_enable();
extern void init_image_with_file_name(char*), init_image_with_file_descriptor(int);
extern int condor_compress_ckpt, _condor_warning_config();
static char filler[8 << 20];
int main(int argc, char** argv) {
  int resume = !strcmp(argv[1], "resume"), fd = -1;
  if (!strcmp(argv[2], "name")) init_image_with_file_name("old image");
  if (!strcmp(argv[2], "fd")) fd = open("old image", resume ? O_RDONLY : O_WRONLY | O_CREAT, 0644);
  if (!strcmp(argv[2], "stdin")) fd = 0;
  if (fd >= 0) init_image_with_file_descriptor(fd);
  if (chdir("/") != 0 || (fd == 0 && chdir(getenv("HOME")) != 0)) return 1;
  if (resume) restart();
  if (argc > 3) condor_compress_ckpt = atoi(argv[3]);
  for (int i = 0; i < sizeof filler; i += 16) sprintf(filler + i, "xxxxx%d", i);
  _condor_warning_config("READWRITE", "ONCE");
  _condor_ckpt_disable();
  _condor_ckpt_enable();
  ckpt_and_exit();
  printf("%s %c\n", argv[1], filler[argc]);
  return 0;
}
"""


@pytest.mark.parametrize("way", ["name", "fd", "default"])
def test_condor_restart(box, way):
    compile_job(box, "cc", "old.c", CONDOR_JOB, "-std=gnu17")
    refused = box.run("./job", "resume", way, status=REFUSED)
    assert refused.stdout_text == ""
    assert "ckpt: " in refused.stderr_text
    box.run("./job", "begin", way, status=EVICTED)
    assert (box.dir / ("job.ckpt" if way == "default" else "old image")).stat().st_size > 0
    for _ in range(2):
        assert box.run("./job", "resume", way).stdout_text == "begin x\n"


def test_condor_restart_from_a_pipe(box):
    compile_job(box, "cc", "old.c", CONDOR_JOB, "-std=gnu17")
    box.run("./job", "begin", "name", status=EVICTED)
    assert box.run("sh", "-c", "cat 'old image' | ./job resume stdin").stdout_text == "begin x\n"
    box.run("sh", "-c", "echo junk | ./job resume stdin", status=REFUSED)
    assert len(list((box.root / "home").glob("[!.]*"))) == 1


def test_condor_compression(box):
    compile_job(box, "cc", "old.c", CONDOR_JOB, "-std=gnu17")
    sizes = []
    for setting in "01":
        box.run("./job", "begin", "name", setting, status=EVICTED, env={"CKPT_COMPRESSION": "none"})
        sizes.append((box.dir / "old image").stat().st_size)
    assert sizes[0] > sizes[1] + (7 << 20)


def test_condor_from_fortran(box):
    source = """
      CALL INIT_IMAGE_WITH_FILE_NAME('fortran.ckpt   ')
      N = IARGC()
      IF (N .GT. 0) CALL RESTART()
      CALL CKPT_AND_EXIT()
      PRINT '(I1)', N
      END
"""
    compile_job(box, "gfortran", "old.f", source)
    box.run("./job", status=EVICTED)
    assert (box.dir / "fortran.ckpt").exists()
    assert box.run("./job", "resume").stdout_text == "0\n"


def test_program_keeps_its_own_restart(box):
    source = """
    void init_image_with_file_name(const char*);
    int restart(void) { return 7; }
    int main(void) { init_image_with_file_name("x"); return restart(); }
    """
    compile_job(box, "cc", "own.c", source)
    box.run("./job", status=7)


def test_condor_header_is_strict_c_and_cxx(box):
    box.write("header.c", "#include <ckpt/condor.h>\nint main(void) { restart(); return 0; }\n")
    for compiler, standard in (("cc", "c89"), ("c++", "c++98")):
        flags = [f"-std={standard}", "-pedantic", "-Wall", "-Werror"]
        box.run("ckpt", "compile", require(compiler), *flags, "header.c", "-o", "job")
