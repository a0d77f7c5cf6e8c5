"""Firmware, drivers and kernels that are unlike their peers'. These are only warnings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nightring.analysis.expected import usual
from nightring.analysis.hardware.layout import Layout
from nightring.analysis.hardware.node import NodeView
from nightring.model import Check, Grade, Issue, Observation, Part

Versions = list[tuple[Part, str | None]]


def check_versions(nodes: Sequence[NodeView], layout: Layout) -> Iterator[Observation]:
    yield from _unlike(Issue.KERNEL_DIFFERS, [(node.part, node.now.kernel) for node in nodes])
    yield from _unlike(Issue.DRIVER_DIFFERS, [(node.part, node.now.driver) for node in nodes])
    by_board = defaultdict[str | None, Versions](list)
    for node in nodes:
        for _, port in layout.ports_of(node.now):
            if port:
                by_board[port.board].append((node.nic(port), port.firmware))
    for versions in by_board.values():
        yield from _unlike(Issue.FIRMWARE_DIFFERS, versions)


def _unlike(issue: Issue, versions: Versions) -> Iterator[Observation]:
    common = usual(version for _, version in versions)
    for part, own in versions:
        if own and common and own != common:
            yield Observation(part, Check.VERSION, Grade.WARNING, issue, detail=own, usual=common)
