"""What a run produces, and the settings that it was made with."""

import os
from dataclasses import dataclass, field

from .workloads import Workload

OURS = "epigemm"
BARE = "bare GEMM"
"""The library's product without the epilogue: a yardstick, not a rival."""
INT4PACK = "_weight_int4pack_mm"
COMPILE_MODES = {"torch.compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}
COMPILED_ON_THE_SPOT = {"compiled": ["torch.compile"], "all": list(COMPILE_MODES)}
"""For these choices of peers."""
DECODING_ROWS = 64
"""Up to so many rows, memory bounds a product."""
COMPILE_TIME = "compile a new epilogue, median s"
"""The label of a host figure."""


@dataclass(frozen=True)
class Settings:
    device: str
    peers: str
    candidates: str | None
    turns: int
    rest_seconds: float
    host: bool
    processes: int = 1
    """That share the workloads, since torch.compile uses one core."""


@dataclass
class Machine:
    name: str
    versions: str
    copy_bytes_per_second: float = 0
    cores: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))


def fastest(peers: dict[str, float]) -> str | None:
    return min((name for name in peers if name != BARE), key=peers.__getitem__, default=None)


@dataclass
class Result:
    workload: Workload
    kernel: str = ""
    launches: int = 0
    workspace_bytes: int = 0
    compulsory_bytes: int = 0
    microseconds: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    candidates: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """Why a contender has no time."""

    @property
    def best_peer(self) -> str | None:
        return fastest(self.peers)

    def speedup(self, peer: str | None = None) -> float | None:
        """Over the named peer, or the best."""
        time = self.peers.get(peer or self.best_peer or "")
        return time / self.microseconds if time and self.microseconds else None

    @property
    def we_failed(self) -> bool:
        return any(name.startswith(OURS) for name in self.failures)


@dataclass
class HostFigure:
    label: str
    value: float | None
    note: str = ""
    goal: float | None = None


@dataclass
class Race:
    """A row of one of the small benchmarks. Each table is keyed by side."""

    name: str
    microseconds: dict[str, float]
    working_megabytes: dict[str, float] = field(default_factory=dict)
    errors: dict[str, list[float]] = field(default_factory=dict)
    """In norm against f32: the result's, and then each gradient's."""
    bytes_read: int = 0


@dataclass
class Run:
    settings: Settings
    machine: Machine | None = None
    results: list[Result] = field(default_factory=list)
    host: list[HostFigure] = field(default_factory=list)

    def bandwidth_share(self, result: Result) -> float | None:
        if not self.machine or not result.microseconds:
            return None
        return result.compulsory_bytes / (result.microseconds * 1e-6) / self.machine.copy_bytes_per_second
