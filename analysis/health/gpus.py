"""A node's GPUs against those of its peers, and against what their driver says of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nightring.analysis.health.checks import Check, NodeView, of_counters
from nightring.analysis.health.layout import usual
from nightring.hardware import Gpu, NodeSnapshot, Xid
from nightring.units import count
from nightring.wording import listing

# From Azure's GPU health checks. Being idle, or at the power cap, is no fault.
_THROTTLES = {0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_GRAVE_XIDS = {48, 56, 57, 58, 62, 63, 64, 65, 68, 69, 73, 74, 79, 80, 81, 92, 119, 120}
_XIDS = ("xid",)  # these stand among the counters
_IDLE = 0x1
_RESET = "Reset the GPU or reboot. If it comes back, replace the GPU."
_REPLACE = "Have the GPU replaced."
_FABRIC = "Check the fabric manager and the NVSwitches."


class Peers:
    """What the GPUs of one kind of node are usually like. A job may see only `at_most` of them."""

    def __init__(self, nodes: Sequence[NodeSnapshot], at_most: int | None) -> None:
        seen = [node for node in nodes if node.gpus is not None]
        self.count = usual(len(node.gpus or ()) for node in seen) or 0
        self.count = min(self.count, at_most or self.count)
        self.are_several = len(seen) > 1
        by_index = defaultdict[int, list[Gpu]](list)
        for gpus in (node.gpus for node in seen if node.gpus and len(node.gpus) >= self.count):
            for gpu in gpus:
                by_index[gpu.index].append(gpu)
        self.address = {i: usual(g.pcie.address for g in gpus) for i, gpus in by_index.items()}
        self.links_up = {i: usual(g.links_up for g in gpus) for i, gpus in by_index.items()}
        self.width = {i: usual(g.pcie.width for g in gpus) for i, gpus in by_index.items()}
        self.have_fabric = usual(_has_fabric(g) for gpus in by_index.values() for g in gpus)
        self.have_domain = usual(node.domain is not None for node in seen)


def _has_fabric(gpu: Gpu) -> bool | None:
    if gpu.fabric_state is None:
        return None
    return gpu.fabric_state == "Completed" and gpu.fabric_status in (None, "Success")


def check_gpus(node: NodeView, peers: Peers, job_s: float) -> Iterator[Check]:
    """`job_s` is how long the job has run."""
    gpus, xids = node.now.gpus or (), _new_xids(node, job_s)
    missing = list(_missing(node, peers))
    yield from missing
    for gpu in gpus:
        # The GPUs after a missing one may have taken its number, and so must not clear its fault.
        yield from (c for c in _state(node.name, gpu, peers) if not (missing and c.has_passed))
        if own := [xid for xid in xids if _is_on(xid, gpu.pcie.address)]:
            yield _of_xids(node.name, gpu.device, own)
        else:
            yield from _counters(node, gpu)
    if others := [x for x in xids if not any(_is_on(x, gpu.pcie.address) for gpu in gpus)]:
        yield _of_xids(node.name, _name_at(others[0], node, peers), others)
    elif node.now.xids is not None and not gpus:
        yield Check(node.name, None, "counters", visible=_XIDS)


def _missing(node: NodeView, peers: Peers) -> Iterator[Check]:
    gpus, lost = node.now.gpus, node.now.lost_gpus
    if not lost and (gpus is None or len(gpus) >= peers.count):
        return
    here = {gpu.pcie.address for gpu in gpus or ()}
    gone = {i: at for i, at in peers.address.items() if at in lost or (gpus and at not in here)}
    advice = "Look for Xid 79 in its kernel log, and reboot it. If that fails, replace the GPU."
    check = Check(node.name, None, "gpu", command=("nvidia-smi", "-L"), is_missing=True)
    if gpus:
        check = replace(check, figures=(f"{count(len(gpus), 'GPU')}; its peers {peers.count}",))
    lacking = len(lost) if gpus is None else peers.count - len(gpus)
    if gone and len(gone) == lacking:
        for index, address in gone.items():
            where = f" from {address}" if address else ""
            yield replace(check, device=f"gpu{index}").fails("gpu", f"is missing{where}", advice)
    elif lost:
        yield check.fails("gpu", f"nvidia-smi cannot reach the GPU at {listing(lost)}", advice)
    else:
        problem = f"it has {count(len(gpus or ()), 'GPU')}, and its peers {peers.count}"
        yield check.fails("gpu", problem, advice)


def _problems(gpu: Gpu, peers: Peers) -> Iterator[tuple[str, str]]:
    """Each with its advice, the gravest first."""
    if gpu.remap_failed:
        yield "has failed to remap a row of its memory", _REPLACE
    if gpu.sram_worn:
        yield "has passed its limit of SRAM errors", _REPLACE
    if gpu.ecc_errors:
        yield f"has {count(gpu.ecc_errors, 'uncorrected memory error')}", _RESET
    if gpu.remap_pending:
        yield "waits for a reset to remap a row of its memory", _RESET
    if gpu.recovery_action not in (None, "None"):
        yield f"asks for the recovery action “{gpu.recovery_action}”", _RESET
    if reasons := {why for bit, why in _THROTTLES.items() if bit & (gpu.throttle or 0)}:
        yield f"is throttled ({', '.join(sorted(reasons))})", "Check its cooling and its power."
    links = peers.links_up.get(gpu.index) or 0
    if gpu.links_up is not None and gpu.links_up < links:
        yield f"has {gpu.links_up} NVLinks up, and its peers {links}", _FABRIC
    if _has_fabric(gpu) is False and peers.have_fabric:
        state = ", ".join(filter(None, [gpu.fabric_state, gpu.fabric_status]))
        yield f"has not joined its NVLink fabric ({state})", _FABRIC
    elif gpu.domain == "" and peers.have_domain:
        yield "is in no NVLink domain, unlike its peers", _FABRIC


def _state(node: str, gpu: Gpu, peers: Peers) -> Iterator[Check]:
    check = Check(node, gpu.device, "gpu", command=("nvidia-smi", "-q", "-i", str(gpu.index)))
    if problems := dict(_problems(gpu, peers)):
        failed = check.fails("gpu", listing(list(problems), 2, 100), next(iter(problems.values())))
        yield replace(failed, figures=tuple(problems) if len(problems) > 2 else ())
    elif peers.are_several:
        yield check
    if width := gpu.pcie.width:
        check, widest = replace(check, test="pcie", busbw=width), peers.width.get(gpu.index) or 0
        problem = f"has a PCIe link of x{width}, and its peers x{widest}"
        if width >= widest:
            yield check
        elif gpu.throttle is None or gpu.throttle & _IDLE:  # an idle GPU may narrow its link
            yield check.warns("pcie", f"{problem}; it was idle")
        else:
            yield check.fails("pcie", problem)


def _same_gpu(gpu: Gpu, snapshot: NodeSnapshot) -> Gpu | None:
    return next(
        (g for g in snapshot.gpus or () if (g.uuid, g.index) == (gpu.uuid, gpu.index)), None
    )


def _counters(node: NodeView, gpu: Gpu) -> Iterator[Check]:
    pairs = [(_same_gpu(gpu, old), node.now.at - old.at) for old in node.baselines]
    uuids = {old.uuid for old in (node.earlier.gpus or () if node.earlier else ())}
    result = "renewed" if uuids and gpu.uuid not in uuids else "passed"
    has_log = node.now.xids is not None
    check = Check(node.name, gpu.device, "counters", result, visible=_XIDS if has_log else ())
    olds = [(old.counters, age) for old, age in pairs if old]
    found = list(of_counters(check, gpu.counters, olds))
    if not found and has_log:
        found = [check]  # it has no counters, and a quiet kernel log
    for its in found:
        query = ("nvlink", "-e") if "NVLink" in its.problem else ("-q",)
        yield replace(its, command=("nvidia-smi", *query, "-i", str(gpu.index)))


def _new_xids(node: NodeView, job_s: float) -> list[Xid]:
    """Those since its oldest baseline, or else since the job began."""
    known = next((old.xids for old in node.baselines if old.xids is not None), None)
    grave = [xid for xid in node.now.xids or () if xid.code in _GRAVE_XIDS]
    if known is not None:
        return [xid for xid in grave if xid not in known]
    uptime = node.now.uptime
    return [xid for xid in grave if uptime and xid.uptime and 0 <= uptime - xid.uptime <= job_s]


def _is_on(xid: Xid, address: str | None) -> bool:
    return address is not None and address.startswith(xid.address)


def _name_at(xid: Xid, node: NodeView, peers: Peers) -> str | None:
    """Of a GPU that nvidia-smi does not show."""
    addresses = peers.address or dict(enumerate(slot.address for slot in node.now.gpu_slots))
    return next((f"gpu{i}" for i, address in addresses.items() if _is_on(xid, address)), None)


def _of_xids(node: str, device: str | None, xids: Sequence[Xid]) -> Check:
    codes = listing([str(code) for code in dict.fromkeys(xid.code for xid in xids)], 4)
    subject = "" if device else f"the GPU at {xids[0].address} "
    command = "sh", "-c", "dmesg | grep Xid"
    check = Check(node, device, "counters", command=command, counters=_XIDS)
    return check.fails("gpu", f"{subject}has logged Xid {codes}", _RESET)
