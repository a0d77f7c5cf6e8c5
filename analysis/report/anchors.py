"""The names by which page 1 refers to the evidence on other pages."""

from collections.abc import Collection, Sequence

from nightring.analysis.review import Review
from nightring.analysis.view.items import Item

DROPPED = "dropped"


def of_node(name: str) -> str:
    """A node has one page for all of its faults."""
    return f"node {name}"


def of_task(name: str) -> str:
    return f"task {name}"


def of_item(item: Item, items: Sequence[Item]) -> str:
    """For the tests of a hunt that are behind it."""
    return f"item {items.index(item)}"


def of(review: Review, item: Item, items: Sequence[Item], known: Collection[str]) -> str | None:
    """The first that is `known`, of those that could show this item."""
    wanted = [of_item(item, items), *map(of_task, item.tasks[:1])]
    if item.fault and item.fault.part.node:  # a log's lines are with its task
        wanted.insert(len(wanted) if item.is_of_tasks else 0, of_node(item.fault.part.node))
    if not (item.tasks or item.fault) and review.info.dropped:
        wanted.append(DROPPED)
    return next((anchor for anchor in wanted if anchor in known), None)
