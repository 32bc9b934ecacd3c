"""Which problems and kernels are timed. A timings file names its kinds, so change none: add another."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace

from .. import workloads
from ..breadth import BREADTH_KINDS, draw_case
from ..layers import draw_layer
from ..workloads import Workload

_MODELS = workloads.KINDS | {workload.name: workload for workload in workloads.WORKLOADS}
_BARE = """bf16-nt bf16-nn bf16-tn fp8 w8a8 w4a8 w4a16 w4a16-zero w8a16 block-fp8 block-fp8-rows
    grouped grouped-uneven grouped-swiglu grouped-k grouped-block-fp8 grouped-w4a16
    routed routed-swiglu routed-gathered-swiglu routed-block-fp8 block-fp8-columns mxfp4 nvfp4 nf4"""
_FUSED = "bias-gelu bias-gelu-keep-input swiglu residual-sumsq two-output-dag relu-backward-bias-grad fp8-swiglu"
KINDS = {name: _MODELS[name] for name in f"{_BARE} {_FUSED}".split()} | {
    "fp8-fast": replace(_MODELS["fp8"], options={"fast_accum": True}),
    "tf32": replace(_MODELS["f32-nt"], options={"tf32": True}),
    "residual": replace(_MODELS["bf16-nt"], epilogue="D = accum + res", inputs={"res": "bf16[m,n]"}),
}
_OWN_SHAPES = [
    "rotary",
    "long-residual",
    "layer-norm",
    "wide-rms-norm",
    "deep-k",
    "odd-pitch",
    "logits-logsumexp",
    "decode-swiglu",
]
KINDS |= {name: BREADTH_KINDS[name] for name in _OWN_SHAPES}
_LAYERS = ["bf16-nt", "bf16-nt", "bf16-nn", "bf16-nn", "bf16-tn"]
ROUND = [*KINDS, *_LAYERS * 3, "fp8", "w4a8", "w4a16", "w4a16", "w4a16", "block-fp8"]  # the common ones more often

FEW_ROWS, _MOST_ROWS = 256, 16384
_FEW_ROWS_SHARE, _RAGGED_SHARE, _BATCHED_SHARE, _LAYER_SHARE = 0.4, 0.2, 0.1, 0.8
_MOST_OPERATIONS = 4e11  # about half a millisecond in 16 bits
_LEAST_WEIGHTS, _MOST_WEIGHTS = 1 << 19, 1 << 28

_BEST_KERNELS = 4
_DRAWN_KERNELS = ((6, 1.25), (2, 2.0))  # so many more, from those estimated within this factor of the best


def workload_of(kind: str, shape: str) -> Workload:
    """The shape is MxNxK, or BxMxNxK for batches or groups."""
    return KINDS[kind].resized(shape, f"{kind}-{shape}", kind)


def shape_of(workload: Workload) -> str:
    count = workload.groups or workload.batch
    return "x".join(map(str, (count, *workload.sizes) if count else workload.sizes))


def _size(rng: random.Random, least: int, most: int, unit: int = 1) -> int:
    return max(round(math.exp(rng.uniform(math.log(least), math.log(most))) / unit), 1) * unit


def _draw_shape(rng: random.Random, kind: Workload, few_rows: bool) -> list[int]:
    ragged = rng.random() < _RAGGED_SHARE and not kind.block
    n, k = _size(rng, 512, 32768, 32 if ragged else 256), _size(rng, 256, 16384, 32 if ragged else 256)
    m = _size(rng, 1, FEW_ROWS) if few_rows else _size(rng, FEW_ROWS, _MOST_ROWS, rng.choice([8, 256]))
    if kind.groups:
        groups = rng.choice([4, 8, 16, 32, 64, 128])
        return [groups, m, n, k] if kind.split == "k" else [groups, groups * m, n, k]
    if kind.epilogue == "D = accum" and not kind.block and not few_rows and rng.random() < _BATCHED_SHARE:
        return [_size(rng, 2, 32), m, n, k]
    return [m, n, k]


def _draw_workload(rng: random.Random, kind: str) -> Workload:
    if kind in _OWN_SHAPES:
        return workload_of(kind, shape_of(draw_case(rng, kind)))
    if kind in _LAYERS and rng.random() < _LAYER_SHARE:
        return workload_of(kind, shape_of(draw_layer(rng, KINDS[kind].layout)))
    is_weight_gradient = KINDS[kind].layout == "tn"
    few_rows = rng.random() < _FEW_ROWS_SHARE and not is_weight_gradient
    while True:
        workload = workload_of(kind, "x".join(map(str, _draw_shape(rng, KINDS[kind], few_rows))))
        matrices = workload.groups or workload.batch or 1
        largest = matrices * workload.n * (workload.m if workload.split == "k" else workload.k)
        if workload.operations <= _MOST_OPERATIONS and _LEAST_WEIGHTS <= largest <= _MOST_WEIGHTS:
            return workload


def draw_workloads(seed: int) -> Iterator[Workload]:
    """Without end, in rounds of all the kinds, so that any beginning is a fair sample."""
    rng = random.Random(seed)
    while True:
        for kind in rng.sample(ROUND, len(ROUND)):
            yield _draw_workload(rng, kind)


def draw_kernels(workload: Workload, estimates: dict[str, float]) -> list[str]:
    """The likely winners, and others that show whether the model underrates them."""
    rng = random.Random(workload.name)
    ranked = sorted(estimates, key=estimates.__getitem__)
    drawn = ranked[:_BEST_KERNELS]
    for count, factor in _DRAWN_KERNELS:
        left = [name for name in ranked if name not in drawn]
        near = [name for name in left if estimates[name] <= factor * estimates[ranked[0]]]
        drawn += rng.sample(near, count) if len(near) > count else left[:count]
    return drawn
