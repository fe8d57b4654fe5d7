#!/bin/bash
# For Torque and OpenPBS: qsub pbs.sh
# They allow only seconds between TERM and KILL, so the job stops itself before its time is up and
# submits its own successor.
#PBS -l walltime=4:00:00
#PBS -r y

cd "$PBS_O_WORKDIR" || exit
# The shell must outlive a save, and a job that was deleted must not come back.
trap 'signalled=yes' TERM

run_for=${RUN_FOR:-3h50m}
ckpt run --every 10m --stop-after "$run_for" --stdout sim.out -- ./sim
status=$?
if [ "$status" -eq 85 ] && [ -z "$signalled" ]; then
  exec qsub -v "RUN_FOR=$run_for" pbs.sh
fi
exit "$status"
