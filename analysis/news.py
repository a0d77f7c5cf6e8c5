"""What a notice should make of a run: a new alarm, a known fault, or a recovery."""

from collections.abc import Iterable, Sequence

from nightring.analysis import verdicts
from nightring.analysis.review import Review
from nightring.model import FINDINGS, Fault, Finding, Run


def not_passed(run: Run) -> list[str]:
    """The tasks, less the hunts that they started."""
    tasks = (task for task in run.info.tasks if not task.follows)
    return [task.name for task in tasks if run.outcome(task).verdict != "passed"]


def _passed(run: Run) -> set[str]:
    return {name for name, result in run.results.items() if result.verdict == "passed"}


def was_called_off(run: Run) -> bool:
    """Started and cancelled by hand, with no finding: whoever did that knows."""
    results = run.results.values()
    cancelled = any(r.verdict == "cancelled" and r.cause in (None, "cancelled") for r in results)
    return cancelled and verdicts.of_run(run) == "incomplete" and not run.info.scheduled


def has_recovered(now: Run, earlier: Iterable[Run]) -> bool:
    """Whether this is the first pass of all that was bad. `earlier` is newest first.

    Runs may hold only a part of their suite, so the previous run alone does not tell.
    """
    mine, since = _passed(now), set[str]()
    for run in earlier:
        if verdicts.of_run(run) == "passed":
            since |= _passed(run)
            if mine <= since:
                return False
        elif not was_called_off(run):
            bad = {name for name in not_passed(run) if run.results[name].verdict != "skipped"}
            bad = (bad or set(not_passed(run))) - since
            edited = run.info.suite_settings != now.info.suite_settings
            if edited and mine - run.results.keys() and not since:  # what was bad has a new name
                return bad & now.results.keys() <= mine
            return bool(bad) and bad <= mine
    return False


def follows_failure(review: Review) -> bool:
    """Whether an open fault failed the previous run, and this run answers for it too."""
    previous = review.previous
    return bool(review.info.has_survey and previous and verdicts.failing_faults(previous.run))


def unmended(review: Review) -> list[Fault]:
    """The faults that keep a pass from being a recovery.

    A node that was drained or accepted long ago must not hold up the news of every other.
    """
    previous, faults = review.previous, review.fleet.faults
    quiet: set[str] = set()
    if previous and previous.run.fleet:
        quiet = {fault.key for fault in previous.run.fleet.faults if not fault.fails_the_night}
    if previous and previous.verdict != "passed":
        quiet -= {fault.key for fault in faults if fault.news_run == previous.name}
    return [fault for fault in faults if fault.fails_the_night or fault.key not in quiet]


def has_only_known_faults(review: Review, findings: Sequence[Finding]) -> bool:
    """Whether nothing but open faults fails the run, and none of them is news."""
    failing = [finding for finding in findings if finding.verdict in FINDINGS]
    is_known = all(finding.lasting and not finding.new for finding in failing)
    return bool(failing) and is_known and not verdicts.faults_in_service(review.run)
