"""Faults over the nights: when each opened, got worse, was accepted, and closed.

This is one pure function of the stored results and the acceptances. A fault closes only when its
part passes the tests that it failed. Counters have no test to pass: they must stay quiet.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nightring.analysis.trends.nights import Acceptance, Alike, FleetNight
from nightring.model import READINGS, Fault, PartResult
from nightring.units import DAY, parse_size

_WORSE_BY, _WORSE_TIMES = 0.05, 1.2  # the loss must grow by both
_BETTER_BY = 0.05  # a slow part must be this much faster to pass, or by a third of its loss
_SMALLEST_PROBE = 0.1  # as a share of the message size that showed the fault
_LEAST_LOAD = 0.75  # on an uplink, as a share of the load that showed the fault
QUIET_DAYS = 7  # that close a fault of counters, so that a link which flaps weekly stays open
_BY_RAIL = ("pairs", "uplink")
_MOST_TELLING = (*READINGS, "pairs", "uplink", "alone", "rack")


def series_of(site: str, fault: Fault) -> str:
    """What an acceptance of it is filed under."""
    return f"fault|{site}|{fault.key}"


def over_nights(nights: Sequence[FleetNight], accepted: Iterable[Acceptance]) -> list[Fault]:
    """Every fault that these nights had, closed ones too, in the order in which they opened."""
    waiting = sorted(accepted, key=lambda a: (a.run_at, a.run, a.at), reverse=True)
    standing: dict[str, Fault] = {}
    closed: list[Fault] = []
    from_logs: set[str] = set()  # the keys of those that only given logs have shown
    for night in nights:
        for key, fault in standing.items():
            if has_expired(fault, night.at):
                standing[key] = replace(
                    unaccepted(fault), news_run=night.run, expired_run=night.run
                )
        found = _found(night, standing.values())
        _pin_to_devices(standing, found)
        for key, fault in list(standing.items()):
            # Given logs may be older than their dates say.
            may_pass = night.origin != "logs" or key in from_logs
            left = _yet_to_pass(fault, night) if may_pass else fault.failed
            if key in found:
                standing[key] = _found_again(fault, left, found.pop(key), night)
                if night.origin != "logs":
                    from_logs.discard(key)
            elif left:
                standing[key] = replace(fault, failed=left)
            else:
                closed.append(replace(standing.pop(key), closed_at=night.at, closed_run=night.run))
                from_logs.discard(key)
        for key, rows in found.items():
            standing[key] = _opened(rows, night)
        if night.origin == "logs":
            from_logs.update(found)
        while waiting and (waiting[-1].run_at, waiting[-1].run) <= night.order:
            acceptance = waiting.pop()
            for key, fault in standing.items():
                if acceptance.series == series_of(night.site, fault):
                    standing[key] = _accepted(fault, acceptance)
    return sorted([*closed, *standing.values()], key=lambda fault: fault.since)


def _accepted(fault: Fault, acceptance: Acceptance) -> Fault:
    reason, until = acceptance.reason, acceptance.until
    return replace(fault, accepted=reason, accepted_until=until, news_loss=_loss(fault))


def has_expired(fault: Fault, now: float) -> bool:
    """Whether its acceptance has."""
    return fault.accepted_until is not None and now >= fault.accepted_until


def unaccepted(fault: Fault) -> Fault:
    return replace(fault, accepted=None, accepted_until=None)


def _found(night: FleetNight, standing: Iterable[Fault]) -> dict[str, list[PartResult]]:
    """By key. Slowness whose rails were not tested is that of a device which was as slow."""
    rows = [row for row in night.faults if row.blame]
    earlier = (row for fault in standing for row in fault.failed)
    named = [row for row in (*rows, *earlier) if row.device and row.test in _BY_RAIL]
    slow_alone = {row.part for row in rows if row.test == "alone"}
    found = defaultdict[str, list[PartResult]](list)
    for row in rows:
        if row.device is None and row.part not in slow_alone:
            alike = (other for other in named if (other.part, other.test) == (row.part, row.test))
            row = next((other for other in alike if not _is_deeper(row, other)), row)
        found[row.fault_key].append(replace(row, at=night.at))
    return found


def _pin_to_devices(standing: dict[str, Fault], found: Mapping[str, list[PartResult]]) -> None:
    """A slow part's fault keeps its date when its device becomes known."""
    for key, rows in found.items():
        for row in (row for row in rows if row.device and row.test in _BY_RAIL):
            old_key = replace(row, device=None).fault_key
            old = standing.get(old_key) if key not in standing and old_key not in found else None
            if old and [failed.test for failed in old.failed] == [row.test]:
                failed = (replace(old.failed[0], device=row.device),)
                standing[key] = replace(standing.pop(old_key), failed=failed)


def _in_order(rows: Iterable[PartResult]) -> tuple[PartResult, ...]:
    """The worst of each test. What a snapshot shows comes first, since it explains the rest."""
    worst = {row.test: row for row in sorted(rows, key=_loss_in)}
    rank = {test: number for number, test in enumerate(_MOST_TELLING)}
    return tuple(sorted(worst.values(), key=lambda row: rank.get(row.test, len(rank))))


def _has_grown(loss: float, old: float) -> bool:
    return loss > max(old + _WORSE_BY, old * _WORSE_TIMES)


def _is_deeper(row: PartResult, other: PartResult) -> bool:
    return _has_grown(_loss_in(row), _loss_in(other))


def _loss_in(row: PartResult) -> float:
    loss = row.blame.loss if row.blame and row.blame.loss else 0.0
    return loss / 2 if row.result == "flaky" else loss


def _loss(fault: Fault) -> float:
    return max(map(_loss_in, fault.failed))


def _opened(rows: Sequence[PartResult], night: FleetNight) -> Fault:
    fault = Fault(_in_order(rows), night.at, night.run, night.run, night.run)
    return replace(fault, news_loss=_loss(fault))


def _found_again(
    old: Fault, left: Sequence[PartResult], rows: Sequence[PartResult], night: FleetNight
) -> Fault:
    tests = {row.test for row in rows}
    failed = _in_order([*rows, *(row for row in left if row.test not in tests)])
    fault = replace(old, failed=failed, last_run=night.run)
    if _has_grown(_loss(fault), old.news_loss) or not tests <= {row.test for row in old.failed}:
        return replace(unaccepted(fault), news_run=night.run, news_loss=_loss(fault))
    return fault


def _yet_to_pass(fault: Fault, night: FleetNight) -> tuple[PartResult, ...]:
    name = fault.part.name
    passes = [group for group in night.others if group.result == "passed" and group.holds(name)]
    left = fault.failed
    first = next((row for row in left if row.test not in READINGS), None)
    if first and any(_passed_its_benchmark(first, group) for group in passes):
        left = tuple(row for row in left if row.test in READINGS)
    return tuple(row for row in left if not any(_clears(group, row, night) for group in passes))


def _passed_its_benchmark(row: PartResult, group: Alike) -> bool:
    """The one whose log named the node, or whose bad result led a hunt to it."""
    blame = row.blame
    assert blame
    is_benchmark = group.test in ("collective", "one-node")
    if not is_benchmark or row.part.kind != "node" or row.result == "flaky":
        return False
    if row.test == "log":
        return group.task == row.task
    return group.task == blame.led_by and _is_faster(group.busbw, blame.led_by_busbw, blame.loss)


def _clears(group: Alike, row: PartResult, night: FleetNight) -> bool:
    assert row.blame
    if row.test in READINGS:
        return group.device == row.device and _reads_well(group, row, night)
    if group.test == "rail":
        return row.test in _BY_RAIL and group.device == row.device
    if row.test == "log" or (row.test == "alone" and row.result == "dead"):
        return group.test == "pairs"  # a node that passes with another can run
    if group.test != row.test or _size(group.probe) < _SMALLEST_PROBE * _size(row.probe):
        return False
    if row.test != "line-rate" and group.tolerance > (row.blame.loss or 1) + _WORSE_BY:
        return False  # these tests scattered too much to show it
    if row.test == "uplink":
        return group.load >= _LEAST_LOAD * row.load
    if row.test == "islands":
        passed = night.nodes_in("pairs", result="passed")
        joined = sum(not passed.isdisjoint(island) for island in row.blame.islands)
        return joined >= max(2, len(row.blame.islands) / 2)
    if row.test == "line-rate" or group.probe != row.probe:
        return True
    # It is not mended if its peers have only become as slow as it is.
    return _is_faster(group.busbw, row.busbw, row.blame.loss)


def _reads_well(group: Alike, row: PartResult, night: FleetNight) -> bool:
    if row.test == "counters":
        has_waited = night.at - row.at >= QUIET_DAYS * DAY - DAY / 24  # nights begin unevenly
        return group.test == "renewal" or (group.test == "counters" and has_waited)
    # A link is not mended if it is only among peers that are as bad.
    return group.test == row.test and (not row.busbw or (group.busbw or 0) > row.busbw)


def _is_faster(now: float | None, then: float | None, loss: float | None) -> bool:
    return not then or (now or 0) > then * (1 + min(_BETTER_BY, (loss or 0) / 3))


def _size(probe: str) -> int:
    """Of its message; 0 if that is not known."""
    try:
        return parse_size(probe.rpartition(" at ")[2])
    except ValueError:
        return 0
