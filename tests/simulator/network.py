"""How fast a test runs on some machines, given what is broken."""

NIC_GBPS, NVLINK_GBPS = 47.5, 480.0  # in GB/s
LATENCY_S = 100e-6  # so small messages hide a slow link


def cards_allowed(world, rule):
    """Return the cards that a value of NCCL_IB_HCA lets a test use."""
    if not rule:
        return list(world.cards)
    named = {word.partition(":")[0] for word in rule.lstrip("^=").split(",")}
    if rule.startswith("^"):
        return [card for card in world.cards if card not in named]
    return [card for card in world.cards if card in named]


def defects_in_the_way(world, machines, cards):
    """Return the defects that slow a test on these machines and cards."""
    switches = {machine.switch for machine in machines}
    found = []
    for defect in world.active():
        if not defect.slows:
            continue
        if defect.machine and defect.machine not in machines:
            continue
        if defect.switch and (defect.switch not in switches or len(switches) == 1):
            continue
        if defect.kind.part == "nic" and defect.slot not in cards:
            continue
        if defect.kind.name == "flaky-node" and defect.machine.tests % 2:
            continue
        if len(machines) == 1 and defect.kind.name not in ("slow-nvlink", "gpu-lost"):
            continue
        found.append(defect)
    return found


def bandwidth(machines, cards, defects, size):
    """Return the bus bandwidth in GB/s. It is 0 if the test cannot finish."""
    down = {defect.slot for defect in defects if defect.kind.name == "port-down"}
    inside, outside = 1.0, 1.0
    for defect in defects:
        if defect.kind.name in ("slow-nvlink", "gpu-lost"):
            inside = min(inside, defect.share)
        elif defect.slot not in down:
            outside = min(outside, defect.share)
    rate = NVLINK_GBPS * inside
    if len(machines) > 1:
        rate = min(rate, NIC_GBPS * (len(cards) - len(down)) * outside)
    if not rate:
        return 0.0
    return size / (LATENCY_S + size / rate / 1e9) / 1e9
