"""NCCL's own files on the host, which a container would otherwise not see."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nightring.containers.runtime import can_mount
from nightring.model import Launch

SYSTEM_FILE = "/etc/nccl.conf"
TOPOLOGY_FOLDER = "/var/run/nvidia-topologyd"  # where NCCL looks if no file is named
_READ = ("NCCL_TOPO_FILE", "NCCL_GRAPH_FILE")
_WRITTEN = ("_DUMP_FILE", "_DEBUG_FILE")


def _own_file(env: Mapping[str, str]) -> str:
    return env.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")


def settings(env: Mapping[str, str]) -> dict[str, str]:
    """As in NCCL, the user's file comes before the system's, and the first value counts."""
    found: dict[str, str] = {}
    for name in _own_file(env), SYSTEM_FILE:
        with suppress(OSError):
            text = Path(name).read_text(errors="replace")
            for key, value in re.findall(r"(?m)^(\w+)=(.*)$", text):
                found.setdefault(key, value.strip())
    return found


def with_mounts(launch: Launch, inherited: Mapping[str, str]) -> Launch:
    """With those two files, the files that they name, and the topology; each if it exists."""
    if launch.container is None:
        return launch
    env = {**inherited, **launch.env}
    named = {k: v for k, v in settings(env).items() if k not in env and not k.endswith(_WRITTEN)}
    wanted = [_own_file(env), SYSTEM_FILE, *named.values(), *(env.get(key, "") for key in _READ)]
    paths = [path for path in wanted if os.path.isfile(path)]
    paths += [TOPOLOGY_FOLDER] if os.path.isdir(TOPOLOGY_FOLDER) else []
    targets = [mount.split(":")[:2][-1] for mount in launch.container.mounts]
    mounts = [
        f"{path}:{path}:ro"
        for path in dict.fromkeys(paths)
        if can_mount(path) and not any(Path(path).is_relative_to(target) for target in targets)
    ]
    own = {"NCCL_CONF_FILE": _own_file(env)} if _own_file(env) in paths else {}
    container = replace(launch.container, mounts=(*launch.container.mounts, *mounts))
    return replace(launch, container=container, env=own | launch.env)
