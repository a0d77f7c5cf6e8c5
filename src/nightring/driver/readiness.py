"""Whether a job's nodes can run a step yet. They cannot while a prolog runs, or Slurm is silent."""

import os
import re
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import closing

from nightring import hostlist
from nightring.driver.launch import Job, on_each_node
from nightring.driver.ranks import Ranks
from nightring.driver.suspension import SUSPENSIONS
from nightring.jobs import tool_of
from nightring.model import Launch

WAIT_S = 300.0  # for nodes that run no step
_PROMPT_S = 10.0  # a roll call that takes longer was held up
_AGAIN_S, _AFRESH_S = 3.0, 20.0  # before the next try, if srun has failed or if it still waits
_ANSWER = Launch(("/bin/sh", "-c", 'echo "ready on $SLURMD_NODENAME"'))
_SRUN_WAITS = re.compile(r"srun: .*step creation \w+ disabled")
_RANK_SAYS = re.compile(r" *\d+: (.*)\n")


class RollCall:
    """A trivial step on each node, tried until all have run it."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self.absent = list(hosts)
        self.complaint = ""  # srun's latest
        self._sruns: Ranks | None = None
        self._tried_at = float("-inf")

    def poll(self, wait: float) -> None:
        if self._sruns:
            ended = self._sruns.done
            lines = self._sruns.read(wait)
            here = {line.split()[-1] for line in lines if " ready on " in line}
            self.absent = [host for host in self.absent if host not in here]
            self.complaint = next(
                (line.strip() for line in lines if "error" in line), self.complaint
            )
            if time.monotonic() < self._tried_at + (_AGAIN_S if ended else _AFRESH_S):
                return
        if self.absent:
            together = self._sruns is None  # one srun is enough, unless a node holds it up
            self.close()
            self._tried_at = time.monotonic()
            self._sruns = Ranks(on_each_node(_ANSWER, self.absent, os.environ, together), None)

    def close(self) -> None:
        if self._sruns:
            if self.absent:
                self._sruns.signal(signal.SIGTERM)
            self._sruns.wait_for_output_to_end()
            self._sruns.close()

    @property
    def trouble(self) -> str:
        said = f" ({self.complaint})" if self.complaint else ""
        return f"Slurm started no step on {hostlist.compress(self.absent)}{said}"


def wait_for_nodes(job: Job, hosts: Sequence[str], give_up: Callable[[], bool]) -> RollCall:
    """Until each of `hosts` has run a step, for at most WAIT_S."""
    deadline = SUSPENSIONS.clock() + WAIT_S
    with closing(RollCall(hosts if job.backend == "slurm" else ())) as call:
        while call.absent and not give_up() and SUSPENSIONS.clock() < deadline:
            call.poll(0.1)
    return call


class Readiness:
    """Whether a step has begun on all of its nodes. Until then, its watchdog's clock stands still.

    A line of progress shows it. So does the tool's `started_line` from each rank. Without either,
    a roll call begins after `ask_after_s`, which spares short steps the extra srun.
    """

    def __init__(self, job: Job, hosts: Sequence[str], ask_after_s: float) -> None:
        self._tool = tool_of(job.task)
        self._ranks_to_come = 0
        if self._tool.started_line:
            self._ranks_to_come = len(hosts) * job.launch.tasks_per_node
        self._call = RollCall(hosts if job.backend == "slurm" else ())
        self._ask_at = time.monotonic() + ask_after_s
        self._has_row = False
        self._srun_waits = ""  # its words, while they are the last that was printed
        self.was_held_up = False  # by Slurm

    @property
    def ready(self) -> bool:
        return self._has_row or not (self._ranks_to_come or self._call.absent or self._srun_waits)

    @property
    def is_loading(self) -> bool:
        """Some rank has yet to say that it has started."""
        return self._ranks_to_come > 0 and not self._has_row

    def note_line(self, line: str) -> bool:
        """Returns whether the line belongs in the log."""
        self._srun_waits = line.strip() if _SRUN_WAITS.match(line) else ""
        if self._is_started_line(line):
            self._ranks_to_come -= 1
            if self._ranks_to_come == 0:
                self._call.absent = []
            return False
        self._has_row = self._has_row or self._tool.progress(line) is not None
        return True

    def _is_started_line(self, line: str) -> bool:
        said = _RANK_SAYS.match(line) if self._tool.started_line else None
        return said is not None and said[1] == self._tool.started_line

    def poll(self) -> None:
        now = time.monotonic()
        if self._call.absent and not self._has_row and now >= self._ask_at:
            self._call.poll(0)
            self.was_held_up = now > self._ask_at + _PROMPT_S

    @property
    def trouble(self) -> tuple[str, str]:
        """Why the step is not ready, or was late: a cause's id, and the words."""
        if self._call.absent and time.monotonic() > self._ask_at + _PROMPT_S:
            return "step-not-started", self._call.trouble
        if self._srun_waits:
            return "step-not-started", self._srun_waits
        if self.is_loading:
            return "python-not-started", "not every rank loaded JAX"
        return "step-not-started", "Slurm was slow to start the step on some of its nodes"

    def close(self) -> None:
        self._call.close()
