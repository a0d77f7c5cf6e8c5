"""What to tell someone who turns to a run that has not ended."""

import os
import pwd

from nightring import __version__
from nightring.cli.common import warn
from nightring.errors import UserError
from nightring.runs.store import RunStore


def warn_if_upgraded(store: RunStore) -> None:
    """A queued job holds a pickle, which only the release that wrote it is sure to read."""
    info = store.run.info
    began_with = info.versions.get("nightring", __version__)
    if info.ended_at is None and began_with != __version__:
        warn(
            f"nightring {began_with} left this run unfinished, and this is {__version__}. The jobs "
            f"that it queued may fail to start. End it with `nightring cancel {store.folder}`, "
            "and start a new run."
        )


def check_owner(store: RunStore) -> None:
    """Refuse to take over a colleague's jobs. They would look lost, and be submitted again."""
    tasks = {task.name: task for task in store.run.info.tasks}
    for attempt in store.run.live():
        owner = store.path(tasks[attempt.task], attempt.number).stat().st_uid
        if owner != os.geteuid() and _is_known_user(owner):
            name = pwd.getpwuid(owner).pw_name
            raise UserError(
                f"{store.folder} has jobs of {name}, which only {name} can follow or end. "
                f"Ask {name} to run this command."
            )


def _is_known_user(uid: int) -> bool:
    """Some file systems show every file as root's or nobody's, whoever wrote it."""
    try:
        return pwd.getpwuid(uid).pw_name not in ("root", "nobody", "nfsnobody")
    except KeyError:
        return False
