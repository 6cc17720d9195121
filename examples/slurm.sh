#!/bin/bash
# Submit with: sbatch examples/slurm.sh models.py
# If time runs out or the job is pre-empted, submit it again: it resumes from checkpoints/.
#SBATCH --job-name=marglik
#SBATCH --ntasks=65
#SBATCH --cpus-per-task=1
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# The first rank directs the other 64. On a single node, MPI is not needed: ask for
# --ntasks=1 --cpus-per-task=64, drop mpiexec, and give --workers 64 in place of --scheduler mpi.
mpiexec -n "$SLURM_NTASKS" marglik run "$1" --scheduler mpi \
    --seed 0 --checkpoint checkpoints --out results.mlk --report results.html
