"""Pickles of a user's calls, results and errors, stored without the secrets that they hold."""

import pickle
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle

from nightring.errors import UserError
from nightring.secrets import SHORTEST, lines_of

NAMES = "NIGHTRING_HIDE"  # the variable that lists the secrets known on both sides, by name


@dataclass(frozen=True)
class _WithGaps:
    parts: list[bytes | str]  # a text is the name of the variable whose value stood there
    checksum: int


def dumps(value: object, secrets: Mapping[str, str]) -> bytes:
    """`restore` gives `value` back whole, if it has the same `secrets`."""
    data = cloudpickle.dumps(value)
    names = {_bytes(text): name for name, text in secrets.items() if len(text) >= SHORTEST}
    if not any(secret in data for secret in names):
        return bytes(data)
    pattern = b"|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    parts = [names.get(part, part) for part in re.split(b"(%s)" % pattern, data)]
    return pickle.dumps(_WithGaps(parts, zlib.crc32(data)))


def restore(stored: object, secrets: Mapping[str, str]) -> Any:
    """The value, from what was unpickled of the bytes that `dumps` gave."""
    if not isinstance(stored, _WithGaps):
        return stored
    data = b"".join(_bytes(secrets.get(p, "")) if isinstance(p, str) else p for p in stored.parts)
    if zlib.crc32(data) != stored.checksum:
        names = ", ".join(sorted({part for part in stored.parts if isinstance(part, str)}))
        raise UserError(f"the secret in {names} has changed since the call. Schedule it again.")
    return pickle.loads(data)


def dumps_hidden(error: BaseException, secrets: Iterable[str]) -> bytes:
    """With stars for each secret. They are as many as its bytes, so the pickle still loads."""
    data = bytes(cloudpickle.dumps(error))
    for line in map(_bytes, lines_of(secrets)):
        data = data.replace(line, b"*" * len(line))
    return data


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # as pickle does
