"""Slurm host lists such as `rack[0-3]_blade[01-04],login`."""

import re
from collections.abc import Iterable
from itertools import groupby, product

from nightring.errors import UserError

MAX_HOSTS, LONGEST_NAME = 1_000_000, 255
_NAME = re.compile(r"(?:[\w.-]|\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\])+", re.ASCII)


def expand(text: str) -> list[str]:
    """The names in a host list, in its order, each once."""
    shown = repr(text if len(text) <= 200 else f"{text[:200]}...")
    if _NAME.sub("", text).replace(",", "").strip():
        raise UserError(f"{shown} is not a host list. Write it like 'worker-[0-3,7],login'.")
    names = [re.split(r"[\[\]]", name) for name in _NAME.findall(text)]
    if sum(_count(pieces, shown) for pieces in names) > MAX_HOSTS:
        raise UserError(f"{shown} names more than {MAX_HOSTS:,} hosts. Check its ranges.")
    hosts: list[str] = []
    for pieces in names:
        parts = [_numbers(piece) if i % 2 else [piece] for i, piece in enumerate(pieces)]
        hosts += map("".join, product(*parts))
    return list(dict.fromkeys(hosts))


def _count(pieces: list[str], shown: str) -> int:
    """How many hosts a name stands for. Every second piece is what stood in brackets."""
    widths = (max(map(len, re.split("[,-]", ranges))) for ranges in pieces[1::2])
    if sum(map(len, pieces[::2])) + sum(widths) > LONGEST_NAME:
        raise UserError(f"a name in {shown} is longer than {LONGEST_NAME} characters. Correct it.")
    total = 1
    for ranges in pieces[1::2]:
        lengths = [int(last) - int(first) + 1 for first, last in _spans(ranges)]
        if min(lengths) < 1:
            raise UserError(f"a range in {shown} is backwards. Put its lower number first.")
        total *= sum(lengths)
    return total


def _spans(ranges: str) -> list[tuple[str, str]]:
    ends = (span.split("-") for span in ranges.split(","))
    return [(span[0], span[-1]) for span in ends]


def _numbers(ranges: str) -> list[str]:
    return [
        str(number).zfill(len(first))
        for first, last in _spans(ranges)
        for number in range(int(first), int(last) + 1)
    ]


def natural(host: str) -> list[tuple[str, int]]:
    """A sort key that puts worker-2 before worker-10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", host)]


def compress(hosts: Iterable[str]) -> str:
    """The short form of some names, sorted."""
    split = [(h.rstrip("0123456789"), h) for h in sorted(set(hosts), key=natural)]
    words = []
    for (stem, numbered), group in groupby(split, key=lambda s: (s[0], s[0] != s[1])):
        numbers = [host[len(stem) :] for _, host in group]
        if not numbered or len(numbers) == 1:
            words.append(stem + numbers[0])
            continue
        spans: list[list[str]] = []
        for number in numbers:
            if spans and number == str(int(spans[-1][-1]) + 1).zfill(len(spans[-1][0])):
                spans[-1][1:] = [number]
            else:
                spans.append([number])
        words.append(f"{stem}[{','.join('-'.join(span) for span in spans)}]")
    return ",".join(words)


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """worker-2 comes before worker-10."""
    return tuple(sorted(names, key=natural))
