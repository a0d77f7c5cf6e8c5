"""Finding bad nodes and switches from rounds of tests on disjoint pairs. Pure and repeatable.

`scores` says which tests are low, `blame` and `islands` what explains them, and `pairing` what
to test next. Only the standard library is used, because a hunt decides inside its job.
"""

from collections.abc import Callable, Mapping, Sequence

from nightring.analysis.locate import pairing
from nightring.analysis.locate.blame import explain
from nightring.analysis.locate.report import ROUNDS, HuntReport, Pair
from nightring.model import Trial

Measure = Callable[[Sequence[Pair]], Sequence[float | None]]


def locate(
    switches: Mapping[str, Sequence[str]],
    measure: Measure,
    *,
    rounds: int = ROUNDS,
    all_pairs: bool = False,
) -> HuntReport:
    """Name the bad `.nodes` and `.switches`, or none where the evidence fits no culprit.

    `switches` gives the nodes under each leaf switch; one entry means that the topology is
    unknown. `measure` runs one round of disjoint pairs, and returns a bandwidth for each, or None
    where the test failed. Up to four `rounds`, the hunt ends as soon as nothing is in doubt.
    """
    report = explain(switches, [])
    tests: list[Trial] = []

    def run(number: int, pairs: list[Pair]) -> None:
        for pair, figure in zip(pairs, measure(pairs), strict=True):
            tests.append(Trial(number, pair, float(figure) if figure and figure > 0 else None))

    if all_pairs:
        for number, pairs in enumerate(pairing.round_robin(report.hosts), 1):
            run(number, pairs)
        return explain(switches, tests)
    for number in range(1, rounds + 1):
        if not (pairs := pairing.next_round(report, rounds)):
            break
        run(number, pairs)
        report = explain(switches, tests)
    return report
