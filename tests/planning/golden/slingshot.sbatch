#!/bin/bash

# Parameters
#SBATCH --deadline=now+182minutes
#SBATCH --exclusive
#SBATCH --gpus-per-node=4
#SBATCH --job-name=nightring-tag
#SBATCH --mem=0
#SBATCH --no-requeue
#SBATCH --nodes=4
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
PYTHON -u -m submitit.core._submit /proc/self/cwd/submitit

# The driver then runs:
export OMPI_MCA_coll_hcoll_enable=0
export UCX_TLS=tcp
export UCX_NET_DEVICES=eth0
export NCCL_SOCKET_IFNAME=hsn
export NCCL_NET_GDR_LEVEL=PHB
export NCCL_CROSS_NIC=1
export NCCL_PROTO='^LL128'
export FI_CXI_DEFAULT_CQ_SIZE=131072
export FI_CXI_DEFAULT_TX_SIZE=32768
export FI_CXI_DISABLE_HOST_REGISTER=1
export FI_CXI_RX_MATCH_MODE=software
export FI_MR_CACHE_MONITOR=userfaultfd
export NCCL_DEBUG=INFO
export NCCL_DEBUG_FILE=/dev/stderr
srun --nodes=4 --ntasks=16 --ntasks-per-node=4 --mpi=pmix --distribution=block --cpu-bind=none --kill-on-bad-exit=1 --export=ALL --label '--container-image=ghcr.io#coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.30.4-1-2eedd7c' --container-env=FI_CXI_DEFAULT_CQ_SIZE,FI_CXI_DEFAULT_TX_SIZE,FI_CXI_DISABLE_HOST_REGISTER,FI_CXI_RX_MATCH_MODE,FI_MR_CACHE_MONITOR,NCCL_CROSS_NIC,NCCL_DEBUG,NCCL_DEBUG_FILE,NCCL_NET_GDR_LEVEL,NCCL_PROTO,NCCL_SOCKET_IFNAME,NVIDIA_DRIVER_CAPABILITIES,NVIDIA_VISIBLE_DEVICES,OMPI_MCA_coll_hcoll_enable,PMIX_MCA_gds,PYTHONNOUSERSITE,UCX_NET_DEVICES,UCX_TLS --no-container-mount-home --no-container-remap-root -- /bin/sh -c 'PATH=$PATH:/opt/nccl-tests/build:/opt/nccl_tests/build; exec "$(command -v "$0_mpi" || echo "$0")" "$@"' all_reduce_perf -b 1024 -e 8589934592 -f 2 -g 1 -n 20 -w 5 -c 1 -d float
