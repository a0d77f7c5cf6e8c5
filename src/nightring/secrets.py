"""Telling secrets from settings, and keeping them out of text."""

import re
from collections.abc import Iterable, Mapping

HIDDEN = "<hidden>"
SECRET_SETUP = "NIGHTRING_SECRET_SETUP"  # the variable for a site's `setup` that holds a secret
_NAME = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|WEBHOOK|COOKIE"
    r"|(^|_)(KEY|PASS|PAT|AUTH|JWT|DSN)($|_(?!SOCK))",
    re.IGNORECASE,
)
_LOGIN_IN_URL = re.compile(r"://[^/\s:@]*:[^/\s@]+@")
SHORTEST = 6  # hiding a value such as "1" would ruin the tables


def is_secret(name: str, value: str) -> bool:
    return bool(_NAME.search(name) or _LOGIN_IN_URL.search(value))


def holds_secret(script: str) -> bool:
    return any(is_secret(word, "") for word in re.findall(r"\w+", script)) or is_secret("", script)


def secrets_in(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if is_secret(name, value)}


def lines_of(values: Iterable[str]) -> list[str]:
    """What to hide, the longest first. A secret of several lines is hidden line by line."""
    lines = (line for value in values for line in value.splitlines() if len(line) >= SHORTEST)
    return sorted(lines, key=len, reverse=True)


def hide(text: str, values: Iterable[str]) -> str:
    """`text` with each of the secret `values` struck out."""
    for line in lines_of(values):
        text = text.replace(line, HIDDEN)
    return text
