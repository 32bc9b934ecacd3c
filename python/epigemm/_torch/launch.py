"""The calls that a backward makes besides the derived epilogue: one value of one type, with no gradient of its own."""

import functools
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from .._arrays.gathered import Gathered
from .._arrays.types import type_name
from .._call.options import Options
from .._problem import Declaration, Operand, Problem
from . import op
from .scalars import NO_SCALARS


@functools.lru_cache(maxsize=256)
def problem_of(value: str, dtype: torch.dtype, options: Options, pairs: int, grouped: bool, *tensors: str) -> str:
    text = f"cast({value}, {type_name(dtype)})"
    return Declaration(text, tensors, options=options, b=(Operand(),) * pairs, grouped=grouped, summed=True).text()


@functools.lru_cache(maxsize=256)
def _with_index(text: str, side: int, axis: int) -> str:
    return Problem.parse(text).declaration.with_index(side == 1, axis).text()


def multiply(
    operands: Sequence[Tensor | Gathered],
    offsets: Tensor | None,
    value: str,
    dtype: torch.dtype,
    options: Options,
    **inputs: Tensor,
) -> Tensor:
    """In `value`, accum is the summed product of the operands' first half with their second.

    Of a single pair, one may be gathered.
    """
    problem = problem_of(value, dtype, options, len(operands) // 2, offsets is not None, *inputs)
    tensors = [*operands, *inputs.values()] if offsets is None else [*operands, *inputs.values(), offsets]
    for side, operand in enumerate(operands):
        if isinstance(operand, Gathered):
            tensors[side], index, axis = cast(tuple[Tensor, Tensor, int], operand._parts)
            tensors.append(index)
            problem = _with_index(problem, side, axis)
    return op.run(cast(op.Tensors, tensors), NO_SCALARS, problem)[0]


def evaluate(value: str, dtype: torch.dtype, options: Options, columns: int = 1, /, **inputs: Tensor) -> Tensor:
    """Of the inputs alone, and of a `col_index()` that counts so many columns."""
    unused = torch.empty((columns, columns), dtype=torch.float32, device=next(iter(inputs.values())).device)
    return multiply([unused, unused], None, value, dtype, options, **inputs)
