"""Compressing and deleting the logs of old runs. Measurements, verdicts and reports stay."""

import gzip
import shutil
from pathlib import Path

from nightring import files
from nightring.errors import Say, UserError
from nightring.model import RunInfo
from nightring.runs import catalogue
from nightring.runs.records import load_record
from nightring.suites.site import Retention

_PRUNED, _COMPRESSED = ".pruned", ".compressed"  # so that a run's tree is walked once for each


def tidy(runs: Path, site: str, limits: Retention, now: float, say: Say) -> None:
    """Only the ended runs of this site: another's file may keep its logs for longer."""
    if not (limits.compress_after or limits.prune_after):
        return
    for folder in catalogue.folders(runs):
        try:
            if (folder / _PRUNED).exists():
                continue
            info = load_record(folder / "run.json", RunInfo)
            if not info or not info.ended_at or info.site != site or info.kind == "python":
                continue
            age = now - info.ended_at
            if limits.prune_after and age > limits.prune_after:
                _prune(folder)
            elif limits.compress_after and age > limits.compress_after:
                _compress(folder)
        except (UserError, OSError) as error:
            say(f"Warning: the logs of {folder.name} are left as they are: {error}")


def _compress(folder: Path) -> None:
    if (folder / _COMPRESSED).exists():
        return
    for log in sorted(folder.glob("tasks/**/*.log")):
        with (
            files.replacing(log.with_name(f"{log.name}.gz")) as scratch,
            log.open("rb") as plain,
            gzip.open(scratch, "wb", compresslevel=6) as packed,
        ):
            shutil.copyfileobj(plain, packed)
        log.unlink()
    files.write(folder / _COMPRESSED, "")


def _prune(folder: Path) -> None:
    if not (folder / "measurements.csv").exists():
        raise UserError(f"they hold its only measurements. Run `nightring report {folder.name}`.")
    for log in [*folder.glob("tasks/**/*.log"), *folder.glob("tasks/**/*.log.gz")]:
        log.unlink()
    for scripts in sorted(folder.glob("tasks/*/*/submitit")):
        shutil.rmtree(scripts)
    files.write(folder / _PRUNED, "")
