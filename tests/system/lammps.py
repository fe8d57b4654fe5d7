"""An input for LAMMPS, which runs the script "gate" twice so that a test can hold it up."""

import re

MELT = """
units lj
lattice fcc 0.8442
region box block 0 8 0 8 0 8
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
fix 1 all nve
thermo 20
thermo_modify flush yes
run 100
shell mkdir first
run 200
shell sh gate first
shell mkdir second
run 200
shell sh gate second
run 100
"""


def thermo_lines(text):
    return [line for line in text.splitlines() if re.fullmatch(r"\s*\d+(\s+[-+.\de]+){5}\s*", line)]
