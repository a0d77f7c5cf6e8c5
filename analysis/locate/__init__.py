"""Finding bad nodes and switches from rounds of tests on disjoint pairs. Pure and repeatable.

`scores` says which tests are low, and `evidence` how much they count against a node. `blame`,
`uplinks` and `islands` say what explains them, and `pairing` and `follow_up` what to test next.
Only the standard library is used, because a hunt decides inside its job.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral

from nightring.analysis.locate import evidence, follow_up, pairing
from nightring.analysis.locate.blame import explain
from nightring.analysis.locate.report import CLEARING_TESTS, ROUNDS, HuntReport, Pair
from nightring.errors import UserError
from nightring.model import Memory, Trial
from nightring.units import as_numbers, count

Measure = Callable[[Sequence[Pair]], Sequence[float | None]]
_MOST = 1e18  # no bandwidth is so large, in any unit


def locate(
    switches: Mapping[str, Sequence[str]],
    measure: Measure,
    *,
    rounds: int = ROUNDS,
    all_pairs: bool = False,
    earlier: Sequence[HuntReport] = (),
) -> HuntReport:
    """Name the bad `.nodes` and `.switches`, or none where the evidence fits no culprit.

    `switches` gives the nodes under each leaf switch; one entry means that the topology is
    unknown. `measure` runs one round of disjoint pairs, and returns a bandwidth for each, or None
    where the test failed. A figure that cannot be real, such as infinity, counts as a failure.
    Up to four `rounds`, the hunt ends as soon as nothing is in doubt. `earlier` is what this
    returned on earlier nights, oldest first; their evidence is added to tonight's.
    """
    _check(switches, measure, rounds, earlier)
    topology = {switch: list(nodes) for switch, nodes in switches.items()}
    memory = remember(earlier)
    tests: list[Trial] = []

    def test_round(pairs: Sequence[Pair]) -> bool:
        number = tests[-1].round + 1 if tests else 1
        figures = _figures(measure(pairs), len(pairs))
        tests.extend(Trial(number, *test) for test in zip(pairs, figures, strict=True))
        return True

    return search(test_round, lambda: explain(topology, tests, memory), memory, rounds, all_pairs)


def search(
    test_round: Callable[[Sequence[Pair]], bool],
    so_far: Callable[[], HuntReport],
    memory: Memory,
    rounds: int,
    all_pairs: bool,
) -> HuntReport:
    """The loop of `locate`, which a hunt's job runs too.

    `test_round` tests some pairs, and returns whether to go on. `so_far` explains all the tests.
    """
    report = so_far()
    if all_pairs:
        for pairs in pairing.round_robin(report.hosts):
            if not test_round(pairs):
                break
        return so_far()
    for _ in range(rounds):
        if not (pairs := pairing.next_round(report, rounds, memory.nights)):
            break
        goes_on = test_round(pairs)
        report = so_far()
        if not goes_on:
            break
    return report


def settle(
    test_round: Callable[[Sequence[Pair]], bool], so_far: Callable[[], HuntReport], rounds: int
) -> None:
    """After `search`, a hunt's job goes on while it has questions that a test can answer.

    A hunt with more `rounds` than usual is meant to clear its nodes, as a recheck is.
    """
    passes = CLEARING_TESTS if rounds > ROUNDS else 1
    for _ in range(follow_up.MOST_ROUNDS):
        pairs = follow_up.next_round(so_far(), passes)
        if not (pairs and test_round(pairs)):
            break


def remember(earlier: Sequence[HuntReport]) -> Memory:
    suspicion = evidence.carried((set(report.hosts), report.suspicion) for report in earlier)
    return Memory(len(earlier), suspicion, earlier[-1].switches if earlier else ())


def _check(switches: object, measure: object, rounds: object, earlier: object) -> None:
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
    if not (isinstance(earlier, Sequence) and all(isinstance(e, HuntReport) for e in earlier)):
        raise UserError("earlier= takes a list of what locate() returned before, oldest first.")


def _figures(measured: Iterable[float | None], pairs: int) -> list[float | None]:
    wanted = (
        f"`measure` was given {count(pairs, 'pair')}, and must return a number or None for each"
    )
    figures = as_numbers(measured, wanted)
    if len(figures) != pairs:
        raise UserError(f"{wanted}. It returned {len(figures)}.")
    return [figure if 1 / _MOST < figure < _MOST else None for figure in figures]
