"""The library's derivative of an epilogue, as specifications for the generic operator."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import _native
from .._arrays.types import NUMPY_TYPES, type_name
from .._call.options import parse_options
from .shapes import Layout, hint, layout_of
from .spec import decode

# These choose among the forward's kernels, and could leave the backward none.
_FORWARD_OPTIONS = ("allow", "deny", "max_candidates", "max_m")

EVERY_OUTPUT = (1 << 64) - 1


class Derivative(NamedTuple):
    """As eg_derivative. The backward's tensors are the forward's, then what is saved, then the outputs' gradients."""

    forward: str
    saved: tuple[str | None, ...]
    backward: str | None
    gradients: tuple[str | None, ...]
    reads: tuple[bool, ...]
    """For each of the forward's tensors."""
    results: tuple[str | None, ...]
    """For accum, each of the forward's tensors, and the factor that is taken out of accum's gradient."""
    options: tuple[tuple[str, Any], ...]
    """For all of the backward's kernels."""


_type_name = functools.cache(type_name)


def _example_layout(x: Any) -> Layout:
    if type(x) in (torch.Tensor, torch.nn.Parameter):  # no size is a symbol, and an eager call is waiting
        return _type_name(x.dtype), x.shape
    dtype, shape = layout_of(x)
    return dtype, tuple(map(hint, shape))


def outline(arguments: Sequence[Any]) -> tuple[Layout, ...]:
    return tuple(map(_example_layout, arguments))


@functools.lru_cache(maxsize=1024)
def derive(text: str, arguments: tuple[Layout, ...], wanted: tuple[bool, ...], ignored: int) -> Derivative:
    """`arguments` are a, b, the tensors and the scalars; `wanted` is for accum and the tensors."""
    spec = decode(text)
    a, b, *rest = (np.broadcast_to(np.zeros((), NUMPY_TYPES[dtype]), shape) for dtype, shape in arguments)
    inputs = dict(zip((*spec.tensors, *spec.scalars), rest, strict=True))
    candidates = ("accum", *spec.tensors, "accum.scale")
    names = tuple(name for name, is_wanted in zip(candidates, (*wanted, wanted[0]), strict=True) if is_wanted)
    forward, saved, backward, gradients, reads, results = _native.differentiate(
        spec.epilogue, parse_options((), spec.out_dtype), a, b, inputs, names, ignored
    )
    options = {name: value for name, value in (spec.options or {}).items() if name not in _FORWARD_OPTIONS}
    if backward is not None:
        given = (name for index, name in enumerate(gradients) if not ignored >> index & 1)
        tensors = (*spec.tensors, *filter(None, saved), *filter(None, given))
        backward = spec._replace(epilogue=backward, tensors=tensors, options=options, b_type=None).encode()
    found = dict(zip(names, results, strict=True))
    return Derivative(
        spec._replace(epilogue=forward).encode(),
        saved,
        backward,
        gradients,
        tuple(name in reads for name in spec.tensors),
        tuple(map(found.get, candidates)),
        tuple(options.items()),
    )
