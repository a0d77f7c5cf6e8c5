"""Where jobs run: submitit submits them, and these classes follow them."""

from collections.abc import Collection, Mapping
from typing import Protocol

from nightring.driver.launch import Job
from nightring.model import Attempt, JobStatus, Node


class Scheduler(Protocol):
    def submit(self, job: Job, attempt: Attempt, secrets: Mapping[str, str]) -> str:
        """The new job's id. After Unreachable, the job may or may not exist."""

    def poll(self, attempts: Collection[Attempt]) -> dict[str, JobStatus]:
        """The jobs that the scheduler knows, by tag, in one call."""

    def cancel(self, attempt: Attempt) -> None: ...

    def release(self, attempt: Attempt) -> None:
        """Let a pending job take any nodes, not only those that it asked for."""

    def nodes(self) -> list[Node]: ...
