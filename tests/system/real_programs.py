"""Real programs that work through files. Each is a script that stops at two gates."""

from harness import PYTHON, require, require_module

MAKEFILE = """\
all: total numeric.sum
total: words.sum numeric.sum ; cat $^ >>$@ && rm words && gate 2
%.sum: % ; cksum <$< >$@
words: ; { seq 150000; gate 1; } | sort -S 256K >$@
numeric: ; { seq 150000 -1 1; gate 1; } | sort -n -S 256K >$@.part && mv $@.part $@
"""

HDF5 = """\
import csv, os, h5py, numpy
with h5py.File("run.h5", "w") as file:
    frames = file.create_dataset("frames", (0, 1 << 18), "f8",
                                 maxshape=(None, 1 << 18), track_times=False)
    for step in range(14):
        frames.resize(len(frames) + 1, axis=0)
        frames[-1] = numpy.arange(1 << 18) * step
        file.attrs["steps"] = file.attrs.get("steps", 0) + 1
        file.flush()
        with open("metrics.csv", "a", newline="") as rows:
            csv.writer(rows).writerow([step, frames[0:].sum()])
        if step in (9, 12):
            os.system(f"gate {1 if step == 9 else 2}")
"""

JOBLIB = """\
import os, joblib, numpy
def part(data, index):
    with open(f"part{index}", "a") as file:
        print(data[index::8].sum(), file=file)
    return data[index]
data = numpy.arange(400_000.0)  # Large enough to reach the workers as a file in /dev/shm.
with joblib.Parallel(2) as parallel:
    for turn in range(3):
        joblib.dump(parallel(joblib.delayed(part)(data, i) for i in range(8)), f"turn{turn}")
        if turn < 2:
            os.system(f"gate {turn + 1}")
"""

R = """\
kept <- tempfile(); writeLines(as.character(1:1000), kept)
system("gate 1")
cat("more\\n", file = kept, append = TRUE)
second <- tempfile(); file.copy(kept, second); unlink(kept)
cat(length(readLines(second)), "\\n", file = "counts", append = TRUE)
system("gate 2")
file.copy(second, "result"); writeLines("late", tempfile())
"""

SQL = """\
create table t(id integer primary key, value);
insert into t select value, printf('%.900c', 'x') from generate_series(1, 20000);
.shell gate 1
update t set value = value || 'y' where id % 500 = 0;
begin; delete from t where id % 3 = 0;
.shell gate 2
commit; insert into t select max(id) + 1, count(*) from t;
"""

FORTRAN = """\
program steps
  integer :: step, unit
  do step = 1, 9
    open (newunit=unit, file='energy.dat', position='append')
    write (unit, *) step, sqrt(real(step))
    close (unit)
    open (newunit=unit, file='state.bin', form='unformatted', status='replace')
    write (unit) step
    close (unit)
    if (step == 3) call execute_command_line('gate 1')
    if (step == 6) call execute_command_line('gate 2')
  end do
end program
"""

LAMMPS = """\
lattice fcc 0.8442
region box block 0 4 0 4 0 4
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
fix 2 all print 10 "$(step) $(temp)" append temperature.txt screen no
dump 1 all atom 20 atoms.dump
dump_modify 1 append yes
run 50
shell gate 1
run 50
print "$(pe)" append energy.txt
shell gate 2
run 50
"""

# The programs that each needs, its inputs and its script.
PROGRAMS = {
    "make": (["make"], {"Makefile": MAKEFILE}, "make -s -j2"),
    "h5py": ([], {"job.py": HDF5}, f"{PYTHON} job.py"),
    "joblib": ([], {"job.py": JOBLIB}, f"{PYTHON} job.py"),
    "R": (["Rscript"], {"job.R": R}, "Rscript job.R"),
    "sqlite": (["sqlite3"], {"job.sql": SQL}, "sqlite3 -bail data.db <job.sql"),
    "gfortran": (["gfortran"], {"job.f90": FORTRAN}, "gfortran job.f90 -o job; ./job"),
    "lammps": (["lmp"], {"in.lj": LAMMPS}, "lmp -in in.lj -log none -screen none"),
}


def set_up(box, name):
    """Writes the inputs, and returns the script."""
    needed, inputs, script = PROGRAMS[name]
    for program in needed:
        require(program)
    if name in ("h5py", "joblib"):
        require_module(box, name)
    for file, text in inputs.items():
        box.write(file, text)
    return script
