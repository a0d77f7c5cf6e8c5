"""Asking NCCL's RAS, on this node, which ranks of a hung job are missing or behind."""

import re
import socket
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from nightring import hostlist
from nightring.wording import listing

_ADDRESS = "localhost:28028"
_ANSWER_S = 12.0  # RAS itself waits 5 to 10 s for the other processes
_AGAIN_S = 1.0
_MOST_BYTES = 200_000
_ENOUGH_NODES = 3  # of two nodes, each may find the other missing


@dataclass(frozen=True)
class RasReport:
    text: str  # all that it said
    brief: str = ""
    suspect: str | None = None


def ask(env: Mapping[str, str], rank_hosts: Sequence[str]) -> RasReport:
    """`rank_hosts` has the node of each rank, if the ranks that RAS names are the job's own."""
    address = env.get("NCCL_RAS_ADDR") or _ADDRESS
    try:
        text = _query(address)
        if not (missing := _missing(text)) and (behind := _behind(text)):
            time.sleep(_AGAIN_S)  # ranks differ in a running job too
            if _behind(_query(address)) == behind:
                return _status(text, "behind the others", behind[1], rank_hosts, may_blame=False)
    except (OSError, ValueError) as error:
        return RasReport(f"no answer from {address} ({error}); NCCL has RAS from 2.24")
    if missing:
        return _status(text, "missing", missing, rank_hosts, may_blame=True)
    has_errors = re.search(r"\b(INCOMPLETE|DEAD)\b", text)
    brief = "NCCL's RAS reports errors" if has_errors else "NCCL's RAS finds no rank missing"
    return RasReport(text, brief if "Communicators" in text or has_errors else "")


def _query(address: str) -> str:
    place, deadline, answer = urlsplit(f"//{address}"), time.monotonic() + _ANSWER_S, b""
    with socket.create_connection((place.hostname, place.port or 28028), _ANSWER_S) as server:
        server.sendall(b"verbose status\n")
        while len(answer) < _MOST_BYTES and (left := deadline - time.monotonic()) > 0:
            server.settimeout(left)
            try:
                chunk = server.recv(_MOST_BYTES)
            except TimeoutError:
                break
            if not chunk:
                break
            answer += chunk
    if not answer:
        raise TimeoutError("it said nothing")
    return answer.decode(errors="replace")


def _ranks_in(text: str) -> list[int]:
    return sorted({int(rank) for rank in re.findall(r"\bRank (\d{1,7}) ", text)})


def _missing(text: str) -> list[int]:
    sections = re.findall(r"(?m)^#\d+-\d+ \(\w+\) INCOMPLETE\n((?: .*\n?)*)", text)
    listed = re.findall(r"The missing ranks?: ([\d, ]+)", "".join(sections))
    numbers = {int(rank) for rank in re.findall(r"\d{1,7}", " ".join(listed))}
    return sorted(numbers.union(_ranks_in("".join(sections))))


def _behind(text: str) -> tuple[int, list[int]] | None:
    """The lowest count of operations that ranks have launched, and those ranks if it lists them."""
    ranks, count = defaultdict[int, list[int]](list), None
    for line in text.splitlines():
        if found := re.search(r"launched (?:up to operation (\d{1,20})|any)", line):
            count = int(found[1] or 0)
        elif not _ranks_in(line):
            count = None
        if count is not None:
            ranks[count] += _ranks_in(line)
    return (min(ranks), ranks[min(ranks)]) if len(ranks) > 1 else None


def _status(
    text: str, what: str, ranks: Sequence[int], rank_hosts: Sequence[str], may_blame: bool
) -> RasReport:
    if not ranks:
        return RasReport(text, f"NCCL's RAS says that most ranks are {what}")
    nodes = {rank_hosts[rank] for rank in ranks} if max(ranks) < len(rank_hosts) else set()
    noun, verb = ("rank", "is") if len(ranks) == 1 else ("ranks", "are")
    numbers = listing([str(rank) for rank in ranks], 8)
    where = f" on {hostlist.compress(nodes)}" if nodes else ""
    brief = f"NCCL's RAS says that {noun} {numbers}{where} {verb} {what}"
    is_clear = may_blame and len(nodes) == 1 and len(set(rank_hosts)) >= _ENOUGH_NODES
    return RasReport(text, brief, nodes.pop() if is_clear else None)
