#!/bin/bash
# A requeued script starts from the top. Steps that have finished say so, and are not repeated.
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm warns only this shell, and ends the job when the shell ends. So the shell passes signals on
# and waits for the save. Its own status is that of the first step that did not finish.
job=$SLURM_JOB_ID
[ -z "$SLURM_ARRAY_JOB_ID" ] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
trap 'warned=yes; kill -USR1 "$pid"' USR1
trap 'ending=yes; kill -USR1 "$pid"' TERM
step() {
  local status
  # The step before may have finished just as the signal came.
  [ -z "$ending" ] || exit 143
  [ -z "$warned" ] || exec scontrol requeue "$job"
  ckpt run --requeue "$@" <&0 &
  pid=$!
  while wait "$pid"; status=$?; kill -0 "$pid" 2>/dev/null; do :; done
  [ "$status" -eq 0 ] || exit "$status"
}

step --stdout started.txt -- date +%FT%T.%N
step --stdout sim.out -- ./sim
step --stdout result.txt -- tail -n 1 < sim.out
