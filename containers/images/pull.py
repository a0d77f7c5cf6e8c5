"""Where and how one image is imported: on this machine if it can, or else on a compute node."""

import platform
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nightring.containers import programs
from nightring.containers.programs import ImageError
from nightring.driver import setup
from nightring.errors import SchedulerError
from nightring.model import Cluster, Runtime
from nightring.schedulers import client
from nightring.schedulers.options import as_words, for_small_job
from nightring.secrets import hide, put_back, secrets_in, written_in
from nightring.slurm_commands import clean_env, logger
from nightring.suites.site import Site

_MINUTES = 60  # of waiting for a node, and again of importing
_CPUS, _MEMORY_MB = 8, 64_000  # mksquashfs keeps much of a large image in memory
_REFUSED = re.compile(r"error code: 40[134]|unauthorized|manifest unknown", re.IGNORECASE)
# Without a folder of the user's, enroot would try to make /run/enroot.
_WITH_RUNTIME_FOLDER = """[ ! -w "$XDG_RUNTIME_DIR" ] || exec "$@"
XDG_RUNTIME_DIR=$(mktemp -d) && export XDG_RUNTIME_DIR
trap 'rm -rf "$XDG_RUNTIME_DIR"' EXIT
trap 'exit 143' TERM
"$@"
"""


@dataclass
class Puller:
    runtime: Runtime
    site: Site
    cluster: Cluster

    @property
    def suffix(self) -> str:
        return ".sqsh" if self.runtime == "enroot" else ".sif"

    @cached_property
    def _node(self) -> dict[str, str]:
        """What Slurm knows of one of the compute nodes."""
        for node in sorted(self.cluster.nodes, key=lambda node: not node.usable)[:1]:
            with suppress(SchedulerError):
                return client.node_details(node.name)
        return {}

    @property
    def arch(self) -> str:
        """Slurm does not know that of a node that has never been up."""
        return self.cluster.look.arch or self._node.get("Arch", platform.machine())

    @property
    def _program(self) -> str:
        return "enroot" if self.runtime == "enroot" else self.cluster.look.runtime or "apptainer"

    @property
    def _here(self) -> bool:
        able = shutil.which(self._program) is not None and self.arch == platform.machine()
        return able or self.cluster.backend == "local"

    @property
    def where(self) -> str:
        return "on this machine" if self._here else "on a compute node"

    def pull(self, uri: str, target: Path, meanwhile: Callable[[], None]) -> None:
        """A login node may lack the folders, the space or the way out that compute nodes have."""
        if self.runtime == "enroot":
            argv = ["enroot", "import", "-o", str(target), uri]
        else:
            argv = [self._program, "--quiet", "build", "--disable-cache", str(target), uri]
        failure = None
        if self._here:
            try:
                return self._run(["timeout", f"{_MINUTES}m", "nice"], argv, meanwhile)
            except ImageError as error:
                if self.cluster.backend == "local" or _REFUSED.search(str(error)):
                    raise
                failure = error
                target.unlink(missing_ok=True)
        try:
            return self._run(self._srun(), argv, meanwhile)
        except ImageError as error:
            if failure:
                raise ImageError(f"{failure}. On a compute node, {error}") from None
            raise

    def _run(self, start: list[str], argv: list[str], meanwhile: Callable[[], None]) -> None:
        logger.debug("%s", " ".join([*start, argv[0]]))
        env = clean_env() | {"NIGHTRING_SETUP": self.site.setup}
        if start[0] == "srun" and self.site.setup:  # the runtime may be in a module
            start = [*start, "/bin/bash", "-c", f'{setup.script()}exec "$@"', "bash"]
        command = [*start, "/bin/sh", "-c", _WITH_RUNTIME_FOLDER, "sh", *argv]
        try:
            words = list(put_back(command, self.site.env))
            programs.run(words, name=argv[0], env=env, meanwhile=meanwhile)
        except ImageError as error:  # its words are stored as the task's reason
            secrets = [*secrets_in(self.site.env).values(), *written_in(self.site.setup)]
            raise ImageError(hide(str(error), secrets)) from None

    def _srun(self) -> list[str]:
        node, caps = self._node, self.cluster.caps
        cpus = min(_CPUS, int(node.get("CPUTot", 1)))
        allowed = (caps.memory_mb, caps.memory_mb_per_node, (caps.memory_mb_per_cpu or 0) * cpus)
        options = {
            "job-name": "nightring-import",
            "nodes": 1,
            "ntasks": 1,
            "mpi": "none",
            "cpus-per-task": cpus,
            "mem": min(_MEMORY_MB, int(node.get("RealMemory", 0)) // 2, *filter(None, allowed)),
            "time": int(min(_MINUTES, (self.cluster.max_time_s or 3600) // 60)),
            "immediate": _MINUTES * 60,
        }
        return ["srun", *as_words(options | for_small_job(self.site, self.cluster))]
