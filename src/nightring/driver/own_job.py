"""What a job asks Slurm about itself. Each call raises Unreachable or Refused if it fails."""

import os
from collections.abc import Collection
from tempfile import TemporaryDirectory

from nightring import hostlist
from nightring.slurm_commands import call

_ANSWER_S, _RESIZE_S = 10.0, 30.0


def addresses(hosts: Collection[str]) -> dict[str, str]:
    """By node. A node's name in Slurm need not be a host name."""
    nodes = f"--nodes={hostlist.compress(hosts)}"
    listing = call(["sinfo", "--all", "--noheader", "--Node", nodes, "--format=%N %o"], _ANSWER_S)
    rows = (line.split() for line in listing.splitlines())
    return {row[0]: row[1] for row in rows if len(row) == 2}


def show() -> str:
    return call(["scontrol", "show", "job", os.environ["SLURM_JOB_ID"]], _ANSWER_S)


def keep_only(hosts: Collection[str]) -> None:
    """Give the job's other nodes back."""
    job, nodes = os.environ["SLURM_JOB_ID"], hostlist.compress(hosts)
    with TemporaryDirectory() as folder:  # scontrol leaves scripts for a shell there
        call(["scontrol", "update", f"JobId={job}", f"NodeList={nodes}"], _RESIZE_S, cwd=folder)
