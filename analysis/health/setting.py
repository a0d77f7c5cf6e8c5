"""What the judging of snapshots needs to know of their job."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from nightring.hardware import Readings
from nightring.model import Fault, Part


@dataclass(frozen=True)
class Setting:
    task: str
    groups: Mapping[Part, Sequence[str]]  # its nodes by switch, or else all under their fabric
    gpus: int = 0  # on each node
    rule: str = ""  # NCCL_IB_HCA
    seconds: float = 0.0  # that it ran
    sees_all_gpus: bool = True
    earlier: Mapping[str, Readings] = field(default_factory=dict)  # each node's latest
    serviced: Collection[str] = ()  # out of service at some time since
    rechecked: Collection[str] = ()  # drained, and tested because they have been repaired
    standing: Sequence[Fault] = ()
