"""From a job's snapshots to its faults, its warnings, and what could not be seen."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nightring.analysis.health import counters
from nightring.analysis.health.checks import Check, NodeView
from nightring.analysis.health.gpus import Peers, check_gpus
from nightring.analysis.health.layout import Layout, fits
from nightring.analysis.health.ports import check_ports
from nightring.analysis.health.versions import check_versions
from nightring.hardware import NodeSnapshot, Readings
from nightring.hostlist import natural
from nightring.model import READINGS, Blame, Fault, Health, NodeWarning, Part, PartResult
from nightring.wording import clip, hosts

_SHARED_BY, _SHARED_SHARE = 3, 0.75  # of a switch's nodes; then a link's trouble is the switch's
_OF_A_LINK = ("port-down", "link-rate", "link-flaps")
_SHARED_ADVICE = "The nodes are not to blame. Check the switch that these ports lead to."
HUNG = "ran out of time"


@dataclass(frozen=True)
class Setting:
    """What is known of a job, beside its snapshots."""

    task: str
    groups: Mapping[Part, Sequence[str]]  # its nodes by switch, or else all under their fabric
    gpus: int = 0  # on each node
    rule: str = ""  # NCCL_IB_HCA
    seconds: float = 0.0  # that it ran
    sees_all_gpus: bool = True
    earlier: Mapping[str, Readings] = field(default_factory=dict)  # each node's latest
    serviced: Collection[str] = ()  # out of service at some time since
    rechecked: Collection[str] = ()  # drained, and tested because they have been repaired
    standing: Sequence[Fault] = ()


def judge(tonight: Sequence[Readings], setting: Setting) -> Health:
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
    is_whole = fits(len(layout.rails), setting.gpus) or not layout.rails
    return Health(
        tuple(node.name for node in nodes),
        (*faults, *_mended(checks, faults, setting, is_whole)),
        tuple(_warnings(check for check in failed if check.is_warning)),
        _unseen(nodes, layout, setting),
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
            yield Check(node.name, None, "snapshot").warns("not-visible", f"{read} {HUNG}")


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
    group = {node: part for part, nodes in setting.groups.items() for node in nodes}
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
        blame = replace(blame, nodes=tuple(sorted(nodes, key=natural)))
        rows.append(replace(_row(first, setting), part=part, blame=blame))
    return rows, [new for check in checks for new in replaced.get(check, [check])]


def _of_whole_nodes(checks: Sequence[Check]) -> list[Check]:
    """Those that did not pass. What all of a node's NICs or GPUs have alike is the node's."""
    devices = defaultdict[tuple[str, bool], set[str]](set)
    alike = defaultdict[tuple[str, bool, str, str, bool], list[Check]](list)
    for check in checks:
        is_gpu = _is_gpu(check.device)
        devices[check.node, is_gpu].update(filter(None, [check.device]))
        if not check.has_passed:
            alike[check.node, is_gpu, check.test, check.result, check.is_warning].append(check)
    found = []
    for (node, is_gpu, *_), failed in alike.items():
        first, every = failed[0], devices[node, is_gpu]
        same = len({check.problem for check in failed}) == 1
        if len(every) > 1 and {c.device for c in failed} == every and (same or first.is_fault):
            noun = f"{len(every)} {'GPUs' if is_gpu else 'NICs'}"
            lead = f"each of its {noun}" if same else f"all its {noun} are alike; {first.device}"
            failed = [replace(first, device=None, problem=f"{lead} {first.problem}")]
        found += failed
    return found


def _is_gpu(device: str | None) -> bool:
    return device is not None and device.removeprefix("gpu").isdigit()


def _warnings(checks: Iterator[Check]) -> Iterator[NodeWarning]:
    alike = defaultdict[tuple[str, str | None, str], dict[str, None]](dict)
    for check in checks:
        alike[check.result, check.device, clip(_text(check), 300)][check.node] = None
    for key, nodes in alike.items():
        yield NodeWarning(*key, tuple(sorted(nodes, key=natural)))


def _mended(
    checks: Sequence[Check], faults: Sequence[PartResult], setting: Setting, is_whole: bool
) -> Iterator[PartResult]:
    """A pass for each reading that an open fault had failed, and that is now as it should be.

    A device that has gone may have a new name. It passes if the node lacks no rail, and all pass.
    """
    found = {(row.part, row.test, row.device) for row in faults}
    by_node = defaultdict[tuple[str, str], list[Check]](list)
    for check in checks:
        if not check.is_warning or check.result in ("counter-full", "pcie"):
            by_node[check.node, check.test].append(check)
    for row in (row for fault in setting.standing for row in fault.failed if row.test in READINGS):
        nodes = [row.part.name] if row.part.kind == "node" else setting.groups.get(row.part, ())
        every = [check for node in nodes for check in by_node[node, row.test]]
        own = [check for check in every if check.device == row.device]
        if not own and is_whole and _has_gone(row, checks):
            own = [
                c for c in every if row.device is None or _is_gpu(c.device) == _is_gpu(row.device)
            ]
        passed = [check for check in own if check.has_passed or _is_full_elsewhere(check, row)]
        has_passed = passed and (len(passed) == len(own) or row.part.kind != "node")
        if has_passed and (row.part, row.test, row.device) not in found:
            is_new = row.part.name in setting.rechecked or all(c.result == "renewed" for c in own)
            test = "renewal" if is_new and row.test == "counters" else row.test
            busbw = min((check.busbw for check in passed if check.busbw), default=None)
            yield PartResult(row.part, test, "passed", busbw, setting.task, device=row.device)


def _is_full_elsewhere(check: Check, row: PartResult) -> bool:
    """A full counter is not quiet. That matters only if it is one that had risen."""
    risen = row.blame.counters if row.blame else ()
    return check.result == "counter-full" and set(check.counters).isdisjoint(risen)


def _has_gone(row: PartResult, checks: Sequence[Check]) -> bool:
    """Or the fault was of no one device."""
    others = (check.device for check in checks if check.node == row.part.name)
    return row.device is None or (row.part.kind == "node" and row.device not in others)


def _unseen(
    nodes: Sequence[NodeView], layout: Layout, setting: Setting
) -> dict[str, tuple[str, ...]]:
    everyone = {node for group in setting.groups.values() for node in group}
    unseen = defaultdict[str, list[str]](list)
    unseen["everything"] += everyone.difference(node.name for node in nodes)
    for node in nodes:
        for what in _gaps(node.now, layout, setting.gpus):
            unseen[what].append(node.name)
    return {what: tuple(sorted(names, key=natural)) for what, names in unseen.items() if names}


def _gaps(node: NodeSnapshot, layout: Layout, gpus: int) -> Iterator[str]:
    ports = [port for _, port in layout.ports_of(node) if port]
    active = [port for port in ports if port.is_active]
    judged = {name for name, rule in counters.RULES.items() if rule.kind.startswith("link")}
    if (not ports and (gpus or layout.rails)) or any(port.state is None for port in ports):
        yield "RDMA ports"
    if not all(port.gbps for port in active):
        yield "link rates"
    if any(judged.isdisjoint(port.counters) for port in active):
        yield "port counters"
    if not all(port.pcie.width for port in active):
        yield "PCIe links"
    if not all("aer_dev_fatal" in port.counters for port in active):
        yield "PCIe errors"
    if gpus and node.gpus is None:
        yield "GPUs"
    if gpus and any(None in (g.ecc_errors, g.remap_pending) for g in node.gpus or ()):
        yield "GPU memory errors"
    if gpus and any(gpu.links_up is None for gpu in node.gpus or ()):
        yield "NVLink"
    if gpus and node.xids is None:
        yield "the kernel log"
