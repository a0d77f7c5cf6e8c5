"""Format 1's rows as observations. Some of their numbers were stored only in their sentences."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from nightring.analysis.hardware import counters
from nightring.analysis.hardware.judge import Hardware
from nightring.analysis.ledger.closing import QUIET_S
from nightring.analysis.locate.report import HuntReport
from nightring.analysis.observe import parts
from nightring.analysis.observe.nodes import conditions_of
from nightring.model import Check, Conditions, Grade, Issue, Kind, Observation, Part, RunInfo
from nightring.runs.format_1.files import probe_of
from nightring.units import parse_duration

_TESTS = {
    "collective": Check.BENCHMARK,
    "one-node": Check.ONE_NODE,
    "log": Check.LOG,
    "pairs": Check.PAIRS,
    "alone": Check.ALONE,
    "uplink": Check.UPLINK,
    "islands": Check.ISLANDS,
    "line-rate": Check.LINE_RATE,
    "rack": Check.RACK,
    "snapshot": Check.READ,
}
_NUMBER = r"([\d,]*\d(?:\.\d+)?)"
# What a reading's sentence may say. Its groups are the observed and the expected, or its detail.
_READINGS = (
    ("port", r"is missing", Check.PORT, Issue.CARD_MISSING),
    ("port", r"is down \((?P<detail>.*?)\)", Check.PORT, Issue.PORT_DOWN),
    ("port", r"is not active \((?P<detail>.*?)\)", Check.PORT, Issue.PORT_INACTIVE),
    ("rate", rf"at {_NUMBER} Gb/s, and its peers at {_NUMBER}", Check.LINK_RATE, Issue.LINK_RATE),
    ("pcie", r"link of x(\d+).*? its peers x(\d+)", Check.PCIE_WIDTH, Issue.PCIE_WIDTH),
    ("pcie", rf"{_NUMBER} GT/s, .*?{_NUMBER} GT/s", Check.PCIE_SPEED, Issue.PCIE_SPEED),
    ("gpu", r"is missing", Check.GPU, Issue.GPU_MISSING),
    ("gpu", r"has (\d+) GPUs?, and its peers (\d+)", Check.GPUS, Issue.GPUS_MISSING),
    ("gpu", r"cannot reach the GPU at (?P<detail>.*)\.", Check.GPUS, Issue.GPUS_MISSING),
    ("gpu", r"has failed to remap", Check.REMAP_FAILED, Issue.REMAP_FAILED),
    ("gpu", r"limit of SRAM", Check.SRAM, Issue.SRAM_WORN),
    ("gpu", rf"has {_NUMBER} uncorrected", Check.ECC, Issue.ECC),
    ("gpu", r"waits for a reset", Check.REMAP_PENDING, Issue.REMAP_PENDING),
    ("gpu", r"action “(?P<detail>.*?)”", Check.RECOVERY_ACTION, Issue.RECOVERY_ACTION),
    ("gpu", r"throttled \([^)]*heat", Check.HEAT, Issue.HEAT),
    ("gpu", r"throttled \((?:[^)]*brake|hardware slowdown\))", Check.POWER, Issue.POWER),
    ("gpu", r"has (\d+) NVLinks up, and its peers (\d+)", Check.NVLINKS, Issue.NVLINKS_DOWN),
    ("gpu", r"fabric \((?P<detail>.*?)\)", Check.NVLINK_FABRIC, Issue.NO_NVLINK_FABRIC),
    ("gpu", r"in no NVLink domain", Check.NVLINK_DOMAIN, Issue.NO_NVLINK_DOMAIN),
)
_VERSIONS = {
    "kernel": Issue.KERNEL_DIFFERS,
    "GPU driver": Issue.DRIVER_DIFFERS,
    "firmware": Issue.FIRMWARE_DIFFERS,
}


@dataclass(frozen=True)
class OldPart:
    kind: Kind
    name: str


@dataclass(frozen=True)
class Blame:
    text: str
    loss: float | None = None
    islands: tuple[tuple[str, ...], ...] = ()
    figures: tuple[str, ...] = ()
    counters: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Row:
    part: OldPart
    test: str
    result: str
    busbw: float | None
    task: str
    probe: str = ""
    load: int = 0
    tolerance: float = 0.0
    blame: Blame | None = None
    device: str | None = None
    at: float = 0.0


@dataclass(frozen=True)
class OldWarning:
    kind: str
    device: str | None
    text: str
    nodes: tuple[str, ...]
    since: float = 0.0


def _number(text: str) -> float:
    return float(text.replace(",", ""))


class Lifter:
    """`hardware` has the snapshots of the rows' nodes, and `all_hardware` gives those of all."""

    def __init__(
        self, info: RunInfo, hardware: Hardware, all_hardware: Callable[[], Hardware]
    ) -> None:
        self.info, self.hardware, self.all_hardware = info, hardware, all_hardware
        self.tasks = {task.name: task for task in info.tasks}
        self.report: HuntReport | None = None  # of the hunt that the rows are from

    def lift(self, row: Row) -> Iterator[Observation]:
        if row.blame and row.test in _TESTS:
            yield from self._failed_test(row, row.blame)
        elif row.blame:
            yield from self._failed_reading(row, row.blame)
        elif row.test == "counters":
            yield from self._quiet(row)
        elif row.test in _TESTS:
            yield self._other(row)

    def whole(self, row: Row) -> Part:
        kind, name = row.part.kind, row.part.name
        if kind is Kind.NODE:
            return self.hardware.node(name)
        nodes = [node.name for node in self.info.cluster.nodes] if self.info.cluster else []
        if kind is Kind.FABRIC:
            islands = row.blame.islands if row.blame else ()
            return Part(kind, name, tuple(nodes or (node for one in islands for node in one)))
        switch = parts.switch(self.info, name, row.blame.nodes if row.blame else ())
        is_domain = row.test == "rack" or row.device == "nvlink"
        return replace(switch, kind=Kind.DOMAIN) if is_domain else switch

    def _device(self, whole: Part, name: str | None, text: str = "") -> Part:
        if name in (None, "nvlink"):
            return Part(Kind.NVLINK, "nvlink", parent=whole) if name else whole
        assert name
        if not (gone := re.search(r"is missing(?: from ([\w:.]*\w))?", text)):
            for device in self._devices(whole):
                if device.name == name:
                    return device
        kind = Kind.GPU if name.startswith("gpu") else Kind.NIC
        return Part(kind, name, parent=whole, address=gone[1] if gone else None)

    def _devices(self, whole: Part) -> list[Part]:
        if not (node := self.hardware.nodes.get(whole.node or "")):
            return []
        return [*map(node.nic, node.now.ports or ()), *map(node.gpu, node.now.gpus or ())]

    def _other(self, row: Row) -> Observation:
        check, part = _TESTS[row.test], self.whole(row)
        if check is Check.LOG:
            return Observation(part, check, Grade.SUSPECT, Issue.STOPPED, detail=row.result)
        conditions = Conditions(probe_of(row.probe, self.tasks.get(row.task)))
        if row.result == "suspect":
            return Observation(part, check, Grade.SUSPECT, Issue.ODDS, row.busbw, None, conditions)
        grade = Grade.PASSED if row.result == "passed" else Grade.UNCLEAR
        if check is Check.READ and grade is Grade.UNCLEAR:
            grade = Grade.SUSPECT
        return Observation(part, check, grade, None, row.busbw, None, conditions)

    def _quiet(self, row: Row) -> Iterator[Observation]:
        """Format 1 counted the days from the last rise, whatever it saw in between."""
        whole = self.whole(row)
        conditions = Conditions(seconds=QUIET_S, quiet=tuple(counters.JUDGED))
        for part in [self._device(whole, row.device)] if row.device else self._devices(whole):
            for check in Check.COUNTERS, Check.KERNEL_LOG:
                yield Observation(part, check, conditions=conditions)

    def _failed_test(self, row: Row, blame: Blame) -> Iterator[Observation]:
        check, whole, text = _TESTS[row.test], self.whole(row), blame.text
        blamed = self._device(whole, row.device)
        if check is Check.LOG:
            found = Observation(whole, check, Grade.FAILED, Issue.NAMED_IN_LOG, detail=row.result)
            yield replace(found, shifted_to=blamed if blamed.device else None)
            return
        tally = re.search(rf"{_NUMBER} of {_NUMBER} tests?", text)
        rails = re.search(r"(all|none of its) (\d+) (?:of its )?rail", text)
        is_bad_alone = "bad alone too" in text or text.startswith("Every node under")
        conditions = Conditions(
            probe_of(row.probe, self.tasks.get(row.task)),
            row.tolerance,
            tests=int(_number(tally[2])) if tally else 0,
            low=int(_number(tally[1])) if tally else 0,
            is_over_runs="over several runs" in text,
            load=row.load,
            crosses=check is Check.UPLINK,
            crossing_cost=conditions_of(self.report).crossing_cost if self.report else 0.0,
            is_bad_alone=is_bad_alone or (False if "in its network" in text else None),
            rails=int(rails[2]) if rails else 0,
            slow_rails=int(rails[2]) if rails and rails[1] == "all" else 0,
            groups=blame.islands,
        )
        observed, expected = self._figures(row, blame.loss or 0.0)
        cause = re.search(r"The logs show ([\w-]+):", text)
        found = Observation(whole, check, Grade.FAILED, Issue(row.result), observed)
        found = replace(found, expected=expected, detail=cause[1] if cause else "")
        if check is Check.LINE_RATE:
            share = self.info.site_settings.get("min_line_share")
            conditions = replace(
                conditions, tolerance=1 - share if isinstance(share, float) else 0.3
            )
            found = replace(found, detail=text.rpartition("(")[2].removesuffix(")."))
        found = replace(found, conditions=conditions)
        rail = re.search(rf"by itself it (?:gives {_NUMBER} GB/s|fails), .*? give {_NUMBER}", text)
        if whole.kind is Kind.DOMAIN or (rail and blamed.kind is Kind.NIC):
            found = replace(found, part=blamed)
        elif blamed.device:
            found = replace(found, shifted_to=blamed)
        if rail:
            conditions = replace(conditions, rails=1, slow_rails=1, cards=(row.device or "",))
            found = replace(found, conditions=conditions)
            own = _number(rail[1]) if rail[1] else None
            yield replace(found, check=Check.RAIL, observed=own, expected=_number(rail[2]))
        yield found

    def _figures(self, row: Row, loss: float) -> tuple[float | None, float | None]:
        """The observed and the expected. A row's own figure may include tests with bad partners."""
        report = self.report or HuntReport({})
        level = report.level_alone if row.test == "alone" else report.level
        if loss >= 1 or not row.busbw:
            return None, level
        is_plain = (
            row.test == "pairs" and len(report.hosts) > 2 and (report.cross_switch_cost or 0) < 0.01
        )
        if level and is_plain:
            return level * (1 - loss), level
        return row.busbw, row.busbw / (1 - loss)

    def _failed_reading(self, row: Row, blame: Blame) -> Iterator[Observation]:
        whole = self.whole(row)
        blamed = self._device(whole, row.device, blame.text)
        for found in _readings_in(row, blame, blamed):
            if not whole.node:
                shown_on = [self._device(self.hardware.node(n), row.device) for n in blame.nodes]
            elif row.device or not re.search(r"its \d+ (NICs|GPUs)", blame.text):
                shown_on = [blamed]
            else:
                shown_on = self._all_of(whole, "GPUs" in blame.text) or [blamed]
            for part in shown_on:
                yield replace(found, part=part, shifted_to=None if part is blamed else blamed)

    def _all_of(self, whole: Part, are_gpus: bool) -> list[Part]:
        if are_gpus:
            return [device for device in self._devices(whole) if device.kind is Kind.GPU]
        hardware = self.all_hardware()
        if not (node := hardware.nodes.get(whole.name)):
            return []
        return [
            node.nic(port) if port else Part(Kind.NIC, rail.card, (), whole, rail.address)
            for rail, port in hardware.kind_of(whole.name).layout.ports_of(node.now)
        ]


def _readings_in(row: Row, blame: Blame, part: Part) -> Iterator[Observation]:
    text = " ".join([blame.text, *blame.figures])
    peers = re.search(rf"active on {_NUMBER} of {_NUMBER}", text)
    peers = peers or re.search(r"(\d+) GPUs?; its peers (\d+)", text)
    link = re.search(r"PCIe link of (.*?), and its peers (.*)\.$", blame.text)
    conditions = Conditions(
        peers=(int(_number(peers[1])), int(_number(peers[2]))) if peers else None
    )
    for test, pattern, check, issue in _READINGS:
        if test != row.test or not (said := re.search(pattern, text)):
            continue
        found = Observation(part, check, Grade.FAILED, issue, conditions=conditions)
        if link:
            found = replace(found, detail=link[1], usual=link[2])
        if said.groupdict():
            yield replace(found, detail=said["detail"])
            continue
        observed, expected, *_ = *map(_number, said.groups()), None, None
        if not (observed and expected and observed >= expected):
            yield replace(found, observed=observed, expected=expected)
    if xids := re.search(r"has logged Xid ([\d, and]+)", text):
        for code in re.findall(r"\d+", xids[1]):
            yield Observation(part, Check.KERNEL_LOG, Grade.FAILED, Issue.XID, detail=code)
    rises = {
        said[1]: said
        for said in re.finditer(
            rf"(\w+) rose by {_NUMBER} in (\w[\w.]*\w)( and is now full)?", text
        )
    }
    others = tuple(
        (name, int(_number(rises[name][2]))) for name in rises if name not in blame.counters
    )
    for name in blame.counters:
        if name in counters.JUDGED and (said := rises.get(name)):
            conditions = Conditions(is_full=bool(said[4]), other_rises=others)
            with suppress(ValueError):  # it was under a tenth of a second
                conditions = replace(conditions, seconds=parse_duration(said[3]))
            found = Observation(part, Check.COUNTERS, Grade.FAILED, counters.RULES[name].issue)
            yield replace(found, observed=_number(said[2]), conditions=conditions, detail=name)


def lift_warning(old: OldWarning, node: str) -> Iterator[Observation]:
    part, text = Part(Kind.NODE, node), old.text
    if old.device:
        part = Part(Kind.GPU if old.device.startswith("gpu") else Kind.NIC, old.device, parent=part)
    found = Observation(part, Check.COUNTERS, Grade.WARNING, at=old.since)
    if said := re.search(r"has (kernel|GPU driver|firmware) (.*), and its peers (.*)", text):
        issue = _VERSIONS[said[1]]
        yield replace(found, check=Check.VERSION, issue=issue, detail=said[2], usual=said[3])
    elif said := re.search(r"(\S+) ran out of time", text):
        yield replace(found, check=Check.READ, issue=Issue.READ_HUNG, detail=said[1])
    elif said := re.search(r"link of x(\d+), and its peers x(\d+)", text):
        found = replace(found, check=Check.PCIE_WIDTH, issue=Issue.PCIE_WIDTH)
        found = replace(found, detail=f"x{said[1]}", usual=f"x{said[2]}")
        yield replace(found, observed=int(said[1]), expected=int(said[2]))
    elif "lost its link" in text:
        yield replace(found, issue=Issue.LINK_FLAPS, detail="link_downed")
    for name in counters.JUDGED:
        if re.search(rf"\b{name}\b", text):
            is_full = old.kind == "counter-full"
            its = Issue.COUNTER_FULL if is_full else counters.RULES[name].issue
            yield replace(found, issue=its, detail=name)
