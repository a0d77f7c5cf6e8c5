"""A node's rails against the same ports on its peers."""

from collections.abc import Iterator
from dataclasses import replace

from nightring.analysis.health.checks import Check, NodeView, of_counters
from nightring.analysis.health.layout import Layout, Slot, same_port
from nightring.hardware import Port

_CABLE = "Check its cable, transceivers and switch port."
_CARDS = "/sys/class/infiniband"


def check_ports(node: NodeView, layout: Layout) -> Iterator[Check]:
    if node.now.ports is None:
        return
    names = {port.card for port in node.now.ports}
    for rail, port in layout.ports_of(node.now):
        if port is None and rail.is_common and "sysfs" not in node.now.hung:
            yield _missing(node.name, rail, is_renamed=rail.card in names)
        elif port and port.state and not port.is_active:
            yield _down(node.name, rail, port)
        elif port and port.is_active:
            yield Check(node.name, port.card, "port")
            yield from _rate(node.name, rail, port)
            yield from _pcie(node.name, rail, port)
            yield from _counters(node, port)


def _show(port: Port, *files: str) -> tuple[str, ...]:
    folder = f"{_CARDS}/{port.card}"
    paths = (
        name if name.startswith("device/") else f"ports/{port.number}/{name}" for name in files
    )
    return "grep", "-H", ".", *(f"{folder}/{path}" for path in paths)


def _peers(rail: Slot) -> str:
    return f"active on {rail.active:,} of {rail.nodes:,} nodes"


def _missing(node: str, rail: Slot, is_renamed: bool) -> Check:
    where = f" from {rail.address}" if rail.address else ""
    note = ", and another card now has its name" if is_renamed else ""
    check = Check(node, rail.card, "port", command=("ls", "-l", _CARDS), is_missing=True)
    advice = "Look for it with `lspci` and in the kernel log, and have it reseated or replaced."
    failed = check.fails("port-down", f"is missing{where}{note}", advice)
    return replace(failed, figures=(f"no such card; {_peers(rail)}",))


def _down(node: str, rail: Slot, port: Port) -> Check:
    state = ", ".join(filter(None, [port.state, port.physical]))
    has_link = port.physical == "LinkUp"
    problem = f"has a link but is not active ({state})" if has_link else f"is down ({state})"
    advice = "Check that the subnet manager runs, and knows this port." if has_link else _CABLE
    check = Check(node, port.card, "port", command=_show(port, "state", "phys_state"))
    return replace(check.fails("port-down", problem, advice), figures=(f"{state}; {_peers(rail)}",))


def _rate(node: str, rail: Slot, port: Port) -> Iterator[Check]:
    if port.gbps and rail.gbps:
        check = Check(node, port.card, "rate", command=_show(port, "rate"), busbw=port.gbps / 8)
        if port.gbps < rail.gbps:
            problem = f"runs at {port.gbps:g} Gb/s, and its peers at {rail.gbps:g}"
            figures = (f"link rate {port.gbps:g} Gb/s; its peers {rail.gbps:g} Gb/s",)
            check = replace(check.fails("link-rate", problem, _CABLE), figures=figures)
        yield check


def _link(width: int | None, speed: float | None) -> str:
    words = [f"x{width}" if width else "", f"{speed:g} GT/s" if speed else ""]
    return " at ".join(filter(None, words))


def _pcie(node: str, rail: Slot, port: Port) -> Iterator[Check]:
    """Against its peers only. A slot may be slower than its card, and a VM's maximum made up."""
    width, speed = port.pcie.width, port.pcie.speed
    if not (width or speed):
        return
    command = _show(port, "device/current_link_width", "device/current_link_speed")
    check = Check(node, port.card, "pcie", command=command, busbw=(width or 1) * (speed or 1) / 8)
    if (width and width < (rail.width or 0)) or (speed and speed < (rail.speed or 0)):
        own, peers = _link(width, speed), _link(rail.width, rail.speed)
        check = check.fails("pcie", f"has a PCIe link of {own}, and its peers {peers}")
        check = replace(check, figures=(f"PCIe {own}; its peers {peers}",))
    yield check


def _counters(node: NodeView, port: Port) -> Iterator[Check]:
    """A port that was down has been mended since, which flaps it."""
    pairs = [(same_port(port, old), node.now.at - old.at) for old in node.baselines]
    olds = [(old.counters, age) for old, age in pairs if old and old.is_active]
    guids = {p.guid for p in (node.earlier.ports or () if node.earlier else ()) if p.guid}
    is_new = bool(guids and port.guid and port.guid not in guids)
    folder = f"{_CARDS}/{port.card}/ports/{port.number}"
    command = "grep", "-rs", ".", f"{folder}/counters", f"{folder}/hw_counters"
    check = Check(node.name, port.card, "counters", "renewed" if is_new else "passed")
    for found in of_counters(replace(check, command=command), port.counters, olds):
        is_pcie = found.result == "pcie"
        yield replace(found, command=_show(port, "device/aer_dev_fatal")) if is_pcie else found
