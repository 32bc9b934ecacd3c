"""The types and shapes that a replay starts from, and those that it asks the library for."""

import functools
import sys
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from ... import _native
from ..._arrays.frameworks import CuPy, Framework, Jax, NumPy, Torch
from ..._arrays.scaled import Scaled, stored
from ..._arrays.types import NUMPY_TYPES
from ..._call.options import Options

Shape = tuple[int, ...]
Library = Literal["torch", "numpy", "jax32", "other"]
"""Whose rules apply to operators. JAX's are taken to be NumPy's, by default without the 64-bit types."""


class Outline(NamedTuple):
    dtype: str
    shape: Shape


Outlines = tuple[tuple[str, Outline], ...]


class Signature(NamedTuple):
    """All that the meaning of a tape depends on."""

    library: Library
    gpu: bool
    a: Outline
    b: Outline
    is_scaled: bool
    inputs: Outlines
    """With the offsets, if there are any."""


_LIBRARIES: dict[type[Framework], Library] = {Torch: "torch", NumPy: "numpy", CuPy: "numpy"}


def _outline(array: object) -> Outline:
    _, dtype, shape, _ = _native.inspect(array)
    return Outline(dtype, shape)


def signature_of(a: object, b: object, inputs: Mapping[str, object]) -> Signature:
    framework, dtype, shape, gpu = _native.inspect(stored(a))
    library = _LIBRARIES.get(type(framework), "other")
    if type(framework) is Jax and not sys.modules["jax"].config.jax_enable_x64:
        library = "jax32"
    is_scaled = isinstance(a, Scaled) or isinstance(b, Scaled)
    outlines = tuple([(name, _outline(x)) for name, x in inputs.items()])
    return Signature(library, gpu is not None, Outline(dtype, shape), _outline(stored(b)), is_scaled, outlines)


def _example(outline: Outline) -> object:
    dtype, shape = outline
    return np.broadcast_to(np.zeros((), NUMPY_TYPES["i8" if dtype in ("i4", "u4") else dtype]), shape)


def with_any_scale(b: object) -> Scaled:
    """The types and shapes of a product's results depend only on whether there is a scale, and b may always have it."""
    return Scaled(b, np.ones((1, 1), np.float32), None, (None, None))


@functools.lru_cache(1024)
def ask_library(text: str, signature: Signature) -> list[Outline]:
    """The text's outputs."""
    b = with_any_scale(_example(signature.b)) if signature.is_scaled else _example(signature.b)
    arguments = _example(signature.a), b, {name: _example(outline) for name, outline in signature.inputs}, None
    layout = _native.layout(_native.create_plan(text, Options(target="cpu"), *arguments), *arguments)
    assert layout is not None
    return [Outline(dtype, shape) for _, dtype, shape in layout[0]]
