"""Faults of random kind, place and size on the scale model: how many does the survey name?"""

import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

from bench.lab import Lab, started
from bench.measure import NIGHTRING, Figure

NODES, RAILS, LEAVES = 16, 4, 4
NIGHTS, AT_ONCE = 12, 5
KINDS = (
    *("slow NIC", "slow NIC", "uplink", "uplink", "slow node", "NVLink"),
    *("port-down", "link-flaps", "link-errors", "link-rate", "pcie"),
)
Name = tuple[str, str, str | None]  # a fault's kind, its node or switch, and its device


@dataclass(frozen=True)
class Injected:
    name: Name
    size: str
    mend: Callable[[], object] | None  # a fault of counters stays open for days


def _inject(lab: Lab, kind: str, node: str, rail: int, random: Random) -> Injected:
    folder, card = lab.folder / "lab/node" / node, f"mlx5_{rail}"
    percent = round(10 * 7 ** random.random())  # 10 to 70, and small as often as large

    def slow(part: str, name: Name) -> Injected:
        lab.sh("slow", part, percent)
        return Injected(name, f"{percent}%", lambda: lab.sh("slow", part, 0))

    def write(file: str, text: object, name: Name) -> Injected:
        path = folder / file
        old = path.read_text()
        path.write_text(f"{text}\n")
        return Injected(name, str(text), lambda: path.write_text(old))

    def add(counter: str, amount: int) -> Injected:
        path = folder / f"infiniband/{card}/ports/1/counters/{counter}"
        path.write_text(f"{int(path.read_text()) + amount}\n")
        return Injected((kind, node, card), f"+{amount}", None)

    def pull() -> Injected:
        lab.sh("port", f"{node}:{rail}", "down")
        return Injected((kind, node, card), "", lambda: lab.sh("port", f"{node}:{rail}", "up"))

    leaf, own = f"leaf{int(node.removeprefix('worker-')) * LEAVES // NODES}", (kind, node, card)
    rate, width = f"{random.choice([100, 200])} Gb/sec", random.choice([4, 8])
    ways: dict[str, Callable[[], Injected]] = {
        "slow NIC": lambda: slow(f"{node}:{rail}", ("slow", node, card)),
        "slow node": lambda: slow(node, ("slow", node, None)),
        "uplink": lambda: slow(f"{leaf}:{rail}", ("uplink", leaf, card)),
        "NVLink": lambda: write("nvlink", 370 * (100 - percent) // 100, ("slow", node, "nvlink")),
        "port-down": pull,
        "link-flaps": lambda: add("link_downed", random.randint(1, 9)),
        "link-errors": lambda: add("symbol_error", random.randint(3000, 50_000)),
        "link-rate": lambda: write(f"infiniband/{card}/ports/1/rate", rate, own),
        "pcie": lambda: write(f"infiniband/{card}/device/current_link_width", width, own),
    }
    return ways[kind]()


def _draw(random: Random) -> list[tuple[str, int]]:
    """Kinds of fault, each with its node. Two of one switch's uplink could be one fault."""
    while True:
        places = random.sample(range(NODES), AT_ONCE)
        drawn = list(zip(random.sample(KINDS, AT_ONCE), places, strict=True))
        leaves = [number * LEAVES // NODES for kind, number in drawn if kind == "uplink"]
        if len(set(leaves)) == len(leaves):
            return drawn


def _survey(lab: Lab) -> set[Name]:
    words = [NIGHTRING, "run", "nightly", "--only", "fleet", "--json"]
    faults = json.loads(lab.run(words, statuses=(0, 1, 3)).output)["faults"]
    return {(fault["kind"], fault["node"] or fault["switch"], fault["device"]) for fault in faults}


def naming(folder: Path) -> Iterator[Figure]:
    """A false blame is any other part or device, or one that is still blamed after its repair."""
    seed = int(os.environ.get("BENCH_SEED") or Random().randrange(10**6))
    random, lasting, named, false = Random(seed), set[Name](), 0, 0
    print(f"naming: BENCH_SEED={seed}", file=sys.stderr)
    with started(folder, NODES, [f"LAB_RAILS={RAILS}", f"LAB_LEAVES={LEAVES}"]) as lab:
        false += len(_survey(lab))
        for night in range(NIGHTS):
            injected = []
            for kind, number in _draw(random):
                node = f"worker-{number}"
                open_cards = {card for _, part, card in lasting if part == node}
                rails = [rail for rail in range(RAILS) if f"mlx5_{rail}" not in open_cards]
                injected.append(_inject(lab, kind, node, random.choice(rails), random))
            found = _survey(lab)
            lasting |= {fault.name for fault in injected if fault.mend is None}
            for fault in injected:
                named += fault.name in found
                if fault.name not in found:
                    print(f"night {night}: missed {fault.name} {fault.size}", file=sys.stderr)
                if fault.mend:
                    fault.mend()
            parts = {fault.name[1] for fault in injected}
            others = found - lasting - {fault.name for fault in injected}
            wrong = {name for name in others if name[2] or name[1] not in parts}
            wrong |= _survey(lab) - lasting
            false += len(wrong)
            for name in wrong:
                print(f"night {night}: blamed {name}", file=sys.stderr)
    yield Figure("naming", "faults", [(named, NIGHTS * AT_ONCE)], 1, 0.95)
    yield Figure("false_blames", "in nights", [(false, 2 * NIGHTS + 1)], 0)
