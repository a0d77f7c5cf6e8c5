"""Running one program on some of a job's nodes, under the watchdog."""

import os
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from threading import Event

from nightring import files
from nightring.driver.launch import Job, commands
from nightring.driver.ranks import Ranks
from nightring.driver.watchdog import Watchdog
from nightring.model import Exit, Limits
from nightring.secrets import hide, secrets_in

_GRACE_S = 3.0  # from SIGTERM, which srun passes on as SIGKILL, to SIGKILL
_LONGEST_TICK_S = 5.0  # more than this between two looks means that the job was suspended


def run_step(
    job: Job,
    hosts: Sequence[str],
    log: Path,
    limits: Limits,
    stop: Event,
    gather_evidence: bool = True,
) -> Exit:
    """Run the task's program on `hosts`, until it ends or `stop` is set. Threads may do so at once.

    If the watchdog ends it, what each node was doing goes to `evidence.txt` beside the log.
    """
    hosts = sorted(hosts, key={host: place for place, host in enumerate(job.hosts)}.__getitem__)
    step = os.urandom(6).hex()
    extra = {
        "NIGHTRING_STEP": step,
        # JAX's own limit must not come first, or no evidence would be gathered.
        "NIGHTRING_STARTUP_SECONDS": str(int(min(limits.startup_timeout_s, 86400)) + 60),
    }
    secrets = list(secrets_in(os.environ).values())
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w", encoding="utf-8") as output:

        def keep(lines: Iterable[str]) -> None:
            output.write(hide("".join(lines), secrets))
            output.flush()

        try:
            cwd = job.cwd if os.path.isdir(job.cwd) else None
            ranks = Ranks(commands(job, job.launch, hosts, extra), cwd)
        except OSError as error:
            keep([f"nightring: error: execve(): {error.filename}: {error.strerror}\n"])
            return Exit(time.time(), 127)
        try:
            ended = _watch(stop, ranks, Watchdog(limits), keep)
            if ended.stopped in (None, "signal"):
                ranks.signal(signal.SIGTERM)
                keep(ranks.rest(_GRACE_S))
                return replace(ended, at=time.time())
            if gather_evidence:
                from nightring.driver import evidence

                found = evidence.gather(job, hosts, step, ranks, stop)
                files.write(log.with_name("evidence.txt"), hide(found.text, secrets))
                brief = tuple(hide(line, secrets) for line in found.brief)
                ended = replace(ended, suspect=found.suspect, evidence=brief)
            # What the ranks say as they are killed would only mislead the diagnosis.
            ranks.signal(signal.SIGTERM)
            for _ in ranks.rest(_GRACE_S):
                pass
            return replace(ended, at=time.time())
        finally:
            ranks.close()


def _watch(
    stop: Event, ranks: Ranks, watchdog: Watchdog, keep: Callable[[list[str]], None]
) -> Exit:
    first_output, status, looked = None, 0, time.monotonic()
    give_up = float("inf")
    while True:
        done = ranks.done
        lines = ranks.read(0 if done else 0.25)
        keep(lines)
        for line in lines:
            watchdog.hear(line)
        if watchdog.began and first_output is None:
            first_output = time.time()
        before, looked = looked, time.monotonic()
        if not status:
            status, message = ranks.failure()
            keep(message)
            # As --kill-on-bad-exit does, once the other ranks have had their say.
            give_up = looked + _GRACE_S if status else give_up
        if stop.is_set() and (status or not done):
            return Exit(time.time(), None, "signal", first_output)
        if done or looked > give_up:
            return Exit(time.time(), status, None, first_output)
        if not status and (limit := watchdog.tick(min(looked - before, _LONGEST_TICK_S))):
            return Exit(time.time(), None, limit, first_output)
