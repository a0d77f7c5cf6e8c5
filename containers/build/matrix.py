"""The matrix file: which CUDA, base image and nccl-tests go together, on which architectures."""

import platform
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from nightring.errors import UserError, nearest
from nightring.suites.fields import Many, Name, Section, choice
from nightring.suites.load import load_file

BUNDLED = Path(__file__).resolve().parent.with_name("matrix.toml")
Arch = Literal["amd64", "arm64"]


def _version(text: str) -> str:
    version = text.strip().removeprefix("v")
    if not all(part.isascii() and part.isdigit() for part in version.split(".")):
        raise ValueError(f'{text!r} is not a version. Write it like "12.4.1".')
    return version


Version = Annotated[str, AfterValidator(_version)]  # never a number: 12.10 would become 12.1


class Entry(Section):
    cuda: Version
    base_image: Name
    nccl_tests: Version
    arch: Annotated[Many[Annotated[Arch, BeforeValidator(choice)]], Field(min_length=1)]
    runtime_image: Name | None = None  # default: base_image
    jax: Name | None = None  # a pip requirement; without one there is no JAX image
    source: Name | None = None  # a mirror's URL of the nccl-tests release

    @property
    def tag(self) -> str:
        return f"nccl_tests_{self.cuda}"

    @property
    def source_url(self) -> str:
        github = f"https://github.com/NVIDIA/nccl-tests/archive/refs/tags/v{self.nccl_tests}.tar.gz"
        return self.source or github


class Matrix(Section):
    entry: Annotated[Many[Entry], Field(min_length=1)]


def select(
    file: Path | None, cudas: Collection[str], arches: Collection[str]
) -> list[tuple[Entry, Arch]]:
    """The builds for these CUDA versions (12.9 means 12.9.x) and architectures; none means all."""
    file = file or BUNDLED
    builds = [(entry, arch) for entry in load_file(Matrix, file).entry for arch in entry.arch]
    names = [f"CUDA {entry.cuda} on {arch}" for entry, arch in builds]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"{file}: {name} is there twice, and has one release. Remove one.")
    versions = dict.fromkeys(entry.cuda for entry, _ in builds)
    wanted = set() if cudas else set(versions)
    for cuda in cudas:
        matches = {version for version in versions if f"{version}.".startswith(f"{cuda}.")}
        if not matches:
            raise UserError(f"{file} has no CUDA {cuda}. {nearest(cuda, versions)}")
        wanted |= matches
    chosen = [
        (e, arch) for e, arch in builds if e.cuda in wanted and (not arches or arch in arches)
    ]
    if not chosen:
        raise UserError(f"{file} has no such entry for {', '.join(arches)}. Pass another --arch.")
    return chosen


def this_arch() -> Arch:
    return "arm64" if platform.machine() in ("aarch64", "arm64") else "amd64"
