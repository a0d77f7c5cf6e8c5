"""Importing, building and releasing images. Each step is taken, whatever became of the others."""

import shutil
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from nightring.containers.build.builder import Build, find_engine
from nightring.containers.build.matrix import Arch, Entry
from nightring.containers.build.release import GitHubRelease, find_built
from nightring.containers.images.cache import Cache
from nightring.containers.images.prepare import fetch
from nightring.containers.programs import ImageError
from nightring.containers.runtime import DEFAULT_IMAGES
from nightring.errors import Say, UserError
from nightring.model import Container
from nightring.suites.load import runs_folder
from nightring.suites.site import Site
from nightring.workflows.cluster import find_cluster

Result = dict[str, object]  # what a step was, what it gave, and its "error" or None
Builds = Sequence[tuple[Entry, Arch]]


def _carry_out(steps: Iterable[tuple[Mapping[str, object], Callable[[], Result]]]) -> list[Result]:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that we clean up
    results = []
    try:
        for what, step in steps:
            try:
                results.append({**what, **step(), "error": None})
            except (ImageError, OSError) as error:
                results.append({**what, "error": str(error)})
    finally:
        signal.signal(signal.SIGTERM, before)
    return results


def import_images(names: Sequence[str], site: Site, backend: str, say: Say) -> list[Result]:
    cluster, cache = find_cluster(site, backend, runs_folder(site.file)), Cache(site, say)
    if cluster.runtime == "none":
        raise UserError(
            "there is no container runtime to import for. Install pyxis or apptainer, "
            'or name it in the site file: runtime = "enroot".'
        )

    def one(name: str) -> Result:
        image = fetch(Container(cluster.runtime, name), cache, site, cluster)
        cache.prune()
        return {"path": image.path, "identity": image.identity}

    known = DEFAULT_IMAGES | cluster.recipe.images | site.images
    named = {name: known.get(name, name) for name in filter(str.strip, names or known)}
    wanted = dict.fromkeys(Site(images=named).images.values())  # files become absolute paths
    return _carry_out(({"image": name}, partial(one, name)) for name in wanted)


def build_images(
    chosen: Builds, only: Sequence[str], named: str | None, out: Path, say: Say
) -> list[Result]:
    engine = find_engine(named)
    if set(only) != {"archive"} and not shutil.which("mksquashfs"):
        raise UserError("a .sqsh needs mksquashfs. Install squashfs-tools, or pass --only archive.")

    def one(build: Build, part: str) -> Result:
        say(f"Building {part} for CUDA {build.entry.cuda} on {build.arch}, with {engine}")
        return {"file": str(build.make(part))}

    return _carry_out(
        ({"cuda": e.cuda, "arch": a, "part": part}, partial(one, Build(engine, e, a, out), part))
        for e, a in chosen
        for part in ("archive", "nccl", "jax")
        if (part in only if only else part != "jax" or e.jax)
    )


def release_images(
    chosen: Builds, out: Path, repo: str | None, replace: bool, dry_run: bool, say: Say
) -> list[Result]:
    built = find_built(out, chosen)
    if not built:
        raise UserError(f"{out} holds no such archive. Run `nightring image build` first.")
    if not dry_run and not shutil.which("gh"):
        raise UserError("releasing needs GitHub's `gh`. Install it, or pass --dry-run.")

    def one(tag: str) -> Result:
        return {"done": GitHubRelease(tag, repo, dry_run, say).publish(built[tag], replace)}

    return _carry_out(({"tag": tag}, partial(one, tag)) for tag in built)
