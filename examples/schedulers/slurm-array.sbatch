#!/bin/bash
# The tasks share a directory. Each gets an image of its own.
#SBATCH --array=1-3
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

exec ckpt run --requeue --stdout "sim-$SLURM_ARRAY_TASK_ID.out" -- ./sim
