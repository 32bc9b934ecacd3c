"""A projection to q, k and v that rotates the first two, which makes three sibling stages."""

import ml_dtypes
import numpy as np

ROTARY_WIDTH = (4 + 2 + 2) * 64
ROTARY = """
x = reshape(accum, (-1, 8, 64))
c0, c1 = chunk(cos[:, None], 2); s0, s1 = chunk(sin[:, None], 2)
q0, q1 = chunk(x[:, :4], 2); k0, k1 = chunk(x[:, 4:6], 2)
q = concat([q0 * c0 - q1 * s0, q1 * c1 + q0 * s1], -1)
k = concat([k0 * c0 - k1 * s0, k1 * c1 + k0 * s1], -1)
return q, k, x[:, 6:]
"""


def whole(shape, dtype, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(dtype)


def rotary_arguments(m, k):
    bf16 = ml_dtypes.bfloat16
    tables = {"cos": whole((m, 64), bf16, 1), "sin": whole((m, 64), bf16, 2)}
    pitch = k or 8  # NumPy gives an empty array strides that no plan would serve
    return whole((m, pitch), bf16)[:, :k], whole((ROTARY_WIDTH, pitch), bf16, 3)[:, :k].T, tables
