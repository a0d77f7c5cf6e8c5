"""Running the outside programs that build, import and publish images."""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil


class ImageError(Exception):
    """An image or archive could not be made, fetched or published. The text says why."""


def sha256_of(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as opened:
        while block := opened.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def run(
    argv: Sequence[str | Path],
    *,
    name: str | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    show: bool = False,
    feed: Path | None = None,
    meanwhile: Callable[[], None] = lambda: None,
) -> str:
    """A program's stdout, or with `show` its output on stderr. `meanwhile` runs each second."""
    name = name or str(argv[0])
    with open(feed or "/dev/null", "rb") as stdin, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=stdin,
                stdout=sys.__stderr__ if show else subprocess.PIPE,
                stderr=None if show else errors,
                start_new_session=not show,  # so that it cannot wait for a password at a terminal
            )
        except OSError as error:
            raise ImageError(f"cannot start {argv[0]}: {error.strerror}. Install it.") from None
        try:
            output = _wait(process, meanwhile)
        finally:
            _stop(process)
        errors.seek(0)
        lines = [line.strip() for line in errors.read().decode(errors="replace").splitlines()]
    if process.returncode:
        last = " | ".join([line for line in lines if line][-3:]) or "see its output"
        raise ImageError(f"{name} exited with status {process.returncode}: {last}")
    return output.decode(errors="replace")


def _wait(process: "subprocess.Popen[bytes]", meanwhile: Callable[[], None]) -> bytes:
    while True:
        try:
            return process.communicate(timeout=1)[0] or b""
        except subprocess.TimeoutExpired:
            meanwhile()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """End it and its compilers. Not by SIGKILL: it has containers and scratch files to remove."""
    # Through psutil: an interrupt can leave Popen's lock held, and its wait would never return.
    if process.returncode is None:
        with suppress(psutil.NoSuchProcess):
            program = psutil.Process(process.pid)
            for each in (*program.children(recursive=True), program):
                with suppress(psutil.Error):
                    each.terminate()
            program.wait()
