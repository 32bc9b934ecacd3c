"""The gradients of a and b from accum's: two more products."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays.types import type_name
from . import op
from .spec import Spec

Options = tuple[tuple[str, Any], ...]


@functools.lru_cache(maxsize=256)
def _spec(value: str, dtype: torch.dtype, options: Options, *tensors: str) -> str:
    return Spec(f"cast({value}, {type_name(dtype)})", tensors, options=dict(options)).encode()


def _copy(x: Any, dtype: torch.dtype, options: Options, value: str = "x") -> Any:
    unused = x.new_empty((1, 1))
    return op.gemm(unused, unused, [x], [], _spec(value, dtype, options, "x"))[0]


def _rows(x: Any, options: Options) -> Any:
    """All the batches' rows as one matrix."""
    return (x if x.is_contiguous() else _copy(x, x.dtype, options)).flatten(0, -2)


class Gradient(NamedTuple):
    """Of accum, as matrices: `values`, times a `scale` of rank 0 if one keeps them in their type's range."""

    values: Tensor
    scale: Tensor | None


def as_matrices(a: Tensor, b: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A vector a becomes a row and a vector b a column, and accum's gradient gets the axes back that they took."""
    if b.ndim == 1:
        b, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
    if a.ndim == 1:
        a, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
    return a, b, gradient


def _product(
    left: Tensor, right: Tensor, gradient: Gradient, shape: Sequence[int], dtype: torch.dtype, options: Options
) -> Tensor:
    """left @ right times the gradient's scale, summed over those of its batches along which `shape` broadcasts."""
    batches = gradient.values.shape[:-2]
    own = (*[1] * len(batches), *shape[:-2])
    summed = [axis - 2 for axis in range(-len(batches), 0) if own[axis] == 1 and batches[axis] != 1]
    value = f"sum(accum, dim={summed})" if summed else "accum"
    if gradient.scale is None:
        outputs = op.gemm(left, right, [], [], _spec(value, dtype, options))
    else:
        outputs = op.gemm(left, right, [gradient.scale], [], _spec(f"{value} * scale", dtype, options, "scale"))
    result: Tensor = outputs[0].view(shape)
    return result


def _widened(operand: Any, dtype: torch.dtype, options: Options) -> Any:
    """Integer weights in the gradient's type, which holds them exactly."""
    return operand if operand.dtype == dtype else _copy(operand, dtype, options)


def unpacked(packed: Tensor, b_type: str, k: int, dtype: torch.dtype, options: Options) -> Tensor:
    """4-bit weights as [..., K, N]. The kernels unpack only along K, which a's gradient does not sum over."""
    nibble = "({} + 8) % 16 - 8" if b_type == "i4" else "{} % 16"
    pairs = _copy(packed, dtype, options, f"stack([{nibble.format('x')}, {nibble.format('x // 16')}], -1)")
    weights: Tensor = pairs.flatten(-2)[..., :k].mT
    return weights


def gradient_of_a(gradient: Gradient, a: Tensor, b: Tensor, options: Options) -> Tensor:
    """Only the shape and the type of `a` count."""
    b = _widened(b, gradient.values.dtype, options)
    return _product(gradient.values, b.mT, gradient, a.shape, a.dtype, options)


def gradient_of_b(gradient: Gradient, a: Tensor, b: Tensor, transposed: bool, options: Options) -> Tensor:
    """Only the shape and the type of `b` count. If it was `transposed`, so is the result, which spares a copy."""
    *batches, k, n = b.shape
    if a.ndim > 2 and all(size == 1 for size in batches):
        a, gradient = _rows(a, options), Gradient(_rows(gradient.values, options), gradient.scale)
    if transposed:
        return _product(gradient.values.mT, a, gradient, (*batches, n, k), b.dtype, options).mT
    return _product(a.mT, gradient.values, gradient, b.shape, b.dtype, options)
