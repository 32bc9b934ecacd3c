"""The library's derivative of a problem, in the terms of the operator's arguments."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._arrays.types import type_name
from .._call.options import Options
from .._problem import Layout, Problem
from .shapes import gpu_of, hint, layout_of

EVERY_OUTPUT = (1 << 64) - 1

Outline = tuple[tuple[str, tuple[int, ...], None, int | None], ...]
"""The first members of each input's Layout."""


class Derivative(NamedTuple):
    """As eg_derivative. What is saved and the outputs' gradients follow the forward's declared tensors."""

    forward: str
    saved: tuple[str | None, ...]
    backward: str | None
    gradients: tuple[str | None, ...]
    reads: tuple[bool, ...]
    """For each of the forward's declared tensors."""
    results: tuple[str | None, ...]
    """For accum, each of those tensors, and the factor that is taken out of accum's gradient."""
    row_results: tuple[str | None, ...]
    """For each of those tensors."""
    options: Options
    """For all of the backward's kernels."""


_type_name = functools.cache(type_name)


def _example(x: object) -> tuple[str, tuple[int, ...], None, int | None]:
    # Here no size is a symbol, and an eager call is waiting.
    if type(x) is torch.Tensor or type(x) is torch.nn.Parameter:
        return _type_name(x.dtype), x.shape, None, None if x.is_cpu else 0
    dtype, shape = layout_of(x)
    return dtype, tuple(map(hint, shape)), None, None if gpu_of(x) is None else 0


def outline(inputs: Sequence[object]) -> Outline:
    return tuple(map(_example, inputs))


@functools.lru_cache(maxsize=1024)
def derive(text: str, inputs: Outline, wanted: tuple[bool, ...], ignored: int) -> Derivative:
    """`inputs` is the problem's flat list; `wanted` is for accum and the declared tensors."""
    problem = Problem.parse(text)
    tensors = problem.declaration.tensors
    candidates = ("accum", *tensors, "accum.scale")
    names = tuple(name for name, is_wanted in zip(candidates, (*wanted, wanted[0]), strict=True) if is_wanted)
    forward, saved, backward, gradients, reads, *answers = problem.derivative(
        [Layout(*x) for x in inputs], names, ignored
    )
    results, by_row = (tuple(map(dict(zip(names, each, strict=True)).get, candidates)) for each in answers)
    # Those that choose among the forward's kernels could leave the backward's products none.
    options = problem.declaration.options._replace(out_dtype=None, allow=None, deny=None, max_candidates=0, max_m=0)
    is_read = tuple(name in reads for name in tensors)
    return Derivative(forward, saved, backward, gradients, is_read, results, by_row[1:-1], options)
