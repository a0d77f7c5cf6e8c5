"""Which rail of a slow node or uplink is the slow one.

Each rail is tested by itself, with a healthy partner. Two healthy nodes run the same test as a
control. A rail is named if it is low in two tests of two, with two partners if there are two.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, zip_longest
from statistics import median

from nightring.analysis.locate.report import HuntReport, Pair, Rail, RailResult
from nightring.analysis.locate.trials import group_of, is_low, passed_nodes
from nightring.model import Kind, Part, Trial

TRIES = 2
_MOST_STRAYS = 1  # rails that were low only once; a part with more is slow at random
_LEAST_MARGIN, _OF_THE_LOSS = 0.025, 0.6  # a rail must lack this much, if the tolerance is more
_MOST_FAILURES = 2  # with no rail that works; then a node is dead, and each test only hangs
Rails = Mapping[str, Sequence[Rail]]  # each node's active ones
Measure = Callable[[Mapping[Pair, Rail]], Sequence[Trial] | None]  # None: there is no more time


@dataclass(eq=False)
class _Subject:
    """A slow node or uplink, or a control."""

    part: Part | None
    rails: Sequence[Rail]
    pairings: list[tuple[Pair, ...]]  # that run at once; each try takes the next
    margin: float = 0.0
    control: "_Subject | None" = None
    tries: dict[Rail, list[Trial]] = field(default_factory=lambda: defaultdict(list))

    def figures(self, rail: Rail) -> list[float | None]:
        return [test.busbw for test in self.tries[rail]]

    def usual(self, rail: Rail) -> float | None:
        known = list(filter(None, self.control.figures(rail))) if self.control else []
        return median(known) if known else None

    def tests(self, rail: Rail) -> tuple[Trial, ...]:
        """None is low until the control has a figure."""
        usual = self.usual(rail) or 0
        return tuple(replace(t, low=is_low(t.busbw, usual, self.margin)) for t in self.tries[rail])

    def lows(self, rail: Rail) -> int:
        return sum(test.low for test in self.tests(rail))

    @property
    def is_dead(self) -> bool:
        figures = [figure for rail in self.rails for figure in self.figures(rail)]
        return len(figures) >= _MOST_FAILURES and not any(figures) and len(self.rails) > 1

    @property
    def all_are_low(self) -> bool:
        return len(self.rails) > 1 and all(
            2 * self.lows(r) > len(self.figures(r)) for r in self.rails
        )

    def to_try(self, number: int) -> list[Rail]:
        if number == 0:
            return list(self.rails)
        if self.is_dead or self.all_are_low:
            return []
        return [rail for rail in self.rails if self.lows(rail)]

    def results(self) -> Iterator[RailResult]:
        assert self.part
        strays = sum(0 < self.lows(rail) < len(self.tries[rail]) for rail in self.rails)
        for rail in self.rails:
            tests, lows = self.tests(rail), self.lows(rail)
            result = RailResult(self.part, rail, self.pairings[0], tests, self.usual(rail))
            if self.all_are_low or (lows == TRIES and strays <= _MOST_STRAYS):
                result = replace(result, result="slow")
            elif result.usual and lows < len(tests) and strays <= _MOST_STRAYS:
                result = replace(result, result="passed")
            yield result


class RailTests:
    def __init__(self, report: HuntReport, rails: Rails) -> None:
        self.report, self.rails = report, rails
        self.leaf = group_of(report.topology)
        passed = passed_nodes(report.pairs)
        doubted = {*report.nodes, *report.suspects, *report.remote}
        self.healthy = [node for node in report.hosts if node in passed and node not in doubted]
        self.used = Counter[str]()
        # A flaky node could be low on any rail by chance. One that is slow alone needs no NIC.
        slow = (c for c in report.culprits if c.kind != "flaky" and c.where != "node")
        found = [
            *(self._of_node(c.node, c.loss) for c in slow),
            *map(self._of_uplink, report.switches),
        ]
        self.controls: dict[tuple[Rail, ...], _Subject | None] = {}
        self.subjects = [s for s in map(self._with_control, filter(None, found)) if s.control]

    @property
    def nodes(self) -> set[str]:
        """All that the tests need."""
        subjects = [*self.subjects, *filter(None, self.controls.values())]
        return {node for s in subjects for pairs in s.pairings for pair in pairs for node in pair}

    def run(self, measure: Measure) -> tuple[RailResult, ...]:
        for number in range(TRIES):
            wanted = [
                (subject, rail) for subject in self.subjects for rail in subject.to_try(number)
            ]
            controls = dict.fromkeys((s.control, rail) for s, rail in wanted if s.control)
            if not _run_all([*wanted, *controls], number, measure):
                break
        return tuple(result for subject in self.subjects for result in subject.results())

    def _alike(self, rails: Sequence[Rail]) -> list[str]:
        """The healthy nodes that have these rails too."""
        return [node for node in self.healthy if set(rails) <= set(self.rails.get(node, ()))]

    def _margin(self, loss: float, crosses: bool) -> float:
        margin = min(self.report.tolerance, max(_LEAST_MARGIN, _OF_THE_LOSS * loss))
        return margin + ((self.report.cross_switch_cost or 0) if crosses else 0)

    def _can_meet(self, a: str, b: str) -> bool:
        """With nothing between them that is known to be slow."""
        leaves = {self.leaf[a], self.leaf[b]}
        if len(leaves) == 1 and (len(self.report.topology) > 1 or not self.report.islands):
            return True
        return not self.report.islands and leaves.isdisjoint(self.report.switches)

    def _of_node(self, node: str, loss: float) -> _Subject | None:
        rails = self.rails.get(node, ())
        others = [other for other in self._alike(rails) if self._can_meet(node, other)]
        near = [other for other in others if self.leaf[other] == self.leaf[node]]
        partners = sorted(near or others, key=self.used.__getitem__)[:TRIES]
        if not (rails and partners):
            return None
        self.used.update(partners[:1])
        pairings: list[tuple[Pair, ...]] = [((node, partner),) for partner in partners]
        return _Subject(Part(Kind.NODE, node), rails, pairings, self._margin(loss, not near))

    def _of_uplink(self, switch: str) -> _Subject | None:
        """All of its nodes cross it at once, since it may be slow only under their load."""
        under = [n for n in self.report.topology[switch] if n not in self.report.nodes]
        layouts = Counter(tuple(self.rails.get(node, ())) for node in under)
        rails = next((rails for rails, _ in layouts.most_common(1)), ())
        under = [node for node in under if set(rails) <= set(self.rails.get(node, ()))]
        by_leaf = defaultdict[str, list[str]](list)
        for node in sorted(self._alike(rails), key=self.used.__getitem__):
            if self.leaf[node] not in self.report.switches:
                by_leaf[self.leaf[node]].append(node)
        spread = [node for turn in zip_longest(*by_leaf.values()) for node in turn if node]
        partners = sorted(spread, key=self.used.__getitem__)[: len(under)]
        if not (rails and partners):
            return None
        self.used.update([*under, *partners])
        turned = partners[1:] + partners[:1]
        pairings = [tuple(zip(under, others, strict=False)) for others in (partners, turned)]
        return _Subject(Part(Kind.SWITCH, switch), rails, pairings, self._margin(1.0, crosses=True))

    def _with_control(self, subject: _Subject) -> _Subject:
        rails = tuple(subject.rails)
        if rails not in self.controls:
            free = sorted(self._alike(rails), key=self.used.__getitem__)
            by_leaf = defaultdict[str, list[str]](list)
            for node in free:
                by_leaf[self.leaf[node]].append(node)
            neighbours = [(nodes[0], nodes[1]) for nodes in by_leaf.values() if len(nodes) > 1]
            others = [(a, b) for a, b in pairwise(free) if self._can_meet(a, b)]
            pairs = sorted(neighbours or others, key=lambda pair: sum(self.used[n] for n in pair))
            self.controls[rails] = None
            if pairs:
                self.controls[rails] = _Subject(None, rails, [(pairs[0],)])
                self.used.update(pairs[0])
        return replace(subject, control=self.controls[rails])


def _run_all(waiting: list[tuple[_Subject, Rail]], number: int, measure: Measure) -> bool:
    """In rounds, each with as many as share no node. Returns whether all of them ran."""
    subjects = [subject for subject, _ in waiting if subject.part]
    while waiting:
        busy, now, later = set[str](), [], []
        for subject, rail in waiting:
            pairs = subject.pairings[number % len(subject.pairings)]
            nodes = {node for pair in pairs for node in pair}
            if busy.isdisjoint(nodes):
                busy |= nodes
                now.append((subject, rail, pairs))
            else:
                later.append((subject, rail))
        tests = measure({pair: rail for _, rail, pairs in now for pair in pairs})
        if tests is None:
            return False
        for subject, rail, pairs in now:
            own = sorted((t for t in tests if t.nodes in pairs), key=lambda test: test.busbw or 0)
            if own:  # or it was void
                subject.tries[rail].append(own[len(own) // 2])
        waiting = [(subject, rail) for subject, rail in later if not subject.is_dead]
        if all(subject.is_dead for subject in subjects):
            break  # only controls are left
    return True
