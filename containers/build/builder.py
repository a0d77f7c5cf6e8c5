"""Building one entry of the matrix, with docker, podman or buildah.

Files leave an image through `--output`, which all three have, so we make no container of our own.
"""

import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from nightring import __version__
from nightring.containers.build import archive
from nightring.containers.build.matrix import Arch, Entry, this_arch
from nightring.containers.programs import ImageError, run, sha256_of
from nightring.errors import UserError

_RECIPES = Path(__file__).resolve().parent.parent
_ENGINES = ("docker", "podman", "buildah")


def find_engine(named: str | None) -> str:
    """The first that works: many machines have docker's client and no engine behind it."""
    faults = []
    for engine in filter(shutil.which, [named] if named else _ENGINES):
        try:
            run([engine, "info"])
            return engine
        except ImageError as error:
            faults.append(f" ({error})")
    raise UserError(
        f"building needs a working {named or 'docker, podman or buildah'}{''.join(faults)}. "
        "Install one, or skip the build: `nightring image import` fetches public images."
    )


def folder_of(out: Path, entry: Entry, arch: Arch) -> Path:
    return out / entry.tag / arch


@dataclass(frozen=True)
class Build:
    engine: str
    entry: Entry
    arch: Arch
    out: Path

    def make(self, part: str) -> Path:
        """Build `archive`, `nccl` or `jax`. The file appears only once it is whole and checked."""
        folder = folder_of(self.out, self.entry, self.arch)
        self.out.mkdir(parents=True, exist_ok=True)
        # Beside the result, as /tmp is often too small.
        with tempfile.TemporaryDirectory(prefix=".build-", dir=self.out.absolute()) as scratch:
            work = Path(scratch)
            (work / "context").mkdir()
            made = self._archive(work) if part == "archive" else [self._image(part, work)]
            folder.mkdir(parents=True, exist_ok=True)
            for file in made:
                file.replace(folder / file.name)
        return folder / made[0].name

    def _archive(self, work: Path) -> list[Path]:
        self._stage("nccl", "archive", work, "--output", "type=local,dest=out")
        packed = work / archive.ARCHIVE
        archive.pack(work / "out" / "bin", packed)
        archive.check(packed, self.arch)
        digest = sha256_of(packed)
        measured = (
            line.partition(" ") for line in (work / "out/versions").read_text().splitlines()
        )
        manifest = {
            "cuda": self.entry.cuda,
            "arch": self.arch,
            "base_image": self.entry.base_image,
            "nccl_tests": self.entry.nccl_tests,
            **{name: version for name, _, version in measured},
            "nightring": __version__,
            "sha256": digest,
            "programs": archive.PROGRAMS,
        }
        (work / archive.MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        (work / archive.CHECKSUM).write_text(f"{digest}  {archive.ARCHIVE}\n")
        return [packed, work / archive.MANIFEST, work / archive.CHECKSUM]

    def _image(self, tool: str, work: Path) -> Path:
        tag = f"localhost/nightring-{tool}:{self.entry.cuda}-{self.arch}"
        self._stage(tool, "runtime", work, "--tag", tag)
        # An image's variables are not among its files. enroot looks for them in this one.
        if self.engine == "buildah":
            config = json.loads(run(["buildah", "inspect", "--type=image", tag]))["OCIv1"]["config"]
        else:
            config = json.loads(run([self.engine, "image", "inspect", tag]))[0]["Config"]
        (work / "context/environment").write_text("".join(f"{line}\n" for line in config["Env"]))
        export = f"FROM {tag}\nCOPY environment /etc/environment\n"
        self._build(export, work, "--output", "type=tar,dest=root.tar")
        sqsh = work / f"{tool}.sqsh"
        options = ["-tar", "-all-root", "-root-mode", "755", "-no-xattrs", "-comp", "zstd"]
        options += ["-Xcompression-level", "3", "-exit-on-error", "-quiet", "-no-progress"]
        options += [
            "-wildcards",
            "-e",
            "dev/*",
        ]  # enroot cannot unpack a device as an ordinary user
        run(["mksquashfs", "-", sqsh, *options], feed=work / "root.tar")
        return sqsh

    def _stage(self, tool: str, target: str, work: Path, *options: str) -> None:
        entry = self.entry
        values = {"RUNTIME_IMAGE": entry.runtime_image or entry.base_image}
        if tool == "jax":
            if not entry.jax:
                raise ImageError('the entry names no JAX. Add, say, jax = "jax[cuda12]".')
            recipe, values = "Containerfile.jax", values | {"JAX": entry.jax}
        else:
            recipe = "Containerfile"
            values |= {"BASE_IMAGE": entry.base_image, "SOURCE": entry.source_url}
        arguments = [f"--build-arg={name}={value}" for name, value in values.items()]
        self._build(
            (_RECIPES / recipe).read_text(), work, f"--target={target}", *arguments, *options
        )

    def _build(self, recipe: str, work: Path, *options: str) -> None:
        # Paths are relative, as the engines split their options at commas.
        (work / "context/Dockerfile").write_text(recipe)
        argv = [self.engine, "build", *options]
        if self.engine != "docker":
            argv += ["--layers", "--force-rm"]
        if self.arch != this_arch():
            argv.append(f"--platform=linux/{self.arch}")
        run([*argv, "context"], cwd=work, show=True)
