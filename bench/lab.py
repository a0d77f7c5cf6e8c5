"""A Slurm lab of the benchmark's own: see tests/lab.sh."""

import json
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from bench.measure import NIGHTRING, ROOT, Argv, Skip, Usage, run
from nightring import hostlist
from nightring.compat import tomllib

NODES = [f"worker-{i}" for i in range(4)]
_CLIENTS = ("sbatch", "srun", "squeue", "sinfo", "scontrol", "scancel", "sacct")
_LOCAL = re.compile(r"scontrol show hostname|\w+ --(help|version)$")  # these ask no daemon


class Lab:
    def __init__(self, folder: Path, settings: Sequence[str] = ()) -> None:
        self.folder = folder
        self.env: dict[str, str] = tomllib.loads((ROOT / "tests/lab/site.toml").read_text())["env"]
        self._script = ["env", f"LAB_DIR={folder / 'lab'}", *settings, ROOT / "tests/lab.sh"]

    def sh(self, *words: object) -> None:
        run([*self._script, *words], self.folder)

    def run(
        self, argv: Argv, env: Mapping[str, object] = {}, statuses: Collection[int] = (0,)
    ) -> Usage:
        """On the login node, with the variables of the lab's site file."""
        variables = [f"{name}={value}" for name, value in {**self.env, **env}.items()]
        return run(argv, self.folder, statuses, inside=[*self._script, "exec", "env", *variables])

    def suite(self, benchmarks: Sequence[Mapping[str, object]]) -> Path:
        lines = ["retries = 0"]
        for keys in benchmarks:
            lines += ["[[benchmark]]", *(f"{k} = {json.dumps(v)}" for k, v in keys.items())]
        (path := self.folder / "bench.toml").write_text("\n".join(lines))
        return path

    def nightring(
        self, command: str, suite: Path, env: Mapping[str, object] = {}
    ) -> tuple[Any, Usage]:
        """Its JSON. Each run starts with no history, so that none is judged by another's noise."""
        shutil.rmtree(self.folder / "runs", ignore_errors=True)
        used = self.run([NIGHTRING, command, suite, "--json"], env)
        return json.loads(used.output), used

    def _controller_log(self) -> str:
        return (self.folder / "lab/log/slurmctld.log").read_text()

    def batch(self, sbatch: Argv) -> None:
        """Submit a job and see it succeed. `sbatch --wait` would sleep for up to 32 s too long."""
        job = self.run([sbatch[0], "--parsable", *sbatch[1:]]).output.strip()
        while f"_job_complete: JobId={job} done" not in self._controller_log():
            time.sleep(0.2)
        assert f"JobId={job} WEXITSTATUS 0" in self._controller_log()

    def node_seconds(self) -> float:
        """Of all jobs so far, from allocation to completion, by the controller's own log."""
        text = self._controller_log()
        ends = re.findall(r"\[(\S+)\] _job_complete: JobId=(\d+) done", text)
        ended = {job: datetime.fromisoformat(at) for at, job in ends}
        starts = re.findall(
            r"\[(\S+)\] sched\S* .*(?:Allocate|Started) JobId=(\d+) .*(worker-\S+)", text
        )
        assert {job for _, job, _ in starts} == set(ended)
        return sum(
            (ended[job] - datetime.fromisoformat(at)).total_seconds() * len(hostlist.expand(nodes))
            for at, job, nodes in starts
        )

    @contextmanager
    def counting(self) -> Iterator[tuple[dict[str, str], list[str]]]:
        """A PATH whose Slurm commands are counted, and a list that ends up with them."""
        shims, record = self.folder / "shims", self.folder / "calls"
        shims.mkdir(exist_ok=True)
        record.write_text("")
        for name in _CLIENTS:
            script = f'#!/bin/sh\necho {name} "$@" >>"{record}"\nexec "{shutil.which(name)}" "$@"\n'
            (shims / name).write_text(script)
            (shims / name).chmod(0o755)
        calls: list[str] = []
        yield {"PATH": f"{shims}:{os.environ['PATH']}"}, calls
        calls += (line for line in record.read_text().splitlines() if not _LOCAL.match(line))


@contextmanager
def started(folder: Path, nodes: int = len(NODES), settings: Sequence[str] = ()) -> Iterator[Lab]:
    if os.geteuid() != 0:
        raise Skip("the Slurm lab needs root")
    if not shutil.which("slurmctld") or not shutil.which("mpicc"):
        raise Skip("the Slurm lab needs the packages that tests/lab/packages.sh installs")
    lab = Lab(folder, settings)
    try:
        lab.sh("up", nodes)
        yield lab
    finally:
        lab.sh("down")
