"""The coordinator's own jobs: one CPU for a few seconds, through the schedule's job.sh."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from nightring.cluster_facts import Caps
from nightring.compat import python_module
from nightring.errors import SchedulerError
from nightring.model import Cluster, JobStatus
from nightring.schedule.record import Schedule
from nightring.schedulers import client
from nightring.schedulers.options import as_words, for_any_job, for_site
from nightring.schedulers.waiting import can_never_start
from nightring.secrets import is_secret
from nightring.suites.site import PLAIN_OPTION, Site

TURN_MINUTES = 20
FIRST_TURN_MINUTES = 120  # it imports the images
_MEMORY_MB = 2048  # the report of a long history takes up to half of this
# What a night needs of the installing shell, as neither cron nor scrontab passes anything on.
_CARRIED = """PATH LD_LIBRARY_PATH PYTHONPATH LANG SLURM_CONF SLURM_CONF_SERVER XDG_CACHE_HOME
XDG_CONFIG_HOME SSL_CERT_FILE REQUESTS_CA_BUNDLE HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy
https_proxy no_proxy"""


def site_options(site: Site, cluster: Cluster, caps: Caps) -> tuple[str, ...]:
    """Where the jobs may run. A partition of their own has its own QOS and no reservation.

    `caps` are the limits there. A QOS may take only jobs that have a GPU.
    """
    where = for_site(site, cluster) | {"constraint": None}  # that picks the nodes to be tested
    if site.schedule_partition:
        where |= {"partition": site.schedule_partition, "qos": None, "reservation": None}
    memory = min(_MEMORY_MB, (cluster.memory_bytes or 0) >> 20)  # 0 where Slurm counts none
    has_gpus = any(option.startswith(("--gpus", "--gres")) for option in site.schedule_options)
    where |= {"mem": memory and f"{memory}M", "gpus": 0 if has_gpus else caps.least_gpus}
    # An #SCRON line has no quoting.
    shared = (word for word in as_words(for_any_job(site)) if re.fullmatch(PLAIN_OPTION, word))
    return *as_words(where), *shared, *site.schedule_options


def options(schedule: Schedule, name: str, minutes: int = TURN_MINUTES) -> list[str]:
    """They name no path: #SCRON lines have no quoting, and Slurm expands `%` in file names."""
    limit = min(minutes, schedule.max_minutes or minutes)
    times = [f"--time={limit}"]
    if limit > TURN_MINUTES:  # a QOS may allow less
        times.append(f"--time-min={TURN_MINUTES}")
    return [f"--job-name={name}", "--ntasks=1", *times, "--chdir=/", *schedule.options]


def batch_options(schedule: Schedule, name: str, minutes: int = TURN_MINUTES) -> list[str]:
    return ["--output=/dev/null", *options(schedule, name, minutes)]


def program(schedule: Schedule) -> list[str]:
    return [*python_module("nightring.schedule"), str(schedule.folder)]


def scripts(schedule: Schedule) -> dict[str, str]:
    """The shell files of the schedule's folder, by name."""
    carried = {name: os.environ[name] for name in _CARRIED.split() if name in os.environ}
    exports = [f"export {k}={shlex.quote(v)}\n" for k, v in carried.items() if not is_secret(k, v)]
    return {
        "env.sh": "".join(exports),
        "job.sh": f"#!/bin/sh\ncd {shlex.quote(str(schedule.folder))} && . ./env.sh &&\n"
        f'  exec {shlex.join(program(schedule))} "$@" >>schedule.log 2>&1\n',
    }


def queue(
    schedule: Schedule, name: str, words: Sequence[str], *when: str, minutes: int = TURN_MINUTES
) -> None:
    """Submit `job.sh WORDS`. Slurm starts it again if its node dies."""
    flags = [*batch_options(schedule, name, minutes), "--requeue", *when]
    client.call(["sbatch", *flags, str(schedule.folder / "job.sh"), *words])


def after(seconds: float) -> str:
    return f"--begin=now+{max(0, int(seconds)) + 1}"


def named(name: str) -> list[JobStatus]:
    """The user's live jobs of that name, with Slurm's reason for those that wait."""
    return [job for _, job in client.list_jobs([name])]


def is_held(job: JobStatus) -> bool:
    return "held" in job.reason.lower() or "hold" in (job.state + job.reason).lower()


def stuck(name: str, has_accounting: bool) -> str | None:
    """Slurm's reason, if a job of that name waits for what cannot happen, and none of them runs."""
    live = named(name)
    if any(job.state != "PENDING" for job in live):
        return None
    for job in live:
        if not is_held(job) and can_never_start(job.reason, has_accounting):
            return job.reason
    return None


def stuck_advice(reason: str, schedule: Schedule) -> str:
    example = "--gpus=1" if reason.startswith("QOSMin") else "--qos=NAME"
    return (
        f"Slurm will never start the coordinator's job ({reason}). In {schedule.site_file}, set "
        f'schedule_partition, or schedule_options such as ["{example}"], and install it again.'
    )


def waited_since(now: float) -> float:
    """When the job that this process runs in could first have started."""
    with suppress(KeyError, SchedulerError):
        return min(now, client.eligible_at(os.environ["SLURM_JOB_ID"]) or now)
    return now
