"""The types and shapes that a replay starts from, and those that it asks the library for."""

import functools
from collections.abc import Mapping
from typing import Literal, NamedTuple

from ... import _native
from ..._arrays.frameworks import CuPy, Framework, Jax, NumPy, Torch
from ..._arrays.gathered import Gathered
from ..._arrays.imported import imported_torch
from ..._arrays.nibbles import NIBBLE_TYPES
from ..._arrays.scaled import Scaled, parts_of, stored, ungathered
from ..._problem import Declaration, Layout, Operand, Problem

Shape = tuple[int, ...]
Library = Literal["torch", "numpy", "jax32", "jax64", "other"]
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
    torch_float: object
    """`default_float()`, which PyTorch reads for itself during a replay."""


_LIBRARIES: dict[type[Framework], Library] = {Torch: "torch", NumPy: "numpy", CuPy: "numpy"}


def default_float() -> object:
    """The type that PyTorch now gives to a quotient of integers, say. Its functions may be applied to any `a`."""
    torch = imported_torch()
    return None if torch is None else torch.get_default_dtype()


def _outline(array: object) -> Outline:
    _, dtype, shape, _ = _native.inspect(array)
    return Outline(dtype, shape)


def whole_b(parts: list[Outline], is_summed: bool) -> Outline:
    """A b whose product with a's first part is like accum. The call itself checks that they fit."""
    if not parts:
        raise _native.Error("b has 0 parts; it needs one")
    if is_summed:
        return parts[0]
    dtype, shape = parts[0]
    return Outline(dtype, shape and (*shape[:-1], sum(part.shape[-1] for part in parts if part.shape)))


def _operand_outline(operand: object) -> Outline:
    outline = _outline(stored(operand))
    return outline._replace(shape=operand.shape) if isinstance(operand, Gathered) else outline


def signature_of(a: object, b: object, inputs: Mapping[str, object]) -> Signature:
    framework, _, _, gpu = _native.inspect(stored(a))
    library = _LIBRARIES.get(type(framework), "other")
    if isinstance(framework, Jax):
        library = "jax64" if framework.has_64_bits() else "jax32"
    is_scaled = any(isinstance(ungathered(x), Scaled) for x in (a, *parts_of(b)))
    outlines = tuple([(name, _outline(x)) for name, x in inputs.items()])
    joined = whole_b([_operand_outline(part) for part in parts_of(b)], len(parts_of(a)) > 1)
    return Signature(library, gpu is not None, _operand_outline(a), joined, is_scaled, outlines, default_float())


def question_of(text: str, signature: Signature) -> tuple[Problem, list[Layout]]:
    """A problem and inputs with the outputs of this text. Those do not depend on how weights are packed or scaled."""
    inputs = {name: Layout(*outline) for name, outline in signature.inputs}
    offsets = [inputs.pop("offsets")] if "offsets" in inputs else []
    a, b = Layout(*signature.a), Layout(*signature.b)
    if b.dtype in NIBBLE_TYPES:
        b = b._replace(dtype="e4m3" if a.dtype in ("e4m3", "e5m2") else "i8")
    declaration = Declaration(text, tuple(inputs), grouped=bool(offsets))
    scale = [Layout("f32", (1, 1))] if signature.is_scaled else []
    if scale:
        one_scale, b_is_a_vector = Operand(block=(None, None)), len(b.shape) == 1
        declaration = declaration._replace(a=one_scale) if b_is_a_vector else declaration._replace(b=(one_scale,))
    return Problem.declare(declaration), [a, b, *inputs.values(), *offsets, *scale]


@functools.lru_cache(1024)
def ask_library(text: str, signature: Signature) -> list[Outline]:
    """The text's outputs."""
    problem, layouts = question_of(text, signature)
    return [Outline(output.dtype, output.shape) for output in problem.shapes(layouts).outputs]
