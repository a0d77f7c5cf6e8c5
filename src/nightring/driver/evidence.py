"""Asking each node of a stuck step what it is doing, within a time limit."""

import json
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from threading import Event

from nightring import hostlist
from nightring.driver import ras
from nightring.driver.launch import Command, Job, on_each_node
from nightring.driver.ranks import Ranks
from nightring.jobs import tool_of
from nightring.model import Launch

LIMIT_S = 9.0
PROMPT_S = 4.0  # well inside that, and inside the probe's limit for nvidia-smi
_MOST_LINES, _LONGEST_LINE = 5000, 1000  # of what the ranks print meanwhile


@dataclass(frozen=True)
class Answer:
    seconds: float
    lines: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    # A stopped rank is certain evidence; the other faults may be slow answers.
    stopped: bool = False


@dataclass(frozen=True)
class HangEvidence:
    text: str
    brief: list[str]
    suspect: str | None


def gather(job: Job, hosts: Sequence[str], step: str, ranks: Ranks, stop: Event) -> HangEvidence:
    status = _ask_nccl(job, hosts)
    stacks = job.launch.dumps_stacks
    argv = [sys.executable, "-m", "nightring.driver.probe", step, str(stacks)]
    if job.backend == "local":
        asks = [Command(argv, {**os.environ, "SLURMD_NODENAME": host}) for host in hosts]
    else:
        asks = on_each_node(Launch(tuple(argv)), hosts, os.environ)
    answers: dict[str, Answer] = {}
    began, printed = time.monotonic(), deque[str](maxlen=_MOST_LINES)
    probes = Ranks(asks, None)
    try:
        while len(answers) < len(hosts) and time.monotonic() - began < LIMIT_S:
            printed += filter(_is_short, ranks.read(0))
            lines = probes.read(0.05)
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):  # srun's own messages
                    told = json.loads(line[line.index("{") :])
                    seconds = time.monotonic() - began
                    answers[told["node"]] = Answer(
                        seconds, told["lines"], told["faults"], told["stopped"]
                    )
            if stop.is_set() or (probes.done and not lines):
                break
        probes.signal(signal.SIGTERM)
        printed += filter(_is_short, ranks.rest(1.0 if stacks else 0.1))
    finally:
        probes.close()
    found = weigh(hosts, answers, "".join(printed), status)
    return replace(found, suspect=None) if stop.is_set() else found  # it had too little time


def _ask_nccl(job: Job, hosts: Sequence[str]) -> ras.RasReport | None:
    """Any program on GPUs may use NCCL. Only some tools say on which node each rank is."""
    task, env = job.task, {**os.environ, **job.launch.env}
    if not task.gpus_per_node:
        return None
    is_split = any(name.startswith("NCCL_TESTS_SPLIT") for name in env)
    per_node = 0
    if tool_of(task).has_rank_per_gpu and not is_split:
        per_node = (task.ranks or 0) // task.nodes
    return ras.ask(env, [host for host in hosts for _ in range(per_node)])


def _is_short(line: str) -> bool:
    return len(line) <= _LONGEST_LINE


def weigh(
    hosts: Sequence[str],
    answers: Mapping[str, Answer],
    printed: str,
    nccl: ras.RasReport | None = None,
) -> HangEvidence:
    """A node is the suspect only if it alone tells of a fault, while all others answer promptly.

    Silence is no evidence: Slurm may not have started the probe, or its Python may be slow to load.
    If no node tells of a fault, the suspect is the one whose ranks NCCL misses.
    """
    silent = [host for host in hosts if host not in answers]
    brief = [f"{host}: {fault}" for host in answers for fault in answers[host].faults]
    if silent:
        brief.append(f"no answer within {LIMIT_S:g} s from {hostlist.compress(silent)}")
    troubled = [host for host in answers if answers[host].faults]
    others = [answer for host, answer in answers.items() if host not in troubled]
    others_were_prompt = bool(others) and not silent and all(a.seconds < PROMPT_S for a in others)
    stands_out = others_were_prompt or any(answer.stopped for answer in answers.values())
    suspect = troubled[0] if len(troubled) == 1 and stands_out else None
    brief = brief or ["every node answered, and no process was stopped"]
    if nccl and nccl.brief:
        brief.insert(0, nccl.brief)
        suspect = suspect if troubled else nccl.suspect
    sections = [("in brief", brief)]
    sections += [("NCCL's RAS", nccl.text.splitlines())] if nccl else []
    sections += [(h, answers[h].lines or ["no process of this step"]) for h in sorted(answers)]
    sections.append(("stacks and other output of the ranks", printed.splitlines() or ["none"]))
    text = "".join(f"==> {title}\n" + "\n".join(lines) + "\n" for title, lines in sections)
    return HangEvidence(text, brief[:8], suspect)
