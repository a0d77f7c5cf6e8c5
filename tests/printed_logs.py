"""Invented runs, printed as each version of nccl-tests prints them, with their true values."""

import json
import random
from dataclasses import dataclass

from nightring.analysis.logs.tables import Measurement

LAYOUTS = (
    *("1.0", "2.0", "2.0-bare", "2.0-root", "2.0-blank", "2.13", "2.13-blank", "2.17"),
    *("timestamps", "per-iteration", "cputime", "rccl-in-place", "rccl-algorithms"),
)
BOTH = ("out-of-place", "in-place")


@dataclass
class Run:
    writes: list[str]  # what each printf wrote; other output can land between any two
    measurements: list[Measurement]
    hosts: tuple[str, ...]
    average: float

    @property
    def text(self):
        return "".join(self.writes)


def run(layout="2.17", seed=0, program="all_reduce", hosts=("gpu-1", "7f3a2b"), wrong=(0,)):
    rng = random.Random(seed)
    old = layout.startswith(("1.0", "2.0"))
    narrow = old or layout.startswith(("2.13", "rccl"))
    placements = BOTH[1:] if layout == "rccl-in-place" else BOTH
    writes = _banner(layout, program, hosts) + _header(layout, placements, old, narrow)
    redop = f"  {'' if 'blank' in layout else 'sum':>6}"
    root = f"  {rng.choice([-1, 0, 12]):6}"
    lead = {"2.0-bare": "", "2.0-root": root}.get(layout, redop if old else redop + root)
    peak = rng.choice([0.05, 12, 480, 2e5])
    dtype = rng.choice(["float", "bfloat16", "int8", "f8e4m3", "double"])
    measurements, rates = [], []
    for size in [0, *sorted(rng.sample([8 * 4**n for n in range(16)], 4))]:
        writes.append(f"{size:12}  {size // 8:12}  {dtype:>8}{lead}")
        for placement in placements:
            time = rng.uniform(2, 40) + size / peak / 1e3
            rates.append(size / time / 1e3 * 1.5)
            figures = _figures(layout, narrow, time, rates[-1])
            count = rng.choice(wrong)
            check = "2e-07" if old else "N/A" if count is None else f"{count:g}"
            writes.append("".join(figures) + f"  {check:>{5 if narrow else 6}}")
            if layout == "per-iteration":
                writes.append("".join(f"  {x:7.2f}" for x in (time * 0.9, time, time, 2.5)))
            time, algbw, busbw = map(float, figures)
            time = round(time * 1000, 6) if layout == "1.0" else time
            time, cputime = (None, time) if layout == "cputime" else (time, None)
            count = None if old or count is None else round(float(check))
            measurements.append(
                Measurement(size, dtype, placement, time, algbw, busbw, count, cputime_us=cputime)
            )
        ends = {"timestamps": "  2026-03-14 02:10:03", "rccl-algorithms": "    RING   LL128   32"}
        writes.append(ends.get(layout, "") + "\n")
    average = f"{sum(rates) / len(rates):g}"
    failed = sum(bool(m.wrong) for m in measurements)
    mark = "" if layout == "1.0" else "#"
    writes.append(f"{mark} Out of bounds values : {failed} {'FAILED' if failed else 'OK'}\n")
    writes.append(f"{mark} Avg bus bandwidth    : {average} \n")
    return Run(writes, measurements, hosts, float(average))


def _banner(layout, program, hosts):
    lines = ["# nThread 1 nGpus 1 minBytes 8 maxBytes 8589934592 step: 4(factor) iters: 20", "#"]
    if layout.startswith("rccl"):
        lines.append("rccl-tests: Version develop:0000000")
    elif not layout.startswith(("1.0", "2.0", "2.13")):
        lines[:0] = [
            "# nccl-tests version 2.19.6 nccl-headers=22703 nccl-library=22807",
            f"# Collective test starting: {program}_perf",
        ]
    lines.append("# Using devices")
    for rank in range(2 * len(hosts)):
        pid = "" if layout == "1.0" else f"Group  0 Pid {5100 + rank:6} "
        device = f"device {rank % 2:2} [0000:1b:00] Example GPU 80GB"
        lines.append(f"#  Rank {rank:2} {pid}on {hosts[rank // 2]:>10} {device}")
    return [f"{line}\n" for line in lines]


def _header(layout, placements, old, narrow):
    lead = {
        "1.0": "bytes             N    type      op",
        "2.0-bare": "size         count    type",
        "2.0-root": "size         count    type    root",
    }.get(layout, "size         count      type   redop" + ("" if old else "    root"))
    check = (
        "   res" if layout == "1.0" else "  error" if old else " #wrong" if narrow else "  #wrong"
    )
    group = f"  {'cputime' if layout == 'cputime' else 'time':>7}   algbw   busbw{check}"
    if layout == "per-iteration":
        group += "    i_min    i_max    i_p99    i_cv%"
    end = {"timestamps": "   timestamp", "rccl-algorithms": "     algo     proto   nchannels"}
    lines = [
        "#" + "".join(f"{placement:>40}" for placement in placements),
        f"#       {lead}{group * len(placements)}{end.get(layout, '')}",
    ]
    if layout != "1.0":
        lines.append("#        (B)    (elements)" + "     (us)  (GB/s)  (GB/s)" * len(placements))
    return [f"{line}\n" for line in lines]


def _figures(layout, narrow, time, busbw):
    if layout == "1.0":
        return f"  {time / 1000:7.3f}", f"  {busbw / 1.5:5.2f}", f"  {busbw:5.2f}"
    if narrow:
        decimals = 0 if time >= 10000 else 1 if time >= 100 else 2
        return f"  {time:7.{decimals}f}", f"  {busbw / 1.5:6.2f}", f"  {busbw:6.2f}"
    time = 6.5 if layout == "cputime" else time
    return _fitted(time, 7), _fitted(busbw / 1.5, 6), _fitted(busbw, 6)


def _fitted(value, width):
    forms = (f"{value:{width}.{form}}" for form in ("2f", "1f", "0f", "1e", "0e"))
    return "  " + next(form for form in forms if len(form) <= width)


def report(measurements, time="time", bandwidth="bandwidth", indent=None):
    """What `-J` writes for two processes of four GPUs."""
    results = [
        {"size": pair[0].size_bytes, "count": 1, "type": pair[0].dtype, "root": "    -1"}
        | {
            m.placement.replace("-", "_"): {
                time: m.time_us or m.cputime_us,
                "alg_bw": m.algbw,
                "bus_bw": m.busbw,
                "nwrong": m.wrong,
            }
            for m in pair
        }
        for pair in zip(measurements[::2], measurements[1::2], strict=True)
    ]
    devices = [{"rank": 4 * n, "hostname": f"gpu-{n}", "device_info": "Example"} for n in (0, 1)]
    average = sum(m.busbw for m in measurements) / len(measurements)
    whole = {
        "version": 1,
        "start_time": "2026-03-14 02:10:03",
        "args": ["/opt/reduce/all_gather_perf", "-b", "8"],
        "env": ["HF_TOKEN=hunter2hunter2", 'TRAP="results":[{"size":1}] 8 2 float sum -1'],
        "nccl_version": 22807,
        "config": {"nthreads": 1, "ngpus": 4, "devices": devices},
        "results": results,
        "out_of_bounds": {"count": sum(bool(m.wrong) for m in measurements), "okay": "true"},
        f"average_bus_{bandwidth}": {bandwidth: average, "okay": "unchecked"},
        "errors": [""],
        "end_time": "2026-03-14 02:10:21",
    }
    return json.dumps(whole, indent=indent)
