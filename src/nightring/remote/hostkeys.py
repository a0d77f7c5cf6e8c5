"""known_hosts, with the wildcards and the markers that paramiko's own reader lacks."""

import base64
import hmac
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import paramiko

from nightring.errors import UserError
from nightring.remote.config import Target


@dataclass(frozen=True)
class _KnownHost:
    file: Path
    line: int
    marker: str
    hosts: str
    kind: str
    key: str

    def names(self, host: str) -> bool:
        host = host.lower()
        if self.hosts.startswith("|1|"):
            with suppress(ValueError):
                salt, digest = map(base64.b64decode, self.hosts[3:].split("|"))
                return hmac.digest(salt, host.encode(), "sha1") == digest
        patterns = self.hosts.lower().replace("[", "[[]").split(",")
        hits = [p for p in patterns if fnmatchcase(host, p.removeprefix("!"))]
        return bool(hits) and not any(p.startswith("!") for p in hits)


def _entries(file: Path) -> Iterator[_KnownHost]:
    text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    for number, line in enumerate(text.splitlines(), 1):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#"):
            yield _KnownHost(file, number, marker, *words[:3])


class KnownHost:
    """What the known_hosts files hold on one host."""

    def __init__(self, target: Target) -> None:
        self.target = target
        entries = [entry for file in target.known_hosts for entry in _entries(file)]
        self.revoked = [entry for entry in entries if entry.marker == "@revoked"]
        self.entries = {name: [e for e in entries if e.names(name)] for name in target.key_names}

    def _keys(self, name: str) -> list[_KnownHost]:
        return [entry for entry in self.entries[name] if not entry.marker]

    def prefer(self, algorithms: tuple[str, ...]) -> tuple[str, ...]:
        """Those whose key we hold come first, or the host would show one that we do not."""
        held = [entry.kind for name in self.entries for entry in self._keys(name)]

        def rank(algorithm: str) -> int:
            kind = "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
            return held.index(kind) if kind in held else len(held)

        return tuple(sorted(algorithms, key=rank))

    def check(self, key: paramiko.PKey) -> None:
        target, name, shown = self.target, self.target.key_names[0], key.get_base64()
        subject = f"the host key of {target.alias} ({key.get_name()} {key.fingerprint})"
        for entry in self.revoked:
            if entry.key == shown:
                raise UserError(
                    f"{subject} is revoked by line {entry.line} of {entry.file}. "
                    "Do not log in; tell the cluster's administrator."
                )
        # As in OpenSSH, a key under the bare name serves a port that has none of its own.
        own = self._keys(name)
        if any(entry.key == shown for entry in own or self._keys(target.key_names[-1])):
            return
        if own:
            forget = shlex.join(["ssh-keygen", "-f", str(own[0].file), "-R", name])
            raise UserError(
                f"{subject} has changed: it is not the one in line {own[0].line} of {own[0].file}. "
                "Someone may be listening in. If the cluster's administrator confirms the new key, "
                f"run `{forget}`, then `{shlex.join(target.ssh)}` to accept it."
            )
        why, ssh = "", list(target.ssh)
        if any(entry.marker == "@cert-authority" for entry in self.entries[name]):
            why = ", and host certificates (@cert-authority) are not supported"
            ssh.insert(1, "-oHostKeyAlgorithms=-*cert*")
        if not any(file != Path("/dev/null") for file in target.known_hosts[:1]):
            why += ", and its UserKnownHostsFile must be a real file"
        raise UserError(
            f"{subject} is unknown: {name} is not in known_hosts{why}. "
            f"Run `{shlex.join(ssh)}` once, check the fingerprint, and accept it."
        )
