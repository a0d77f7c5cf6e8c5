"""A hunt's conclusions as findings: a sentence for each, and what to do."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from nightring import hostlist
from nightring.analysis.diagnose.causes import CAUSES
from nightring.analysis.locate.devices import behind
from nightring.analysis.locate.trials import median_busbw
from nightring.model import READINGS, Finding, Part, Trial
from nightring.units import count, format_figure
from nightring.wording import hosts, listing

if TYPE_CHECKING:
    from nightring.analysis.locate.report import Culprit, HuntReport

_MOST_NAMES, _WIDTH = 6, 10_000  # a host list that is cut short cannot be pasted


def findings(report: "HuntReport") -> list[Finding]:
    """What the snapshots and the tests say of one device is one finding."""
    merged: dict[object, Finding] = {}
    for found in (*_defects(report), *of_tests(report)):
        key = (found.part, found.device) if found.part else len(merged)
        if first := merged.get(key):
            found = replace(first, text=f"{first.text} {found.text}", tests=found.tests)
        merged[key] = found
    return sorted(merged.values(), key=lambda found: found.kind != "line-rate")


def _defects(report: "HuntReport") -> Iterator[Finding]:
    for row in sorted(report.defects, key=lambda row: READINGS.index(row.test)):
        assert row.blame
        kind: Literal["node", "switch"] = "node" if row.part.kind == "node" else "switch"
        text, advice = row.blame.text, row.blame.advice
        yield Finding(kind, text, advice, part=row.part, fault=row.result, device=row.device)


def of_tests(report: "HuntReport") -> list[Finding]:
    return [
        *_line_rate(report),
        *(found for culprit in report.culprits for found in _node(report, culprit)),
        *_alone(report),
        *(found for switch in report.switches for found in _switch(report, switch)),
        *of_racks(report),
        *_islands(report),
        *_failures(report),
        *_untested(report),
        *_doubts(report),
    ]


def _line_rate(report: "HuntReport") -> Iterator[Finding]:
    if report.is_under_line_rate and report.level and (line := report.line_rate):
        text = (
            f"Even the good pairs give only {report.line_share:.0%} of what their NICs allow: "
            f"{format_figure(report.level)} of {format_figure(line.busbw)} GB/s ({line.basis})."
        )
        advice = (
            "No node is to blame. Check what they share: GPUDirect, the NCCL settings, the "
            "switches. If this is as fast as the cluster was built, lower min_line_share."
        )
        yield Finding("line-rate", text, advice, fault="under-line-rate")


def _how_bad(culprit: "Culprit") -> str:
    what = "failed or hung" if culprit.loss == 1 else f"was {culprit.loss:.0%} slow"
    span = " over several runs" if culprit.earlier else ""
    return f"{culprit.node} {what} in {culprit.low} of {count(culprit.tests, 'test')}{span}"


def _with_cause(text: str, advice: str, tests: Sequence[Trial]) -> tuple[str, str]:
    """A finding's text and advice, with the cause that most of its low tests show, if any."""
    failures = Counter(test.failure for test in tests if test.low)
    for failure, times in failures.most_common(1):
        if (cause := CAUSES.get(failure)) and 2 * times > failures.total():
            text = f"{text} The logs show {cause.id}: {cause.summary}"
            if cause.kind in ("hardware", "correctness"):
                advice = cause.advice
    return text, advice


def _alone(report: "HuntReport") -> Iterator[Finding]:
    """Nodes whose pairs did not show it."""
    in_pairs = {culprit.node for culprit in report.culprits}
    for culprit in (culprit for culprit in report.bad_alone if culprit.node not in in_pairs):
        part = Part("node", culprit.node)
        own = [test for test in report.tests if culprit.node in test.nodes]
        peers = [test for test in report.singles if not test.low][:_MOST_NAMES]
        text, advice = _with_cause(
            f"{_how_bad(culprit)} on its own; the fault is inside the node.",
            "Check its NVLink, GPUs and kernel log.",
            own,
        )
        yield Finding(
            "node",
            text,
            advice,
            (*own, *peers),
            part,
            culprit.kind,
            device=behind(report, part, is_slow_alone=True)[0].device,
        )


def _node(report: "HuntReport", culprit: "Culprit") -> Iterator[Finding]:
    place, advice = {
        "node": (", and is bad alone too", "its GPUs, NVLink and kernel log"),
        "network": ("; the fault is in its network", "its NICs, cables and switch ports"),
        None: ("", "its NICs, cables and GPUs"),
    }[culprit.where]
    part = Part("node", culprit.node)
    tests = tuple(test for test in report.tests if culprit.node in test.nodes)
    for cause in behind(report, part, culprit.where == "node"):
        more = "" if cause.is_defect else place
        if cause.words:
            more = f"; {cause.words}"
        text, step = _with_cause(
            f"{_how_bad(culprit)}{more}.", f"Check {cause.check or advice}.", tests
        )
        yield Finding(
            "node",
            text,
            step,
            tests,
            part,
            culprit.kind,
            device=cause.device,
        )


def _switch(report: "HuntReport", switch: str) -> Iterator[Finding]:
    part, under = Part("switch", switch), set(report.topology[switch])
    tests = [t for t in report.pairs if len(under.intersection(t.nodes)) == 1]
    inside = [t for t in report.pairs if under.issuperset(t.nodes)]
    tally = f"{sum(t.low for t in tests)} of {count(len(tests), 'test')}"
    figure = median_busbw(test for test in tests if test.low)
    how = f"were {1 - figure / report.level:.0%} slow" if figure and report.level else "failed"
    for cause in behind(report, part):
        if all(t.low for t in inside):
            text = (
                f"Every node under switch {switch} is slow or fails with any partner: {tally} {how}"
            )
            advice = "Check the switch, and whatever else those nodes share."
        else:
            text = f"The uplink of switch {switch} slows {count(len(under), 'node')}: "
            text += f"{tally} through it {how}"
            check = cause.check or "its uplink ports and cables"
            advice = f"Check {check}, and leave its nodes in service."
        text += f"; {cause.words}." if cause.words else "."
        yield Finding(
            "switch", text, advice, (*tests, *inside), part, "uplink", device=cause.device
        )


def of_racks(report: "HuntReport") -> Iterator[Finding]:
    if not (racks := report.racks):
        return
    if racks.tests and racks.level is None:
        text = f"Every test of NVLink between nodes failed: {racks.tests[0].failure}."
        advice = "Read one of their logs, and check that IMEX runs on the nodes."
        yield Finding("inconclusive", text, advice, racks.tests)
    for name in racks.slow:
        nodes = racks.domains[name]
        tests = tuple(test for test in racks.tests if test.nodes[0] in nodes)
        figure = median_busbw(tests)
        gives = f"give {format_figure(figure)} GB/s" if figure else "fail"
        text = (
            f"In the NVLink domain {name} ({hosts(nodes, 120)}) all pairs {gives}, and in the "
            f"others they give {format_figure(racks.level or 0)}."
        )
        advice = "No one node is to blame. Check the rack's NVLink switches and fabric manager."
        yield Finding("switch", text, advice, tests, Part("switch", name), "slow", device="nvlink")
    for culprit in racks.culprits:
        part, text = Part("node", culprit.node), f"{_how_bad(culprit)} of NVLink in its rack."
        advice = "Check its NVLinks and how it sits in the rack."
        tests = tuple(test for test in racks.tests if culprit.node in test.nodes)
        device = behind(report, part, is_slow_alone=True)[0].device
        yield Finding("node", text, advice, tests, part, culprit.kind, device=device)


def _islands(report: "HuntReport") -> Iterator[Finding]:
    if islands := report.islands:
        home = {node: i for i, island in enumerate(islands) for node in island}
        across = [t for t in report.pairs if len({home[n] for n in t.nodes if n in home}) == 2]
        names = listing([hostlist.compress(island) for island in islands], _MOST_NAMES, _WIDTH)
        text = f"{len(islands)} islands are fast inside and slow or cut off across: {names}."
        advice = "Check the links and routing between them; until then, keep each job in one."
        yield Finding("islands", text, advice, tuple(across), fault="islands")


def _failures(report: "HuntReport") -> Iterator[Finding]:
    known = {*report.nodes, *(node for s in report.switches for node in report.topology[s])}
    if pairs := [" + ".join(pair) for pair in report.failed_pairs if known.isdisjoint(pair)]:
        failed = [t for t in report.pairs if t.busbw is None and known.isdisjoint(t.nodes)]
        if report.level is None:
            text = f"Every pair failed, so no node stands out: {failed[0].failure or 'no figure'}."
            advice = "Read one of their logs, and check that the probe can run on this cluster."
        else:
            names = listing(pairs, _MOST_NAMES, _WIDTH)
            text = f"{count(len(pairs), 'pair')} failed, with no node to blame: {names}."
            advice = "Read their logs, and check the path between the nodes of each."
        yield Finding("failed-pairs", text, advice, tuple(failed))


def _untested(report: "HuntReport") -> Iterator[Finding]:
    by_reason = defaultdict[str, list[str]](list)
    for node, why in report.untested.items():
        by_reason[why].append(node)
    groups = list(by_reason.items())
    if len(groups) > _MOST_NAMES:
        groups = [(f"for example, {groups[0][0]}", list(report.untested))]
    for why, nodes in groups:
        text = f"{hostlist.compress(nodes)} was not tested: {why.removesuffix('.')}."
        advice = "Put that right if it is a fault, then hunt there beside nodes of the same kind."
        yield Finding("inconclusive", text, advice)


def _doubts(report: "HuntReport") -> Iterator[Finding]:
    if report.doubt:
        advice = "Hunt again, on three nodes or more and to the end."
        if report.is_scattered:
            advice = "Look for other traffic, or for many bad links. Hunt again with --all-pairs."
        if report.under_floor:
            advice = "Look at what the nodes share: software, settings, switches, and the floor."
        yield Finding("inconclusive", report.doubt, advice)
    if suspects := set(report.suspects):
        text = f"The tests neither clear nor blame {hostlist.compress(suspects)}."
        tests = tuple(t for t in report.tests if not suspects.isdisjoint(t.nodes))
        yield Finding("inconclusive", text, "Hunt again with more --rounds.", tests)
    if slow := {frozenset(pair) for pair in report.slow_pairs}:
        names = listing([" + ".join(pair) for pair in report.slow_pairs], _MOST_NAMES, _WIDTH)
        text = f"No node or switch explains {count(len(slow), 'slow pair')}: {names}."
        advice = "Hunt again with --all-pairs, when the fabric is quiet."
        tests = tuple(t for t in report.pairs if frozenset(t.nodes) in slow)
        yield Finding("inconclusive", text, advice, tests)
