"""report.pdf: the summary and the blocks, typeset by report.typ."""

import json
import time
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import matplotlib
import typst

from nightring.analysis.report.blocks import Block
from nightring.analysis.report.evidence import DROPPED
from nightring.analysis.report.overview import overview
from nightring.analysis.report.records import FAULTS
from nightring.analysis.review import Review
from nightring.analysis.summary import Summary
from nightring.model import FINDINGS, Finding
from nightring.units import count, format_date, format_duration, format_figure
from nightring.wording import clip, listing, plain


def _key(review: Review) -> str:
    """The line under the table."""
    if not review.figures:
        return ""
    changes = any(figures.trends[0].baseline for figures in review.figures.values())
    text = "Bandwidth is at a task's largest size and latency at its smallest."
    return f"{text} The baseline is the level of its normal nights." if changes else text


def _facts(review: Review) -> str:
    """The line under the title."""
    info, cluster = review.info, review.info.cluster
    hosts = {host for result in review.results for a in result.attempts for host in a.hosts}
    devices = {figures.curve.device or "" for figures in review.figures.values()} - {"", "cpu"}
    if cluster is None:
        facts = [f"Logs of {count(len(hosts), 'node')}" if hosts else ""]
    else:
        facts = [time.strftime("Started %H:%M UTC", time.gmtime(info.started_at))]
        if info.ended_at:
            facts.append(f"took {format_duration(info.ended_at - info.started_at)}")
        if cluster.backend == "slurm":
            partition = f" of {clip(cluster.partition, 40)}" if cluster.partition else ""
            nodes = count(len(cluster.nodes), "node")
            facts.append(f"{len(review.fleet.tested):,} of {nodes}{partition} tested")
            facts.append(f"{format_figure(review.node_hours, 3)} node-hours")
    return "  ·  ".join(filter(None, [*facts, listing(sorted(devices), 2, 40)]))


def _json(value: object) -> object:
    """Dataclasses as dictionaries, with no control character in any text but our own."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {
            key: item if key in ("columns", "svg") else _json(item) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(_json, value))
    return plain(value) if isinstance(value, str) else value


def typeset(review: Review, summary: Summary, blocks: Sequence[Block]) -> bytes:
    results, previous = review.benchmarks, review.previous
    slugs = {result.task.name: result.task.slug for result in review.results}

    def anchor(finding: Finding) -> str:
        if finding.tasks:
            return slugs[finding.tasks[0]]
        return FAULTS if finding.part else DROPPED

    since = f"Since the run of {format_date(previous.info.started_at)}" if previous else "News"
    front = vars(summary) | {
        "facts": _facts(review),
        "since": since,
        "findings": [vars(f) | {"anchor": anchor(f), "tests": ()} for f in summary.findings],
        "table": overview(review, name_width=44),
        "whole": overview(review).rows,
        "priority": sorted(range(len(results)), key=lambda i: results[i].urgency),
        "key": _key(review),
    }
    data = {
        "title": f"{summary.verdict.upper()}: {summary.subject}",
        "footer": f"nightring run {clip(review.info.id, 90)}",
        "bad": sorted(FINDINGS),
        "front": front,
        "blocks": blocks,
    }
    fonts: list[Any] = [Path(matplotlib.get_data_path(), "fonts", "ttf")]
    pdf: bytes = typst.compile(
        files(__package__).joinpath("report.typ").read_bytes(),
        font_paths=fonts,
        sys_inputs={"data": json.dumps(_json(data))},
    )
    return pdf
