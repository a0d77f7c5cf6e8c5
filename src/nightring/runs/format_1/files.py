"""A hunt's report and a waiver, each of which says by itself which format it has."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nightring.analysis.locate.report import Doubt, HuntReport
from nightring.model import Check, Kind, Part, Probe, Task, Waiver
from nightring.runs.records import load_record
from nightring.units import parse_size

_DOUBTS = {
    "No pair": Doubt.NO_PAIR,
    "Every test holds": Doubt.SHARED_NODE,
    "The tests scatter": Doubt.SCATTERED,
    "The pair is": Doubt.SLOW_PAIR,
    "The test failed": Doubt.FAILED_EVERYWHERE,
    "Even the good pairs": Doubt.UNDER_FLOOR,
}
TOPICS = {"islands": Check.ISLANDS.value, "line-rate": Check.LINE_RATE.value}


def probe_of(label: str, task: Task | None) -> Probe | None:
    """From such as "all_reduce at 2GiB"."""
    collective, _, size = label.rpartition(" at ")
    with suppress(ValueError):
        probe = Probe(None if collective == "the probe" else collective, parse_size(size))
        return (
            replace(probe, tool=task.tool, gpus=task.gpus_per_node)
            if task and task.launch
            else probe
        )
    return None


def load_hunt(path: Path, task: Task) -> HuntReport | None:
    def lift(plain: Any) -> object:
        if not (isinstance(plain, dict) and isinstance(plain.get("probe"), str)):
            return plain
        said, probe = str(plain.get("doubt") or ""), probe_of(plain["probe"], task)
        doubts = (doubt for start, doubt in _DOUBTS.items() if said.startswith(start))
        doubt = next(doubts, Doubt.CUT_SHORT if said else None)
        return plain | {"probe": probe and asdict(probe), "doubt": doubt}

    return load_record(path, HuntReport, lift)


def parts_of(whole: Part, device: str | None) -> list[Part]:
    """The parts that one fault stood for. A node's NVLink had no fault of its own."""
    if device in (None, "nvlink"):
        return [whole, Part(Kind.NVLINK, "nvlink", parent=whole)]
    return [Part(Kind.GPU if device.startswith("gpu") else Kind.NIC, device, parent=whole)]


def load_waivers(path: Path) -> list[Waiver]:
    """That of a fault was filed under the series fault|SITE|KIND|NAME|TEST."""
    waiver = load_record(path, Waiver)
    if waiver is None:
        return []
    words = waiver.series.split("|")
    if words[0] != "fault" or len(words) < 5 or words[-3] not in ("node", "switch", "fabric"):
        return [replace(waiver, name=waiver.name or "".join(words[3:4]))]
    kind, name, test = words[-3:]
    device = test.removeprefix("device ") if test.startswith("device ") else None
    topic = "" if device or test in ("pairs", "uplink") else TOPICS.get(test, test)
    waiver = replace(waiver, series="", site="|".join(words[1:-3]), topic=topic)
    return [replace(waiver, part=part) for part in parts_of(Part(Kind(kind), name), device)]
