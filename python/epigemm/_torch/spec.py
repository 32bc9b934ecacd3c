"""All that the generic operator needs besides its arguments, as one string.

Inductor's cache holds generated code and nothing of the process that made it, so the string stands by itself.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import _native
from .._arrays.types import NUMPY_TYPES, type_name
from .._call.options import parse_options
from .._expression.tracer.outlines import Outline, Signature, question_of
from .._native import Error
from .shapes import TypeAndShape, hint, layout_of, outputs_for

_VERSION = 1


class Spec(NamedTuple):
    epilogue: str
    tensors: Sequence[str] = ()
    """The epilogue's names for the operator's `tensors`, in order."""
    scalars: Sequence[str] = ()
    out_dtype: str | None = None
    options: Mapping[str, Any] | None = None
    b_type: str | None = None
    """i4 or u4 if the operator's `b` is packed weights, [..., N, ceil(K / 2)]."""
    blocks: Mapping[str, Sequence[int | None]] | None = None
    """For "a" and "b", if scaled. Then `tensors` names "a.scale", "b.scale" or "b.zero"; it may also name "offsets"."""

    def encode(self) -> str:
        members = {name: value for name, value in self._asdict().items() if value or name == "epilogue"}
        return json.dumps({"version": _VERSION, **members}, sort_keys=True)


def decode(text: str) -> Spec:
    try:
        members = json.loads(text)
        version = members.pop("version")
        if version == _VERSION:
            return Spec(**members)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Error(f"{text!r} is not a specification for torch.ops.epigemm.gemm") from error
    raise Error(f"the specification has version {version}, and this release reads version {_VERSION}")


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


def _example_layout(x: Any) -> TypeAndShape:
    if type(x) in (torch.Tensor, torch.nn.Parameter):  # no size is a symbol, and an eager call is waiting
        return _type_name(x.dtype), x.shape
    dtype, shape = layout_of(x)
    return dtype, tuple(map(hint, shape))


def outline(arguments: Sequence[Any]) -> tuple[TypeAndShape, ...]:
    return tuple(map(_example_layout, arguments))


@functools.lru_cache(maxsize=1024)
def derive(text: str, arguments: tuple[TypeAndShape, ...], wanted: tuple[bool, ...], ignored: int) -> Derivative:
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


def output_layouts(
    text: str, out_dtype: str | None, a: object, b: object, inputs: Mapping[str, object], is_scaled: bool
) -> list[TypeAndShape]:
    outlines = tuple((name, Outline(*layout_of(x))) for name, x in inputs.items())
    signature = Signature("torch", False, Outline(*layout_of(a)), Outline(*layout_of(b)), is_scaled, outlines)
    return outputs_for(*question_of(text, signature, out_dtype))
