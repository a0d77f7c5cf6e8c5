"""What a vendor needs to know of one node's fault, from the stored runs."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nightring import hostlist
from nightring.analysis.fleet import Fleet
from nightring.analysis.health.layout import gpu_places, nearness
from nightring.analysis.locate.report import HuntReport, RailResult
from nightring.analysis.locate.trials import median_busbw
from nightring.analysis.node_facts import Ticket
from nightring.containers import runtime
from nightring.driver import variants
from nightring.driver.launch import srun_line
from nightring.errors import UserError
from nightring.hardware import Gpu, NodeSnapshot, Port
from nightring.model import Fault, PartResult, Task, Trial
from nightring.runs import snapshots
from nightring.runs.store import RunStore
from nightring.schedulers import options
from nightring.units import format_figure

Opened = tuple[RunStore, dict[str, HuntReport]]  # a run, and its hunts by task


def ticket(runs: Path, open_run: Callable[[str], Opened], fleet: Fleet, fault: Fault) -> Ticket:
    found, rail, leaf = Ticket(fault), None, None
    for row in fault.failed:
        found.figures += row.blame.figures if row.blame else ()
        night = next((n for n in reversed(fleet.nights) if n.at == row.at), None)
        with suppress(UserError):  # the fleet's loading has told what is damaged
            evidence = _Evidence(*open_run(night.run if night else fault.last_run), row)
            found.rails = found.rails or [r for r in evidence.report.rails if r.part == row.part]
            found.figures += evidence.figures()
            found.commands += filter(None, [evidence.command()])
            rail, leaf = rail or evidence.rail, leaf or evidence.leaf
    found.identity = _identity(runs, fleet, fault, rail) | {"leaf": leaf}
    return found


class _Evidence:
    """One failed test of a fault, in the run that last showed it."""

    def __init__(self, store: RunStore, hunts: dict[str, HuntReport], row: PartResult) -> None:
        self.store, self.row, self.node = store, row, row.part.name
        self.cluster = store.run.info.cluster
        self.task = next((task for task in store.run.info.tasks if task.name == row.task), None)
        self.report = hunts.get(row.task) or HuntReport({})

    @property
    def leaf(self) -> str | None:
        switches = self.cluster.switches if self.cluster else {}
        return next((name for name, nodes in switches.items() if self.node in nodes), None)

    @property
    def rail(self) -> RailResult | None:
        slow = (r for r in self.report.rails if r.part == self.row.part and r.result == "slow")
        named = (r for r in slow if self.row.device in (r.rail.device, f"gpu{r.rail.gpu}"))
        return next(named, None) if self.row.test == "pairs" else None

    def _tests(self) -> tuple[list[Trial], float | None, str]:
        """Its low ones, what its peers gave in them, and where that was."""
        report, racks = self.report, self.report.racks
        if self.row.test == "pairs":
            tests, usual, where = report.pairs, report.level, "in pairs"
        elif self.row.test == "alone":
            tests, usual, where = report.singles, report.level_alone, "alone"
        elif self.row.test == "rack" and racks:
            tests, usual, where = list(racks.tests), racks.level, "in its rack"
        else:
            return [], None, ""
        return [test for test in tests if test.low and self.node in test.nodes], usual, where

    def figures(self) -> Iterator[str]:
        series = [self._tests()]
        if rail := self.rail:
            series.append((list(rail.tests), rail.usual, "on that rail by itself"))
        for tests, usual, where in series:
            if tests and usual:
                figure = median_busbw(tests)
                own = f"{format_figure(figure)} GB/s" if figure else "no result"
                yield f"{own} {where}; its peers {format_figure(usual)} GB/s ({self.report.probe})"

    def command(self) -> str | None:
        blame, task, rail = self.row.blame, self.task, self.rail
        if not (
            self.cluster and self.cluster.backend == "slurm" and task and task.launch and blame
        ):
            return None
        if blame.command:
            return shlex.join(["srun", *self._place(task, [self.node]), *blame.command])
        if task.tool != "nccl" or not (tests := self._tests()[0]):
            return None
        if rail:
            task, tests = variants.on_rail(task, rail.rail), list(rail.tests)
        elif self.row.test == "rack":
            task = variants.in_rack(task)
        sound = (t for t in tests if set(t.nodes).intersection(self.report.nodes) == {self.node})
        return self._probe(task, next(sound, tests[0]).nodes)

    def _place(self, task: Task, nodes: Sequence[str]) -> list[str]:
        assert self.cluster
        has_gres = any(node.gpus for node in self.cluster.nodes)
        site = options.for_site(self.store.site, self.cluster)
        where = {key: site[key] for key in ("partition", "account", "qos")}
        where["nodelist"] = hostlist.compress(nodes)
        return options.as_words(where | {"gpus-per-node": has_gres and task.gpus_per_node})

    def _probe(self, task: Task, nodes: tuple[str, ...]) -> str:
        """Secret variables are left out."""
        assert task.launch
        launch, env = task.launch, task.launch.env
        if launch.container:
            env = runtime.environment(launch.container, {}, env, gpus=True)
        srun, *rest = srun_line(launch, len(nodes))
        words = [srun, *self._place(task, nodes), "--exclusive", "--mem=0", *rest]
        return shlex.join(["env", *(f"{name}={value}" for name, value in env.items()), *words])


def _identity(
    runs: Path, fleet: Fleet, fault: Fault, rail: RailResult | None
) -> dict[str, str | None]:
    """As of the night that last showed the fault, or of the last before its device went missing."""
    node, device = fault.part.name, fault.device
    if fault.blame.is_missing:
        nights = [night for night in fleet.nights if night.at < fault.since]
    else:
        nights = [night for night in fleet.nights if night.at <= fault.last_at]
    readings = snapshots.latest(runs, nights, [node]).get(node)
    snapshot = readings.latest if readings else NodeSnapshot(0.0)
    gpus = snapshot.gpus or ()
    if port := next((port for port in snapshot.ports or () if port.card == device), None):
        return _of_port(port, snapshot, rail)
    if gpu := next((gpu for gpu in gpus if gpu.device == device), None):
        return {"device": device, "pci_address": gpu.pcie.address, **_of_gpu(gpu)}
    identity: dict[str, str | None] = {"device": device} if device else {}
    identity["gpu_serial"] = ", ".join(gpu.serial for gpu in gpus if gpu.serial) or None
    if gpus and gpus[0].place:
        identity["place"] = gpus[0].place
    return identity


def _of_port(port: Port, snapshot: NodeSnapshot, rail: RailResult | None) -> dict[str, str | None]:
    gpu = _gpu_served(port, snapshot, rail)
    return {
        "device": port.card,
        "pci_address": port.pcie.address,
        "guid": port.guid,
        "board": port.board,
        "firmware": port.firmware,
        **(_of_gpu(gpu) if gpu else {"gpu_serial": None}),
    }


def _gpu_served(port: Port, snapshot: NodeSnapshot, rail: RailResult | None) -> Gpu | None:
    """The one in the test of its rail, or else its nearest, if the PCI tree shows which that is."""
    places = gpu_places(snapshot)
    scores = [nearness(port.pcie, place) for place in places]
    if rail and rail.rail.gpu < len(places):
        place = places[rail.rail.gpu]
    elif len(set(scores)) > 1:
        place = places[scores.index(max(scores))]
    else:
        return None
    return next((gpu for gpu in snapshot.gpus or () if gpu.pcie == place), None)


def _of_gpu(gpu: Gpu) -> dict[str, str | None]:
    name = ", ".join(filter(None, [gpu.device, gpu.name, gpu.uuid]))
    return {"gpu": name, "gpu_serial": gpu.serial} | ({"place": gpu.place} if gpu.place else {})
