"""From a job's snapshots to observations, with the blame on the part that explains the most."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nightring.analysis.hardware.gpus import Peers, check_gpus
from nightring.analysis.hardware.kernel_log import check_kernel_log
from nightring.analysis.hardware.layout import Layout, may_use, sent
from nightring.analysis.hardware.node import NodeView, views_of
from nightring.analysis.hardware.ports import check_ports
from nightring.analysis.hardware.setting import Setting
from nightring.analysis.hardware.unseen import unseen
from nightring.analysis.hardware.versions import check_versions
from nightring.hardware import Readings
from nightring.model import Check, Grade, Issue, Kind, Observation, Part

SHARED_BY, _SHARED_SHARE = 3, 0.75  # of a switch's nodes; then a link's trouble is the switch's
_OF_A_LINK = (Issue.PORT_DOWN, Issue.PORT_INACTIVE, Issue.LINK_RATE, Issue.LINK_FLAPS)


class Hardware:
    """The nodes of one job, as their snapshots show them."""

    def __init__(self, tonight: Sequence[Readings], setting: Setting) -> None:
        self.setting = setting
        self.nodes = views_of(tonight, setting)
        self.layout = _layout(tonight, setting)
        self.defects: list[Observation] = []  # failures and warnings, once `observe` has ended

    def node(self, name: str) -> Part:
        return self.nodes[name].part if name in self.nodes else Part(Kind.NODE, name)

    def rails(self, name: str) -> list[Part]:
        """The NICs that carried a node's tests."""
        if not (node := self.nodes.get(name)):
            return []
        active = [
            (rail, port)
            for rail, port in self.layout.ports_of(node.now)
            if port and port.is_active and may_use(port, self.setting.rule)
        ]
        moved = [(rail, port) for rail, port in active if sent(node.tonight, port)]
        return [node.nic(port, rail.address) for rail, port in moved or active]

    def unused(self, name: str) -> list[Part]:
        """The active NICs that NCCL_IB_HCA kept out of a node's tests."""
        if not (node := self.nodes.get(name)):
            return []
        active = (port for port in node.now.ports or () if port.is_active)
        return [node.nic(port) for port in active if not may_use(port, self.setting.rule)]

    def observe(self) -> Iterator[Observation]:
        """Passes are many, so they are yielded at once. Defects wait until all are known."""
        defects = []
        for found in self._checks():
            if found.grade in (Grade.FAILED, Grade.WARNING):
                defects.append(found)
            else:
                yield found
        self.defects = self._of_whole_nodes(self._of_switches(defects))
        yield from self.defects

    def _checks(self) -> Iterator[Observation]:
        setting, nodes = self.setting, list(self.nodes.values())
        snapshots = [node.now for node in nodes]
        if len(nodes) == 1 and nodes[0].then:  # a node alone is compared with its own past
            snapshots.append(nodes[0].then)
        peers = Peers(snapshots, None if setting.sees_all_gpus else setting.gpus)
        show_ports = 2 * sum(bool(snapshot.ports) for snapshot in snapshots) >= len(snapshots)
        for name in setting.above:
            if name not in self.nodes:
                yield Observation(self.node(name), Check.READ, Grade.UNSEEN)
        for node in nodes:
            yield from _read(node)
            yield from check_ports(node, self.layout, show_ports)
            if setting.gpus:
                yield from check_gpus(node, peers)
                yield from check_kernel_log(node, peers, setting.seconds)
            yield from unseen(node, self.layout, setting.gpus)
        yield from check_versions(nodes, self.layout)

    def _of_switches(self, defects: list[Observation]) -> list[Observation]:
        """Shift the blame for what most nodes of a switch have on one rail.

        Links that all flapped together are only a warning: their switch was restarted.
        """
        above = self.setting.above
        sizes = Counter(part.name for part in above.values())

        def place(found: Observation) -> tuple[str, str, Check]:
            return above[found.part.whole.name].name, found.part.name, found.check

        of_links = [found for found in defects if found.has_failed and found.issue in _OF_A_LINK]
        sharing = defaultdict[tuple[str, str, Check], set[str]](set)
        for found in of_links:
            sharing[place(found)].add(found.part.whole.name)
        result = []
        for found in defects:
            switch = above[found.part.whole.name]
            least = max(SHARED_BY, _SHARED_SHARE * sizes[switch.name])
            is_shared = found.issue in _OF_A_LINK and len(sharing[place(found)]) >= least
            if is_shared and found.issue is Issue.LINK_FLAPS:
                found = replace(found, grade=Grade.WARNING)
            elif is_shared:
                found = replace(found, shifted_to=Part(Kind.NIC, found.part.name, parent=switch))
            result.append(found)
        return result

    def _of_whole_nodes(self, defects: list[Observation]) -> list[Observation]:
        """What all of a node's NICs, or all of its GPUs, have alike is the node's."""

        def likeness(found: Observation) -> tuple[object, ...]:
            return found.part.whole.name, found.part.kind, found.check, found.issue, found.grade

        devices = defaultdict[tuple[object, ...], set[str]](set)
        for found in defects:
            if found.part.device and not found.shifted_to:
                devices[likeness(found)].add(found.part.name)
        result = []
        for found in defects:
            alike = len(devices.get(likeness(found), ()))
            if alike > 1 and alike >= self._count(found.part) and not found.shifted_to:
                found = replace(found, shifted_to=found.part.whole)
            result.append(found)
        return result

    def _count(self, device: Part) -> int:
        """How many devices of its kind its node should have."""
        now = self.nodes[device.whole.name].now
        if device.kind is Kind.GPU:
            return max(self.setting.gpus, len(now.gpus or ()))
        return len({rail.card for rail in self.layout.rails})


def _read(node: NodeView) -> Iterator[Observation]:
    """A snapshot that shows no device is no evidence. `detail` is the machine's former name."""
    former = node.earlier.node if node.earlier and node.earlier.node != node.part.name else ""
    grade = Grade.PASSED if node.now.ports or node.now.gpus else Grade.UNCLEAR
    if node.now.hung:
        grade = Grade.SUSPECT
    yield Observation(node.part, Check.READ, grade, detail=former)
    for read in node.now.hung:
        yield Observation(node.part, Check.READ, Grade.WARNING, Issue.READ_HUNG, detail=read)


def _layout(tonight: Sequence[Readings], setting: Setting) -> Layout:
    """A rail that all these nodes have lost since the last night would look uncabled."""
    layout = Layout(tonight, setting.gpus, setting.rule)
    past = [setting.earlier[node.node] for node in tonight if node.node in setting.earlier]
    then = Layout(past, setting.gpus, setting.rule)
    if len(then.rails) > len(layout.rails) and 2 * len(past) >= len(tonight):
        layout.rails = then.rails
    return layout
