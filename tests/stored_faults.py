"""What release 259b55c stored of faults, and the hardware that had them.

Each archive in stored/format-1-faults holds a user's folder. Its `said.json` has what that release
answered to each command, with the exit status and the time of asking. Its `drained.json` has the
nodes that Slurm then showed as drained, with their reasons.

`lab` was made on the scale model, and the others on the make-believe fleet. Each fault of FAULTS
opened, was repaired, closed, and came back. In NAME it is open, and in NAME-waived it has a waiver.
That release could not close the fault of `slots`, so that one was never repaired.
"""

import json
import random
import tarfile
from calendar import timegm
from pathlib import Path

from made_nodes import CARDS, MadeNode
from pretend_fleet import DAY, PretendFleet

import nightring
from nightring.hardware import Xid

ARCHIVES = Path(__file__).parent / "stored/format-1-faults"
MADE_IN = "/tmp/nightring-fixtures"
FIRST_DAY = timegm((2026, 11, 2, 8, 0, 0))
ON_ALL_NODES = {"name": "all-reduce", "tool": "nccl", "nodes": 16, "sizes": "1GiB", "retries": 0}


def unpack(name, target):
    """Returns what the release said, by command line."""
    with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(target)
    return json.loads(Path(target, "said.json").read_text())


def move_schedule(folder):
    """Its files then name `folder`, and this package as the home of the bundled suite."""
    package = f"{MADE_IN}/venv/lib/python3.11/site-packages/nightring"
    for path in [folder / "crontab", *folder.glob("runs/schedule/*/*")]:
        text = path.read_text().replace(f"{MADE_IN}/work", str(folder))
        path.write_text(text.replace(package, str(Path(nightring.__file__).parent)))


def slow_nodes(world):
    world.speed["w1"] = 0.7
    world.speed["w5", "mlx5_2"] = 0.8
    world.speed["w9"] = 0
    world.nvlink["w13"] = 0.85


def flaky_node(world):
    dice = random.Random(1)
    world.speed["w3"] = lambda: dice.choice([1, 0.6])


def slow_racks(world):
    world.in_rack = dict.fromkeys(world.switches["leaf8"], 0.85)
    world.in_rack["w3"] = 0.8


def slow_uplinks(world):
    world.uplink["leaf4"] = 0.4
    world.uplink["leaf12", "mlx5_3"] = 0.4


def islands(world):
    world.uplink["leaf0"] = 0.5


def slow_fabric(world):
    world.speed = dict.fromkeys(world.names, 0.5)


def bad_ports(world):
    nodes = world.hardware
    nodes["w1"].pull("mlx5_1")
    for name in world.switches["leaf4"]:
        nodes[name].pull("mlx5_3")
    del nodes["w9"].ports["mlx5_7"]
    nodes["w10"].set("mlx5_4", gbps=200.0)
    nodes["w11"].link("mlx5_5", width=8)
    for card in CARDS:
        nodes["w14"].pull(card)


def narrow_slots(world):
    for card in CARDS:
        world.hardware["w14"].link(card, width=8)


def rising_counters(world):
    """They rise with each day. The last node gets only a warning."""
    nodes = world.hardware
    days = 1 + int((world.now - FIRST_DAY) / DAY)
    nodes["w1"].count("mlx5_1", link_downed=2 * days)
    nodes["w2"].count("mlx5_2", port_rcv_errors=500 * days)
    nodes["w5"].count("mlx5_5", aer_dev_fatal=days)
    nodes["w6"].count("gpu2", nvlink_recoveries=days)
    nodes["w9"].fields["xids"] = (Xid(74, "0000:3b:00", float(days * DAY)),)
    nodes["w13"].set("mlx5_0", firmware="28.39.1002")


def bad_gpus(world):
    """The last three nodes get only warnings."""
    nodes = world.hardware
    nodes["w1"].set("gpu0", throttle=0x40)
    nodes["w2"].set("gpu1", ecc_errors=912)
    nodes["w5"].set("gpu2", remap_pending=True)
    nodes["w6"].set("gpu3", remap_failed=True)
    nodes["w9"].set("gpu4", links_up=17)
    del nodes["w10"].gpus["gpu7"]
    nodes["w12"].link("gpu4", width=8)
    nodes["w13"].fields["driver"] = "550.54"
    nodes["w14"].fields |= {"gpus": None, "hung": ("nvidia-smi",)}


def error_in_a_log(world):
    error = "Test CUDA failure common.cu:941 'uncorrectable ECC error encountered'"
    world.errors["w1"] = f"w1: {error}"


FAULTS = {
    "nodes": slow_nodes,
    "flaky": flaky_node,
    "racks": slow_racks,
    "uplinks": slow_uplinks,
    "islands": islands,
    "line-rate": slow_fabric,
    "ports": bad_ports,
    "slots": narrow_slots,
    "counters": rising_counters,
    "gpus": bad_gpus,
    "log": error_in_a_log,
}
SHAPES = {"uplinks": {"size": 24}, "islands": {"per_switch": 8}, "acceptance": {"size": 8}}


class StoredFleet(PretendFleet):
    """The make-believe fleet on which the archive of that name was made."""

    def __init__(self, name, folder, monkeypatch):
        self.story = name.removesuffix("-waived")
        super().__init__(folder, monkeypatch, **SHAPES.get(self.story, {}))
        if name == "lab":
            self.names = [f"worker-{number}" for number in range(8)]
            self.kinds = dict.fromkeys(self.names, (4, ""))
        self.hardware = self._new_hardware()

    def _new_hardware(self):
        nodes = {name: MadeNode(name) for name in self.names}
        if self.story == "racks":
            for number, node in enumerate(nodes.values()):
                for gpu in node.gpus:
                    node.set(gpu, domain=f"uuid.{number // 4}")
        if self.story == "counters":
            nodes["w12"].count("mlx5_0", link_downed=255)  # full since before the first night
        return nodes

    def spoil(self):
        self.hardware = self._new_hardware()
        FAULTS[self.story](self)

    def bad_night(self):
        self.now += DAY
        self.spoil()
        if self.story == "gpus":  # an nvidia-smi that keeps hanging would be a new fault
            self.hardware["w14"] = MadeNode("w14")
        if self.story == "log":  # a survey's pairs would pass, and close the fault
            return self.night(ON_ALL_NODES, survey=None, days=0)
        return self.night(days=0)

    def repair(self):
        """The same hardware works again. Its counters and its kernel's log stay as they are."""
        for table in self.speed, self.nvlink, self.uplink, self.in_rack, self.errors:
            table.clear()
        spoilt = self.hardware
        self.hardware = self._new_hardware()
        for name, old in spoilt.items():
            self.hardware[name].fields["xids"] = old.fields["xids"]
            for device, part in (old.ports | old.gpus).items():
                self.hardware[name].set(device, counters=part.counters)
