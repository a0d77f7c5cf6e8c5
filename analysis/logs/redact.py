"""Striking secrets out of logs that other people's scripts wrote."""

from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

from nightring.analysis.logs import parse_json, text
from nightring.compat import re
from nightring.errors import UserError
from nightring.secrets import HIDDEN, hide, is_secret

_NAME = re.compile(
    r"""(?<![\w-])(?:--([\w-]++) +(?!-)|([\w-]++)(?:=| = |["']: ?| set by environment to )"""
    # Host names and ordinary words come before a colon too.
    r"|([A-Za-z\d]++_\w++|[Pp]assword|[Tt]oken|[Ss]ecret): ++|login \S++ (password) )"
)
_VALUE = re.compile(r""""[^"\n]*"|'[^'\n]*'|[^\s"']*""")
_LOGIN = re.compile(r"(://[^/\s:@]*:)[^/\s@]+(?=@)|(Bearer |Authorization: Basic )[\w.~+/=-]{8,}")
_ENV = re.compile(r'"env"\s*:\s*[\[{](?:"(?:[^"\\]|\\.?)*+"?|[^"\]}])*+[\]}]?', re.DOTALL)


def strike(source: str) -> str:
    """`source` without passwords in URLs, or the values of settings that are named as secrets."""
    kept, end = [], 0
    for name in _NAME.finditer(source):
        if name.end() > end and is_secret(name[name.lastindex or 0].replace("-", "_"), ""):
            value = _VALUE.match(source, name.end())
            if value and value[0]:
                quote = value[0][0] if value[0][0] in "\"'" else ""
                kept += [source[end : name.end()], quote, HIDDEN, quote]
                end = value.end()
    source = "".join([*kept, source[end:]])
    if "://" in source or "Bearer " in source or "Basic " in source:
        source = _LOGIN.sub(rf"\1\2{HIDDEN}", source)
    return source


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
