"""What a stored record must keep to, beyond the types of its fields."""

import re
from dataclasses import fields

from nightring.model import Attempt, Exit, Outcome, RunInfo, Start

_LAST_TIME = 253402300799  # the end of the year 9999
_FIRST_TIME = -62135596800  # the start of the year 1


def check(record: object) -> None:
    """Raises ValueError, which names the key."""
    if isinstance(record, RunInfo | Attempt | Start | Exit):
        _check_times(record)
    if isinstance(record, RunInfo):
        _check_run(record)
    if isinstance(record, Outcome):
        _require(record.attempt is None or record.attempt >= 1, "attempt", "1 or more")


def _require(holds: object, key: str, wanted: str) -> None:
    if not holds:
        raise ValueError(f"{key}: must be {wanted}")


def _check_times(record: RunInfo | Attempt | Start | Exit) -> None:
    for field in fields(record):
        if field.name == "at" or field.name.endswith("_at"):
            at = getattr(record, field.name)
            _require(at is None or _FIRST_TIME <= at <= _LAST_TIME, field.name, "a time")


def _check_run(info: RunInfo) -> None:
    _require(info.max_parallel >= 1, "max_parallel", "1 or more")
    for key in ("name", "slug"):
        distinct = {getattr(task, key) for task in info.tasks}
        _require(len(distinct) == len(info.tasks), f"tasks.{key}", "different for each task")
    for number, task in enumerate(info.tasks):
        _require(
            re.fullmatch(r"[\w-]{1,200}", task.slug), f"tasks.{number}.slug", "a folder's name"
        )
