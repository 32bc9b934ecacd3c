"""The 4-bit types: what their codes stand for, and how they are packed."""

import ml_dtypes
import numpy as np

import epigemm

# bitsandbytes' quantiles of a normal distribution.
_NF4 = """
    -1.0 -0.6961928009986877 -0.5250730514526367 -0.39491748809814453 -0.28444138169288635 -0.18477343022823334
    -0.09105003625154495 0.0 0.07958029955625534 0.16093020141124725 0.24611230194568634 0.33791524171829224
    0.44070982933044434 0.5626170039176941 0.7229568362236023 1.0
"""
_CODES = np.arange(16, dtype=np.uint8)

VALUES = {
    "i4": (_CODES.view(np.int8) ^ 8) - 8,
    "u4": _CODES.view(np.int8),
    "e2m1": _CODES.view(ml_dtypes.float4_e2m1fn).astype(np.float32),
    "nf4": np.array(_NF4.split(), np.float32),
}
VIEWS = {"i4": epigemm.int4, "u4": epigemm.uint4, "e2m1": epigemm.e2m1, "nf4": epigemm.nf4}


def pack(codes, padding=0):
    """Codes [..., K] as bytes [..., ceil(K / 2)]."""
    even = np.pad(codes & 15, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)], constant_values=padding)
    return (even[..., 0::2] | even[..., 1::2] << 4).astype(np.uint8)


def codes_of(values, type_name):
    """The values must be the type's."""
    order = np.argsort(VALUES[type_name], kind="stable").astype(np.uint8)
    return order[np.searchsorted(VALUES[type_name][order], values)]


def nearest_codes(values, type_name):
    return np.abs(np.asarray(values, np.float32)[..., None] - VALUES[type_name]).argmin(-1)


def unpack(view):
    packed, type_name, k, transposed = view._parts
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], 2 * packed.shape[-1])
    values = VALUES[type_name][codes[..., :k] & 15]
    return np.swapaxes(values, -1, -2) if transposed else values
