"""All that one ended job observed."""

from collections.abc import Collection, Iterator, Sequence

from nightring.analysis.hardware.judge import Hardware
from nightring.analysis.locate import batches
from nightring.analysis.locate.report import HuntReport
from nightring.analysis.observe import benchmarks, network
from nightring.analysis.observe.nodes import NodeTests
from nightring.model import Attempt, Check, Grade, Issue, Observation, Outcome, RunInfo, Task


def of_benchmark(
    task: Task, attempt: Attempt, outcome: Outcome, hardware: Hardware
) -> Iterator[Observation]:
    yield from hardware.observe()
    yield from benchmarks.of_named_node(task, outcome, hardware)
    yield from benchmarks.of_benchmark(task, attempt, outcome, hardware)


def of_hunt(
    info: RunInfo,
    task: Task,
    report: HuntReport | None,
    trouble: Outcome | None,
    hardware: Hardware,
    faulty: Collection[str] = (),
    earlier_batches: Sequence[HuntReport] = (),
) -> Iterator[Observation]:
    """`trouble` is what ended its job, and `faulty` the nodes that have open faults."""
    yield from hardware.observe()
    if trouble and trouble.cause:
        yield from benchmarks.of_named_node(task, trouble, hardware)
    if report is None:
        return
    yield from NodeTests(report, hardware, faulty).observe()
    yield from network.of_uplinks(info, report, hardware)
    yield from network.of_fabric(info, task, report)
    for name in batches.left_behind([*earlier_batches, report]):
        yield Observation(hardware.node(name), Check.PAIRS, Grade.SUSPECT, Issue.LOW)
