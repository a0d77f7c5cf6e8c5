"""What the judging of snapshots needs to know of their job."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from nightring.hardware import Readings
from nightring.model import Part


@dataclass(frozen=True)
class Setting:
    above: Mapping[str, Part]  # for each of its nodes: the switch, or else the fabric
    gpus: int = 0  # on each node
    rule: str = ""  # NCCL_IB_HCA
    seconds: float = 0.0  # that it ran
    sees_all_gpus: bool = True
    earlier: Mapping[str, Readings] = field(default_factory=dict)  # of each machine, by name now
    serviced: Collection[str] = ()  # out of service at some time since
    repaired: Collection[str] = ()  # on the operator's word
