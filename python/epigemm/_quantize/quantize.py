"""Packing and quantising ahead of a GEMM, for NumPy arrays and PyTorch tensors."""

import math
from typing import Any, TypeVar

import numpy as np

from .._arrays.imported import imported_torch
from .._arrays.nibbles import NIBBLE_TYPES, Int4, int4
from .._arrays.scaled import Block, Scaled, checked_block, scaled
from .._arrays.types import NUMPY_TYPES, type_name
from .._native import Error
from .codebooks import CODEBOOKS, looked_up, nearest_codes

_Array = TypeVar("_Array")

LARGEST_E4M3 = 448
"""An integer, because Dynamo 2.11 makes a symbol of a global float, which a second autograd.Function cannot read."""
_LARGEST = {"i4": 7.0, "i8": 127.0, "e4m3": float(LARGEST_E4M3), "e5m2": 57344.0}
_LARGEST_UNSIGNED = {"u4": 15.0, "u8": 255.0}
_LARGEST_OF_BLOCKS = _LARGEST | _LARGEST_UNSIGNED | {name: float(x.max()) for name, x in CODEBOOKS.items()}
_LARGEST_F32 = float(np.finfo(np.float32).max)
_EPSILON = {"f16": 2.0**-10, "bf16": 2.0**-7, "f32": 2.0**-23, "e4m3": 2.0**-3}
_LEAST_NORMAL = {"f16": 2.0**-14, "bf16": 2.0**-126, "e4m3": 2.0**-6}
_LARGEST_RATIO = {"f16": 65504.0, "e4m3": 464.0}
"""That a scale of this type is made from. Up to 464 rounds to the largest e4m3."""
_MX_LIMITS = {"e2m1": 7.0, "e4m3": _LARGEST["e4m3"], "e5m2": _LARGEST["e5m2"]}
"""A scale of e8m0 keeps a block below this. Short of 7, e2m1 would round to its 6 even if it had an 8."""
_E8M0_BIAS = 127


def library_of(x: Any) -> Any:
    torch = imported_torch()
    if torch is not None and isinstance(x, torch.Tensor):
        return torch
    if not isinstance(x, np.ndarray):
        raise Error(f"expected a NumPy array or a PyTorch tensor, not a {type(x).__name__}")
    return np


def converted(x: Any, dtype: str) -> Any:
    """A packed row-major copy."""
    library = library_of(x)
    if library is np:
        return x.astype(NUMPY_TYPES[dtype], order="C")
    element = getattr(library, NUMPY_TYPES[dtype].name)
    return x.detach().to(element, copy=True, memory_format=library.contiguous_format)


def without_gradient(function: str, result: _Array, *sources: object) -> _Array:
    """The result of a function that has no gradient. A backward that would pass through it raises an error."""
    tracked = [x for x in sources if getattr(x, "requires_grad", False)]
    if not tracked or not isinstance(result, (torch := library_of(tracked[0])).Tensor):
        return result
    from .._torch import refusal  # noqa: F401  (it defines the operator)

    reason = f"{function} has no gradient, but a backward would pass through it; to go on without one, detach its input"
    tied: _Array = torch.ops.epigemm.tie.default([result], tracked, reason)[0]
    return tied


def scale_type_name(dtype: Any, allowed: tuple[str, ...] = ("f16", "bf16", "f32")) -> str:
    name = type_name(dtype)
    if name not in allowed:
        raise Error(f"the scales must be {', '.join(allowed[:-1])} or {allowed[-1]}, not {name}")
    return name


def pack_int4(values: Any) -> Any:
    """Packs integers [..., K], all from -8 to 7 or all from 0 to 15, into uint8 [..., ceil(K / 2)]."""
    library = library_of(values)
    if values.ndim == 0 or "int" not in str(values.dtype):
        raise Error(f"pack_int4 takes integers of shape [..., K], not {values.dtype} of shape {tuple(values.shape)}")
    if 0 not in values.shape:
        low, high = int(values.min()), int(values.max())
        if low < -8 or high > (7 if low < 0 else 15):
            raise Error(f"the values run from {low} to {high}, but 4 bits hold -8 to 7, or 0 to 15")
    packed = converted(library.bitwise_and(values[..., 0::2], 15), "u8")
    packed[..., : values.shape[-1] // 2] |= converted(library.bitwise_and(values[..., 1::2], 15), "u8") << 4
    return packed


def unpack_int4(weights: Int4) -> Any:
    """The int8 array that a view made by `int4` or `uint4` stands for."""
    if not isinstance(weights, Int4) or weights.dtype not in ("i4", "u4"):
        raise Error("unpack_int4 takes epigemm.int4(packed) or epigemm.uint4(packed), which say what the bytes mean")
    return _unpacked(weights)


def _unpacked(weights: Int4) -> Any:
    packed, dtype, k, transposed = weights._parts
    nibbles = converted(library_of(packed).stack([packed & 15, (packed >> 4) & 15], -1), "i8")
    values = nibbles.reshape(*packed.shape[:-1], 2 * packed.shape[-1])[..., :k]
    if dtype == "i4":
        values = (values ^ 8) - 8
    elif dtype in CODEBOOKS:
        values = looked_up(values, library_of(packed), dtype)
    return values.swapaxes(-1, -2) if transposed else values


def _quantize_rows(x: Any, dtype: str, allowed: list[str], least_rank: int) -> tuple[Any, Any]:
    if dtype not in allowed:
        raise Error(f"the type to quantise to must be one of {', '.join(allowed)}, not {dtype}")
    library, largest = library_of(x), _LARGEST[dtype]
    if x.ndim < least_rank or x.shape[-1] == 0:
        raise Error(f"quantising takes rows of at least one element, [..., rows, K], not the shape {tuple(x.shape)}")
    x = converted(x, "f32")
    scale = library.amax(abs(x), -1)[..., None] / largest
    scale[scale == 0] = 1
    q = (x / scale).clip(-largest, largest)
    if dtype[0] != "i":
        return converted(q, dtype), scale
    return converted(library.nan_to_num(q).round(), "i8"), scale


def quantize_activations(x: Any, dtype: Any) -> tuple[Any, Any]:
    """Gives `(q, sa)` with x ≈ q * sa, for x [..., K]. q is i8, e4m3 or e5m2, and sa is f32 [..., 1]."""
    q, scale = _quantize_rows(x, type_name(dtype), ["i8", "e4m3", "e5m2"], least_rank=1)
    return without_gradient("quantize_activations", q, x), without_gradient("quantize_activations", scale, x)


def quantize_weights(w: Any, dtype: Any) -> tuple[Any, Any]:
    """Gives `(q, sb)` with w.T ≈ q.T * sb, for a linear layer's w [..., N, K]. sb is f32 [..., 1, N].

    q is i8, e4m3 or e5m2, or for "i4" a view made by `int4`.
    """
    name = dtype if isinstance(dtype, str) and dtype == "i4" else type_name(dtype)
    q, scale = _quantize_rows(w, name, list(_LARGEST), least_rank=2)
    q = int4(pack_int4(q), w.shape[-1]) if name == "i4" else without_gradient("quantize_weights", q, w)
    return q, without_gradient("quantize_weights", scale.swapaxes(-1, -2), w)


def _as_blocks(x: Any, rows: int, columns: int) -> Any:
    """f32 [..., blocks, rows, blocks, columns], padded with zeros."""
    *batch, height, width = x.shape
    down, across = -(-height // rows), -(-width // columns)
    shape = (*batch, down * rows, across * columns)
    x = converted(x, "f32")
    padded = np.zeros(shape, np.float32) if library_of(x) is np else x.new_zeros(shape)
    padded[..., :height, :width] = x
    return padded.reshape(*batch, down, rows, across, columns)


def _largest_of_blocks(blocks: Any) -> Any:
    return library_of(blocks).amax(blocks, (-3, -1))[..., :, None, :, None].clip(0, None)


def _powers_of_two(span: Any, dtype: str) -> Any:
    """For each block's largest magnitude, the least scale of e8m0 that keeps it below its type's limit."""
    if dtype not in _MX_LIMITS:
        raise Error(f"scales of e8m0 are made only for {', '.join(_MX_LIMITS)}, not for {dtype}")
    library, limit = library_of(span), _MX_LIMITS[dtype]
    ratio = library.where(span == 0, 0.5, span / limit)
    highest = _E8M0_BIAS - math.floor(math.log2(limit))  # with which the largest code's value is still an f32
    return (ratio / library.frexp(ratio)[0]).clip(2.0**-_E8M0_BIAS, 2.0**highest)


def _ratios(span: Any, dtype: str, scale_type: str) -> Any:
    """What to round to `scale_type`, so that each block's f64 span fills the codes."""
    library, largest = library_of(span), _LARGEST_OF_BLOCKS[dtype]
    ratio = span / largest
    if scale_type in _LARGEST_RATIO and ((ratio > _LARGEST_RATIO[scale_type]) & library.isfinite(ratio)).any():
        raise Error(
            f"quantising these values to {dtype} needs scales beyond {scale_type}; use a scale_dtype of bf16 or f32"
        )
    if scale_type != "f32":  # rounding a subnormal scale down would cut off the largest values, or all of them
        least = _LEAST_NORMAL[scale_type] * _EPSILON[scale_type]
        ratio = library.where(ratio < _LEAST_NORMAL[scale_type], library.ceil(ratio / least) * least, ratio)
    if dtype in _LARGEST_UNSIGNED:
        return ratio
    # Rounding up must not take the largest code's value past f32.
    highest = min(_LARGEST_F32 / largest * (1 - _EPSILON[scale_type]), _LARGEST.get(scale_type, math.inf))
    return library.where(library.isfinite(ratio), ratio.clip(None, highest), ratio)


def tensor_scale_of(largest_magnitude: float, dtype: str, scale_type: str) -> float:
    """What to divide a matrix by, for its greatest scale to be the largest of `scale_type`."""
    ratio = largest_magnitude / (_LARGEST_OF_BLOCKS[dtype] * _LARGEST[scale_type])
    return max(ratio, _LEAST_NORMAL["bf16"]) if ratio else 1.0


def _rounded(q: Any, dtype: str) -> Any:
    """[..., K] in units of the scales, and within the type's range."""
    library = library_of(q)
    if dtype in ("e4m3", "e5m2"):
        return converted(q, dtype)
    q = library.nan_to_num(q)
    codes = nearest_codes(q, library, dtype) if dtype in CODEBOOKS else converted(q.round(), dtype[0] + "8")
    return Int4(pack_int4(codes), dtype, q.shape[-1], False) if dtype in NIBBLE_TYPES else codes


def quantize_blocks(x: Any, dtype: Any, block: Block = (1, 128), scale_dtype: Any = "f32") -> Scaled:
    """A scaled operand that approximates x [..., rows, K]: an `a`, or a linear layer's weights, whose `.T` is a `b`.

    Args:
        dtype: "i4", i8, e4m3, e5m2, "e2m1" or "nf4"; or "u4" or u8, which get u8 zero points.
        block: as for `scaled`.
        scale_dtype: f32, f16, bf16 or e4m3; or e8m0 for e2m1, e4m3 and e5m2.
    """
    name = dtype if isinstance(dtype, str) and dtype in NIBBLE_TYPES else type_name(dtype)
    library, largest = library_of(x), _LARGEST_OF_BLOCKS.get(name)
    scale_type = scale_type_name(scale_dtype, (*_EPSILON, "e8m0"))
    if largest is None:
        raise Error(f"the type to quantise to must be one of {', '.join(_LARGEST_OF_BLOCKS)}, not {name}")
    if x.ndim < 2 or 0 in x.shape[-2:]:
        raise Error(f"quantising takes at least one element, [..., rows, K], not the shape {tuple(x.shape)}")
    *batch, height, width = x.shape
    rows, columns = checked_block(block)
    blocks = _as_blocks(x, min(rows or height, height), min(columns or width, width))

    unsigned = name in _LARGEST_UNSIGNED
    above, below = _largest_of_blocks(blocks), _largest_of_blocks(-blocks)
    # Only f64 holds the distance between the ends of f32.
    span = converted(above, "f64") + below if unsigned else converted(library.maximum(above, below), "f64")
    ratio = _powers_of_two(span, name) if scale_type == "e8m0" else _ratios(span, name, scale_type)
    # The values are fitted to the scale as it will be stored.
    scale = converted(converted(converted(ratio, "f32"), scale_type), "f32")
    scale[scale == 0] = 1
    q, zero = blocks / scale, None
    if unsigned:
        most_steps = converted(library.floor(_LARGEST_F32 / converted(scale, "f64")).clip(1, 2 * largest), "f32")
        q = q.clip(-most_steps, most_steps)
        zero = library.nan_to_num(below / scale).round().clip(0, largest)
        q, zero = q + zero, converted(zero[..., 0, :, 0], "u8")
    q = q.clip(0 if unsigned else -largest, largest)
    q = q.reshape(*batch, q.shape[-4] * q.shape[-3], q.shape[-2] * q.shape[-1])[..., :height, :width]
    scale = without_gradient("quantize_blocks", converted(scale[..., 0, :, 0], scale_type), x)
    return scaled(without_gradient("quantize_blocks", _rounded(q, name), x), scale, zero, block)


def dequantize(operand: Scaled) -> Any:
    """The f32 array that a scaled operand stands for."""
    if not isinstance(operand, Scaled):
        raise Error(f"dequantize takes what epigemm.scaled gives, not a {type(operand).__name__}")
    stored, scale, zero, block = operand._parts
    values = converted(_unpacked(stored) if isinstance(stored, Int4) else stored, "f32")
    sides = [(size, step or size or 1) for size, step in zip(values.shape[-2:], block, strict=True)]
    rows, columns = (np.arange(size) // step for size, step in sides)
    counts = tuple(-(-size // step) for size, step in sides)
    if 0 not in counts and (1, 1, *scale.shape)[-2:] != counts:
        raise Error(
            f"scale has the shape {tuple(scale.shape)}, but {operand.shape} values in blocks of {block} need {counts}"
        )

    def spread(table: Any) -> Any:
        table = converted(np.asarray(table) if isinstance(table, np.generic) else table, "f32")
        whole = library_of(table).broadcast_to(table, (1,) * (2 - len(scale.shape)) + tuple(scale.shape))
        return whole[..., rows, :][..., columns]

    result = (values if zero is None else values - spread(zero)) * spread(scale)
    return without_gradient("dequantize", result, stored, scale, zero)
