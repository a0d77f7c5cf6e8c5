"""Low pairs that their own job could not explain, judged together with the tests of other jobs.

A low pair has up to four possible causes: its two nodes, and the uplinks of their switches. One is
to blame when all others have passed since it was first low, and it has been low again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from nightring.analysis.hardware.judge import Hardware
from nightring.analysis.ledger.evidence import TESTED_DAYS
from nightring.analysis.ledger.ledger import Ledger
from nightring.model import Check, Grade, Issue, Kind, Observation, Part
from nightring.units import DAY

_PROOF = 3  # low tests
Name = tuple[Kind, str]


@dataclass(frozen=True)
class _Low:
    night: int
    test: Observation
    causes: tuple[Name, ...]


def blame(
    tonight: Sequence[Observation], ledger: Ledger, hardware: Hardware, fabric: str
) -> Iterator[Observation]:
    """`tonight` is what the job has observed so far, and `ledger` is as it was before that."""
    paths = _Paths(tonight, ledger, hardware, fabric)
    for cause in dict.fromkeys(c for low in paths.lows if low.night == 0 for c in low.causes):
        if found := paths.failure_of(cause):
            yield found
    if found := paths.islands():
        yield found


class _Paths:
    """Nights are counted back from this run, which is 0. The tests of one run have no order."""

    def __init__(
        self, tonight: Sequence[Observation], ledger: Ledger, hardware: Hardware, fabric: str
    ) -> None:
        self.hardware = hardware
        self.above: Mapping[str, Part] = hardware.setting.above
        nights = [n for n in ledger.nights if n.at >= ledger.now - TESTED_DAYS * DAY]
        records = [record for fault in ledger.faults for record in fault.records]
        records += (found for found in tonight if found.has_failed)
        blamed = {_name(r.part) for r in records if r.may_slow and r.part.whole.name != fabric}
        tests = [(0, found) for found in tonight]
        for back, night in enumerate(reversed(nights)):
            tests += ((back, found) for found in night.observed.single)
        lows = (
            _Low(back, test, self._causes(test.part.ids))
            for back, test in tests
            if test.check is Check.PATH and test.part.name == fabric
        )
        self.lows = [low for low in lows if blamed.isdisjoint(low.causes)]
        # For each part: the nights on which it passed, each with the load.
        self.passes = defaultdict[Name, list[tuple[int, int]]](list)
        for found in tonight if self.lows else ():
            if found.grade is Grade.PASSED and found.check.is_of_the_whole:
                self.passes[_name(found.part)].append((0, found.conditions.load))
        for back, night in enumerate(reversed(nights) if self.lows else ()):
            for group in night.observed.select(Check.PAIRS, Check.UPLINK, grade=Grade.PASSED):
                for name in group.names:
                    load = group.example.conditions.load
                    self.passes[group.example.part.kind, name].append((back, load))

    def _causes(self, pair: Sequence[str]) -> tuple[Name, ...]:
        above = [self.above[node] for node in pair if node in self.above]
        crosses = len({part.name for part in above}) > 1
        uplinks = (_name(part) for part in above if crosses and part.switch and part.ids[1:])
        return *((Kind.NODE, node) for node in pair), *uplinks

    def _has_passed(self, cause: Name, low: _Low, since: int) -> bool:
        load = low.test.conditions.load if cause[0] is Kind.SWITCH else 0
        return any(back <= since and borne >= load for back, borne in self.passes[cause])

    def _proof(self, *causes: Name) -> list[_Low]:
        """The lows that only these can explain, if they are enough."""
        own = [low for low in self.lows if set(causes) <= set(low.causes)]
        own = [low for low in own if not any(self._has_passed(c, low, low.night) for c in causes)]
        first = max((low.night for low in own), default=0)
        proof = []
        for low in own:
            if all(self._has_passed(c, low, first) for c in low.causes if c not in causes):
                proof.append(low)
        return proof if len(proof) >= _PROOF and any(low.night == 0 for low in proof) else []

    def failure_of(self, cause: Name) -> Observation | None:
        kind, name = cause
        if not (proof := self._proof(cause)):
            return None
        found = _summed_up(proof)
        if kind is Kind.NODE:
            issue = Issue.SLOW if found.observed else Issue.DEAD
            return replace(found, part=self.hardware.node(name), check=Check.PAIRS, issue=issue)
        switch = next(part for part in self.above.values() if _name(part) == cause)
        return replace(found, part=switch, check=Check.UPLINK, issue=Issue.UPLINK)

    def islands(self) -> Observation | None:
        """With only two switches, no test can tell whose uplink it is."""
        switches = {_name(part): part for part in self.above.values() if part.switch}
        if len(switches) != 2 or not (proof := self._proof(*switches)):
            return None
        found = _summed_up(proof)
        groups = tuple(tuple(n for n in s.ids if n in self.above) for s in switches.values())
        fabric = replace(found.part, ids=groups[0] + groups[1])
        conditions = replace(found.conditions, groups=groups)
        found = replace(found, part=fabric, conditions=conditions)
        return replace(found, check=Check.ISLANDS, issue=Issue.ISLANDS)


def _name(part: Part) -> Name:
    return part.whole.kind, part.whole.name


def _summed_up(proof: Sequence[_Low]) -> Observation:
    latest = min(proof, key=lambda low: low.night).test
    alike = [low.test for low in proof if low.test.conditions.probe == latest.conditions.probe]
    conditions = replace(
        latest.conditions,
        tests=len(proof),
        low=len(proof),
        is_over_runs=any(low.night for low in proof),
        load=min(low.test.conditions.load for low in proof),
    )
    figure = median(test.observed or 0.0 for test in alike) or None
    return replace(latest, grade=Grade.FAILED, observed=figure, conditions=conditions)
