#!/bin/bash

# Parameters
#SBATCH --deadline=now+5256062minutes
#SBATCH --exclusive
#SBATCH --gpus-per-node=4
#SBATCH --job-name=nightring-dd2e72-all-gather-2n.1
#SBATCH --mem=0
#SBATCH --no-requeue
#SBATCH --nodelist='worker-[0-1]'
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --open-mode=append
#SBATCH --output=scheduler.log
#SBATCH --partition=main
#SBATCH --signal=USR2@0
#SBATCH --time=61

# setup
ln -s job.pkl "submitit/${SLURM_JOB_ID}_submitted.pkl" 2>/dev/null

# command
export SUBMITIT_EXECUTOR=slurm
/tmp/nightring-fixtures/venv/bin/python -u -m submitit.core._submit /proc/self/cwd/submitit
