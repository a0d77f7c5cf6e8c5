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
from nightring.errors import SchedulerError
from nightring.model import Cluster, Runtime
from nightring.schedulers import client
from nightring.schedulers.options import as_words, for_site
from nightring.schedulers.submit import clean_env
from nightring.suites.site import Site

_MINUTES = 60  # of waiting for a node, and again of importing
_CPUS, _MEMORY_MB = 8, 64_000  # mksquashfs keeps much of a large image in memory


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
                shown = client.call(["scontrol", "show", "node", node.name])
                return dict(re.findall(r"\b(Arch|CPUTot|RealMemory)=(\w+)", shown))
        return {}

    @property
    def arch(self) -> str:
        return self._node.get("Arch", platform.machine())

    @property
    def _here(self) -> bool:
        able = shutil.which(self.runtime) is not None and self.arch == platform.machine()
        return able or self.cluster.backend == "local"

    @property
    def where(self) -> str:
        return "on this machine" if self._here else "on a compute node"

    def pull(self, uri: str, target: Path, meanwhile: Callable[[], None]) -> None:
        if self.runtime == "enroot":
            argv = ["enroot", "import", "-o", str(target), uri]
        else:
            argv = ["apptainer", "--quiet", "build", "--disable-cache", str(target), uri]
        start = ["timeout", f"{_MINUTES}m", "nice"] if self._here else self._srun()
        client.logger.debug("%s", " ".join([*start, self.runtime]))
        programs.run([*start, *argv], name=self.runtime, env=clean_env(), meanwhile=meanwhile)

    def _srun(self) -> list[str]:
        node = self._node
        options = {
            "job-name": "nightring-import",
            "nodes": 1,
            "ntasks": 1,
            "mpi": "none",
            "cpus-per-task": min(_CPUS, int(node.get("CPUTot", 1))),
            "mem": min(_MEMORY_MB, int(node.get("RealMemory", 0)) // 2),
            "time": int(min(_MINUTES, (self.cluster.max_time_s or 3600) // 60)),
            "immediate": _MINUTES * 60,
        }
        return ["srun", *as_words(options | for_site(self.site, self.cluster))]
