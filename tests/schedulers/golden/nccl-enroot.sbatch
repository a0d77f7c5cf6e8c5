#!/bin/bash

# Parameters
#SBATCH --account=ops
#SBATCH --constraint='h100&ib'
#SBATCH --deadline=now+182minutes
#SBATCH --exclude='worker-[3,8-9]'
#SBATCH --exclusive
#SBATCH --gpus-per-node=8
#SBATCH --job-name=nightring-tag
#SBATCH --mem=0
#SBATCH --no-requeue
#SBATCH --nodes=8
#SBATCH --ntasks-per-node=8
#SBATCH --open-mode=append
#SBATCH --output=scheduler.log
#SBATCH --partition=main
#SBATCH --qos=high
#SBATCH --signal=USR2@0
#SBATCH --time=61

# setup
ln -s job.pkl "submitit/${SLURM_JOB_ID}_submitted.pkl" 2>/dev/null

# command
export SUBMITIT_EXECUTOR=slurm
PYTHON -u -m submitit.core._submit /proc/self/cwd/submitit

# The driver then runs:
srun --nodes=8 --ntasks=64 --ntasks-per-node=8 --mpi=pmix --distribution=block --cpu-bind=none --kill-on-bad-exit=1 --export=ALL --label '--container-image=reg.example#nccl:1' --container-env=HF_TOKEN,NCCL_DEBUG,NCCL_DEBUG_FILE,NVIDIA_DRIVER_CAPABILITIES,NVIDIA_VISIBLE_DEVICES,PMIX_MCA_gds,PYTHONNOUSERSITE --no-container-mount-home --no-container-remap-root --container-mounts=/data:/data:ro -- /bin/sh -c 'PATH=$PATH:/opt/nccl-tests/build:/opt/nccl_tests/build; exec "$(command -v "$0_mpi" || echo "$0")" "$@"' alltoall_perf -b 1024 -e 8589934592 -f 2 -g 1 -n 20 -w 5 -c 1 -d float
