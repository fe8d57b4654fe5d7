#!/bin/bash
# The tasks share a directory. Each gets an image of its own.
# If you submit the array again, the tasks that have finished are skipped.
#SBATCH --array=1-3
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

exec ckpt run --requeue --once --stdout "sim-$SLURM_ARRAY_TASK_ID.out" -- ./sim
