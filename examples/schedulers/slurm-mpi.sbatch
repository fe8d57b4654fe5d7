#!/bin/bash
# An MPI job on two nodes; any other number works too. The launcher goes inside ckpt run, so that
# all ranks are saved together.
# Build the program with: mpicc -O2 -o pi ../c/mpi_pi.c
#SBATCH --nodes=2
#SBATCH --ntasks=4
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

exec ckpt run --requeue --stdout pi.out -- mpiexec -n "$SLURM_NTASKS" ./pi
