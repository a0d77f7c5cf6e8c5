"""The flat archive of nccl-tests programs: packing it, and checking it."""

import gzip
import io
import tarfile
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile

from nightring.containers.programs import ImageError
from nightring.jobs.nccl import COLLECTIVES

ARCHIVE, CHECKSUM, MANIFEST = (
    "nccl-tests-perf.tar.gz",
    "nccl-tests-perf.tar.gz.sha256",
    "manifest.json",
)
PROGRAMS = sorted(f"{name}_perf{kind}" for name in COLLECTIVES for kind in ("", "_mpi"))
_MACHINES = {"amd64": "EM_X86_64", "arm64": "EM_AARCH64"}


def pack(folder: Path, archive: Path) -> None:
    """The same programs always give the same bytes: no time, owner or file name is stored."""
    with (
        archive.open("wb") as raw,
        gzip.GzipFile("", "wb", fileobj=raw, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as tar,
    ):
        for program in (folder / name for name in PROGRAMS if (folder / name).is_file()):
            member = tarfile.TarInfo(program.name)
            member.size, member.mode = program.stat().st_size, 0o755
            with program.open("rb") as content:
                tar.addfile(member, content)


def check(archive: Path, arch: str) -> None:
    """Every program is there, for this architecture, and exactly the `_mpi` ones link MPI."""
    faults = dict.fromkeys(PROGRAMS, "missing")
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if (
                    member.name in PROGRAMS
                    and member.isfile()
                    and (file := tar.extractfile(member))
                ):
                    faults[member.name] = _fault(member.name, file.read(), arch)
                else:
                    faults[member.name] = "out of place"
    except (OSError, EOFError, tarfile.TarError) as error:
        raise ImageError(f"{ARCHIVE} cannot be read: {error}") from None
    if kinds := sorted(set(faults.values()) - {""}):
        lists = (f"{k}: {', '.join(n for n in faults if faults[n] == k)}" for k in kinds)
        raise ImageError(f"{ARCHIVE} is faulty; {'; '.join(lists)}")


def _fault(name: str, content: bytes, arch: str) -> str:
    try:
        elf = ELFFile(io.BytesIO(content))
        sections = (s for s in elf.iter_sections() if isinstance(s, DynamicSection))
        tags = (tag for section in sections for tag in section.iter_tags("DT_NEEDED"))
        needed = [tag.needed for tag in tags]  # type: ignore[attr-defined]
    except ELFError:
        return "not a program"
    if elf["e_machine"] != _MACHINES[arch]:
        return f"not built for {arch}"
    links_mpi = any(library.startswith("libmpi.so") for library in needed)
    if links_mpi == name.endswith("_mpi"):
        return ""
    return "linked with MPI by mistake" if links_mpi else "not linked with MPI"
