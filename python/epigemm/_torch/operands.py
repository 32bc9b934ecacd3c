"""The gradients of a and b from accum's: two more products."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._arrays.types import type_name
from .._call.options import Options
from .._problem import Declaration
from . import op
from .scalars import NO_SCALARS


@functools.lru_cache(maxsize=256)
def _problem(value: str, dtype: torch.dtype, options: Options, *tensors: str) -> str:
    return Declaration(f"cast({value}, {type_name(dtype)})", tensors, options=options).text()


def _copy(x: Tensor, dtype: torch.dtype, options: Options, value: str = "x") -> Tensor:
    unused = torch.empty((1, 1), dtype=x.dtype, device=x.device)
    return op.run([unused, unused, x], NO_SCALARS, _problem(value, dtype, options, "x"))[0]


def _rows(x: Tensor, options: Options) -> Tensor:
    """All the batches' rows as one matrix."""
    return (x if x.is_contiguous() else _copy(x, x.dtype, options)).flatten(0, -2)


class Gradient(NamedTuple):
    """Of accum, as matrices: `values`, times a `scale` of rank 0 if one keeps them in their type's range."""

    values: Tensor
    scale: Tensor | None


def as_matrices(a: Tensor, b: Tensor, gradient: Gradient) -> tuple[Tensor, Tensor, Gradient]:
    """A vector a becomes a row and a vector b a column, and accum's gradient gets the axes back that they took."""
    values = gradient.values
    if b.ndim == 1:
        b, values = b.unsqueeze(-1), values.unsqueeze(-1)
    if a.ndim == 1:
        a, values = a.unsqueeze(0), values.unsqueeze(-2)
    return a, b, Gradient(values, gradient.scale)


def _summed_to(shape: Sequence[int], batches: Sequence[int]) -> str:
    """accum, summed over those of its batches along which `shape` broadcasts."""
    own = (*[1] * len(batches), *shape[:-2])
    summed = [axis - 2 for axis in range(-len(batches), 0) if own[axis] == 1 and batches[axis] != 1]
    return f"sum(accum, dim={summed})" if summed else "accum"


def _product(
    left: Tensor, right: Tensor, gradient: Gradient, shape: Sequence[int], dtype: torch.dtype, options: Options
) -> Tensor:
    """left @ right times the gradient's scale, as the gradient of an operand of that shape and type."""
    has_batches = gradient.values.ndim > 2
    value = _summed_to(shape, gradient.values.shape[:-2]) if has_batches else "accum"
    if gradient.scale is None:
        (result,) = op.run([left, right], NO_SCALARS, _problem(value, dtype, options))
    else:
        problem = _problem(f"{value} * scale", dtype, options, "scale")
        (result,) = op.run([left, right, gradient.scale], NO_SCALARS, problem)
    return result.view(shape) if has_batches or len(shape) > 2 else result


def _widened(operand: Tensor, dtype: torch.dtype, options: Options) -> Tensor:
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
    *batches, k, n = shape = b.shape
    if a.ndim > 2 and all(size == 1 for size in batches):
        a, gradient = _rows(a, options), Gradient(_rows(gradient.values, options), gradient.scale)
    if transposed:
        return _product(gradient.values.mT, a, gradient, (*batches, n, k), b.dtype, options).mT
    return _product(a.mT, gradient.values, gradient, shape, b.dtype, options)
