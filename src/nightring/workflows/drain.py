"""Taking a hunt's culprits out of service, and borrowing them again to test them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nightring import hostlist, node_commands
from nightring.analysis.locate.report import HuntReport
from nightring.errors import SchedulerError
from nightring.model import Cluster, Node
from nightring.node_commands import MARK
from nightring.schedulers.client import call
from nightring.schedulers.slurm import Slurm
from nightring.suites.site import Site

RIGHTS = "AdminLevel=Admin or root"  # an Operator may reserve nodes, but not change their state


def explained(error: SchedulerError) -> str:
    is_forbidden = "Invalid user id" in str(error) or "permission denied" in str(error)
    return f"{error.sentence}; it takes {RIGHTS}" if is_forbidden else error.sentence


def is_drained(node: Node) -> bool:
    return node.state.startswith("drain")


def is_ours(node: Node) -> bool:
    return is_drained(node) and node.reason.startswith(MARK)


def current(cluster: Cluster) -> list[Node]:
    return Slurm(cluster, Site()).nodes()


def choose(
    reports: Sequence[HuntReport], nodes: Sequence[Node], cap: int | None
) -> tuple[list[str], str]:
    """Those of the partition's `nodes` to drain, or else why none is."""
    cap = max(2, len(nodes) // 50) if cap is None else cap
    earlier = {node.name for node in nodes if is_ours(node)}
    bad = earlier.union(*(report.nodes for report in reports), *(r.suspects for r in reports))
    if len(bad) > cap:
        before = f", with {hostlist.compress(earlier)} drained earlier" if earlier else ""
        return [], f"more nodes look bad ({len(bad)}{before}) than the site's max_drain of {cap}"
    if all(report.doubt for report in reports if report.nodes):
        return [], "the hunt has no full answer"
    confirmed = [node for report in reports if not report.doubt for node in _proven(report)]
    if not confirmed:
        return [], "no node was bad in enough tests while other pairs passed"
    in_service = {node.name for node in nodes if node.usable}  # another's reason must stand
    chosen = [node for node in confirmed if node in in_service]
    return chosen, "" if chosen else "they are out of service already"


def _proven(report: HuntReport) -> Iterator[str]:
    """A low test counts only if another pair passed in its round, so that the cluster was well."""
    good_rounds = {test.round for test in report.pairs if not test.low}
    for culprit in report.culprits:
        own = (test for test in report.pairs if culprit.node in test.nodes and test.low)
        proof = sum(test.round in good_rounds for test in own)
        if replace(culprit, low=min(proof, culprit.low)).confirmed:
            yield culprit.node
    yield from (c.node for c in report.all_culprits[len(report.culprits) :] if c.confirmed)


def resume(nodes: Sequence[Node], cluster: Cluster) -> list[str]:
    """Return drained nodes to service, unless someone has given them another reason since."""
    reasons = {node.name: node.reason for node in nodes}
    same = [n.name for n in current(cluster) if is_drained(n) and n.reason == reasons.get(n.name)]
    if same:
        call(node_commands.resume(same))
    return same


def cleared(report: HuntReport, node: str) -> bool:
    own = [test for test in report.pairs if node in test.nodes]
    return len(own) >= 3 and not report.doubt and not any(test.low for test in own)


@contextmanager
def borrowed(nodes: Sequence[Node], cluster: Cluster) -> Iterator[Callable[[], None]]:
    """Resume drained nodes, as Slurm starts no job on them otherwise.

    Yields a function that drains them again as they were, which a job that has started survives.
    """
    reasons = {node.name: node.reason for node in nodes}
    out = resume(nodes, cluster)

    def give_back() -> None:
        for node in current(cluster) if out else ():
            if node.name in out and not is_drained(node):
                call(node_commands.set_state([node.name], "DRAIN", reasons[node.name] or MARK))
        out.clear()

    try:
        yield give_back
    finally:
        give_back()
