"""The errors that NVIDIA's driver has logged since a node was last read."""

from collections.abc import Iterator

from nightring.analysis.diagnose.xids import HARDWARE_XIDS
from nightring.analysis.hardware.gpus import Peers, absent_gpu
from nightring.analysis.hardware.node import NodeView
from nightring.hardware import Xid
from nightring.model import Check, Conditions, Grade, Issue, Observation, Part
from nightring.units import DAY

_RECENT_S = 7 * DAY  # an older Xid would have closed by now


def check_kernel_log(node: NodeView, peers: Peers, job_s: float) -> Iterator[Observation]:
    """`job_s` is how long the job has run."""
    if node.now.xids is None:
        return
    for xid in _new(node, job_s):
        part = _part_of(xid, node, peers)
        yield Observation(part, Check.KERNEL_LOG, Grade.FAILED, Issue.XID, detail=str(xid.code))
    conditions = Conditions(seconds=node.seconds_since, is_after_repair=node.is_repaired)
    for part in (node.part, *map(node.gpu, node.now.gpus or ())):
        yield Observation(part, Check.KERNEL_LOG, conditions=conditions)


def _new(node: NodeView, job_s: float) -> list[Xid]:
    grave = [xid for xid in node.now.xids or () if xid.code in HARDWARE_XIDS]
    if node.has_rebooted:
        return grave  # the log begins with the boot
    if node.then and node.then.xids is not None:
        return [xid for xid in grave if xid not in node.then.xids]
    # No earlier log says which of them have been told of.
    known = node.before.xids if node.before else None
    span, uptime = _RECENT_S if node.then else job_s, node.now.uptime
    found = []
    for xid in grave:
        is_recent = bool(uptime and xid.uptime and 0 <= uptime - xid.uptime <= span)
        if is_recent or (known is not None and xid not in known):
            found.append(xid)
    return found


def _part_of(xid: Xid, node: NodeView, peers: Peers) -> Part:
    for gpu in node.now.gpus or ():
        if (gpu.pcie.address or "").startswith(xid.address):
            return node.gpu(gpu)
    addresses = peers.address or dict(enumerate(slot.address for slot in node.now.gpu_slots))
    for index, address in addresses.items():
        if (address or "").startswith(xid.address):
            return absent_gpu(node, index, address)
    return node.part
