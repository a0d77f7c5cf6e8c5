"""Floors that vendors publish for their own machines. Each holds for one test alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean

from nightring import units
from nightring.analysis.figures.curves import Curve

_AZURE = "Azure/azurehpc-health-checks, conf/nd96*.conf"
_GOOGLE = "GoogleCloudPlatform/cluster-health-scanner, nccl_healthcheck"
_SOPERATOR = "nebius/soperator 1.14.2 to 1.15.1, helm/slurm-cluster/values.yaml"


@dataclass(frozen=True)
class Preset:
    floor: float  # for the mean bus bandwidth over `sizes`
    source: str
    collective: str
    nodes: int
    ranks: int | None
    sizes: tuple[int, ...]
    gpu: tuple[str, ...] = ()  # words in the model's name

    @property
    def test(self) -> str:
        ranks = f", {self.ranks} ranks" if self.ranks else ""
        gpu = f" of {' '.join(self.gpu)}" if self.gpu else ""
        sizes = ", ".join(map(units.format_size, self.sizes))
        nodes = units.count(self.nodes, "node")
        return f"nccl-tests' {self.collective} on {nodes}{gpu}{ranks}, at {sizes}"

    def measure(self, curve: Curve) -> float | None:
        """The figure that the floor is for, if the curve is of that very test."""
        words = (curve.device or "").upper().replace("-", " ").split()
        alike = (curve.tool, curve.collective, curve.nodes) == ("nccl", self.collective, self.nodes)
        if not (alike and set(self.gpu) <= set(words) and self.ranks in (None, curve.ranks)):
            return None
        found = [curve.index(size) for size in self.sizes]
        if None in found or curve.ranks == 1 or curve.device == "cpu":
            return None
        return mean(curve.busbw[i] or 0.0 for i in found if i is not None)


def _azure(floor: float, gibibytes: int, *gpu: str) -> Preset:
    return Preset(floor, _AZURE, "all_reduce", 1, 8, (gibibytes * 2**30,), gpu)


def _google(floor: float, gpu: str, ranks: int = 16) -> Preset:
    return Preset(floor, _GOOGLE, "all_gather", 2, ranks, (2**31, 2**32, 2**33), (gpu,))


PRESETS = {
    "azure-a100-40gb": _azure(228, 8, "A100", "40GB"),
    "azure-a100-80gb": _azure(228, 16, "A100", "80GB"),
    "azure-h100": _azure(460, 16, "H100"),
    "azure-h200": _azure(431, 16, "H200"),
    "gcp-a3": _google(60, "H100"),
    "gcp-a3plus": _google(150, "H100"),
    "gcp-a3ultra": _google(250, "H200"),
    "gcp-a4": _google(250, "B200"),
    "gcp-a4x": _google(160, "GB200", ranks=8),
    "soperator-1.15": Preset(
        400, _SOPERATOR, "all_reduce", 1, None, tuple(2**n for n in range(29, 34))
    ),
}


@dataclass(frozen=True)
class Floor:
    """A preset as applied to one task."""

    busbw: float | None  # None: the task is not the test that the preset was made for
    met: bool  # true too where it does not apply
    sentence: str
    floor: float | None = None  # where it applies


def check(name: str, curves: Sequence[Curve]) -> Floor:
    if (preset := PRESETS.get(name)) is None:
        return Floor(None, True, f"preset {name} was not applied: this nightring does not have it")
    for curve in curves:
        if (busbw := preset.measure(curve)) is not None:
            met = busbw >= preset.floor
            sentence = (
                f"{units.format_figure(busbw)} GB/s {'meets' if met else 'is under'} the "
                f"{preset.floor:g} GB/s of preset {name} ({preset.source})"
            )
            return Floor(busbw, met, sentence, preset.floor)
    return Floor(None, True, f"preset {name} was not applied: it is only for {preset.test}")
