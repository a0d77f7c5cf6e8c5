"""One coordinator for each run, and one import at a time, also across a shared file system."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import psutil
from flufl.lock import Lock, LockError, TimeOutError

from nightring import sharing
from nightring.errors import UserError

LEASE_S = 120  # after which another host takes over from a coordinator that has died


class Busy(UserError):
    """Another coordinator is driving the run."""


def _lock(folder: Path, name: str = "lock") -> Lock:
    # The default separator, `|`, may be in the path; this one is rarer.
    return Lock(str(folder / name), timedelta(seconds=LEASE_S), separator="\x1f")


def is_driven(folder: Path) -> bool:
    """Whether a coordinator holds the run now."""
    lock = _lock(folder)
    with suppress(OSError):
        return os.stat(lock.lockfile).st_mtime > time.time() and not _dead_claim(lock)
    return False


def _dead_claim(lock: Lock) -> str | None:
    """The owner's own link to the lock file, if the owner was on this host and has died."""
    with suppress(OSError, ValueError):
        claim = Path(lock.lockfile).read_text()
        _, host, pid, _ = claim.rsplit("\x1f", 3)
        if host == lock.hostname and not _alive(int(pid), os.stat(claim).st_ctime):
            return claim
    return None


def _alive(pid: int, since: float) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < since + 60
    except psutil.NoSuchProcess:
        return False


@contextmanager
def importing(runs: Path) -> Iterator[None]:
    """Wait until no other import is adding to these runs."""
    with ExitStack() as held:
        while True:
            with suppress(Busy):
                held.enter_context(driving(runs, ".importing"))
                break
        yield


@contextmanager
def driving(folder: Path, name: str = "lock") -> Iterator[Lock]:
    """Hold the run's lock, or raise Busy."""
    lock = _lock(folder, name)
    if claim := _dead_claim(lock):  # through its own link, so that a new owner is never hit
        with suppress(OSError):
            os.utime(claim, (0, 0))
    try:
        _take(lock)
    except OSError as error:
        if error.filename == lock.lockfile:  # in a sticky folder, only its owner may remove it
            raise UserError(
                f"cannot take over {lock.lockfile}, which a process left as it died: "
                f"{error.strerror}. Ask its owner to remove it."
            ) from None
        raise UserError(
            f"cannot write in {folder}: {error.strerror}. Free some space or check its rights."
        ) from None
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE_S / 4):
            with suppress(LockError, OSError):
                lock.refresh()

    renewer = threading.Thread(target=renew, name="nightring-lease", daemon=True)
    renewer.start()
    try:
        yield lock
    finally:
        done.set()
        renewer.join()
        with suppress(LockError, OSError):
            lock.unlock(unconditionally=True)


def check(held: Lock) -> None:
    """Raise Busy if the lease ran out, as while this process was suspended, and was taken over."""
    if not held.is_locked:
        raise Busy(f"another coordinator has taken over {Path(held.lockfile).parent}.")


def _take(lock: Lock) -> None:
    for _ in range(3):  # a try that finds the lease over only breaks it
        claim = Path(lock.claimfile)  # it becomes the lock file, which colleagues must read
        claim.touch()
        sharing.share(claim)
        with suppress(TimeOutError):
            return lock.lock(timeout=timedelta(milliseconds=50))
    owner = ""
    with suppress(LockError, OSError):
        owner = " (process {1} on {0})".format(*lock.details)
    raise Busy(
        f"another coordinator is driving {Path(lock.lockfile).parent}{owner}. Follow it with "
        f"`nightring status --follow`. If that host is down, try again in {LEASE_S} s."
    )
