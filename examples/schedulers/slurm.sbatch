#!/bin/bash
# Runs until ./sim has finished, however often it is preempted or runs out of time.
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

exec ckpt run --requeue --stdout sim.out -- ./sim
