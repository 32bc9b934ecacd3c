"""The gradients of a and b from accum's: more products."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._arrays.types import type_name
from .._call.options import Options
from .._problem import Declaration, Operand
from . import op
from .scalars import NO_SCALARS


@functools.lru_cache(maxsize=256)
def _problem(value: str, dtype: torch.dtype, options: Options, *tensors: str, pairs: int = 1) -> str:
    text = f"cast({value}, {type_name(dtype)})"
    return Declaration(text, tensors, options=options, b=(Operand(),) * pairs, summed=True).text()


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


def as_matrices(
    a: Sequence[Tensor], b: Sequence[Tensor], gradient: Gradient
) -> tuple[Sequence[Tensor], Sequence[Tensor], Gradient]:
    """Vectors of a become rows and those of b columns, and accum's gradient gets the axes back that they took."""
    values = gradient.values
    if b[0].ndim == 1:
        b, values = [x.unsqueeze(-1) for x in b], values.unsqueeze(-1)
    if a[0].ndim == 1:
        a, values = [x.unsqueeze(0) for x in a], values.unsqueeze(-2)
    return a, b, Gradient(values, gradient.scale)


def _columns(values: Tensor, b: Sequence[Tensor]) -> list[Tensor]:
    """Those of each part of b."""
    return [values] if len(b) == 1 else list(values.split_with_sizes([x.shape[-1] for x in b], -1))


def _summed_to(shape: Sequence[int], batches: Sequence[int]) -> str:
    """accum, summed over those of its batches along which `shape` broadcasts."""
    own = (*[1] * len(batches), *shape[:-2])
    summed = [axis - 2 for axis in range(-len(batches), 0) if own[axis] == 1 and batches[axis] != 1]
    return f"sum(accum, dim={summed})" if summed else "accum"


def _product(
    operands: list[Tensor], gradient: Gradient, shape: Sequence[int], dtype: torch.dtype, options: Options
) -> Tensor:
    """The summed product of the first half with the second, times the gradient's scale, in that shape and type."""
    has_batches, pairs = gradient.values.ndim > 2, len(operands) // 2
    value = _summed_to(shape, gradient.values.shape[:-2]) if has_batches else "accum"
    if gradient.scale is None:
        (result,) = op.run(operands, NO_SCALARS, _problem(value, dtype, options, pairs=pairs))
    else:
        problem = _problem(f"{value} * scale", dtype, options, "scale", pairs=pairs)
        (result,) = op.run([*operands, gradient.scale], NO_SCALARS, problem)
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


def gradient_of_a(gradient: Gradient, a: Tensor, b: Sequence[Tensor], options: Options) -> Tensor:
    """The parts of b lie side by side. Only the shape and the type of `a` count."""
    weights = [_widened(part, gradient.values.dtype, options).mT for part in b]
    return _product(_columns(gradient.values, b) + weights, gradient, a.shape, a.dtype, options)


def gradients_of_b(
    gradient: Gradient, a: Tensor, b: Sequence[Tensor], transposed: Sequence[bool | None], options: Options
) -> list[Tensor | None]:
    """Only the shapes and the type of b's parts count.

    If one was `transposed`, so is its gradient, which spares a copy. None stands for a part that needs no gradient.
    """
    batches = b[0].shape[:-2]
    if a.ndim > 2 and all(size == 1 for size in batches):
        a, gradient = _rows(a, options), Gradient(_rows(gradient.values, options), gradient.scale)
    results: list[Tensor | None] = []
    for part, values, is_transposed in zip(b, _columns(gradient.values, b), transposed, strict=True):
        if is_transposed is None:
            results.append(None)
        elif is_transposed:
            shape = *batches, part.shape[-1], part.shape[-2]
            results.append(_product([values.mT, a], gradient, shape, part.dtype, options).mT)
        else:
            results.append(_product([a.mT, values], gradient, part.shape, part.dtype, options))
    return results
