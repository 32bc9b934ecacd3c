"""What is measured of a workload. Each table of figures is keyed by side."""

from dataclasses import dataclass, field

from .workloads import Workload


@dataclass
class Result:
    workload: Workload
    machine: str = ""
    turns: int = 0
    microseconds: dict[str, float] = field(default_factory=dict)
    output_error: dict[str, float] = field(default_factory=dict)
    gradient_error: dict[str, float] = field(default_factory=dict)
    peak_megabytes: dict[str, float] = field(default_factory=dict)
    """What a step allocates beyond the weights and inputs."""
    compile_seconds: dict[str, float] = field(default_factory=dict)
    kernels: dict[str, list[tuple[float, str]]] = field(default_factory=dict)
    """Microseconds and name, in launch order."""
    decisions: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
