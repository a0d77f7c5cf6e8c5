"""The shared folder of imported images.

<name>-<key>/<digest>.sqsh   one copy for each content that a name has had (.sif for apptainer)
<name>-<key>/<digest>.held   until when a run may need that copy
hashes/<key>                 the SHA-256 of an image file kept elsewhere, so that it is read once
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flufl.lock import Lock, TimeOutError

from nightring import files
from nightring.containers.images.pull import Puller
from nightring.containers.images.registry import Reference
from nightring.containers.programs import ImageError, sha256_of
from nightring.errors import Say, UserError
from nightring.suites.site import Site

_NIGHT_S = 20 * 3600
_LOCK_S = 120  # a live import keeps renewing it


class Cancelled(Exception):
    """The run that wanted the image has been cancelled."""


class Cache:
    def __init__(self, site: Site, say: Say, cancelled: Callable[[], bool] = lambda: False) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self.root = Path(site.image_cache or Path(home, "nightring", "images")).absolute()
        self.keep_s, self.say, self.cancelled = site.keep_images, say, cancelled

    def get(self, name: str, puller: Puller) -> tuple[Path, str]:
        """The file and identity of a registry's image: today's if it is to be had, or the last."""
        reference = Reference.parse(name)
        uri = reference.uri(puller.runtime)
        folder = self.root / f"{files.slug(reference.path)}-{_key(uri, puller.arch)}"
        digest = None
        try:
            digest = reference.digest()
        except ImageError as error:
            self.say(f"Warning: {name}: {error}")
        try:
            copy = _current(folder, reference, digest) or self._import(
                folder, reference, digest, puller
            )
        except (ImageError, OSError) as error:
            if (last := _newest(folder)) is None:
                raise ImageError(f"importing {name} failed: {error}") from None
            copy = last
            day = time.strftime("%Y-%m-%d", time.gmtime(copy.stat().st_mtime))
            self.say(f"Warning: using the copy of {name} from {day}, as the import failed: {error}")
        return copy, f"sha256:{copy.stem}"

    def _import(self, folder: Path, reference: Reference, digest: str | None, by: Puller) -> Path:
        with self._alone_in(folder) as carry_on:
            if copy := _current(folder, reference, digest):
                return copy
            scratch = folder / f".{os.urandom(4).hex()}.tmp"
            self.say(f"Importing {reference.uri(by.runtime)} into {folder}, {by.where}")
            try:
                by.pull(reference.uri(by.runtime, digest), scratch, carry_on)
                check_whole(scratch)
                stem = digest.removeprefix("sha256:") if digest else sha256_of(scratch)
                with scratch.open("rb") as written:
                    os.fsync(written.fileno())
                return scratch.replace(folder / f"{stem}{by.suffix}")
            finally:
                scratch.unlink(missing_ok=True)

    @contextmanager
    def _alone_in(self, folder: Path) -> Iterator[Callable[[], None]]:
        """Only saves work: two imports at once would each end in a rename of a whole file."""
        folder.mkdir(parents=True, exist_ok=True)
        lock = Lock(str(folder / ".lock"), lifetime=_LOCK_S, separator="\x1f")

        def carry_on() -> None:
            if self.cancelled():
                raise Cancelled
            lock.refresh(unconditionally=True)

        if (folder / ".lock").exists():
            self.say(f"Waiting for another import into {folder}")
        try:
            while not lock.is_locked:
                with suppress(TimeOutError):
                    lock.lock(timeout=1)
                carry_on()
            yield carry_on
        finally:
            lock.unlock(unconditionally=True)

    def identify(self, file: Path) -> str:
        """The identity of an image that the user keeps."""
        check_whole(file)
        stat = file.stat()
        note = self.root / "hashes" / _key(file.resolve(), stat.st_size, stat.st_ctime_ns)
        with suppress(OSError):
            return note.read_text()
        self.say(f"Reading {file} once, to record its identity")
        identity = f"sha256:{sha256_of(file)}"
        with suppress(UserError):
            files.write(note, identity)
        return identity

    def hold(self, copy: Path, seconds: float) -> None:
        """Keep a copy from being pruned for that long, and for `keep_images` beyond."""
        if (copy := copy.resolve()).parent.parent == self.root.resolve():
            until = max(_held_until(copy), time.time() + seconds)
            with suppress(UserError):  # a cache that we may only read is its owner's to prune
                files.write(copy.with_suffix(".held"), f"{until:.0f}\n")

    def prune(self) -> None:
        now = time.time()
        for folder in self.root.glob(f"*-{'[0-9a-f]' * 16}"):
            with suppress(OSError):  # another user's, or pruned by another run just now
                for copy in _copies(folder):
                    if now > _held_until(copy) + self.keep_s:
                        copy.unlink()
                        copy.with_suffix(".held").unlink(missing_ok=True)
                        self.say(f"Pruned {copy}")
                for scratch in folder.glob(".*.tmp"):  # of an import that was killed
                    if now > scratch.stat().st_mtime + _NIGHT_S:
                        scratch.unlink()


def check_whole(file: Path) -> None:
    """Refuse what is not an image, or is cut short, before every node finds that out."""
    try:
        with file.open("rb") as opened:
            head, size = opened.read(48), file.stat().st_size
    except OSError as error:
        raise ImageError(f"cannot read the image {file}: {error.strerror}") from None
    if head[32:41] == b"SIF_MAGIC":
        return
    if head[:4] != b"hsqs":
        raise ImageError(f"{file} is neither a squashfs nor a SIF image")
    if size < max(96, int.from_bytes(head[40:48], "little")):  # the superblock's bytes_used
        raise ImageError(f"the image {file} is cut short at {size:,} bytes")


def _key(*parts: object) -> str:
    return hashlib.sha256(ascii([str(part) for part in parts]).encode()).hexdigest()[:16]


def _copies(folder: Path) -> list[Path]:
    return [p for p in folder.glob(f"{'[0-9a-f]' * 64}.*") if p.suffix in (".sqsh", ".sif")]


def _whole_copies(folder: Path) -> list[Path]:
    whole = []
    for copy in _copies(folder):
        with suppress(ImageError):
            check_whole(copy)
            whole.append(copy)
    return whole


def _newest(folder: Path) -> Path | None:
    return max(_whole_copies(folder), key=lambda copy: copy.stat().st_mtime, default=None)


def _current(folder: Path, reference: Reference, digest: str | None) -> Path | None:
    """The copy that makes an import needless."""
    if digest:
        return next((c for c in _whole_copies(folder) if f"sha256:{c.stem}" == digest), None)
    newest = _newest(folder)
    if newest and (reference.looks_fixed or time.time() < newest.stat().st_mtime + _NIGHT_S):
        return newest
    return None


def _held_until(copy: Path) -> float:
    try:
        return float(copy.with_suffix(".held").read_text())
    except (FileNotFoundError, ValueError):
        return copy.stat().st_mtime
