#!/bin/bash

# Parameters
#SBATCH --deadline=now+182minutes
#SBATCH --exclusive
#SBATCH --gpus-per-node=8
#SBATCH --job-name=nightring-tag
#SBATCH --mem=0
#SBATCH --no-requeue
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --open-mode=append
#SBATCH --output=scheduler.log
#SBATCH --partition=main
#SBATCH --signal=USR2@0
#SBATCH --time=61

# setup
ln -s job.pkl "submitit/${SLURM_JOB_ID}_submitted.pkl" 2>/dev/null

# command
export SUBMITIT_EXECUTOR=slurm
PYTHON -u -m submitit.core._submit /proc/self/cwd/submitit

# The driver then runs:
export OMPI_MCA_coll_hcoll_enable=0
export UCX_TLS=tcp
export UCX_NET_DEVICES=eth0
export CUDA_DEVICE_ORDER=PCI_BUS_ID
export NCCL_IGNORE_CPU_AFFINITY=1
export NCCL_IB_QPS_PER_CONNECTION=4
export NCCL_P2P_NET_CHUNKSIZE=2097152
export NCCL_DEBUG=INFO
export NCCL_DEBUG_FILE=/dev/stderr
srun --nodes=4 --ntasks=32 --ntasks-per-node=8 --mpi=pmix --distribution=block --cpu-bind=none --kill-on-bad-exit=1 --export=ALL --label '--container-image=ghcr.io#coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.30.4-1-2eedd7c' --container-env=CUDA_DEVICE_ORDER,NCCL_DEBUG,NCCL_DEBUG_FILE,NCCL_IB_QPS_PER_CONNECTION,NCCL_IGNORE_CPU_AFFINITY,NCCL_P2P_NET_CHUNKSIZE,NVIDIA_DRIVER_CAPABILITIES,NVIDIA_VISIBLE_DEVICES,OMPI_MCA_coll_hcoll_enable,PMIX_MCA_gds,PYTHONNOUSERSITE,UCX_NET_DEVICES,UCX_TLS --no-container-mount-home --no-container-remap-root -- /bin/sh -c 'PATH=$PATH:/opt/nccl-tests/build:/opt/nccl_tests/build; exec "$(command -v "$0_mpi" || echo "$0")" "$@"' all_reduce_perf -b 1024 -e 8589934592 -f 2 -g 1 -n 20 -w 5 -c 1 -d float
