"""Nodes that a hunt leaves out. They are neither cleared nor blamed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nightring.analysis.locate.blame import explain
from nightring.analysis.locate.expectation import Expected
from nightring.analysis.locate.report import HuntReport
from nightring.model import Memory, Trial


def explain_without(
    switches: Mapping[str, Sequence[str]],
    pairs: Sequence[Trial],
    left_out: Mapping[str, str],
    memory: Memory,
    expected: Expected | None = None,
) -> HuntReport:
    """The verdict on the other nodes. `left_out` gives the reason for each node."""
    rest = {name: [n for n in nodes if n not in left_out] for name, nodes in switches.items()}
    kept = [test for test in pairs if left_out.keys().isdisjoint(test.nodes)]
    report = explain(rest, kept, memory, expected)
    return replace(report, untested=dict(left_out))


def of_other_gpus(models: Mapping[str, str]) -> dict[str, str]:
    """The nodes whose GPUs are not the most common model, each with the reason to leave it out."""
    usual = next((model for model, _ in Counter(models.values()).most_common(1)), None)
    return {
        node: f"its GPUs are {model or 'of no stated type'}, and cannot be compared with "
        f"{usual or 'the others'}"
        for node, model in models.items()
        if model != usual
    }
