"""Gathered operands in the backward."""

import torch
from torch import Tensor

from .._call.options import Options
from .launch import evaluate


def gathered_copy(x: Tensor, index: Tensor, axis: int, options: Options) -> Tensor:
    rows = evaluate("take(x, index, 0)", x.dtype, options, x=x.mT if axis else x, index=index)
    return rows.mT if axis else rows


def gradient_of_source(gradient: Tensor, index: Tensor, axis: int, size: int, options: Options) -> Tensor:
    """For each of the source's `size` rows or columns, the sum of those taken from it, in the index's order."""
    entries, order = index.sort(stable=True)
    lines = torch.arange(size, dtype=index.dtype, device=index.device)
    starts = torch.searchsorted(entries, lines)  # Inductor cannot search a slice
    # One more entry, which names nothing, ends the last run and gives every search something to find.
    end = index.new_full((1,), -1)
    entries, following = torch.cat([entries, end]), torch.cat([order, end])
    links = torch.empty_like(order).scatter(0, order, torch.where(entries[1:] == entries[:-1], following[1:], -1))
    first = torch.where(entries[starts] == lines, following[starts], -1)
    x = gradient.mT if axis else gradient
    sums = evaluate("_follow(x, first, links, 0)", x.dtype, options, x=x, first=first.int(), links=links.int())
    return sums.mT if axis else sums
