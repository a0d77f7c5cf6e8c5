"""What a hunt's tests say of the switches, and of the fabric as a whole."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nightring.analysis.hardware.judge import Hardware
from nightring.analysis.locate.blame import MOSTLY
from nightring.analysis.locate.islands import Groups
from nightring.analysis.locate.report import NO_SWITCH, Doubt, HuntReport
from nightring.analysis.locate.trials import group_of, median_busbw, passed_nodes
from nightring.analysis.observe import parts
from nightring.analysis.observe.devices import with_devices
from nightring.analysis.observe.nodes import cause_of, conditions_of
from nightring.model import Check, Grade, Issue, Kind, Observation, Part, RunInfo, Task, Trial

_FABRIC_NODES = 3  # with fewer, one dead node fails every pair


def of_uplinks(info: RunInfo, report: HuntReport, hardware: Hardware) -> Iterator[Observation]:
    leaf, blamed = group_of(report.topology), set(report.nodes)
    crossing = defaultdict[str, list[Trial]](list, {name: [] for name in report.switches})
    for test in report.pairs:
        a, b = (leaf[node] for node in test.nodes)
        if a == b or not blamed.isdisjoint(test.nodes):
            continue
        for own, other in (a, b), (b, a):
            if other not in report.switches or own in report.switches:
                crossing[own].append(test)
    crossing.pop(NO_SWITCH, None)
    for name, tests in crossing.items():
        switch = parts.switch(info, name, report.topology[name])
        if name in report.switches:
            yield from with_devices(_bad_uplink(switch, report, tests), report, hardware)
            continue
        found = _other_uplink(switch, report, tests)
        yield found
        used = [{nic.name for nic in hardware.rails(n)} for test in tests for n in test.nodes]
        for card in sorted(set.intersection(*used)):
            yield replace(found, part=Part(Kind.NIC, card, parent=switch))


def _bad_uplink(switch: Part, report: HuntReport, tests: Sequence[Trial]) -> Observation:
    lows = [test for test in tests if test.low]
    passes = Counter(test.round for test in tests if not test.low)
    # The lightest load under which it was plainly slow.
    loads = (n for number, n in Counter(t.round for t in lows).items() if n > passes[number])
    conditions = replace(
        conditions_of(report),
        tests=len(tests),
        low=len(lows),
        load=min(loads, default=1),
        crosses=True,
        is_bad_alone=passed_nodes(report.pairs).isdisjoint(report.topology[switch.name]),
    )
    figures = median_busbw(lows) or None, report.level
    return Observation(switch, Check.UPLINK, Grade.FAILED, Issue.UPLINK, *figures, conditions)


def _other_uplink(switch: Part, report: HuntReport, tests: Sequence[Trial]) -> Observation:
    """Its figure is that of the round in which it carried the most."""
    ((heaviest, load),) = Counter(test.round for test in tests).most_common(1)
    grade = Grade.PASSED
    if sum(not test.low for test in tests) < MOSTLY * len(tests) or report.islands:
        grade = Grade.SUSPECT
    elif report.doubt or report.is_under_line_rate:
        grade = Grade.UNCLEAR
    figure = median_busbw(test for test in tests if test.round == heaviest) or None
    conditions = replace(conditions_of(report), tests=len(tests), load=load, crosses=True)
    return Observation(switch, Check.UPLINK, grade, None, figure, report.level, conditions)


def of_fabric(info: RunInfo, task: Task, report: HuntReport) -> Iterator[Observation]:
    """A pass names the nodes that passed, and a failure all that were tested."""
    if not report.pairs:
        return
    fabric, conditions = parts.fabric(info, task, report.hosts), conditions_of(report)
    if report.level is None:
        named = set(report.nodes)
        is_unexplained = any(named.isdisjoint(test.nodes) for test in report.pairs)
        is_whole = len(report.hosts) >= _FABRIC_NODES and report.doubt is not Doubt.CUT_SHORT
        if is_unexplained and is_whole:
            conditions = replace(conditions, tests=len(report.pairs), low=len(report.pairs))
            failure = Observation(fabric, Check.ANY_PAIR, Grade.FAILED, Issue.DEAD)
            yield replace(failure, conditions=conditions, detail=cause_of(report.pairs))
        return
    passed = passed_nodes(report.pairs)
    good = replace(fabric, ids=tuple(node for node in report.hosts if node in passed))
    yield Observation(good, Check.ANY_PAIR, observed=report.level, conditions=conditions)
    yield _islands(fabric, report)
    if line := report.line_rate:
        network = task.hunt.network if task.hunt else None
        is_stated = bool(network and (network.nics_per_node or network.link_rate))
        conditions = replace(conditions, tolerance=1 - line.min_share, is_stated=is_stated)
        found = Observation(good, Check.LINE_RATE, Grade.PASSED, None, report.level, line.busbw)
        if report.is_under_line_rate:
            found = replace(found, part=fabric, grade=Grade.FAILED, issue=Issue.UNDER_LINE_RATE)
        yield replace(found, conditions=conditions, detail=line.basis)


def between_islands(report: HuntReport) -> list[Trial]:
    home = group_of(dict(enumerate(report.islands)))
    return [test for test in report.pairs if len({home[n] for n in test.nodes if n in home}) == 2]


def _islands(fabric: Part, report: HuntReport) -> Observation:
    conditions = replace(conditions_of(report), crosses=True)
    if report.islands:
        figures = median_busbw(between_islands(report)) or None, report.level
        conditions = replace(conditions, groups=report.islands)
        return Observation(fabric, Check.ISLANDS, Grade.FAILED, Issue.ISLANDS, *figures, conditions)
    joined = defaultdict[str, list[str]](list)
    for node, group in Groups(t.nodes for t in report.pairs if not t.low).members().items():
        joined[group].append(node)
    groups = tuple(map(tuple, joined.values()))
    # A slow pair that nothing explains may be of the same trouble as earlier islands.
    conditions = replace(conditions, groups=groups, low=len(report.slow_pairs))
    is_unclear = report.doubt or report.is_under_line_rate or report.remote
    grade = Grade.UNCLEAR if is_unclear else Grade.PASSED
    return Observation(fabric, Check.ISLANDS, grade, None, report.level, None, conditions)
