"""Firmware, drivers and kernels that are unlike their peers'. These are only warnings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nightring.analysis.health.checks import Check, NodeView
from nightring.analysis.health.layout import Layout, usual

Place = tuple[str, str | None]  # a node, and one of its cards


def check_versions(nodes: Sequence[NodeView], layout: Layout) -> Iterator[Check]:
    yield from _unlike("kernel", {(node.name, None): node.now.kernel for node in nodes})
    yield from _unlike("GPU driver", {(node.name, None): node.now.driver for node in nodes})
    by_board = defaultdict[str | None, dict[Place, str | None]](dict)
    for node in nodes:
        for _, port in layout.ports_of(node.now):
            if port:
                by_board[port.board][node.name, port.card] = port.firmware
    for versions in by_board.values():
        yield from _unlike("firmware", versions)


def _unlike(what: str, versions: Mapping[Place, str | None]) -> Iterator[Check]:
    common = usual(versions.values())
    for (node, card), version in versions.items():
        if version not in (None, common):
            problem = f"has {what} {version}, and its peers {common}"
            yield Check(node, card, "snapshot").warns(
                "mismatch", problem if card else f"it {problem}"
            )
