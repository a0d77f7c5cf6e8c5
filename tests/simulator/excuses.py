"""The kinds of story that are not judged yet, and the rules that each is excused from.

Each is defined by the world's truth alone. An excuse holds only for the step in which it is true,
and only for breaches that are about speed, or about a comparison with peers. To judge a kind of
story, delete its row.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from simulator.rules import NOT_BLAMED, SEEN


def _speed_defects(turn):
    """Return the defects that were in the way of this step's tests."""
    return {defect for test in turn.witness.tests() for defect in test.touched_by}


def several_speed_faults(turn):
    return len({(d.machine, d.slot, d.switch) for d in _speed_defects(turn)}) > 1


def half_or_all_slow(turn):
    defects = _speed_defects(turn)
    if any(defect.kind.name == "slow-fabric" for defect in defects):
        return True
    tested = {machine for test in turn.witness.tests() for machine in test.machines}
    slow = {defect.machine for defect in defects if defect.machine}
    return bool(slow) and 2 * len(slow) >= len(tested)


def half_or_all_read_alike(turn):
    for job in turn.witness.hunts():
        alike = Counter()
        for defect in turn.world.active():
            if defect.kind.needs_peers and defect.machine in job.machines:
                alike[defect.kind.reported_as, defect.slot] += 1
        if any(number > 1 and 2 * number >= len(job.machines) for number in alike.values()):
            return True
    return False


def switch_through_small_batches(turn):
    for defect in _speed_defects(turn):
        for job in turn.witness.hunts() if defect.switch else ():
            under = sum(machine.switch is defect.switch for machine in job.machines)
            if 0 < min(under, len(job.machines) - under) < 3:
                return True
    return False


def old_suspects_in_small_batches(turn):
    """The odds against a node outlast its repair, and a batch may be too small to clear them."""
    world = turn.world
    was_slow = any(defect.slows and defect.machine for defect in world.defects)
    return bool(world.batch) and was_slow and not world.active()


@dataclass(frozen=True)
class Excuse:
    name: str
    holds: Callable
    rules: tuple
    covers_peers: bool = False

    def covers(self, breach):
        if breach.rule not in self.rules:
            return False
        return breach.is_about_speed or (breach.is_about_peers and self.covers_peers)


NOT_JUDGED_YET = (
    Excuse("several speed faults at once", several_speed_faults, (SEEN, NOT_BLAMED)),
    Excuse("half or all of the nodes slow", half_or_all_slow, (SEEN, NOT_BLAMED)),
    Excuse(
        "a rail or a GPU bad on half or all of the nodes",
        half_or_all_read_alike,
        (SEEN, NOT_BLAMED),
        covers_peers=True,
    ),
    Excuse("a switch seen through small batches", switch_through_small_batches, (SEEN, NOT_BLAMED)),
    Excuse("old suspects in small batches", old_suspects_in_small_batches, (NOT_BLAMED,)),
)
