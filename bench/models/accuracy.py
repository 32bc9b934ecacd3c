"""How far each side is from the model in f32."""

import math

from torch import Tensor

from .results import Result
from .steps import OUTPUT
from .workloads import OURS

_MOST_ERROR_OVER_PEERS = 2.0
_ONE_ROUNDING = 2**-9


def compare(results: dict[str, dict[str, Tensor]], exact: dict[str, Tensor], result: Result) -> None:
    sizes = {name: float(wanted.norm()) for name, wanted in exact.items()}
    distances = {
        side: {name: float((got[name] - wanted).norm()) for name, wanted in exact.items()}
        for side, got in results.items()
    }
    gradients = [name for name in exact if name != OUTPUT]
    for side, distance in distances.items():
        result.output_error[side] = distance[OUTPUT] / sizes[OUTPUT]
        if gradients:
            whole = math.hypot(*(sizes[name] for name in gradients))
            result.gradient_error[side] = math.hypot(*(distance[name] for name in gradients)) / whole
    # One by one, because a wrong gradient of a gain would vanish among those of the matrices.
    for name, ours in distances[OURS].items():
        peers = max(distance[name] for side, distance in distances.items() if side != OURS)
        if not ours <= _MOST_ERROR_OVER_PEERS * peers + _ONE_ROUNDING * sizes[name]:
            result.failures.append(f"{name}, of norm {sizes[name]:.3g}, is off by {ours:.3g}; the peers by {peers:.3g}")
