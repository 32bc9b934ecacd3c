"""The speeds that the project aims for on an H100."""

import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .results import BARE, COMPILE_MODES, INT4PACK, Result, Run
from .workloads import SWIGLU

# Speed over the best peer: the geometric mean, and the worst.
_GROUP_GOALS = {
    "plain": (1.0, 0.93),
    "fused": (1.2, 1.05),
    "staged": (1.0, 1.0),
    "rows": (1.15, 1.05),
    "fp8": (1.0, 0.93),
    "fp8-fast": (1.0, 0.93),
    "int8": (1.8, 1.5),
    "w4a8": (1.8, 1.5),
    "decode": (1.5, 1.0),
    "block-fp8": (1.05, 1.05),
    "unaligned": (1.7, 0.93),
    "f32": (0.9, 0.9),
    "scaling": (0.97, 0.95),
    "layers": (1.04, 0.97),
    "breadth": (1.35, 0.97),
}

# CUTLASS 4.7's int8 x int4 kernel, which uses the same instructions as our sm_80 code, in microseconds. It is not run
# here: these were measured by this method on one H100 80GB HBM3 (128x128x64 tiles, stream-K, untuned).
_CUTLASS_W4A8 = {
    (4096, 4096, 4096): 273.2,
    (2048, 28672, 4096): 925.3,
    (256, 4096, 14336): 84.1,
    (1, 28672, 4096): 71.2,
    (16, 28672, 4096): 70.8,
    (16, 4096, 14336): 73.2,
    (64, 8192, 28672): 149.9,
}


class Score(NamedTuple):
    label: str
    workloads: int
    mean: float
    worst: float
    goal: tuple[float, float] | None

    @property
    def met(self) -> bool:
        return self.goal is not None and self.mean >= self.goal[0] and self.worst >= self.goal[1]


def _against_cutlass(result: Result) -> float | None:
    recorded = _CUTLASS_W4A8.get(result.workload.sizes)
    return recorded / result.microseconds if recorded and result.microseconds else None


def _against_compiled(result: Result) -> float | None:
    return min((speedup for name in COMPILE_MODES if (speedup := result.speedup(name))), default=None)


def _streams_weights(result: Result) -> bool:
    return result.workload.m <= 16 and result.workload.weight_bytes >= 50e6


def teraflops(result: Result) -> float | None:
    return result.workload.operations / result.microseconds / 1e6 if result.microseconds else None


def scores(run: Run) -> Iterator[Score]:
    def score(
        label: str, results: list[Result], figure: Callable[[Result], float | None], goal: tuple[float, float] | None
    ) -> Iterator[Score]:
        if values := [value for result in results if (value := figure(result))]:
            # A goal says nothing of the CPU, or of a set from which a failure has dropped a workload.
            applies = run.settings.device == "cuda" and len(values) == len(results)
            yield Score(label, len(values), statistics.geometric_mean(values), min(values), goal if applies else None)

    def named(*names: str) -> list[Result]:
        return [result for result in run.results if result.workload.name in names]

    groups: dict[str, list[Result]] = {}
    for result in run.results:
        groups.setdefault(result.workload.group, []).append(result)
    for group, results in groups.items():
        yield from score(group, results, Result.speedup, _GROUP_GOALS.get(group))

    light = named("bias-gelu", "bias-gelu-keep-input", "row-scale")
    yield from score("light epilogues / bare GEMM", light, lambda r: r.speedup(BARE), (1 / 1.05, 1 / 1.05))
    dag = named("two-output-dag")
    yield from score("two-output-dag / torch.compile", dag, lambda r: r.speedup("torch.compile"), (1.55, 1.55))
    yield from score("fp8-swiglu", named("fp8-swiglu", "fp8-swiglu-fast"), Result.speedup, (1.15, 1.15))
    large = named("f16-nn-4095x4097x4099", "bf16-nt-4096x50257x768")
    yield from score("large unaligned", large, Result.speedup, (3, 3))
    streaming = [r for r in groups.get("decode", []) if _streams_weights(r)]
    yield from score("decode / copy bandwidth", streaming, run.bandwidth_share, (0.85, 0.85))
    streaming = [r for r in groups.get("w4a16", []) if _streams_weights(r)]
    yield from score("w4a16 / copy bandwidth", streaming, run.bandwidth_share, (0.8, 0.8))
    yield from score(f"w4a16 / {INT4PACK}", groups.get("w4a16", []), lambda r: r.speedup(INT4PACK), None)
    yield from score("w4a16 / bf16 cuBLAS", named("w4a16-4096x4096x4096"), Result.speedup, (0.9, 0.9))
    gated = [r for r in groups.get("grouped", []) if r.workload.epilogue == SWIGLU]
    plain = [r for r in groups.get("grouped", []) if r not in gated]
    yield from score("grouped / _grouped_mm", plain, Result.speedup, (1, 1))
    yield from score("grouped SwiGLU / compiled", gated, _against_compiled, (1.1, 1.1))
    yield from score("sm_80 bf16, TFLOP/s", named("bf16-nt-4096x4096x4096-sm80"), teraflops, (400, 400))
    four_bit = [r for r in groups.get("sm80", []) if r.workload.b == "i4"]
    yield from score("sm_80 W4A8 / recorded CUTLASS", four_bit, _against_cutlass, (1, 1))
