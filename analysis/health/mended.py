"""Which readings of the open faults are now as they should be."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nightring.analysis.health.checks import Check
from nightring.analysis.health.setting import Setting
from nightring.hardware import is_gpu
from nightring.model import READINGS, PartResult

_HIDE_A_FAULT = ("counter-full", "pcie")  # these warnings stand in place of a pass


def mended(
    checks: Sequence[Check], faults: Sequence[PartResult], setting: Setting, has_all_rails: bool
) -> Iterator[PartResult]:
    """A pass for each. `faults` are tonight's.

    A device that has gone may have a new name. It passes if no rail is lacking, and all pass.
    """
    failed_again = {(row.part, row.test, row.device) for row in faults}
    by_node = defaultdict[tuple[str, str], list[Check]](list)
    for check in checks:
        if not check.is_warning or check.result in _HIDE_A_FAULT:
            by_node[check.node, check.test].append(check)
    for row in (row for fault in setting.standing for row in fault.failed):
        if row.test not in READINGS or (row.part, row.test, row.device) in failed_again:
            continue
        nodes = [row.part.name] if row.part.kind == "node" else setting.groups.get(row.part, ())
        every = [check for node in nodes for check in by_node[node, row.test]]
        own = [check for check in every if check.device == row.device]
        if not own and has_all_rails:
            own = every if row.device is None else _successors(row, every, checks)
        if passed := _pass(row, own, setting):
            yield passed


def _successors(row: PartResult, every: Sequence[Check], checks: Sequence[Check]) -> list[Check]:
    """Those of the node's other NICs, or GPUs, if no device has the old one's name."""
    names = (check.device for check in checks if check.node == row.part.name)
    if row.part.kind != "node" or row.device in names:
        return []
    return [check for check in every if is_gpu(check.device) == is_gpu(row.device)]


def _pass(row: PartResult, checks: Sequence[Check], setting: Setting) -> PartResult | None:
    """A node must pass all of these. For a switch one is enough, as the others are its nodes'."""
    passed = [check for check in checks if check.has_passed or _is_full_elsewhere(check, row)]
    if not passed or (row.part.kind == "node" and len(passed) < len(checks)):
        return None
    is_replaced = all(check.result == "renewed" for check in checks)
    visible = {name for check in passed for name in check.visible}
    if not (is_replaced or visible.issuperset(_risen(row))):
        return None  # a counter that cannot be read is not quiet
    is_new = is_replaced or row.part.name in setting.rechecked
    test = "renewal" if is_new and row.test == "counters" else row.test
    busbw = min((check.busbw for check in passed if check.busbw), default=None)
    return PartResult(row.part, test, "passed", busbw, setting.task, device=row.device)


def _is_full_elsewhere(check: Check, row: PartResult) -> bool:
    """A full counter is not quiet. That matters only if it is one that had risen."""
    return check.result == "counter-full" and set(check.counters).isdisjoint(_risen(row))


def _risen(row: PartResult) -> tuple[str, ...]:
    return row.blame.counters if row.blame else ()
