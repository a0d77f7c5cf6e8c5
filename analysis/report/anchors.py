"""The names by which page 1 refers to the evidence on other pages."""

from collections.abc import Collection

from nightring.analysis.review import Review
from nightring.model import Finding, Part

DROPPED = "dropped"


def of_part(part: Part, device: str | None = None) -> str:
    """A node has one page for all of its faults."""
    return f"{part.kind} {part.name}" + ("" if part.kind == "node" else f" {device}")


def of_task(name: str) -> str:
    return f"task {name}"


def of_hunted(finding: Finding) -> str:
    """For what a hunt found. The fabric has no part there."""
    if finding.part and finding.part.kind != "fabric":
        return of_part(finding.part, finding.device)
    return f"hunted {finding.fault or finding.text[:200]}"


def of(review: Review, finding: Finding, known: Collection[str]) -> str | None:
    """The first that is `known`, of those that could show this finding."""
    wanted = [of_hunted(finding), *map(of_task, finding.tasks[:1])]
    if not (finding.tasks or finding.part) and review.info.dropped:
        wanted.append(DROPPED)
    return next((anchor for anchor in wanted if anchor in known), None)
