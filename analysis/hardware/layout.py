"""Which ports carry the GPUs' traffic, and which GPU each serves.

Names prove nothing. A *rail* is a port that nodes of one kind have active in the same place, and
that NCCL may use. Storage cards are slower or fewer, further from the GPUs, or idle in a test.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import median
from typing import Any, TypeVar

from nightring.analysis.hardware.counters import TRAFFIC
from nightring.hardware import NodeSnapshot, Pcie, Port, Readings
from nightring.hostlist import natural

T = TypeVar("T", bound=Hashable)
_ONE_SWITCH = 2  # shared steps of two PCI paths: the root bus and one root port


def usual(values: Iterable[T | None]) -> T | None:
    """The most common of those that are known. Of equally common ones, the highest."""

    def rank(value: Any) -> tuple[int, Any]:
        return tally[value], natural(value) if isinstance(value, str) else value

    tally = Counter(value for value in values if value is not None)
    return max(tally, key=rank, default=None)


@dataclass(frozen=True)
class Slot:
    """One place for a port, with what the nodes usually have there."""

    card: str
    number: int
    address: str | None  # None if it is known by its card's name
    link_layer: str | None
    gbps: float | None
    width: int | None
    speed: float | None
    active: int  # on so many of the `nodes`
    nodes: int
    nearness: int  # to the nearest GPU
    traffic: float

    @property
    def is_common(self) -> bool:
        return 2 * self.active >= self.nodes

    def holds(self, port: Port) -> bool:
        is_here = port.pcie.address == self.address if self.address else port.card == self.card
        return is_here and port.number == self.number


class Layout:
    """`rule` is the value of NCCL_IB_HCA, and `gpus` the number on each node."""

    def __init__(self, nodes: Iterable[Readings], gpus: int, rule: str) -> None:
        self.rule = rule
        self.slots = _slots([node for node in nodes if node.latest.ports is not None], rule)
        self.rails = _choose(self.slots, gpus)

    @property
    def facts(self) -> dict[str, str]:
        """What the line rate is worked out from."""
        gbps = self.rails[0].gbps if self.rails else None
        return {"nics": str(len(self.rails)), "link_gbps": f"{gbps:g}"} if gbps else {}

    def ports_of(self, snapshot: NodeSnapshot) -> list[tuple[Slot, Port | None]]:
        """Each rail with this node's port, or None if its card is missing.

        A node may be cabled or named unlike its peers. Its spare active ports then stand in.
        """
        ports = snapshot.ports or ()
        taken = [slot for slot in self.slots if slot.is_common or slot in self.rails]
        spare = [
            port
            for port in ports
            if port.is_active and may_use(port, self.rule) and not any(s.holds(port) for s in taken)
        ]
        found = []
        for rail in self.rails:
            own = next((port for port in ports if rail.holds(port)), None)
            alike = [p for p in spare if (p.link_layer, p.gbps) == (rail.link_layer, rail.gbps)]
            if alike and not (own and own.is_active):
                own = alike[0]
                spare.remove(own)
            found.append((rail, own))
        return found


def may_use(port: Port, rule: str) -> bool:
    """NCCL_IB_HCA lists prefixes of CARD[:PORT]. `^` turns it round, and `=` means whole names."""
    entries = [entry.split(":") for entry in rule.lstrip("^=").split(",") if entry]
    is_listed = any(
        (port.card == name if "=" in rule[:2] else port.card.startswith(name))
        and numbers[:1] in ([], [""], [str(port.number)])
        for name, *numbers in entries
    )
    return port.is_efa or not entries or is_listed != rule.startswith("^")


def fits(rails: int, gpus: int) -> bool:
    """Whether a node could be built so: its GPUs share its rails evenly."""
    return rails > 0 and (rails % gpus == 0 if rails >= gpus > 0 else gpus % rails == 0)


def nearness(a: Pcie, b: Pcie) -> int:
    """How many steps their paths in the PCI tree share."""
    steps = zip(a.path[:-1], b.path[:-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], steps)))


def gpu_places(snapshot: NodeSnapshot) -> list[Pcie]:
    """In the order of their addresses, which is CUDA's with CUDA_DEVICE_ORDER=PCI_BUS_ID."""
    places = [gpu.pcie for gpu in snapshot.gpus] if snapshot.gpus else snapshot.gpu_slots
    return sorted(places, key=lambda pcie: pcie.address or "")


def gpus_served(ports: Sequence[Pcie], places: Sequence[Pcie], gpus: int) -> list[int]:
    """For each port, one of its nearest GPUs. Ports that are equally near share them out in order.

    Where the PCI tree is not visible, all are equally near.
    """
    places = places[:gpus] if len(places) >= gpus else [Pcie()] * gpus
    sharing = defaultdict[tuple[int, ...], list[int]](list)
    for number, port in enumerate(ports):
        scores = [(nearness(port, gpu), port.numa == gpu.numa) for gpu in places]
        sharing[tuple(i for i, score in enumerate(scores) if score == max(scores))].append(number)
    served = [0] * len(ports)
    for nearest, numbers in sharing.items():
        for turn, number in enumerate(numbers):
            served[number] = nearest[turn * len(nearest) // len(numbers)]
    return served


def _slots(nodes: Sequence[Readings], rule: str) -> list[Slot]:
    """Those that are active on some node.

    A card that goes missing renames the others, so addresses are better, if the nodes share them.
    """
    ports = [(node, port) for node in nodes for port in node.latest.ports or ()]
    addresses, cards = {port.pcie.address for _, port in ports}, {port.card for _, port in ports}
    by_address = None not in addresses and len(addresses) <= len(cards)
    groups = defaultdict[tuple[str, int], list[tuple[Readings, Port]]](list)
    for node, port in ports:
        if port.is_active and may_use(port, rule):
            place = port.pcie.address if by_address else None
            groups[place or port.card, port.number].append((node, port))
    in_order = sorted(groups, key=lambda key: (key[0] if by_address else natural(key[0]), key[1]))
    return [_slot(groups[key], len(nodes), by_address) for key in in_order]


def _slot(active: Sequence[tuple[Readings, Port]], nodes: int, by_address: bool) -> Slot:
    ports = [port for _, port in active]
    port = ports[0]
    return Slot(
        card=usual(port.card for port in ports) or port.card,
        number=port.number,
        address=port.pcie.address if by_address else None,
        link_layer=usual(port.link_layer for port in ports),
        gbps=usual(port.gbps for port in ports),
        width=usual(port.pcie.width for port in ports),
        speed=usual(port.pcie.speed for port in ports),
        active=len(ports),
        nodes=nodes,
        nearness=usual(_nearness_to_gpus(*pair) for pair in active) or 0,
        traffic=median(sent(*pair) for pair in active),
    )


def _nearness_to_gpus(node: Readings, port: Port) -> int:
    return max((nearness(port.pcie, gpu) for gpu in gpu_places(node.latest)), default=0)


def same_port(port: Port, snapshot: NodeSnapshot | None) -> Port | None:
    """That port in another snapshot of its node."""
    others = snapshot.ports or () if snapshot else ()
    same = [other for other in others if (other.number, other.guid) == (port.number, port.guid)]
    if port.guid and len(same) == 1:
        return same[0]
    return next((other for other in same if other.card == port.card), None)


def sent(node: Readings, port: Port) -> int:
    """During the tests."""
    old = same_port(port, node.before)
    names = (name for name in TRAFFIC if old and name in old.counters and name in port.counters)
    return sum(port.counters[name] - old.counters[name] for name in names if old)


def _choose(slots: Sequence[Slot], gpus: int) -> list[Slot]:
    kinds = defaultdict[tuple[str | None, float | None], list[Slot]](list)
    for slot in slots:
        kinds[slot.link_layer, slot.gbps].append(slot)

    def capacity(alike: list[Slot]) -> tuple[float, float]:
        common = [slot for slot in alike if slot.is_common]
        return sum(slot.gbps or 1 for slot in common), sum(slot.traffic for slot in common)

    alike = max(kinds.values(), key=capacity, default=[])
    chosen = [slot for slot in alike if slot.is_common]
    near = [slot for slot in chosen if slot.nearness >= _ONE_SWITCH]
    if gpus and fits(len(near), gpus) and 2 * len(near) >= len(chosen):
        chosen = near
    elif len(chosen) > gpus > 0:
        best_first = sorted(chosen, key=lambda s: (-s.nearness, -s.traffic, -s.active))
        chosen = best_first[: len(chosen) - len(chosen) % gpus]
    elif gpus and not fits(len(chosen), gpus) and fits(len(alike), gpus):
        chosen = alike  # the others are down on most of these nodes
    return [slot for slot in slots if slot in chosen]
