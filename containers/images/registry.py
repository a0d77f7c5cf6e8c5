"""Image names, and asking a registry which content a tag stands for today."""

import base64
import hashlib
import json
import netrc
import os
import re
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from nightring.containers.programs import ImageError
from nightring.errors import UserError

_HUB = "registry-1.docker.io"
_NAME = re.compile(
    r"(?:docker://)?(?:(?P<user>[\w.$+@-]+)@(?!sha256:))?"
    r"(?:(?P<registry>[\w.:-]+(?=#)|[\w-]+[.:][\w.:-]+(?=/)|localhost(?=/))[#/])?"
    r"(?P<path>[a-z0-9][a-z0-9/._-]*?)(?::(?P<tag>\w[\w.-]*))??"
    r"(?:[@:](?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


@dataclass(frozen=True)
class Reference:
    registry: str
    path: str
    tag: str  # or a digest
    user: str | None = None

    @classmethod
    def parse(cls, name: str) -> "Reference":
        """Reads enroot's spelling (`ghcr.io#a/b:c`) and Docker's (`ghcr.io/a/b:c`)."""
        match = _NAME.fullmatch(name.strip())
        if not match:
            shown = re.sub(r":[^@/]*@(?!sha256:)", ":...@", name)
            raise UserError(
                f"{shown!r} is not an image. Write REGISTRY/NAME:TAG with the name in lower case, "
                "or the path of a .sqsh file. Passwords go in ~/.config/enroot/.credentials."
            )
        registry, path = match["registry"] or _HUB, match["path"]
        if registry in (_HUB, "docker.io", "index.docker.io"):
            registry, path = _HUB, path if "/" in path else f"library/{path}"
        return cls(registry, path, match["digest"] or match["tag"] or "latest", match["user"])

    @property
    def looks_fixed(self) -> bool:
        """The tag holds a version or a date, so it probably never moves."""
        numbered = re.search(r"\d\.\d|\d{4}-?\d\d-?\d\d", self.tag)
        return bool(numbered) and not re.search("latest|nightly|main", self.tag)

    def uri(self, runtime: str, digest: str | None = None) -> str:
        tag = digest or self.tag
        if runtime == "enroot":  # the one spelling of registries and digests that enroot 3 reads
            user = f"{self.user}@" if self.user else ""
            return f"docker://{user}{self.registry}#{self.path}:{tag}"
        return f"docker://{self.registry}/{self.path}{'@' if ':' in tag else ':'}{tag}"

    def digest(self) -> str:
        """What the tag stands for now."""
        if self.tag.startswith("sha256:"):
            return self.tag
        plain = os.environ.get("ENROOT_ALLOW_HTTP") or os.environ.get("APPTAINER_NO_HTTPS")
        scheme = "http" if (plain or "n").lower() in ("y", "yes", "1", "true") else "https"
        url = f"{scheme}://{self.registry}/v2/{self.path}/manifests/{self.tag}"
        try:
            try:
                manifest = _get(url)
            except HTTPError as refusal:
                if refusal.code != 401:
                    raise
                manifest = _get(url, self._answer(refusal.headers["WWW-Authenticate"] or ""))
            json.loads(manifest)["schemaVersion"]  # and not, say, a proxy's login page
        except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
            raise ImageError(f"the registry did not say what this tag holds ({error})") from None
        return f"sha256:{hashlib.sha256(manifest).hexdigest()}"

    def _answer(self, challenge: str) -> str | None:
        """The Authorization header that meets a registry's challenge."""
        if not challenge.lower().startswith("bearer"):
            return self._login()
        terms = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        grant = json.loads(_get(f"{terms.pop('realm')}?{urlencode(terms)}", self._login()))
        return f"Bearer {grant['token'] if 'token' in grant else grant['access_token']}"

    def _login(self) -> str | None:
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "enroot")
        file = Path(os.environ.get("ENROOT_CONFIG_PATH") or config, ".credentials")
        try:
            user, _, password = netrc.netrc(file).hosts[self.registry.partition(":")[0]]
        except (OSError, KeyError, netrc.NetrcParseError):
            return None
        pair = f"{user}:{os.path.expandvars(password or '')}"
        return f"Basic {base64.b64encode(pair.encode()).decode()}"


def _get(url: str, authorization: str | None = None) -> bytes:
    request = Request(url, headers={"Accept": ", ".join(_MANIFESTS)})
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    with urlopen(request, timeout=20) as response:
        body: bytes = response.read(4 << 20)
    return body
