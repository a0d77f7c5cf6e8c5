"""A node's GPUs against those of its peers, and against what their driver says of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from nightring.analysis.expected import best_credible, highest, usual
from nightring.analysis.hardware.node import NodeView
from nightring.analysis.hardware.rises import check_counters
from nightring.hardware import Gpu, NodeSnapshot
from nightring.model import Check, Conditions, Grade, Issue, Kind, Norm, Observation, Part

# Bits of clocks_event_reasons.active. Being idle, or at the power cap, is no fault.
_IDLE, _HARDWARE_SLOWDOWN, _HEAT, _POWER_BRAKE = 0x1, 0x8, 0x20 | 0x40, 0x80


class Peers:
    """What the GPUs of one kind of node should be like. A job may see only the `used` ones."""

    def __init__(
        self, nodes: Sequence[NodeSnapshot], norm: Norm, used: int, sees_all: bool
    ) -> None:
        seen = [node for node in nodes if node.gpus is not None]
        self._shown = best_credible(len(node.gpus or ()) for node in seen)
        self.count = self._shown or 0
        if not sees_all:
            self.count = min(self.count, used or self.count)
        if seen:  # what no node shows is only not visible
            self.count = max(self.count, min(norm.gpus or 0, used))
        by_index = defaultdict[int, list[Gpu]](list)
        for gpus in (node.gpus for node in seen if node.gpus and len(node.gpus) >= self.count):
            for gpu in gpus:
                by_index[gpu.index].append(gpu)
        places = by_index.items()
        self.address = {i: usual(gpu.pcie.address for gpu in gpus) for i, gpus in places}
        self._links_up = {i: best_credible(gpu.links_up for gpu in gpus) for i, gpus in places}
        self._width = {i: best_credible(gpu.pcie.width for gpu in gpus) for i, gpus in places}
        self._norm = norm
        self.have_fabric = usual(_has_fabric(g) for gpus in by_index.values() for g in gpus)
        self.have_domain = usual(node.domain is not None for node in seen)

    def links_up(self, index: int) -> int:
        return highest(self._links_up.get(index), self._norm.nvlinks) or 0

    def width(self, index: int) -> int:
        return highest(self._width.get(index), self._norm.gpu_width) or 0

    def shown(self, norm: Norm) -> Norm:
        """With what even the least of tonight's GPUs has."""
        links_up, width = (
            min((value for value in by_index.values() if value is not None), default=None)
            for by_index in (self._links_up, self._width)
        )
        return replace(norm, gpus=self._shown, nvlinks=links_up, gpu_width=width)


def _has_fabric(gpu: Gpu) -> bool | None:
    if gpu.fabric_state is None:
        return None
    return gpu.fabric_state == "Completed" and gpu.fabric_status in (None, "Success")


def check_gpus(node: NodeView, peers: Peers) -> Iterator[Observation]:
    yield from _count(node, peers)
    for gpu in node.now.gpus or ():
        part = node.gpu(gpu)
        yield Observation(part, Check.GPU)
        yield from _state(part, gpu)
        yield from _links(part, gpu, peers)
        yield from check_counters(node, part, gpu.counters, partial(_counts_in, gpu))


def absent_gpu(node: NodeView, index: int, address: str | None) -> Part:
    """One that nvidia-smi does not show. The earlier snapshot may know its UUID."""
    then = node.then.gpus or () if node.then else ()
    old = next((gpu.uuid for gpu in then if address and gpu.pcie.address == address), None)
    return Part(Kind.GPU, f"gpu{index}", (old,) if old else (), node.part, address)


def _count(node: NodeView, peers: Peers) -> Iterator[Observation]:
    gpus, lost = node.now.gpus, node.now.lost_gpus
    fails = partial(Observation, node.part, Check.GPUS, Grade.FAILED, expected=peers.count or None)
    if gpus is None and not lost:
        if peers.count and node.never_shows("nvidia-smi", lambda seen: seen.gpus):
            yield fails(Issue.GPUS_UNREADABLE)
        return
    if gpus is not None and not lost and len(gpus) >= peers.count:
        yield Observation(node.part, Check.GPUS, observed=len(gpus))
        return
    here = {gpu.pcie.address for gpu in gpus or ()}
    gone = {i: at for i, at in peers.address.items() if at in lost or (gpus and at not in here)}
    lacking = len(lost) if gpus is None else peers.count - len(gpus)
    if gone and len(gone) == lacking:
        for index, address in gone.items():
            part = absent_gpu(node, index, address)
            found = Observation(part, Check.GPU, Grade.FAILED, Issue.GPU_MISSING)
            yield replace(
                found, conditions=Conditions(peers=(len(gpus), peers.count) if gpus else None)
            )
    else:
        shown = None if gpus is None else len(gpus)
        yield fails(Issue.GPUS_MISSING, shown, detail=", ".join(lost))


def _state(part: Part, gpu: Gpu) -> Iterator[Observation]:
    """A reading that nvidia-smi does not give neither passes nor fails."""
    is_hot = has_braked = has_errors = asks = None
    if gpu.throttle is not None:
        is_hot = bool(gpu.throttle & _HEAT)
        has_slowed = bool(gpu.throttle & _HARDWARE_SLOWDOWN)  # heat sets this bit too
        has_braked = bool(gpu.throttle & _POWER_BRAKE) or (has_slowed and not is_hot)
    if gpu.ecc_errors is not None:
        has_errors = gpu.ecc_errors > 0
    if gpu.recovery_action is not None:
        asks = gpu.recovery_action != "None"
    for check, issue, is_bad, count, detail in (
        (Check.REMAP_FAILED, Issue.REMAP_FAILED, gpu.remap_failed, None, ""),
        (Check.SRAM, Issue.SRAM_WORN, gpu.sram_worn, None, ""),
        (Check.ECC, Issue.ECC, has_errors, gpu.ecc_errors, ""),
        (Check.REMAP_PENDING, Issue.REMAP_PENDING, gpu.remap_pending, None, ""),
        (Check.RECOVERY_ACTION, Issue.RECOVERY_ACTION, asks, None, gpu.recovery_action or ""),
        (Check.HEAT, Issue.HEAT, is_hot, None, ""),
        (Check.POWER, Issue.POWER, has_braked, None, ""),
    ):
        if is_bad:
            yield Observation(part, check, Grade.FAILED, issue, count, detail=detail)
        elif is_bad is not None:
            yield Observation(part, check)


def _links(part: Part, gpu: Gpu, peers: Peers) -> Iterator[Observation]:
    up, usual_up = gpu.links_up, peers.links_up(gpu.index)
    if up is not None and up < usual_up:
        yield Observation(part, Check.NVLINKS, Grade.FAILED, Issue.NVLINKS_DOWN, up, usual_up)
    elif up is not None:
        yield Observation(part, Check.NVLINKS, observed=up)

    if _has_fabric(gpu):
        yield Observation(part, Check.NVLINK_FABRIC)
    if gpu.domain:
        yield Observation(part, Check.NVLINK_DOMAIN)
    if _has_fabric(gpu) is False and peers.have_fabric:
        state = ", ".join(filter(None, [gpu.fabric_state, gpu.fabric_status]))
        issue = Issue.NO_NVLINK_FABRIC
        yield Observation(part, Check.NVLINK_FABRIC, Grade.FAILED, issue, detail=state)
    elif gpu.domain == "" and peers.have_domain:
        yield Observation(part, Check.NVLINK_DOMAIN, Grade.FAILED, Issue.NO_NVLINK_DOMAIN)

    width, usual_width = gpu.pcie.width, peers.width(gpu.index)
    if width and width < usual_width:
        is_idle = gpu.throttle is None or gpu.throttle & _IDLE  # so it may be saving power
        grade = Grade.WARNING if is_idle else Grade.FAILED
        found = Observation(part, Check.PCIE_WIDTH, grade, Issue.PCIE_WIDTH, width, usual_width)
        yield replace(found, detail=f"x{width}", usual=f"x{usual_width}")
    elif width:
        yield Observation(part, Check.PCIE_WIDTH, observed=width)


def _counts_in(gpu: Gpu, snapshot: NodeSnapshot) -> Mapping[str, int] | None:
    for old in snapshot.gpus or ():
        if old.uuid == gpu.uuid and (gpu.uuid or old.index == gpu.index):
            return old.counters
    return None
