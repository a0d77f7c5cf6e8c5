"""A made-up cluster with one slow node."""

import random
from collections.abc import Sequence

from nightring.analysis.locate import alone, locate
from nightring.analysis.locate.report import HuntReport, Pair
from nightring.model import Trial

SLOW_NODE = "worker-77"
_PER_SWITCH = 32


def hosts(nodes: int) -> tuple[str, ...]:
    return tuple(f"worker-{i}" for i in range(nodes))


def switches(nodes: int) -> dict[str, tuple[str, ...]]:
    names, firsts = hosts(nodes), range(0, nodes, _PER_SWITCH)
    return {f"leaf{i // _PER_SWITCH}": names[i : i + _PER_SWITCH] for i in firsts}


def hunt(nodes: int) -> HuntReport:
    noise = random.Random(nodes)

    def measure(pairs: Sequence[Pair]) -> list[float]:
        return [(250 if SLOW_NODE in pair else 372) * noise.gauss(1, 0.01) for pair in pairs]

    report = locate(switches(nodes), measure)
    singles = [Trial(5, (host,), 480 * noise.gauss(1, 0.005)) for host in report.hosts]
    return alone.with_singles(report, singles)
