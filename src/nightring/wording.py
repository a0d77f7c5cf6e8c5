"""Fitting names and other people's text into our sentences."""

import re
from collections.abc import Collection, Sequence

from nightring import hostlist


def plain(text: str) -> str:
    """On one line, and free of what XML forbids or a terminal obeys."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def clip(text: str, limit: int) -> str:
    """Cut in the middle, as generated names differ at their ends."""
    if len(text) <= limit:
        return text
    tail = limit * 2 // 5
    return f"{text[: limit - tail - 1]}…{text[-tail:]}"


def listing(names: Sequence[str], limit: int = 3, width: int = 60) -> str:
    shown = [clip(name, width) for name in names[:limit]]
    if len(names) > limit:
        shown.append(f"{len(names) - limit:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def hosts(names: Collection[str], width: int) -> str:
    """A host list; if that is too long, one of the first few and a count of the rest."""
    shown = sorted(names, key=hostlist.natural)
    while len(text := hostlist.compress(shown)) > width and len(shown) > 1:
        shown = shown[: len(shown) // 2]
    left_out = len(names) - len(shown)
    return f"{clip(text, width)} and {left_out:,} more" if left_out else clip(text, width)


def sentence(text: str) -> str:
    return text if not text or text.endswith((".", "!", "?")) else f"{text}."


def command_word(text: str, otherwise: str) -> str:
    """`text` as one word of a command, if it is short and harmless."""
    if not re.fullmatch(r"\w[\w.,\[\]/+:=-]{0,79}", text, re.ASCII):
        return otherwise
    return f"'{text}'" if "[" in text else text
