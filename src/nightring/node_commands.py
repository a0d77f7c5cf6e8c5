"""The scontrol commands that take nodes out of service and return them."""

from collections.abc import Collection

from nightring import hostlist
from nightring.model import Node

# soperator replaces or reboots a machine on certain words in a reason. So our reason holds only
# this mark, fixed words and a run's id.
MARK = "nightring:"


def is_ours(node: Node) -> bool:
    """Whether nightring drained it, or someone did with the command that nightring printed."""
    return node.is_drained and node.reason.startswith(MARK)


def set_state(nodes: Collection[str], state: str, reason: str = "") -> list[str]:
    words = ["scontrol", "update", f"NodeName={hostlist.compress(nodes)}", f"State={state}"]
    return [*words, f"Reason={reason}"] if reason else words


def drain(nodes: Collection[str], run_id: str) -> list[str]:
    return set_state(nodes, "DRAIN", f"{MARK} it has a fault, as of run {run_id}")


def drain_again(node: str, reason: str) -> list[str]:
    return set_state([node], "DRAIN", reason or MARK)


def resume(nodes: Collection[str]) -> list[str]:
    return set_state(nodes, "RESUME")
