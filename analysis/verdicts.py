"""Every rule that gives a verdict: on a job, on its figures, on a hunt, a task and a whole run."""

from collections.abc import Sequence
from dataclasses import replace

from nightring.analysis.diagnose.causes import CAUSES
from nightring.analysis.diagnose.diagnosis import Diagnosis
from nightring.analysis.figures import curves, presets
from nightring.analysis.locate.report import HuntReport
from nightring.analysis.logs.tables import Log
from nightring.analysis.trends.series import Trend, worst_first
from nightring.model import FINDINGS, Attempt, Exit, Outcome, Run, RunVerdict, Task, Verdict
from nightring.units import count, format_duration, format_figure, format_size

_BY_STATE = {
    "NODE_FAIL": "node-failure",
    "BOOT_FAIL": "node-failure",
    "PREEMPTED": "preempted",
    "OUT_OF_MEMORY": "host-oom",
    "TIMEOUT": "time-limit",
}
_BY_CAUSE: dict[str, Verdict] = {
    "wrong-values": "wrong",
    "time-limit": "timeout",
    "hang": "hung",
    "startup-hang": "hung",
    "cancelled": "cancelled",
}
CANCELLED = Outcome("cancelled", "the run was cancelled")
SLURM_SILENT = Outcome(
    "no-capacity",
    "Slurm's controller stopped answering, so the run was ended",
    "slurmctld-unreachable",
)


def caused_by(cause: str, node: str | None = None, evidence: Sequence[str] = ()) -> Outcome:
    entry, verdict = CAUSES[cause], _BY_CAUSE.get(cause, "failed")
    return Outcome(verdict, entry.summary, cause, node, entry.retry, evidence=tuple(evidence))


# A task that did not run, or that the coordinator had to stop.


def skipped(reason: str) -> Outcome:
    return Outcome("skipped", reason)


def image_missing(is_file: bool, reason: str) -> Outcome:
    return Outcome("failed", reason, "image-unreadable" if is_file else "image-import-failed")


def no_capacity(reason: str, slurms_reason: str = "") -> Outcome:
    return Outcome("no-capacity", f"{reason} (Slurm: {slurms_reason})" if slurms_reason else reason)


def no_free_nodes(task: Task, attempt: Attempt) -> Outcome:
    waited = format_duration(task.limits.queue_timeout_s)
    reason = f"it did not get {count(task.nodes, 'node')} within {waited}"
    return no_capacity(reason, attempt.waiting_for)


def slurm_refused(words: str) -> Outcome:
    reason = f"Slurm refused to show the run's jobs ({words}), so the run was ended"
    return Outcome("cancelled", reason, "slurm-refused")


def overdue(attempt: Attempt) -> Outcome:
    reason = f"Slurm still showed the job as {attempt.state} long after its time limit"
    return Outcome("timeout", reason, "time-limit")


# An attempt whose job has ended.


def interruption(
    task: Task, attempt: Attempt, ended: Exit | None, found: Diagnosis, lost: Sequence[str] = ()
) -> Outcome | None:
    """Why the job did not end well, or None if it did. `lost` is its nodes that are now down."""
    if ended and ended.status == 0:
        return None
    shown = None
    if found.cause and found.cause != "unknown":
        shown = caused_by(found.cause, found.node, found.evidence)
    if shown and shown.verdict == "wrong":
        return shown
    if attempt.stopping and not (ended and ended.stopped != "signal"):
        return attempt.stopping
    if attempt.state == "DEADLINE":
        return no_free_nodes(task, attempt)
    cause = "node-failure" if lost else _BY_STATE.get(attempt.state or "")
    if shown and ((found.kind == "hardware" and found.node) or shown.cause == cause == "host-oom"):
        return _stopped_by_driver(task, ended, shown) if not cause and ended else shown
    if cause:
        evidence = [f"Slurm ended the job as {attempt.state}"] if attempt.state in _BY_STATE else []
        evidence += [f"Slurm shows {node} as down or not responding" for node in lost[:4]]
        return caused_by(cause, lost[0] if len(lost) == 1 else None, evidence)
    if attempt.state == "CANCELLED" and not (shown and shown.cause == "preempted"):
        return Outcome("cancelled", "the job was cancelled from outside the run")
    if ended is None:
        return shown or caused_by("job-lost", evidence=found.evidence)
    if ended.stopped == "signal" and not (shown and found.kind == "scheduler"):
        return Outcome("cancelled", "the job was ended by a signal from outside the run")
    unknown = caused_by("unknown", evidence=[*found.evidence, f"exit status {ended.status}"])
    return _stopped_by_driver(task, ended, shown) or unknown


def _stopped_by_driver(task: Task, ended: Exit, shown: Outcome | None) -> Outcome | None:
    """The watchdog's verdict if it ended the job, with the cause that the log shows, if any."""
    limits = task.limits
    if ended.stopped == "timeout":
        cause, words = "time-limit", f"still running after {format_duration(limits.timeout_s)}"
    elif ended.stopped == "stall":
        cause, words = "hang", f"no progress for {format_duration(limits.stall_timeout_s)}"
    elif ended.stopped == "startup":
        cause = "startup-hang"
        words = f"no output within {format_duration(limits.startup_timeout_s)}"
    else:
        return shown
    own = replace(caused_by(cause, ended.suspect, ended.evidence), reason=words)
    if shown is None or shown.verdict != "failed" or shown.cause == "rank-killed":
        return own
    return replace(
        shown,
        verdict=own.verdict,
        reason=f"{words}: {shown.reason}",
        node=shown.node or own.node,
        retry=shown.retry and own.retry,
        evidence=shown.evidence + own.evidence,
    )


def of_function(raised: bool, all_returned: bool, trouble: Outcome | None) -> Outcome:
    """A function's own exception is never retried, whatever else happened to its job."""
    if raised:
        return Outcome("failed", "the function raised an exception")
    if trouble is None and not all_returned:
        return Outcome("failed", "its process ended without the function's returning")
    return trouble or Outcome("passed")


def of_log(task: Task, log: Log, found: Diagnosis, trends: Sequence[Trend]) -> Outcome:
    """The verdict on a benchmark whose job ended well, or on an imported log."""
    if found.cause:
        return caused_by(found.cause, found.node, found.evidence)
    if log.peak_busbw is None:
        return caused_by("no-table")
    for table in log.tables:
        if task.ranks is not None and table.ranks != task.ranks:
            shows = f"the log lists {table.ranks or 'no'} ranks, and {task.ranks} were expected"
            return replace(caused_by("rank-count", evidence=[shows]), reason=shows)
    return replace(
        _under_floor(task, log, trends) or _against_history(trends),
        busbw=log.peak_busbw,
        bandwidth=worst_first(trends)[0].curve.bandwidth if trends else None,
        doubts=tuple(log.warnings[:3]),
    )


def _under_floor(task: Task, log: Log, trends: Sequence[Trend]) -> Outcome | None:
    # Each table is held to the floor, or a fast collective would cover for a slow one.
    for table in log.tables if task.min_busbw is not None else ():
        figure, floor = curves.table_bandwidth(table), f"the floor of {task.min_busbw:g} GB/s"
        if table.measurements and figure is None:
            return Outcome("slow", f"table {table.number} has no bandwidth to hold against {floor}")
        if figure and figure.busbw < (task.min_busbw or 0):
            measured = f"{format_figure(figure.busbw)} GB/s at {format_size(figure.size)}"
            return Outcome("slow", f"its {measured} is under {floor}")
    if task.preset:
        preset = presets.check(task.preset, [trend.curve for trend in trends])
        return None if preset.met else Outcome("slow", preset.sentence)
    return None


def _against_history(trends: Sequence[Trend]) -> Outcome:
    if low := [trend.sentence for trend in trends if trend.status == "regressed"]:
        return Outcome("regressed", low[0], evidence=tuple(low[1:]))
    if low := [trend.sentence for trend in trends if trend.status == "watch"]:
        return Outcome("passed", low[0], evidence=tuple(low[1:]), watch=True)
    return Outcome("passed")


def of_hunt(report: HuntReport | None, trouble: Outcome | None = None) -> Outcome:
    """A hunt that `trouble` cut short still has its culprits, but it clears nobody."""
    if report is None:
        return trouble or Outcome("inconclusive", "The hunt ended before it had tested any pair.")
    verdict: Verdict = "inconclusive"
    if report.failed_pairs:
        verdict = "failed"
    elif report.culprits or report.switches or report.islands:
        verdict = "slow"
    elif trouble:
        return trouble
    if not (findings := report.findings):
        return Outcome("passed", f"No node or switch stands out: {report.summary}")
    reason = " ".join(finding.text for finding in findings[:3])
    if len(findings) > 3:
        reason += f" The hunt found {len(findings) - 3} more."
    node = report.nodes[0] if len(report.nodes) == 1 else None
    evidence = tuple(f"{finding.text} {finding.advice}" for finding in findings)
    return Outcome(verdict, reason, node=node, evidence=evidence)


# What the attempts of a task, and the tasks of a run, add up to.


def is_low(outcome: Outcome) -> bool:
    return outcome.verdict == "slow" or outcome.watch


def of_task(attempts: Sequence[Attempt]) -> Outcome:
    *earlier, last = (replace(a.outcome, attempt=a.number) for a in attempts if a.outcome)
    if last.watch and last.verdict == "passed" and any(map(is_low, earlier)):
        reason = f"{last.reason}; a second measurement on the same nodes was low too"
        return replace(last, verdict="slow", reason=reason, watch=False)
    if attempts[-1].started_at is None or last.verdict in ("no-capacity", "cancelled"):
        # A retry that measured nothing must not hide what was found before it.
        found = [outcome for outcome in earlier if outcome.verdict in FINDINGS or outcome.watch]
        return found[-1] if found else last
    return last


def of_run(run: Run) -> RunVerdict:
    if not run.finished:
        return "running"
    verdicts = {outcome.verdict for outcome in run.results.values()}
    if verdicts & FINDINGS:
        return "failed"
    harmless = {"passed"} if run.info.production else {"passed", "skipped"}
    return "passed" if "passed" in verdicts and verdicts <= harmless else "incomplete"
