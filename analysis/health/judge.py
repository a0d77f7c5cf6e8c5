"""From a job's snapshots to its faults, its warnings, and what could not be seen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nightring.analysis.health.checks import Check, NodeView
from nightring.analysis.health.gpus import Peers, check_gpus
from nightring.analysis.health.layout import Layout, fits
from nightring.analysis.health.mended import mended
from nightring.analysis.health.ports import check_ports
from nightring.analysis.health.setting import Setting
from nightring.analysis.health.unseen import unseen
from nightring.analysis.health.versions import check_versions
from nightring.analysis.locate.trials import group_of
from nightring.hardware import Readings, is_gpu
from nightring.hostlist import in_order
from nightring.model import Blame, Health, NodeWarning, Part, PartResult
from nightring.wording import clip, hosts

_SHARED_BY, _SHARED_SHARE = 3, 0.75  # of a switch's nodes; then a link's trouble is the switch's
_OF_A_LINK = ("port-down", "link-rate", "link-flaps")
_SHARED_ADVICE = "The nodes are not to blame. Check the switch that these ports lead to."


def health_of(tonight: Sequence[Readings], setting: Setting) -> Health:
    layout = _layout(tonight, setting)
    nodes = [_view(readings, setting) for readings in tonight]
    checks = [check for node in nodes for check in check_ports(node, layout)]
    if setting.gpus:
        # A node alone is compared with its own past.
        past = [node.earlier for node in nodes if node.earlier and len(nodes) == 1]
        at_most = None if setting.sees_all_gpus else setting.gpus
        peers = Peers([*(node.now for node in nodes), *past], at_most)
        checks += (check for node in nodes for check in check_gpus(node, peers, setting.seconds))
    checks += [*check_versions(nodes, layout), *_hung(nodes)]
    shared, checks = _of_switches(checks, setting)
    failed = _of_whole_nodes(checks)
    faults = [*shared, *(_row(check, setting) for check in failed if check.is_fault)]
    has_all_rails = fits(len(layout.rails), setting.gpus) or not layout.rails
    return Health(
        tuple(node.name for node in nodes),
        (*faults, *mended(checks, faults, setting, has_all_rails)),
        tuple(_warnings(check for check in failed if check.is_warning)),
        unseen(nodes, layout, setting),
    )


def _view(readings: Readings, setting: Setting) -> NodeView:
    earlier = setting.earlier.get(readings.node)
    return NodeView(
        readings, earlier.latest if earlier else None, readings.node in setting.serviced
    )


def _layout(tonight: Sequence[Readings], setting: Setting) -> Layout:
    """A rail that all these nodes have lost since the last night would look uncabled."""
    layout = Layout(tonight, setting.gpus, setting.rule)
    past = [setting.earlier[node.node] for node in tonight if node.node in setting.earlier]
    then = Layout(past, setting.gpus, setting.rule)
    if len(then.rails) > len(layout.rails) and 2 * len(past) >= len(tonight):
        layout.rails = then.rails
    return layout


def _hung(nodes: Sequence[NodeView]) -> Iterator[Check]:
    for node in nodes:
        for read in node.now.hung:
            yield Check(node.name, None, "snapshot").warns("not-visible", f"{read} ran out of time")


def _text(check: Check) -> str:
    return " ".join(filter(None, [check.device, check.problem]))


def _row(check: Check, setting: Setting) -> PartResult:
    text = clip(f"{check.node}: {_text(check)}.", 500)
    blame = Blame(text, check.advice, figures=check.figures, command=check.command)
    blame = replace(blame, counters=check.counters, is_missing=check.is_missing)
    part = Part("node", check.node)
    row = PartResult(part, check.test, check.result, check.busbw, setting.task)
    return replace(row, blame=blame, device=check.device)


def _of_switches(checks: Sequence[Check], setting: Setting) -> tuple[list[PartResult], list[Check]]:
    """The faults that most nodes of a switch have on one rail, and the other checks.

    Links that all flapped together are only a warning: their switch was restarted.
    """
    group = group_of(setting.groups)
    alike = defaultdict[tuple[Part, str | None, str], list[Check]](list)
    for check in checks:
        if check.is_fault and check.result in _OF_A_LINK:
            alike[group[check.node], check.device, check.result].append(check)
    known = {(row.part, row.test, row.device) for f in setting.standing for row in f.failed}
    rows, replaced = [], dict[Check, list[Check]]()
    for (part, _, kind), failed in alike.items():
        nodes, first = {check.node for check in failed}, failed[0]
        least = 1 if (part, first.test, first.device) in known else _SHARED_BY
        if len(nodes) < max(least, _SHARED_SHARE * len(setting.groups[part])):
            continue
        if kind == "link-flaps":
            problem = "lost its link and came back, as on most nodes of its switch"
            replaced |= {check: [check.warns(kind, problem)] for check in failed}
            continue
        replaced |= {check: [] for check in failed}
        where = f"Under switch {part.name}" if part.kind == "switch" else "Across the fleet"
        text = f"{where}, {_text(first)} on {hosts(nodes, 120)}."
        blame = Blame(text, _SHARED_ADVICE, figures=first.figures, command=first.command)
        blame = replace(blame, nodes=in_order(nodes))
        rows.append(replace(_row(first, setting), part=part, blame=blame))
    return rows, [new for check in checks for new in replaced.get(check, [check])]


def _of_whole_nodes(checks: Sequence[Check]) -> list[Check]:
    """Those that did not pass. What all of a node's NICs or GPUs have alike is the node's."""
    devices = defaultdict[tuple[str, str], set[str]](set)
    alike = defaultdict[tuple[str, str, str, str, bool], list[Check]](list)
    for check in checks:
        noun = "GPUs" if is_gpu(check.device) else "NICs"
        devices[check.node, noun].update(filter(None, [check.device]))
        if not check.has_passed:
            alike[check.node, noun, check.test, check.result, check.is_warning].append(check)
    found = []
    for (node, noun, *_), failed in alike.items():
        first, every = failed[0], devices[node, noun]
        same = len({check.problem for check in failed}) == 1
        if len(every) > 1 and {c.device for c in failed} == every and (same or first.is_fault):
            its = f"its {len(every)} {noun}"
            lead = f"each of {its}" if same else f"all {its} are alike; {first.device}"
            failed = [replace(first, device=None, problem=f"{lead} {first.problem}")]
        found += failed
    return found


def _warnings(checks: Iterator[Check]) -> Iterator[NodeWarning]:
    alike = defaultdict[tuple[str, str | None, str], dict[str, None]](dict)
    for check in checks:
        alike[check.result, check.device, clip(_text(check), 300)][check.node] = None
    for key, nodes in alike.items():
        yield NodeWarning(*key, in_order(nodes))
