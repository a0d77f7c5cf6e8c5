"""Striking secrets out of logs that other people's scripts wrote."""

from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

from nightring.analysis.logs import parse_json, text
from nightring.compat import re
from nightring.errors import UserError
from nightring.secrets import hide, strike

_ENV = re.compile(r'"env"\s*:\s*[\[{](?:"(?:[^"\\]|\\.?)*+"?|[^"\]}])*+[\]}]?', re.DOTALL)


def is_json(head: str) -> bool:
    """Whether a file that starts so is a -J report, even one that was cut short inside its env."""
    return parse_json.is_report(head) or (head.lstrip()[:1] == "{" and bool(_ENV.search(head)))


def safe_copy(path: Path, secrets: Collection[str]) -> Iterator[str]:
    """A log's text in blocks, fit to be stored. `secrets` are values to hide wherever they are."""
    blocks = text.blocks(path)
    head = next(blocks, "")
    if not is_json(head):
        yield from (hide(strike(block), secrets) for block in chain([head], blocks))
        return
    for block in blocks:
        if len(head := head + block) > parse_json.LARGEST:
            raise UserError(f"{path}: too large for a JSON report. Give the run's text output.")
    yield hide(strike(_ENV.sub('"env": []', head)), secrets)
