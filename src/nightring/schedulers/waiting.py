"""Whether a job that Slurm keeps waiting can ever start."""

from nightring.analysis import queue_reasons


def can_never_start(reason: str, has_accounting: bool) -> bool:
    """Without accounting, Slurm may show InvalidAccount for a job that backfill then starts."""
    if reason == "InvalidAccount" and not has_accounting:
        return False
    return queue_reasons.is_final(reason)
