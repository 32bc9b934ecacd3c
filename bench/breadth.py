"""The group `breadth`: many kinds of epilogue and shape, at sizes that the seed draws."""

import random
from collections.abc import Callable
from dataclasses import replace

from .drawing import MOST_OPERATIONS, draw_size, in_rounds
from .workloads import KINDS, LAYER_NORM, RMS_NORM, SWIGLU, WORKLOADS, Workload

_MOST_ELEMENTS = 1 << 27  # of the product, which the reference holds in float64

_Shape = Callable[[random.Random], tuple[int, ...]]


def _tokens(rng: random.Random, least: int = 1024) -> int:
    return draw_size(rng, least, 16384, rng.choice([1, 64, 512]))


def _linear(rng: random.Random) -> tuple[int, ...]:
    return _tokens(rng), draw_size(rng, 1024, 8192, 256), draw_size(rng, 512, 4096, 128)


def _long_k(rng: random.Random) -> tuple[int, ...]:
    return _tokens(rng), draw_size(rng, 2048, 5120, 512), draw_size(rng, 4096, 14336, 512)


def _rows_of(*widths: int) -> _Shape:
    def shape(rng: random.Random) -> tuple[int, ...]:
        width = rng.choice(widths)
        return _tokens(rng, 4096), width, width * rng.choice([1, 1, 2] if width <= 2048 else [1])

    return shape


def _scores(rng: random.Random) -> tuple[int, ...]:
    length = rng.choice([128, 256, 384, 512, 1024])
    return draw_size(rng, 1 << 23, 1 << 25) // length**2, length, length, rng.choice([64, 128])


def _batches(rng: random.Random) -> tuple[int, ...]:
    return draw_size(rng, 8, 128), draw_size(rng, 128, 1024, 64), draw_size(rng, 128, 1024, 64), rng.choice([128, 512])


def _tiny_batches(rng: random.Random) -> tuple[int, ...]:
    return draw_size(rng, 8192, 65535), *(rng.choice([16, 16, 32]) for _ in range(3))


def _deep_k(rng: random.Random) -> tuple[int, ...]:
    return draw_size(rng, 32, 256, 32), draw_size(rng, 32, 256, 32), draw_size(rng, 1 << 16, 1 << 18, 1024)


def _decoding(rng: random.Random) -> tuple[int, ...]:
    return draw_size(rng, 1, 64), draw_size(rng, 2048, 28672, 256), draw_size(rng, 2048, 8192, 256)


def _vocabulary(least_rows: int, most_rows: int) -> _Shape:
    def shape(rng: random.Random) -> tuple[int, ...]:
        words = rng.choice([32000, 50304, 128256, 151936])
        return draw_size(rng, least_rows, most_rows), words, rng.choice([1024, 2048, 4096])

    return shape


def _odd_pitch(rng: random.Random) -> tuple[int, ...]:
    """Lines of 16-bit elements start on multiples of 16 bytes, but not of 32."""
    return tuple(draw_size(rng, 1500, 5000, 16) + 8 for _ in range(3))


def _kind(epilogue: str, base: str = "bf16-nt", /, **inputs: str) -> Workload:
    return replace(KINDS[base], epilogue=epilogue, inputs=inputs)


_NAMED = {workload.name: workload for workload in WORKLOADS}
_FULL, _COLUMNS, _ROWS = "bf16[m,n]", "bf16[n]", "f32[m,1]"
_NARROW, _MEDIUM, _WIDE = _rows_of(256, 384, 512, 768), _rows_of(1024, 1280, 1536, 2048), _rows_of(2560, 3072, 4096)
_LAYER_NORM = _kind(LAYER_NORM, res=_FULL, weight=_COLUMNS, bias=_COLUMNS)
_RMS_NORM = _kind(f"H = accum; {RMS_NORM}", weight=_COLUMNS)
_RESIDUAL_RMS_NORM = _kind(f"H = accum + res; {RMS_NORM}; return D, H", res=_FULL, weight=_COLUMNS)
_RESIDUAL = _kind("D = accum + res", res=_FULL)
_RMS_NORM_BACKWARD = (
    "X = x * scale; G = accum * weight; D = scale * (G - X * mean(G * X, dim=-1, keepdim=True)); "
    "W = sum(accum * X, dim=-2); return D, W"
)
_SWIGLU_BACKWARD = "S = sigmoid(gate); D = accum * up * S * (1 + gate * (1 - S)); F = accum * gate * S; return D, F"
_ROTARY = (
    "low, high = chunk(unflatten(accum, -1, (-1, 64)), 2); "
    "D = concat([low * cos - high * sin, high * cos + low * sin], -1)"
)

_KINDS: dict[str, tuple[Workload, _Shape]] = {
    "bias-relu": (_kind("D = relu(accum + bias)", bias=_COLUMNS), _linear),
    "bias-gelu": (_NAMED["bias-gelu"], _linear),
    "bias-gelu-keep-input": (_NAMED["bias-gelu-keep-input"], _linear),
    "swiglu": (_kind(SWIGLU), _linear),
    "rotary": (_kind(_ROTARY, cos="bf16[m,1,32]", sin="bf16[m,1,32]"), _linear),
    "layer-scale": (_kind("D = res + (accum + bias) * gain", res=_FULL, bias=_COLUMNS, gain=_COLUMNS), _linear),
    "two-output-dag": (_NAMED["two-output-dag"], _linear),
    "relu-backward-bias-grad": (_NAMED["relu-backward-bias-grad"], _linear),
    "swiglu-backward": (_kind(_SWIGLU_BACKWARD, "bf16-nn", gate=_FULL, up=_FULL), _linear),
    "column-statistics": (_kind("D = accum; S = sum(D, dim=-2); V = sum(D * D, dim=-2); return D, S, V"), _linear),
    "block-quantize": (_kind("Q, S = quantize(gelu(accum), e4m3, block=128); return Q, S"), _linear),
    "long-residual": (_RESIDUAL, _long_k),
    "residual-sumsq": (_NAMED["residual-sumsq"], _long_k),
    "narrow-layer-norm": (_LAYER_NORM, _NARROW),
    "layer-norm": (_LAYER_NORM, _MEDIUM),
    "wide-layer-norm": (_LAYER_NORM, _WIDE),
    "rms-norm": (_RMS_NORM, _MEDIUM),
    "wide-rms-norm": (_RMS_NORM, _WIDE),
    "wide-residual-rms-norm": (_RESIDUAL_RMS_NORM, _WIDE),
    "rms-norm-backward": (_kind(_RMS_NORM_BACKWARD, "bf16-nn", x=_FULL, scale=_ROWS, weight=_COLUMNS), _MEDIUM),
    "row-quantize": (_kind("Q, S = quantize(accum + res, e4m3); return Q, S", res=_FULL), _MEDIUM),
    "wide-softmax": (_kind("D = softmax(accum, -1)"), _WIDE),
    "mask-softmax": (_kind("D = softmax(where(mask, accum * 0.125, -inf), -1)", mask="bool[m,n]"), _scores),
    "soft-cap": (_kind("D = 30 * tanh(accum / 30)"), _batches),
    "tiny-batches": (_kind("D = relu(accum)"), _tiny_batches),
    "deep-k": (KINDS["bf16-nt"], _deep_k),
    "odd-pitch": (_kind("D = silu(accum + bias)", "f16-nt", bias="f16[n]"), _odd_pitch),
    "logits-logsumexp": (_NAMED["logits-logsumexp"], _vocabulary(256, 2048)),
    "decode-row-max": (_kind("M = amax(accum, dim=-1)"), _vocabulary(4, 64)),
    "decode-softmax": (_kind("D = softmax(accum * 1.25, -1)"), _vocabulary(1, 64)),
    "decode-swiglu": (_kind(SWIGLU), _decoding),
    "decode-residual-rms-norm": (_RESIDUAL_RMS_NORM, _decoding),
}
BREADTH_KINDS = {name: kind for name, (kind, _) in _KINDS.items()}


def draw_case(rng: random.Random, name: str) -> Workload:
    kind, draw_shape = _KINDS[name]
    while True:
        shape = "x".join(map(str, draw_shape(rng)))
        workload = kind.resized(shape, f"{name}-{shape}", "breadth")
        elements = workload.m * workload.n * max(workload.batch, 1)
        if workload.operations <= MOST_OPERATIONS and elements <= _MOST_ELEMENTS:
            return workload


def draw_breadth(seed: int, count: int = len(_KINDS)) -> list[Workload]:
    return in_rounds(seed, count, list(_KINDS), draw_case)
