from pretend import CLUSTER, NODES, task

from nightring.analysis.ledger.ledger import Ledger
from nightring.analysis.nights import FleetNight
from nightring.coordinator.placement import choose_nodes
from nightring.model import (
    Attempt,
    Check,
    Group,
    Kind,
    Observation,
    Observations,
    Outcome,
    Part,
    Run,
    RunInfo,
    pack,
)


def night(at, nodes):
    passed = Observation(Part(Kind.NODE, ""), Check.BENCHMARK, observed=100.0, at=at)
    observed = Observations(groups=(Group(passed, pack(nodes)),))
    return FleetNight(str(at), at, "s", observed=observed)


NIGHTS = Ledger([night(1, NODES[:4]), night(2, NODES[:2])])


def run_with(*tried):
    """Each of `tried` is a task and the nodes on which it failed."""
    run = Run(RunInfo("id", "suite", "s", "s", 3, CLUSTER, tuple(task for task, _ in tried)))
    for number, (each, hosts) in enumerate(tried, 4):
        attempt = Attempt(each.name, 1, "t", number, number, hosts=hosts, outcome=Outcome("failed"))
        run.attempts[each.name] = [attempt]
    return run


def test_nodes_that_were_never_tested_come_first_and_then_the_oldest():
    assert choose_nodes(run_with(), task(nodes=3), NODES, NIGHTS, ()) == ("n4", "n5", "n2")
    assert choose_nodes(run_with(), task(nodes=3), NODES, NIGHTS, ["n4"]) == ("n5", "n2", "n3")
    assert choose_nodes(run_with(), task(nodes=3), NODES[:2], NIGHTS, ()) == ()


def test_nodes_that_failed_a_task_tonight_do_not_get_the_next_one_too():
    run = run_with((task("first"), ("n4", "n5")))
    assert choose_nodes(run, task(), NODES, NIGHTS, ()) == ("n2", "n3")


def test_a_task_on_one_node_does_not_keep_that_node_from_a_test_of_its_network():
    run = run_with((task("first", nodes=1), ("n4",)))
    assert choose_nodes(run, task(), NODES, NIGHTS, ()) == ("n4", "n5")
    assert choose_nodes(run, task(nodes=1), NODES, NIGHTS, ()) == ("n5",)
