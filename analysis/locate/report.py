"""What a hunt measured and concluded. It is stored by field name, as an attempt's hunt.json."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from nightring import hostlist
from nightring.analysis.locate import wording
from nightring.model import Fault, Finding, Health, Part, PartResult, Suspicion, Trial
from nightring.units import count, format_figure, format_size
from nightring.wording import hosts

FILE = "hunt.json"
ROUNDS = 4
NO_SWITCH = "unknown"  # stands for the switch of nodes that the topology leaves out
SMALL_COST = 0.15  # of crossing switches; any more makes the switches islands
WIDE_TOLERANCE = 0.1  # over this, the report says how large a loss would not show
SCATTERED = "The tests scatter too much to clear any node."
Pair = tuple[str, str]


@dataclass(frozen=True)
class Culprit:
    node: str
    kind: Literal["slow", "dead", "flaky"]  # a dead node fails or hangs; a flaky one, at times
    low: int  # so many of its `tests` with sound partners
    tests: int
    loss: float  # the share of the healthy level that its middle low test lacks
    where: Literal["node", "network"] | None = None  # as its single-node test shows
    earlier: bool = False  # `low` and `tests` include those of earlier nights

    @property
    def confirmed(self) -> bool:
        """Sure enough to be drained."""
        return self.low >= (5 if self.kind == "flaky" else 3)


@dataclass(frozen=True)
class LineRate:
    """What the nodes' NICs allow a pair."""

    busbw: float
    basis: str  # such as "8 × 400 Gb/s, as a ring"
    min_share: float  # that the good pairs must reach


@dataclass(frozen=True)
class Rail:
    """One GPU's way to the network, which a test can use by itself."""

    cards: tuple[str, ...]  # one, unless they cannot be chosen apart
    gpu: int
    hca: str = ""  # the value of NCCL_IB_HCA that chooses it

    @property
    def device(self) -> str | None:
        return self.cards[0] if len(self.cards) == 1 else None


@dataclass(frozen=True)
class RailResult:
    part: Part  # a slow node, or a switch with a slow uplink
    rail: Rail
    pairs: tuple[Pair, ...]  # that ran at once in its first try
    tests: tuple[Trial, ...]  # one for each try; of several pairs, the middle one
    usual: float | None  # GB/s of two healthy nodes on that rail
    result: Literal["passed", "slow", "unclear"] = "unclear"


@dataclass(frozen=True)
class Racks:
    """NVLink between nodes."""

    domains: dict[str, tuple[str, ...]]
    tests: tuple[Trial, ...] = ()
    level: float | None = None  # GB/s of a healthy pair in one domain
    slow: tuple[str, ...] = ()  # domains
    culprits: tuple[Culprit, ...] = ()


@dataclass(frozen=True)
class HuntReport:
    topology: dict[str, tuple[str, ...]]  # every node, by leaf switch; one entry if unknown
    tests: tuple[Trial, ...] = ()
    rounds: int = 0  # of pairs
    level: float | None = None  # GB/s of a healthy pair, under one switch
    tolerance: float = 0.05  # a test that lacks more than this share of the level is low
    cross_switch_cost: float | None = None  # the share that every pair across switches lacks
    culprits: tuple[Culprit, ...] = ()
    switches: tuple[str, ...] = ()
    islands: tuple[tuple[str, ...], ...] = ()
    suspects: tuple[str, ...] = ()  # neither cleared nor blamed
    slow_pairs: tuple[Pair, ...] = ()  # low, and nothing explains it
    doubt: str = ""  # why else there is no full answer
    probe: str = ""  # what was measured, such as "all_reduce at 256MB"
    under_floor: bool = False  # the doubt is that even the good pairs miss the suite's floor
    untested: dict[str, str] = field(default_factory=dict)  # not in `topology`, and why
    suspicion: dict[str, Suspicion] = field(default_factory=dict)  # by node, for later nights
    bad_alone: tuple[Culprit, ...] = ()  # against their peers alone, whatever their pairs gave
    remote: tuple[str, ...] = ()  # all a little slow with everyone; it may be their paths
    level_alone: float | None = None  # GB/s of a healthy node alone
    line_rate: LineRate | None = None  # None where it is not known
    excused: bool = False  # some findings are left out; see `excusing`
    rails: tuple[RailResult, ...] = ()
    racks: Racks | None = None
    health: Health | None = None  # stored with the attempt; see `with_health`

    @property
    def hosts(self) -> list[str]:
        """Every node, switch by switch."""
        return [node for nodes in self.topology.values() for node in nodes]

    @property
    def nodes(self) -> list[str]:
        """The nodes to blame."""
        by_snapshot = (row.part.name for row in self.defects if row.part.kind == "node")
        return list(dict.fromkeys([*(c.node for c in self.all_culprits), *by_snapshot]))

    @property
    def all_switches(self) -> list[str]:
        """Those with a slow uplink, slow NVLink domains, and those whose ports are bad."""
        by_snapshot = (row.part.name for row in self.defects if row.part.kind == "switch")
        slow_racks = self.racks.slow if self.racks else ()
        return list(dict.fromkeys([*self.switches, *slow_racks, *by_snapshot]))

    @property
    def defects(self) -> list[PartResult]:
        """The faults that the snapshots show."""
        return self.health.faults if self.health else []

    @property
    def all_culprits(self) -> list[Culprit]:
        """Those of the pairs, then those that are bad only alone, or only in their racks."""
        first: dict[str, Culprit] = {}
        for culprit in (
            *self.culprits,
            *self.bad_alone,
            *(self.racks.culprits if self.racks else ()),
        ):
            first.setdefault(culprit.node, culprit)
        return list(first.values())

    @property
    def is_scattered(self) -> bool:
        return self.doubt == SCATTERED

    @property
    def line_share(self) -> float | None:
        return self.level / self.line_rate.busbw if self.level and self.line_rate else None

    @property
    def is_under_line_rate(self) -> bool:
        share, line = self.line_share, self.line_rate
        return share is not None and line is not None and share < line.min_share

    @property
    def pairs(self) -> list[Trial]:
        return [test for test in self.tests if len(test.nodes) == 2]

    @property
    def singles(self) -> list[Trial]:
        return [test for test in self.tests if len(test.nodes) == 1]

    @property
    def failed_pairs(self) -> list[Pair]:
        """Less those that passed in a later round: a launch can fail for no lasting reason."""
        passed = {frozenset(t.nodes): t.round for t in self.pairs if not t.low}
        failed = (
            sorted(t.nodes, key=hostlist.natural)
            for t in self.pairs
            if t.busbw is None and passed.get(frozenset(t.nodes), 0) <= t.round
        )
        return list(dict.fromkeys((a, b) for a, b in failed))

    @property
    def inconclusive(self) -> bool:
        """Some of the evidence fits no culprit. There may be culprits as well."""
        return bool(self.suspects or self.slow_pairs or self.doubt or self.untested)

    def every_test(self) -> Iterator[tuple[str | None, Trial, float | None]]:
        """Each with the device that it tested by itself, and with what its peers gave."""
        for test in self.tests:
            yield None, test, self.level if test.nodes[1:] else self.level_alone
        if self.racks:
            yield from (("nvlink", test, self.racks.level) for test in self.racks.tests)
        for result in self.rails:
            yield from (("+".join(result.rail.cards), test, result.usual) for test in result.tests)

    def has_other_cause(self, test: Trial, node: str) -> bool:
        """Whether a bad partner or a bad uplink explains a low test of this node."""
        if not test.low:
            return False
        partners = set(test.nodes) - {node}
        under = (set(self.topology[switch]) for switch in self.switches)
        crosses = partners and any(len(nodes.intersection(test.nodes)) == 1 for nodes in under)
        return bool(crosses) or any(culprit.node in partners for culprit in self.culprits)

    def with_health(self, health: Health | None) -> "HuntReport":
        """A node whose switch has lost a rail is slow through no fault of its own."""
        rows = health.faults if health else []
        excused = {node for row in rows if row.blame for node in row.blame.nodes}
        excused -= {result.part.name for result in self.rails if result.result == "slow"}
        excused -= {culprit.node for culprit in self.bad_alone}
        return replace(
            self,
            health=health,
            culprits=tuple(culprit for culprit in self.culprits if culprit.node not in excused),
            suspects=tuple(node for node in self.suspects if node not in excused),
        )

    def excusing(self, standing: Sequence[Fault]) -> "HuntReport":
        """As it would be without the parts whose faults are all accepted, and their low tests."""
        if not (faults := [fault for fault in standing if fault.accepted is not None]):
            return self
        names = {fault.part.name for fault in faults}
        names -= {fault.part.name for fault in standing if fault.accepted is None}
        kinds, keys = {fault.kind for fault in faults}, {fault.key for fault in faults}
        health, racks = self.health, self.racks
        if health:
            health = replace(
                health, results=tuple(r for r in health.results if r.fault_key not in keys)
            )
        if racks:
            slow = tuple(name for name in racks.slow if name not in names)
            culprits = tuple(culprit for culprit in racks.culprits if culprit.node not in names)
            racks = replace(racks, slow=slow, culprits=culprits)
        under = {
            node for switch in self.switches if switch in names for node in self.topology[switch]
        }
        home = {node: i for i, island in enumerate(self.islands) for node in island}

        def is_explained(test: Trial) -> bool:
            between = "islands" in kinds and len({home.get(node) for node in test.nodes}) > 1
            return between or any(node in names or node in under for node in test.nodes)

        rest = replace(
            self,
            tests=tuple(test for test in self.tests if not (test.low and is_explained(test))),
            culprits=tuple(culprit for culprit in self.culprits if culprit.node not in names),
            bad_alone=tuple(culprit for culprit in self.bad_alone if culprit.node not in names),
            suspects=tuple(node for node in self.suspects if node not in names),
            switches=tuple(switch for switch in self.switches if switch not in names),
            islands=() if "islands" in kinds else self.islands,
            line_rate=None if "under-line-rate" in kinds else self.line_rate,
            racks=racks,
            health=health,
        )
        return replace(rest, excused=len(rest.findings) < len(self.findings))

    @property
    def findings(self) -> list[Finding]:
        """Most useful first; none if all is well."""
        return wording.findings(self)

    @property
    def summary(self) -> str:
        """What was tested and what healthy looks like, in one sentence."""
        if self.singles and not self.pairs:
            text = f"{count(len(self.singles), 'test')} of {count(len(self.hosts), 'node')} alone"
            if self.level_alone:
                text += f"; a good node gives {format_figure(self.level_alone)} GB/s ({self.probe})"
            return f"{text}."
        text = f"{count(len(self.pairs), 'test')} of pairs among {count(len(self.hosts), 'node')}"
        if self.rounds:
            text += f" in {count(self.rounds, 'round')}"
        if self.level and len(self.hosts) == 2:
            text += f"; the pair gives {format_figure(self.level)} GB/s"
        elif self.level:
            text += f"; a typical good pair gives {format_figure(self.level)} GB/s"
        if self.level and self.probe:
            text += f" ({self.probe})"
        if self.line_share:
            text += f", {self.line_share:.0%} of the line rate"
        if 0.01 <= (cost := self.cross_switch_cost or 0) <= SMALL_COST:
            if self.remote:
                text += f"; {hosts(self.remote, 80)} gave {cost:.0%} less, as on a longer path"
            elif len(self.topology) > 1:
                text += f", and {cost:.0%} less across switches, which is no fault"
            else:
                text += f"; many pairs give {cost:.0%} less, taken for the cost of a longer path"
        if self.tolerance > WIDE_TOLERANCE:
            text += f"; tests scatter so much that a loss under {self.tolerance:.0%} would not show"
        if self.racks and self.racks.level:
            domains = count(len(self.racks.domains), "NVLink domain")
            text += f"; inside {domains}, a pair gives {format_figure(self.racks.level)} GB/s"
        return f"{text}."


def describe_probe(collective: str | None, size: int) -> str:
    return f"{collective or 'the probe'} at {format_size(size)}"


def by_switch(
    hosts: Sequence[str], switches: Mapping[str, Sequence[str]]
) -> dict[str, tuple[str, ...]]:
    """The part of a topology that holds `hosts`, each once."""
    left = set(hosts)
    topology: dict[str, tuple[str, ...]] = {}
    for switch, nodes in [*switches.items(), (NO_SWITCH, hosts)]:
        if own := tuple(node for node in dict.fromkeys(nodes) if node in left):
            topology[switch] = (*topology.get(switch, ()), *own)
            left.difference_update(own)
    return topology
