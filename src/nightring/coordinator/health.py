"""Judging an attempt's snapshots, against the earlier nights' too."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nightring.analysis import parts
from nightring.analysis.health.judge import health_of
from nightring.analysis.health.layout import Layout
from nightring.analysis.health.setting import Setting
from nightring.analysis.locate.report import NO_SWITCH, by_switch
from nightring.analysis.trends.nights import FleetNight
from nightring.analysis.trends.series import History
from nightring.errors import UserError
from nightring.hardware import Readings
from nightring.model import Attempt, Health, Part, Task
from nightring.runs import snapshots
from nightring.runs.store import RunStore
from nightring.units import DAY

_OLDEST_S = 30 * DAY  # counts that are older than this are no baseline


def with_health(store: RunStore, history: History, task: Task, attempt: Attempt) -> Attempt:
    info = store.run.info
    try:
        tonight = snapshots.load(store.path(task, attempt.number), attempt.hosts)
    except UserError:
        return replace(attempt, health=Health(unseen={"everything": attempt.hosts}))
    if tonight is None or not (info.cluster and attempt.hosts):
        return attempt
    nights = [night for night in history.nights if night.at >= info.started_at - _OLDEST_S]
    earlier = snapshots.latest(store.folder.parent, nights, tonight)
    fabric = parts.fabric(info, task, attempt.hosts[0])
    drained = {node.name for node in info.cluster.nodes if not node.in_service}
    setting = Setting(
        task.name,
        {
            fabric if switch == NO_SWITCH else Part("switch", switch): nodes
            for switch, nodes in by_switch(attempt.hosts, info.cluster.switches).items()
        },
        gpus=task.gpus_per_node,
        rule=attempt.facts.get("NCCL_IB_HCA", ""),
        seconds=(attempt.ended_at or 0) - (attempt.started_at or 0),
        sees_all_gpus=not info.allocation,
        earlier=earlier,
        serviced=drained | _were_out_of_service(nights, earlier),
        rechecked=drained if info.kind == "hunt" else (),
        standing=history.fleet().faults,
    )
    readings = list(tonight.values())
    cards = Layout(readings, setting.gpus, setting.rule).facts
    return replace(attempt, health=health_of(readings, setting), facts=cards | attempt.facts)


def _were_out_of_service(nights: Sequence[FleetNight], earlier: Mapping[str, Readings]) -> set[str]:
    """On some night since their latest snapshots."""
    return {
        node
        for night in nights
        for node in night.out_of_service
        if node in earlier and night.at > earlier[node].latest.at
    }
