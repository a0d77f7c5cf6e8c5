"""Slurm's reasons for a job that waits: whether waiting can help, and what to do."""

import re
from typing import NamedTuple


class Reason(NamedTuple):
    pattern: str
    is_final: bool  # the job can never start
    advice: str


_SHORTER = "Lower the suite's `timeout`, or name a `qos` that allows more in the site file."
_SMALLER = "Give the benchmark fewer `nodes`, or name a `qos` that allows more in the site file."
# The first that matches counts.
_REASONS = (
    Reason(r"PartitionTimeLimit|\w*Max(WallDuration|\w*Minutes)PerJob", True, _SHORTER),
    Reason(
        r"MaxMemPerLimit|\w*MaxMem\w*Per(Job|Node)",
        True,
        'Ask for less memory in the site file, such as sbatch_options = ["--mem=100G"].',
    ),
    Reason(
        r"\w*Max\w*PerNode",
        True,
        "The limit is under one whole node. Name a `qos` that allows one in the site file.",
    ),
    Reason(r"PartitionNodeLimit|\w*Max\w*PerJob", True, _SMALLER),
    Reason(
        r"QOSMin",
        True,
        "The QOS takes only larger jobs, or only those with GPUs. Name another `qos` in the "
        "site file, or ask for what it needs in `sbatch_options`.",
    ),
    Reason(
        r"PartitionConfig|InvalidAccount|AccountNotAllowed",
        True,
        "Name an `account` and a `partition` that go together in the site file; "
        "`scontrol show partition` lists what each allows.",
    ),
    Reason(
        r"InvalidQOS|QOSNotAllowed",
        True,
        "Name a `qos` in the site file that both your account and the partition allow.",
    ),
    Reason(r"BadConstraints", True, "Check the site file's `constraint` and `sbatch_options`."),
    Reason(r"ReservationDeleted", True, "Remove `reservation` from the site file, or renew it."),
    Reason(r"DependencyNeverSatisfied", True, "Remove --dependency from `sbatch_options`."),
    Reason(r"JobHeld|JobHoldMaxRequeue", True, "The job was held. Ask an administrator why."),
    Reason(
        r"Partition(Down|Inactive)",
        False,
        "Run it again once the partition is up, or name another `partition` in the site file.",
    ),
    Reason(
        r"ReqNodeNotAvail.*(maintenance|May be reserved)",
        False,
        "A reservation begins before the job's time limit would end. Lower the suite's `timeout`, "
        "or run after it; `scontrol show reservation` gives its times.",
    ),
    Reason(
        r"ReqNodeNotAvail|Nodes required for job are DOWN",
        False,
        "Some of its nodes are out of service or reserved; see `sinfo -R` and `sinfo -T`.",
    ),
    Reason(r"Reservation", False, "Run it again once the site's reservation has begun."),
    Reason(
        r"\w*(MaxSubmit|MaxJobs|Grp(Submit)?Jobs)",
        False,
        "You have as many jobs as your limit allows. Run it when you have fewer.",
    ),
    Reason(r"\w*Grp\w*(Minutes|Wall)", False, "The account has used up its time. Ask for more."),
    Reason(
        r"(QOS|Assoc)\w*(Max|Grp)|Max\w*PerAccount",
        False,
        "With the other jobs of your user or account, it is over that limit. Run it when they "
        "have ended, or give the benchmark fewer `nodes`.",
    ),
)


def _find(reason: str) -> Reason | None:
    return next((known for known in _REASONS if re.search(known.pattern, reason)), None)


def is_final(reason: str) -> bool:
    found = _find(reason)
    return found is not None and found.is_final


def advice(reason: str) -> str:
    """Empty if the partition is only busy, or the reason is not known."""
    found = _find(reason)
    return found.advice if found else ""
