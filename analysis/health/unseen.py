"""What the snapshots could not show, and on which nodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nightring.analysis.health import counters
from nightring.analysis.health.checks import NodeView
from nightring.analysis.health.layout import Layout
from nightring.analysis.health.setting import Setting
from nightring.hardware import NodeSnapshot
from nightring.hostlist import in_order

PORTS, GPUS = "RDMA ports", "GPUs"


def unseen(
    nodes: Sequence[NodeView], layout: Layout, setting: Setting
) -> dict[str, tuple[str, ...]]:
    everyone = {node for group in setting.groups.values() for node in group}
    missing = defaultdict[str, list[str]](list)
    missing["everything"] += everyone.difference(node.name for node in nodes)
    for node in nodes:
        for what in _gaps(node.now, layout, setting.gpus):
            missing[what].append(node.name)
    return {what: in_order(names) for what, names in missing.items() if names}


def _gaps(node: NodeSnapshot, layout: Layout, gpus: int) -> Iterator[str]:
    ports = [port for _, port in layout.ports_of(node) if port]
    active = [port for port in ports if port.is_active]
    judged = {name for name, rule in counters.RULES.items() if rule.kind.startswith("link")}
    if (not ports and (gpus or layout.rails)) or any(port.state is None for port in ports):
        yield PORTS
    if not all(port.gbps for port in active):
        yield "link rates"
    if any(judged.isdisjoint(port.counters) for port in active):
        yield "port counters"
    if not all(port.pcie.width for port in active):
        yield "PCIe links"
    if not all("aer_dev_fatal" in port.counters for port in active):
        yield "PCIe errors"
    if gpus and node.gpus is None:
        yield GPUS
    if gpus and any(None in (g.ecc_errors, g.remap_pending) for g in node.gpus or ()):
        yield "GPU memory errors"
    if gpus and any(gpu.links_up is None for gpu in node.gpus or ()):
        yield "NVLink"
    if gpus and node.xids is None:
        yield "the kernel log"
