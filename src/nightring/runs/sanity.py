"""What a stored record must keep to, beyond the types of its fields."""

import math
import re
from dataclasses import fields

from nightring.analysis.locate.report import HuntReport
from nightring.analysis.nights import FleetNight
from nightring.model import (
    Attempt,
    Exit,
    FleetState,
    Observation,
    Observations,
    Outcome,
    RunInfo,
    Start,
    Waiver,
)

_LAST_TIME = 253402300799  # the end of the year 9999
_FIRST_TIME = -62135596800  # the start of the year 1


def check(record: object) -> None:
    """Raises ValueError, which names the key."""
    if isinstance(record, RunInfo | Attempt | Start | Exit):
        _check_times(record)
    if isinstance(record, RunInfo):
        _check_run(record)
    if isinstance(record, Attempt):
        for key, seconds in [*vars(record.timings).items(), ("suspended_s", record.suspended_s)]:
            _require(seconds is None or abs(seconds) <= _LAST_TIME, key, "a number of seconds")
    if isinstance(record, Observations):
        for found in (*record.single, *(group.example for group in record.groups)):
            _check_observation(found)
    if isinstance(record, HuntReport):
        _check_hunt(record)
    if isinstance(record, FleetState):
        _check_fleet(record)
    if isinstance(record, Waiver):
        for key in "at", "run_at", "until":
            _check_time(getattr(record, key), key)
    if isinstance(record, FleetNight):
        _check_time(record.at, "at")
        check(record.observed)
    if isinstance(record, Outcome):
        _require(record.attempt is None or record.attempt >= 1, "attempt", "1 or more")


def _require(holds: object, key: str, wanted: str) -> None:
    if not holds:
        raise ValueError(f"{key}: must be {wanted}")


def _check_times(record: RunInfo | Attempt | Start | Exit) -> None:
    for field in fields(record):
        if field.name == "at" or field.name.endswith("_at"):
            _check_time(getattr(record, field.name), field.name)


def _check_time(at: float | None, key: str) -> None:
    _require(at is None or _FIRST_TIME <= at <= _LAST_TIME, key, "a time")


def _check_observation(found: Observation) -> None:
    _check_time(found.at, "at")
    _require(found.issue or not found.has_failed, "issue", "given for a failure")
    figures = found.observed, found.expected, found.conditions.seconds
    _require(all(math.isfinite(figure or 0) for figure in figures), "figures", "finite")


def _check_fleet(fleet: FleetState) -> None:
    for fault in (*fleet.faults, *fleet.closed):
        is_failed = all(found.has_failed for found in fault.records)
        _require(fault.records and is_failed, "records", "a list of failed checks")
        for found in fault.records:
            _check_observation(found)
        _check_time(fault.since, "since")
        _check_time(fault.last_at, "last_at")
        _check_time(fault.closed_at, "closed_at")
        check(fault.waiver)
    for group in (*fleet.suspects, *fleet.warnings):
        _check_observation(group.example)
    for found in fleet.uplinks_in_doubt:
        _check_observation(found)
    for nodes in fleet.nodes:
        _check_time(nodes.tested_at, "tested_at")
        _check_time(nodes.read_at, "read_at")


def _check_run(info: RunInfo) -> None:
    _require(info.max_parallel >= 1, "max_parallel", "1 or more")
    most_s = info.cluster.max_time_s if info.cluster else None
    _require(0 <= (most_s or 0) <= _LAST_TIME, "cluster.max_time_s", "a number of seconds")
    for key in ("name", "slug"):
        distinct = {getattr(task, key) for task in info.tasks}
        _require(len(distinct) == len(info.tasks), f"tasks.{key}", "different for each task")
    for number, task in enumerate(info.tasks):
        key = f"tasks.{number}"
        _require(re.fullmatch(r"[\w-]{1,200}", task.slug), f"{key}.slug", "a folder's name")
        _require(task.nodes >= (1 if task.launch else 0), f"{key}.nodes", "a number of nodes")
        limits = vars(task.limits).values()
        _require(all(0 < s <= _LAST_TIME for s in limits), f"{key}.limits", "numbers of seconds")


def _check_hunt(report: HuntReport) -> None:
    groups = [*(test.nodes for test in report.tests), *report.islands, *report.slow_pairs]
    if racks := report.racks:
        groups += [*racks.domains.values(), *(test.nodes for test in racks.tests)]
        _require(set(racks.slow) <= set(racks.domains), "racks.slow", "among its domains")
    for result in report.rails:
        groups += [*result.pairs, *(test.nodes for test in result.tests)]
        _require(result.tests or result.result == "unclear", "rails.tests", "a list of tests")
    named = {*report.nodes, *report.suspects, *report.remote}.union(*groups)
    _require(all(groups) and named <= set(report.hosts), "topology", "a list of every node named")
    _require(set(report.switches) <= set(report.topology), "switches", "in the topology")
    figures = [report.level, report.tolerance, *(test.busbw for test in report.tests)]
    figures += [report.cross_switch_cost, *(culprit.loss for culprit in report.all_culprits)]
    _require(not report.line_rate or report.line_rate.busbw > 0, "line_rate", "over zero")
    _require(report.hosts or report.level is None, "topology", "a list of every node named")
    _require(all(math.isfinite(figure or 0) for figure in figures), "figures", "finite")
