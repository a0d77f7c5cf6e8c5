"""Publishing built archives as GitHub releases, through `gh`."""

import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nightring.containers.build import archive
from nightring.containers.build.builder import folder_of
from nightring.containers.build.matrix import Arch, Entry
from nightring.containers.programs import ImageError, run, sha256_of

_NOTES = "The programs need NCCL, and those named _mpi need Open MPI. The .json has the versions."


def find_built(out: Path, builds: Iterable[tuple[Entry, Arch]]) -> dict[str, list[Path]]:
    """For each tag, the folders that hold an archive."""
    built: dict[str, list[Path]] = {}
    for entry, arch in builds:
        if ((folder := folder_of(out, entry, arch)) / archive.ARCHIVE).exists():
            built.setdefault(entry.tag, []).append(folder)
    return built


@dataclass(frozen=True)
class GitHubRelease:
    """One tag. It is a draft until its files are up, so an interrupted release can be repeated."""

    tag: str
    repo: str | None
    dry_run: bool
    say: Callable[[str], None]

    def publish(self, folders: Sequence[Path], replace: bool) -> str:
        """Returns what was done, in words."""
        with tempfile.TemporaryDirectory(prefix="nightring-release-") as scratch:
            staged = {folder.name: _stage(folder, Path(scratch)) for folder in folders}
            draft, present = self._look()
            due = [
                arch
                for arch, assets in staged.items()
                if replace or draft or not {asset.name for asset in assets} <= present
            ]
            if due:
                self._change("upload", *(str(a) for arch in due for a in staged[arch]), "--clobber")
        if draft:
            self._change("edit", "--draft=false", "--latest=false")
        sent = "would be published" if self.dry_run else "published"
        kept = "was published before (--replace overwrites it)"
        return "; ".join(f"{arch} {sent if arch in due else kept}" for arch in staged)

    def _look(self) -> tuple[bool, set[str]]:
        """Whether the release is a draft, and its whole files. A missing one is drafted."""
        try:
            if not self.dry_run:
                found = json.loads(self._call(self._gh("view", "--json", "isDraft,assets")))
                whole = (a for a in found["assets"] if a.get("state", "uploaded") == "uploaded")
                return found["isDraft"], {asset["name"] for asset in whole}
        except ImageError as error:
            if "release not found" not in str(error):
                raise
        self._change("create", "--draft", "--title", self.tag, "--notes", _NOTES)
        return True, set()

    def _gh(self, verb: str, *words: str) -> list[str]:
        repo = ["--repo", self.repo] if self.repo else []
        return ["gh", "release", verb, self.tag, *words, *repo]

    def _change(self, verb: str, *words: str) -> None:
        self.say(shlex.join(self._gh(verb, *words)))
        if not self.dry_run:
            self._call(self._gh(verb, *words))

    def _call(self, argv: list[str]) -> str:
        return run(argv, env={**os.environ, "GH_PROMPT_DISABLED": "1"})


def _stage(folder: Path, scratch: Path) -> list[Path]:
    """Check one build again, and give its files names that tell architectures apart."""
    built, arch = folder / archive.ARCHIVE, folder.name
    try:
        digest = sha256_of(built)
        if json.loads((folder / archive.MANIFEST).read_bytes())["sha256"] != digest:
            raise ValueError("the archive is not the one in the manifest")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ImageError(f"{folder}: {error}. Run `nightring image build` again.") from None
    archive.check(built, arch)
    stem = f"nccl-tests-perf-{arch}"
    assets = [scratch / f"{stem}{end}" for end in (".tar.gz", ".tar.gz.sha256", ".json")]
    shutil.copyfile(built, assets[0])
    assets[1].write_text(f"{digest}  {assets[0].name}\n")
    shutil.copyfile(folder / archive.MANIFEST, assets[2])
    return assets
