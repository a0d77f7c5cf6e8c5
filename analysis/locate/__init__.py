"""Finding bad nodes and switches from rounds of tests on disjoint pairs. Pure and repeatable.

`scores` says which tests are low, `blame` and `islands` what explains them, and `pairing` what
to test next. Only the standard library is used, because a hunt decides inside its job.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Integral

from nightring.analysis.locate import pairing
from nightring.analysis.locate.blame import explain
from nightring.analysis.locate.report import ROUNDS, HuntReport, Pair
from nightring.errors import UserError
from nightring.model import Trial
from nightring.units import as_numbers, count

Measure = Callable[[Sequence[Pair]], Sequence[float | None]]
_MOST = 1e18  # no bandwidth is so large, in any unit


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
    where the test failed. A figure that cannot be real, such as infinity, counts as a failure.
    Up to four `rounds`, the hunt ends as soon as nothing is in doubt.
    """
    _check(switches, measure, rounds)
    topology = {switch: list(nodes) for switch, nodes in switches.items()}
    tests: list[Trial] = []

    @lru_cache(1)
    def explained(number_of_tests: int) -> HuntReport:
        return explain(topology, tests[:number_of_tests])

    def so_far() -> HuntReport:
        return explained(len(tests))

    for number, pairs in enumerate(pairing.rounds(so_far, rounds, all_pairs), 1):
        figures = _figures(measure(pairs), len(pairs))
        tests.extend(Trial(number, *test) for test in zip(pairs, figures, strict=True))
    return so_far()


def _check(switches: object, measure: object, rounds: object) -> None:
    def is_names(nodes: object) -> bool:
        if isinstance(nodes, str) or not isinstance(nodes, Collection):
            return False
        return all(isinstance(node, str) for node in nodes)

    if not (isinstance(switches, Mapping) and all(map(is_names, switches.values()))):
        raise UserError(
            "locate() takes the names of the nodes under each switch, such as "
            '{"leaf-0": ["a", "b"]}. Use one entry if the topology is unknown.'
        )
    if not callable(measure):
        raise UserError("locate() takes a function that measures a list of pairs.")
    if not isinstance(rounds, Integral) or int(rounds) < 0:
        raise UserError(f"rounds={rounds!r} is not a number of rounds. Give one such as 4.")


def _figures(measured: Iterable[float | None], pairs: int) -> list[float | None]:
    wanted = (
        f"`measure` was given {count(pairs, 'pair')}, and must return a number or None for each"
    )
    figures = as_numbers(measured, wanted)
    if len(figures) != pairs:
        raise UserError(f"{wanted}. It returned {len(figures)}.")
    return [figure if 1 / _MOST < figure < _MOST else None for figure in figures]
