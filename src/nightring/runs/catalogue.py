"""The folder of runs. No other code lists it, or adds a run to it."""

import os
import platform
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from nightring import __version__, files
from nightring.errors import UserError, nearest
from nightring.model import Cluster, RunInfo, RunKind, Task
from nightring.runs.records import save_record
from nightring.runs.store import RunStore
from nightring.suites.load import storable
from nightring.suites.site import Site
from nightring.suites.suite import Suite

IMPORTED_SITE = "imported"  # for logs whose site has no name


def new_id(name: str, at: float) -> str:
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(at))
    return f"{stamp}-{files.slug(name)}-{os.urandom(3).hex()}"


def create(
    runs: Path,
    kind: RunKind,
    site: Site,
    cluster: Cluster | None,
    tasks: Sequence[Task],
    suite: Suite | None = None,
    /,
    **overrides: Any,
) -> RunStore:
    """Store a new run, with `overrides` for fields of its RunInfo. Nothing is submitted yet."""
    versions = {"nightring": __version__}
    if cluster:
        versions |= {"python": platform.python_version(), "submitit": metadata.version("submitit")}
        versions |= {"slurm": cluster.slurm_version} if cluster.slurm_version else {}
    now = time.time()
    info = RunInfo(
        id="",
        kind=kind,
        suite=suite.name if suite and kind == "suite" else kind,
        site=site.name or (cluster.name if cluster else IMPORTED_SITE),
        started_at=now,
        cluster=cluster,
        tasks=tuple(tasks),
        production=site.production,
        deadline_at=now + suite.deadline if suite and suite.deadline else None,
        max_parallel=suite.max_parallel if suite else 1,
        max_node_hours=site.max_node_hours,
        cwd=os.getcwd(),
        suite_file=str(suite.file) if suite and suite.file else None,
        site_file=str(site.file) if site.file else None,
        suite_settings=storable(suite) if suite else {},
        site_settings=storable(site),
        versions=versions,
    )
    info = replace(info, **overrides)
    return add(runs, replace(info, id=new_id(info.suite, info.started_at)))


def add(runs: Path, info: RunInfo) -> RunStore:
    folder, unfinished = runs / info.id, runs / f".{info.id}"
    try:
        save_record(unfinished / "run.json", info)
        unfinished.rename(folder)  # so that a crash leaves no run without its run.json
    finally:
        with suppress(OSError):
            unfinished.rmdir()
    with suppress(OSError):  # some file systems have no symbolic links
        scratch = runs / f".latest.{info.id}"
        scratch.symlink_to(info.id)
        scratch.replace(runs / "latest")
    return RunStore(folder)


def folders(runs: Path, holding: str = "") -> list[Path]:
    """Every run's folder, oldest first and damaged ones too; or only those that hold a file."""
    if not runs.is_dir():
        return []
    stamped = (p for p in runs.iterdir() if re.match(r"\d{8}T\d{6}Z-", p.name))
    return sorted(p for p in stamped if p.is_dir() and os.path.exists(p / holding))


def find(runs: Path, name: str | None = None) -> RunStore:
    """The run with that folder, id, or start or end of an id; by default the latest."""
    for folder in (Path(name), runs / name) if name else (runs / "latest",):
        if (folder / "run.json").exists():
            return RunStore(folder)
    if not (known := folders(runs, holding="run.json")):
        raise UserError(f"there is no run in {runs}. Start one, or name the folder with --runs.")
    if name in (None, "latest"):
        return RunStore(known[-1])
    matches = [p for p in known if p.name.startswith(name) or p.name.endswith(name)]
    if len(matches) != 1:
        hint = nearest(name, [p.name for p in (matches or known)[-5:]])
        raise UserError(f"{len(matches) or 'no'} runs in {runs} match {name!r}. {hint}")
    return RunStore(matches[0])


def newest_first(
    runs: Path, suite: str, site: str, after: str = "", before: str = "~"
) -> Iterator[RunStore]:
    """A suite's readable runs on a site, whose ids sort between `after` and `before`."""
    for folder in reversed(folders(runs)):
        if after < folder.name < before and f"Z-{files.slug(suite)}-" in folder.name:
            with suppress(UserError):  # the history reports what is damaged
                store = RunStore(folder)
                if (store.run.info.suite, store.run.info.site) == (suite, site):
                    yield store


def alike(store: RunStore, earlier: bool) -> Iterator[RunStore]:
    """The finished runs of the same kind, suite and site, before or after this one."""
    mine, name = store.run.info, store.folder.name
    after, before = ("", name) if earlier else (name, "~")
    for other in newest_first(store.folder.parent, mine.suite, mine.site, after, before):
        info = other.run.info
        if (info.kind, info.is_local) == (mine.kind, mine.is_local) and other.run.finished:
            yield other


def schedule_folders(runs: Path) -> set[Path]:
    return {path.parent for path in runs.glob("schedule/*/schedule.json")}
