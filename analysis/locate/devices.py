"""Which device is behind a slow node or switch, by the tests of its rails and by its snapshot."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nightring.analysis.locate.trials import median_busbw
from nightring.hardware import is_gpu
from nightring.model import READINGS, Part, PartResult
from nightring.units import count, format_figure
from nightring.wording import listing

if TYPE_CHECKING:
    from nightring.analysis.locate.report import HuntReport, RailResult


@dataclass(frozen=True)
class Behind:
    device: str | None = None
    words: str = ""  # what the rails showed, as a clause
    check: str = ""  # what to look at, if that is now known better
    is_defect: bool = False  # the snapshot's own finding says what is wrong


def behind(report: "HuntReport", part: Part, is_slow_alone: bool = False) -> list[Behind]:
    """One for each device that is a cause, or else one with no device."""
    rails = [result for result in report.rails if result.part == part and not is_slow_alone]
    slow = [result for result in rails if result.result == "slow"]
    if len(slow) == len(rails) > 1:
        words = f"all {len(rails)} of its rails are slow"
        if part.kind == "node":
            shared = "what its NICs share: GPUDirect, PCIe settings, the CPUs, and their switches"
            return [Behind(None, f"{words}, so it is the node and no one NIC", shared)]
        return [Behind(None, words)]
    if slow:
        return [_of_rail(report, result) for result in slow]
    passed = {result.rail.device for result in rails if result.result == "passed"}
    defects = (
        row
        for row in sorted(report.defects, key=lambda row: READINGS.index(row.test))
        if row.part == part and (row.device is None or row.device not in passed)
    )
    if defect := next((row for row in defects if is_of_gpu(row) or not is_slow_alone), None):
        return [Behind(defect.device, is_defect=True)]
    if rails and all(result.result == "passed" for result in rails):
        return [Behind(None, f"none of its {count(len(rails), 'rail')} is slow by itself")]
    return [Behind()]


def is_of_gpu(row: PartResult) -> bool:
    return row.result == "gpu" or is_gpu(row.device)


def _of_rail(report: "HuntReport", result: "RailResult") -> Behind:
    rail, gpu = result.rail, f"gpu{result.rail.gpu}"
    figure = median_busbw(result.tests)
    gives = f"gives {format_figure(figure)} GB/s" if figure else "fails"
    against = f"by itself it {gives}, and its peers give {format_figure(result.usual or 0)}"
    if result.part.kind == "switch":
        words = f"the rail of {listing(rail.cards, 4)} is the cause: {against}"
        return Behind(rail.device, words, "the uplink ports and cables of that rail")
    if _has_narrow_link(report, result.part.name, gpu):
        return Behind(gpu, f"the rail of {gpu} is the cause: {against}", "that GPU's PCIe link")
    name = rail.device or f"the rail of {listing(rail.cards, 4)}"
    check = "that NIC, its cable, its switch port, and the PCIe path to its GPU"
    return Behind(rail.device, f"{name} is the cause: {against}", check)


def _has_narrow_link(report: "HuntReport", node: str, gpu: str) -> bool:
    """Then the test of its rail was slow, however good the NIC."""
    warnings = report.health.warnings if report.health else ()
    if any((row.part.name, row.test, row.device) == (node, "pcie", gpu) for row in report.defects):
        return True
    return any((w.kind, w.device) == ("pcie", gpu) and node in w.nodes for w in warnings)
