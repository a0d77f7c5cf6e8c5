"""Pieces of a job's output, from which tests put logs together."""

import re
from pathlib import Path

MESSAGES = Path(__file__).parent / "analysis/diagnose/messages.txt"
HEADER = """\
#                                                out-of-place                       in-place
#   size   count   type  redop  root    time  algbw  busbw #wrong    time  algbw  busbw #wrong
#    (B)  (elements)                    (us) (GB/s) (GB/s)           (us) (GB/s) (GB/s)"""
ROW = (
    " 1048576  262144  float    sum    -1   104.9  10.00  10.00      0   104.9  10.00  10.00      0"
)
FOOTER = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 10.0"
ECHO = "{}: Test NCCL failure common.cu:311 'remote process exited or there was a network error'"
ECC = "Test CUDA failure common.cu:303 'uncorrectable ECC error encountered'"
NO_SPACE = "slurmstepd: error: pyxis:     tar: usr/lib: Cannot write: No space left on device"
TIME_LIMIT = "error: *** STEP 9.0 ON a1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***"
HEARTBEAT = "UNAVAILABLE: The following tasks are unhealthy (stopped sending heartbeats):"
FALLBACK = "No GPU/TPU found, falling back to CPU. (Set TF_CPP_MIN_LOG_LEVEL=0 for more info.)"
SUCCESS = "submitit INFO (2026-01-01 00:00:00,000) - Job completed successfully"


def start(*hosts, pid=100):
    ranks = (
        f"#  Rank {i} Group 0 Pid {pid + i} on {host} device 0 [0x1b] Example GPU"
        for i, host in enumerate(hosts)
    )
    banner = "# nThread 1 nGpus 1 minBytes 1048576 maxBytes 1048576 step: 2(factor)"
    return "\n".join([banner, "# Using devices", *ranks])


def whole(*hosts, pid=100, noise=""):
    return "\n".join([start(*hosts, pid=pid), noise, HEADER, ROW, FOOTER])


def warn(host, message, source="init.cc:1"):
    return f"{host}:7:8 [0] {source} NCCL WARN {message}"


def info(host, message):
    return f"{host}:7:8 [0] NCCL INFO {message}"


def exited(host, task, how="Exited with exit code 1"):
    return f"srun: error: {host}: task {task}: {how}"


def retries(host, peer, status="status=12 opcode=0 len=0 vendor err 129"):
    return warn(host, f"NET/IB: Got completion from peer {peer}<4000> with {status}")


THREE = start("a1", "a2", "a3")
ADDRESSES = "\n".join(info(f"a{i}", f"Bootstrap: Using ib0:10.0.0.{i}<0>") for i in (1, 2, 3))
PORT_ERROR = "NET/IB : mlx5_3:1 Got async event : port error"
CONNECT = "socketStartConnect: Connect to 10.0.0.2<4000> failed :"
SEGFAULT = "Segmentation fault"
WATCHDOG = "[rank1]: [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=2)"


def messages():
    """Each line of messages.txt, with its cause."""
    cause = None
    for line in MESSAGES.read_text("utf-8").splitlines():
        if heading := re.fullmatch(r"\[([\w-]+)\]", line):
            cause = heading[1]
        elif cause and line:
            yield cause, warn("a2", line[5:]) if line.startswith("WARN ") else line
