#!/bin/bash
# Stands in for the srun that starts ckpt's agents, and starts them all on this host.
while [[ $1 == --* ]]; do
  [[ $1 != --ntasks=* ]] || tasks=${1#*=}
  shift
done
for ((task = 0; task < tasks; task++)); do
  SLURM_PROCID=$task SLURMD_NODENAME=node$((task + 1)) "$@" &
done
wait
