"""`report --since`: one PDF for a period, from the stored runs."""

import time
from datetime import date
from pathlib import Path

from nightring import files
from nightring.analysis import verdicts
from nightring.analysis.period import PastRun, Period
from nightring.errors import UserError
from nightring.runs.history import load_fleet
from nightring.runs.store import RunStore
from nightring.units import format_date, start_of_day
from nightring.workflows.fleet import standing_faults


def load_period(runs: Path, site: str | None, since: date) -> Period:
    start, end = start_of_day(since), time.time()
    if start > end:
        raise UserError(f"--since {since} is in the future. Give today or an earlier day.")
    fleet, damaged = load_fleet(runs, site)
    if not fleet.nights:
        raise UserError(f"no run in {runs} has tested a cluster. Start one, or name --runs.")
    past = []
    for night in (night for night in fleet.nights if night.at >= start):
        try:
            run = RunStore(runs / night.run).run
        except UserError as error:
            damaged.append(f"Run {night.run} is not counted: {error}")
            continue
        if (verdict := verdicts.of_run(run)) != "running":
            info, hours, tested = run.info, run.node_hours(), len(night.tested)
            past.append(PastRun(night.run, night.at, info.kind, info.suite, verdict, hours, tested))
    return Period(fleet, start, end, past, standing_faults(fleet, ask_slurm=True), damaged)


def write_period(runs: Path, period: Period) -> Path:
    from nightring.analysis.report.period_pages import period_pdf  # Typst is slow to load

    name = f"{files.slug(period.site)}-{format_date(period.start)}-to-{format_date(period.end)}"
    path = files.real(runs) / "periods" / name / "report.pdf"
    files.write(path, period_pdf(period))
    return path
