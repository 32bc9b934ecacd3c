"""The gradients of a and b from accum's: more products."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._arrays.gathered import Gathered
from .._call.options import Options
from . import op
from .launch import evaluate, multiply
from .scalars import NO_SCALARS


def _rows(x: Tensor, options: Options) -> Tensor:
    """All the batches' rows as one matrix."""
    return (x if x.is_contiguous() else evaluate("x", x.dtype, options, x=x)).flatten(0, -2)


class Gradient(NamedTuple):
    """Of accum, as matrices: `values`, times a `scale` of rank 0 if one keeps them in their type's range."""

    values: Tensor
    scale: Tensor | None
    offsets: Tensor | None
    """The product's."""

    @property
    def has_groups_along_k(self) -> bool:
        return self.offsets is not None and self.values.ndim == 3

    def with_values(self, values: Tensor) -> "Gradient":
        return Gradient(values, self.scale, self.offsets)


def as_matrices(
    a: Sequence[Tensor], b: Sequence[Tensor], gradient: Gradient
) -> tuple[Sequence[Tensor], Sequence[Tensor], Gradient]:
    """Vectors of a become rows and those of b columns, and accum's gradient gets the axes back that they took."""
    values = gradient.values
    if b[0].ndim == 1:
        b, values = [x.unsqueeze(-1) for x in b], values.unsqueeze(-1)
    if a[0].ndim == 1:
        a, values = [x.unsqueeze(0) for x in a], values.unsqueeze(-2)
    return a, b, gradient.with_values(values)


def _columns(values: Tensor, b: Sequence[Tensor]) -> list[Tensor]:
    """Those of each part of b."""
    return list(values.split_with_sizes([x.shape[-1] for x in b], -1))


def _summed_to(shape: Sequence[int], batches: Sequence[int]) -> str:
    """accum, summed over those of its batches along which `shape` broadcasts."""
    own = (*[1] * len(batches), *shape[:-2])
    summed = [axis - 2 for axis in range(-len(batches), 0) if own[axis] == 1 and batches[axis] != 1]
    return f"sum(accum, dim={summed})" if summed else "accum"


def _product(
    operands: Sequence[Tensor | Gathered],
    gradient: Gradient,
    shape: Sequence[int],
    dtype: torch.dtype,
    options: Options,
) -> Tensor:
    """The summed product of the first half with the second, times the gradient's scale, in that shape and type."""
    values, scale, offsets = gradient
    has_batches = values.ndim > 2 and offsets is None
    value = _summed_to(shape, values.shape[:-2]) if has_batches else "accum"
    inputs: dict[str, Tensor] = {}
    while offsets is not None and len(operands) > 2:  # a sum of products takes no offsets
        half = len(operands) // 2
        pair, operands = operands[::half], [*operands[1:half], *operands[half + 1 :]]
        inputs["earlier"] = multiply(pair, offsets, value, torch.float32, options, **inputs)
        value = "(accum + earlier)"
    if scale is not None:
        inputs["scale"], value = scale, f"{value} * scale"
    result = multiply(operands, offsets, value, dtype, options, **inputs)
    return result.view(shape) if has_batches or len(shape) > 2 else result


def _widened(operand: Tensor, dtype: torch.dtype, options: Options) -> Tensor:
    """Integer weights in the gradient's type, which holds them exactly."""
    return operand if operand.dtype == dtype else evaluate("x", dtype, options, x=operand)


def gradient_of_a(gradient: Gradient, a: Tensor, b: Sequence[Tensor], options: Options) -> Tensor:
    """b's parts lie side by side. Only the shape and the type of `a` count."""
    weights = [_widened(part, gradient.values.dtype, options) for part in b]
    columns = _columns(gradient.values, b) if len(b) > 1 else [gradient.values]
    if gradient.has_groups_along_k:  # groups can split a result's rows, but not its columns
        return _product(weights + [x.mT for x in columns], gradient, a.shape[::-1], a.dtype, options).mT
    return _product(columns + [x.mT for x in weights], gradient, a.shape, a.dtype, options)


def _without_batches(gradient: Gradient, a: Tensor, b: Tensor, options: Options) -> tuple[Gradient, Tensor]:
    """If they all share b."""
    if all(size == 1 for size in b.shape[:-2]):
        return gradient.with_values(_rows(gradient.values, options)), _rows(a, options)
    return gradient, a


def gradient_of_b(gradient: Gradient, a: Tensor | Gathered, b: Tensor, transposed: bool, options: Options) -> Tensor:
    """Only the shape and the type of `b` count. If it was `transposed`, so is the result, which spares a copy."""
    *batches, k, n = shape = b.shape
    if isinstance(a, Tensor) and a.ndim > 2:
        gradient, a = _without_batches(gradient, a, b, options)
    if transposed and not gradient.has_groups_along_k:
        return _product([gradient.values.mT, a], gradient, (*batches, n, k), b.dtype, options).mT
    return _product([a.mT, gradient.values], gradient, shape, b.dtype, options)


def gradients_of_matrices(
    values: Tensor, a: Tensor, b: Tensor, needs_a: bool, transposed: bool | None, product: str
) -> tuple[Tensor | None, Tensor | None]:
    """The usual case of the two above, in which the host sets the pace. `transposed` is None if b needs no gradient."""
    of_a = op.run((values, b.mT), NO_SCALARS, product)[0] if needs_a else None
    if transposed:
        return of_a, op.run((values.mT, a), NO_SCALARS, product)[0].mT
    return of_a, None if transposed is None else op.run((a.mT, values), NO_SCALARS, product)[0]


def gradients_of_parts(
    gradient: Gradient, a: Tensor, b: Sequence[Tensor], transposed: Mapping[int, bool], options: Options
) -> list[Tensor | None]:
    """The same for those of b's parts that `transposed` lists."""
    if transposed and a.ndim > 2:  # once the columns are apart, this would copy them
        gradient, a = _without_batches(gradient, a, b[0], options)
    return [
        gradient_of_b(gradient.with_values(values), a, b[i], transposed[i], options) if i in transposed else None
        for i, values in enumerate(_columns(gradient.values, b))
    ]
