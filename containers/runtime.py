"""How a program is started inside an image. Standard library only: jobs import this on nodes."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence

from nightring.errors import UserError
from nightring.model import Container, Runtime

# Fixed releases on CUDA 12, so that they suit older drivers and do not move under a baseline.
DEFAULT_IMAGES = {
    "nccl": "ghcr.io#coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.30.4-1-2eedd7c",
    "jax": "nvcr.io#nvidia/jax:25.04-py3",
}

# The submitter's settings that would point an image's programs at the host's packages.
HOST_ONLY = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "OPAL_PREFIX")

# Apptainer ignores /etc/environment, where a .sqsh keeps its variables: one NAME=value a line,
# never quoted. $0 lists the names to leave alone. The last folder is where --nv puts the driver.
_LOAD_IMAGE_VARIABLES = (
    '[ -r /etc/environment ] && while IFS= read -r line || [ -n "$line" ]; do case ${line%%=*} in '
    '"$line"|[0-9]*|""|*[!A-Za-z0-9_]*) continue;; esac; '
    'case $0 in *,"${line%%=*}",*) ;; *) export "$line";; esac; done </etc/environment; '
    'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"; exec "$@"'
)
_PATH = r'/[^,:$`"\\\n]*'  # pyxis pastes mounts into a shell script, between double quotes
_FIND_NCCL_TEST = (
    "PATH=$PATH:/opt/nccl-tests/build:/opt/nccl_tests/build; "
    'exec "$(command -v "$0_mpi" || echo "$0")" "$@"'
)


def find_runtime(srun_help: str | None) -> Runtime:
    """The runtime at hand, given the text of `srun --help` (None without Slurm)."""
    if srun_help and "--container-image" in srun_help:
        return "enroot"
    return "apptainer" if shutil.which(apptainer_program()) else "none"


def apptainer_program() -> str:
    """Some sites have it only under its older name."""
    is_older = not shutil.which("apptainer") and shutil.which("singularity")
    return "singularity" if is_older else "apptainer"


def nccl_test(program: str) -> list[str]:
    """The words that start, say, `all_reduce_perf` in an image: its `_mpi` twin if it has one."""
    return ["/bin/sh", "-c", _FIND_NCCL_TEST, program]


def _defaults(gpus: bool) -> dict[str, str]:
    return {
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        "NVIDIA_VISIBLE_DEVICES": "all" if gpus else "void",
        "PMIX_MCA_gds": "hash",  # the other stores need a folder of slurmd's, which is not mounted
        "PYTHONNOUSERSITE": "1",  # a mount may bring the home folder back in
    }


def environment(
    container: Container, inherited: Mapping[str, str], wanted: Mapping[str, str], gpus: bool
) -> dict[str, str]:
    """The whole environment for the command that `enter` gives: values go on no command line."""
    kept = {name: value for name, value in inherited.items() if name not in HOST_ONLY}
    wanted = {**_defaults(gpus and not container.for_amd), **wanted}
    if container.runtime == "enroot":
        # A login shell would run Debian's /etc/profile, which throws the image's PATH away.
        return kept | {"ENROOT_LOGIN_SHELL": "n"} | wanted
    prefix = container.program.upper()
    prefixed = {f"{prefix}ENV_{name}": value for name, value in wanted.items()}
    devices = {f"{prefix}_ROCM" if container.for_amd else f"{prefix}_NV": "1"}
    return kept | prefixed | (devices if gpus else {})


def enter(
    container: Container, env_names: Sequence[str], mounts: Sequence[str]
) -> tuple[list[str], list[str]]:
    """srun's flags, and the words before the program. The named variables beat the image's."""
    image = container.path or container.image
    names = ",".join(sorted({*env_names, *_defaults(gpus=True)}))
    binds = ",".join(map(_checked, dict.fromkeys([*container.mounts, *mounts])))
    if container.runtime == "enroot":
        # PMIx refuses a remapped user. Root needs the mapping, as it is no user of the container.
        remap = "--container-remap-root" if os.geteuid() == 0 else "--no-container-remap-root"
        flags = [f"--container-image={image}", f"--container-env={names}"]
        flags += ["--no-container-mount-home", remap]
        flags += [f"--container-name={container.name}"] if container.name else []
        return flags + ([f"--container-mounts={binds}"] if binds else []), []
    words = [container.program, "--silent", "exec", "--no-eval"]
    words += ["--no-mount", "home,cwd", "--pwd", "/"]
    if os.geteuid() == 0:  # root inside a container lacks capabilities that apptainer would ask for
        words.append("--userns")
    words += [*(["--bind", binds] if binds else []), image]
    if not image.endswith(".sif"):
        words += ["/bin/sh", "-c", _LOAD_IMAGE_VARIABLES, f",{names},"]
    return [], words


def can_mount(path: str) -> bool:
    return re.fullmatch(_PATH, path) is not None


def _checked(mount: str) -> str:
    if not re.fullmatch(f"{_PATH}(:{_PATH}(:r[ow])?)?", mount):
        raise UserError(
            f"cannot mount {mount!r} in a container. Use folders, for mounts and for --runs, "
            'whose paths have none of these characters: , : $ ` " \\'
        )
    return mount
