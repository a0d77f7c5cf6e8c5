"""Dataclasses as JSON files."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from nightring import files
from nightring.errors import UserError
from nightring.model import RunInfo
from nightring.runs import sanity

FORMAT = RunInfo.format
T = TypeVar("T")


adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def save_record(
    path: Path,
    record: object,
    indent: int | None = 1,
    is_brief: bool = False,  # it leaves out the fields that have their defaults
    without: set[str] | None = None,
) -> None:
    plain = adapter(type(record)).dump_python(record, exclude_defaults=is_brief, exclude=without)
    files.write(path, json.dumps(plain, indent=indent) + "\n")


def load_record(
    path: Path, kind: type[T], lift: Callable[[Any], object] = lambda plain: plain
) -> T | None:
    """The dataclass stored at `path`, or None if there is no such file.

    `lift` brings the JSON of an older format up to date.
    """
    try:
        plain = json.loads(path.read_bytes())
        version = plain.get("format") if isinstance(plain, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise UserError(
                f"{path} has format {version}, and this nightring reads up to format {FORMAT}. "
                "Upgrade nightring to open it."
            )
        record: T = adapter(kind).validate_python(lift(plain))
        sanity.check(record)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        detail = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            detail = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise damaged(path, detail) from None
    return record


def damaged(path: Path, detail: str) -> UserError:
    return UserError(
        f"{path} is damaged ({detail}). Restore it, or move the run out of the runs folder."
    )
