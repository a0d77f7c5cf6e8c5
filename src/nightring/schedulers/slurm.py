"""A run's jobs under Slurm."""

import os
import re
import shlex
from collections.abc import Collection, Mapping

from nightring.driver.launch import Job
from nightring.errors import Refused, Unreachable
from nightring.model import Attempt, Cluster, JobStatus, Node
from nightring.schedulers import client, submit
from nightring.schedulers.options import as_words, for_task
from nightring.secrets import has_mark, hide, put_back
from nightring.slurm_commands import failure, logger
from nightring.suites.site import Site


class Slurm:
    def __init__(self, cluster: Cluster, site: Site) -> None:
        self.cluster, self.site = cluster, site

    def submit(self, job: Job, attempt: Attempt, secrets: Mapping[str, str]) -> str:
        options = for_task(job.task, attempt, self.site, self.cluster)
        logger.debug("%s", shlex.join(["sbatch", *as_words(options)]))
        setup = ['ln -s job.pkl "submitit/${SLURM_JOB_ID}_submitted.pkl" 2>/dev/null']
        if re.search(r"[%\\]", str(job.folder)):  # Slurm would take the path for a pattern
            setup.insert(0, f"exec >>{options['output']} 2>&1")
            options["output"] = os.devnull
        # The batch script is stored, so an option with a secret goes on sbatch's command line.
        private = {name: value for name, value in options.items() if has_mark(str(value))}
        options = {name: value for name, value in options.items() if name not in private}
        parameters = {
            "job_name": options.pop("job-name"),
            "additional_parameters": {name: _in_script(value) for name, value in options.items()},
            "use_srun": False,  # the driver calls srun, so that no pickle enters a container
            "signal_delay_s": 0,  # or Slurm signals the benchmark minutes before its limit
            "stderr_to_stdout": True,
            "wckey": None,
            "setup": setup,
        }
        try:
            return submit.submit(job, parameters, secrets, put_back(as_words(private), secrets))
        except Refused as refusal:
            error = failure("sbatch", hide(str(refusal), secrets.values()))
            logger.debug("  %s", error)
            raise (error if isinstance(error, Unreachable) else refusal) from None

    def poll(self, attempts: Collection[Attempt]) -> dict[str, JobStatus]:
        # Before squeue, or a submission could end unseen between the two.
        sending = submit.in_flight([a.tag for a in attempts if a.job_id is None])
        known = {attempt.tag: attempt.job_id for attempt in attempts}
        jobs = {tag: JobStatus(None, "SENDING") for tag in sending}
        for tag, job in client.list_jobs(known, ended_too=True):
            if tag in known and (tag not in jobs or not jobs[tag].id or job.id == known[tag]):
                jobs[tag] = job
        return jobs

    def cancel(self, attempt: Attempt) -> None:
        client.cancel(attempt.tag)

    def release(self, attempt: Attempt) -> None:
        client.call(["scontrol", "update", f"JobId={attempt.job_id}", "ReqNodeList="])

    def nodes(self) -> list[Node]:
        ours = {node.name for node in self.cluster.nodes}
        listed = {entry.node.name: entry.node for entry in client.list_nodes(self.site)}
        return [node for name, node in listed.items() if name in ours]


def _in_script(value: object) -> str | bool:
    """On an #SBATCH line, a backslash is an escape even between single quotes."""
    return value is True or str(value).replace("\\", "\\\\")
