#!/usr/bin/python3 -IS
"""A real all-reduce (XOR) over plain TCP that takes nccl-tests' options and prints its table.

For tests that need traffic and a table, but not MPI. Every rank sends to rank 0, which answers.
"""

import getopt
import os
import socket
import sys
import time

RANK, RANKS = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])


def connect():
    """Rank 0's links to all the others, or another rank's one link to rank 0."""
    host, _, port = os.environ["NIGHTRING_RENDEZVOUS"].rpartition(":")
    if RANK == 0:
        server = socket.create_server(("", int(port)), backlog=RANKS)
        return [server.accept()[0].makefile("rwb") for _ in range(1, RANKS)]
    while True:
        try:
            return [socket.create_connection((host, int(port))).makefile("rwb")]
        except ConnectionRefusedError:
            time.sleep(0.02)


def send(links, data):
    for link in links:
        link.write(data)
        link.flush()


def all_reduce(links, data):
    if RANK:
        send(links, data)
        return links[0].read(len(data))
    total = int.from_bytes(data)
    for link in links:
        total ^= int.from_bytes(link.read(len(data)))
    result = total.to_bytes(len(data))
    send(links, result)
    return result


def main():
    options = dict(getopt.getopt(sys.argv[1:], "b:e:n:")[0])
    size, steps = int(options.get("-e", 1_000_000)), int(options.get("-n", 5))
    links = connect()
    me = f"#  Rank {RANK:2} Group  0 Pid {os.getpid():6} on {socket.gethostname()} device  0"
    me += " [0x00] cpu\n"
    if RANK:
        send(links, me.encode())
    else:
        devices = sorted([me, *(link.readline().decode() for link in links)])
        print("# Collective test starting: all_reduce_perf\n# Using devices")
        print("".join(devices), end="", flush=True)

    data = bytes([RANK + 1]) * size
    all_reduce(links, data)  # a warm-up
    all_reduce(links, b"0")  # so that all ranks start together
    began = time.monotonic()
    for _ in range(steps):
        result = all_reduce(links, data)
    all_reduce(links, b"0")  # so that the last answer has arrived
    seconds = (time.monotonic() - began) / steps
    if RANK:
        return

    expected = 0
    for rank in range(RANKS):
        expected ^= rank + 1
    wrong = size - result.count(expected)
    algbw = size / seconds / 1e9
    busbw = algbw * 2 * (RANKS - 1) / RANKS
    print(f"#\n#{'out-of-place':>74}")
    print("#  size  count  type  redop  root  time  algbw  busbw #wrong")
    print("#   (B)  (elements)                (us) (GB/s) (GB/s)")
    figures = f"{seconds * 1e6:.1f}  {algbw:.6f}  {busbw:.6f}"
    print(f"  {size}  {size}  uint8  none  -1  {figures}  {wrong}")
    print(f"# Out of bounds values : {'1 FAILED' if wrong else '0 OK'}")
    print(f"# Avg bus bandwidth    : {busbw:g}")


main()
