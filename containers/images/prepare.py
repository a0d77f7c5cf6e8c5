"""Getting a run's images ready, once, before its first task."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from nightring.analysis import verdicts
from nightring.containers.images.cache import Cache, Cancelled
from nightring.containers.images.pull import Puller
from nightring.containers.programs import ImageError
from nightring.errors import Say
from nightring.model import Cluster, Container, Outcome, Task
from nightring.suites.site import Site


def prepare(
    tasks: Sequence[Task],
    site: Site,
    cluster: Cluster,
    say: Say,
    cancelled: Callable[[], bool] = lambda: False,
) -> list[Task]:
    """The tasks with their images' files and identities, or settled where one is not to be had.

    A resumed run keeps the files that it began with, and they are held for it afresh.
    """
    cache = Cache(site, say, cancelled)
    longest = sum((t.limits.queue_timeout_s + t.limits.timeout_s) * (1 + t.retries) for t in tasks)
    found: dict[tuple[str, str], Container | Outcome] = {}
    ready = []
    for task in tasks:
        launch = task.launch
        if task.settled or not launch or not (container := launch.container):
            ready.append(task)
            continue
        key = (container.runtime, container.image)
        if key not in found:
            try:
                found[key] = fetch(container, cache, site, cluster, longest)
            except Cancelled:
                return list(tasks)
            except ImageError as error:
                found[key] = verdicts.image_missing(_is_file(container), str(error))
        if isinstance(image := found[key], Outcome):
            ready.append(replace(task, settled=image))
        else:
            image = replace(image, mounts=container.mounts)
            ready.append(replace(task, launch=replace(launch, container=image)))
    if found:
        cache.prune()
    return ready


def fetch(
    container: Container, cache: Cache, site: Site, cluster: Cluster, hold_s: float = 0
) -> Container:
    """`container` with its file and identity, imported if need be."""
    identity = container.identity
    if _is_file(container):
        path = Path(container.image)
        identity = cache.identify(path)
    elif container.path and Path(container.path).exists():
        path = Path(container.path)
    else:
        path, identity = cache.get(container.image, Puller(container.runtime, site, cluster))
    cache.hold(path, hold_s)
    return replace(container, path=str(path), identity=identity)


def _is_file(container: Container) -> bool:
    return container.image.startswith("/")
