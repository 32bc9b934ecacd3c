"""Epilogues that reduce whole rows, and arguments for them."""

import re

import ml_dtypes
import numpy as np

_NORM = (
    "mu = mean(H, dim=-1, keepdim=True); c = H - mu; r = rsqrt(mean(c * c, dim=-1, keepdim=True) + 1e-5); "
    "D = c * r * weight + bias; "
)
EPILOGUES = {
    "layer norm": "H = accum + res; " + _NORM + "return D",
    "layer norm and statistics": "H = cast(accum + res, bf16); " + _NORM + "return D, H, mu, r",
    "rms norm": "accum * rsqrt(mean(accum * accum, dim=-1, keepdim=True) + 1e-6) * weight",
    "softmax": "softmax(accum + res, -1)",
    "quantize": "Q, S = quantize(accum + bias, e4m3); return Q, S",
    "gated norm": "g, u = chunk(accum, 2); h = silu(g) * u; h * rsqrt(mean(h * h, dim=-1, keepdim=True) + 1e-6)",
    "wide sum": "x = cast(accum * 64, i64); x - max(x, dim=-1, keepdim=True)",
    "norm backward": "g = accum * weight; "
    "D = (g - res * mean(g * res, dim=-1, keepdim=True) - mean(g, dim=-1, keepdim=True)) * rstd; "
    "return D, sum(accum * res, dim=0), sum(accum, dim=0)",
}


def arguments(name, m, n, k):
    """Small multiples of a power of two, so that the product is exact."""
    generator = np.random.default_rng(0)

    def draw(*shape):
        return (generator.integers(-3, 4, shape, np.int8) / np.float32(4)).astype(ml_dtypes.bfloat16)

    shapes = {"res": (m, n), "weight": (n,), "bias": (n,), "rstd": (m, 1)}
    inputs = {each: draw(*shape) for each, shape in shapes.items() if re.search(rf"\b{each}\b", EPILOGUES[name])}
    return draw(m, k), draw(n, k).T, inputs
