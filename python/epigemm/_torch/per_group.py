"""The gradient of an input that `per_group` reads where groups split M, from that of each row."""

import torch
from torch import Tensor

from .._call.options import Options
from .launch import evaluate, multiply


def _with_the_last_rows(offsets: Tensor, options: Options) -> Tensor:
    """Rows past the last end read the last group's values. An end is clamped to the number of rows."""
    endless = f"broadcast_to({torch.iinfo(offsets.dtype).max}, [1])"
    return evaluate(f"concat([ends[:-1], {endless}], 0)", offsets.dtype, options, ends=offsets)


def gradient_of_per_group(rows: Tensor, other: Tensor | None, x: Tensor, offsets: Tensor, options: Options) -> Tensor:
    """`rows` is [M, columns], and `other` the gradient from other uses of x, of which only shape and type count."""
    (m, columns), groups = rows.shape, x.shape[0]
    has_rows = x.ndim == 3 and x.shape[1] != 1
    inputs = {} if other is None else {"other": other.view(groups, m if has_rows else 1, columns)}
    plus_other = "" if other is None else " + other"
    if has_rows:
        numbers = torch.arange(groups, dtype=torch.int32, device=x.device)
        value = f"where(per_group(numbers) == numbers[:, None, None], rows, 0){plus_other}"
        unused = [rows.new_empty((m, 0)), rows.new_empty((groups, 0, columns))]
        return multiply(unused, offsets, value, x.dtype, options, numbers=numbers, rows=rows, **inputs)
    # A product with ones sums each group's rows in a fixed order.
    operands, ends = [rows.new_ones((1, m)), rows], _with_the_last_rows(offsets, options)
    sums = multiply(operands, ends, f"accum{plus_other}", x.dtype, options._replace(tf32=False), **inputs)
    return sums.view(x.shape)
