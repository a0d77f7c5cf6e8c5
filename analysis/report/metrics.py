"""metrics.prom, for the textfile collector of Prometheus: no timestamps and no run ids."""

from collections.abc import Iterator
from dataclasses import asdict

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from nightring.analysis import fault_words
from nightring.analysis.review import Review
from nightring.model import EXIT_STATUS
from nightring.wording import plain

HELP = {
    "last_run_timestamp_seconds": "When the run ended, or started if it has not ended.",
    "run_verdict": "1 for the run's verdict, 0 for the others.",
    "run_node_hours": "Node-hours that the run's jobs held.",
    "run_on_cpus": "1 if the figures were measured on CPUs.",
    "task_verdict": "1 for the task's verdict.",
    "task_attempts": "How often the task was tried.",
    "task_busbw_bytes_per_second": "The task's peak bus bandwidth.",
    "task_largest_size_busbw_bytes_per_second": "The task's bus bandwidth at its largest message.",
    "task_latency_seconds": "The task's time for its smallest message.",
    "attempt_phase_seconds": "Time in queue, startup, run, collection and recovery.",
    "culprit": "1 for each node or switch that the run found at fault.",
    "fault": "1 for each open fault, whichever run found it.",
    "fault_since_timestamp_seconds": "When that fault was first found.",
    "nodes": "The partition's nodes, by whether this run tested them across the network.",
    "nodes_overdue": "Nodes in service that no run has tested for seven days.",
}


def _samples(review: Review) -> Iterator[tuple[str, dict[str, str], float | None]]:
    run = review.run
    yield "last_run_timestamp_seconds", {}, run.info.ended_at or run.info.started_at
    for verdict in EXIT_STATUS:
        yield "run_verdict", {"verdict": verdict}, verdict == review.verdict
    yield "run_node_hours", {}, review.node_hours
    yield "run_on_cpus", {}, review.on_cpus
    for result in review.results:
        task = {"task": result.task.name}
        yield "task_verdict", task | {"verdict": result.outcome.verdict}, 1
        yield "task_attempts", task, len(result.attempts)
        if figures := review.figures.get(result.task.name):
            rates = (rate for curve in figures.reading.curves for rate in curve.busbw if rate)
            peak, latency = max(rates, default=None), figures.trend("latency")
            yield "task_busbw_bytes_per_second", task, peak and peak * 1e9
            if shown := figures.curve.bandwidth:
                yield "task_largest_size_busbw_bytes_per_second", task, shown.busbw * 1e9
            yield "task_latency_seconds", task, latency.value / 1e6 if latency else None
        for attempt in result.attempts:
            for phase, seconds in asdict(attempt.timings).items():
                labels = task | {"attempt": str(attempt.number), "phase": phase}
                yield "attempt_phase_seconds", labels, seconds
    for name, kind in review.culprits.items():
        yield "culprit", {"name": name, "kind": kind}, 1
    for fault in review.fleet.open:
        labels = {key: value or "" for key, value in fault_words.subject(fault).items()}
        labels["in_service"] = str(fault.in_service).lower()
        yield "fault", labels, 1
        yield "fault_since_timestamp_seconds", labels, fault.since
    if nodes := run.info.cluster and run.info.cluster.nodes:
        yield "nodes", {"coverage": "tested"}, len(review.fleet.tested)
        yield "nodes", {"coverage": "untested"}, len(review.fleet.untested)
        in_service = (node.name for node in nodes if node.in_service)
        late = review.memory.overdue(in_service, run.info.started_at)
        yield "nodes_overdue", {}, len(late)


def metrics(review: Review) -> bytes:
    registry = CollectorRegistry()
    gauges: dict[str, Gauge] = {}
    for name, labels, value in _samples(review):
        if value is None:
            continue
        labels = {"site": review.run.info.site, "suite": review.run.info.suite} | labels
        if name not in gauges:
            gauges[name] = Gauge(f"nightring_{name}", HELP[name], labels, registry=registry)
        gauges[name].labels(*map(plain, labels.values())).set(value)
    return generate_latest(registry)
