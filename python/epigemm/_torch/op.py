"""The library's operators, whose kernels are in src/bindings/torch_op.c. Each takes a problem's flat list of inputs.

differentiable_gemm   what a call of `gemm` becomes: follows autocast, and then is the next
gemm                  any problem, with gradients; its outputs are packed
gemm.no_grad          the same, for code that autograd is done with: the dispatcher goes straight to the kernel
gemm_into             with `out`
"""

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn, cast

import torch
from torch import Tensor
from torch._ops import OpOverload

from .. import _native
from .._call.binding import Settings
from .._native import Error
from .._problem import Declaration, Problem
from .scalars import Words, are_well_formed

Tensors = list[Tensor]

_REFUSAL = "epigemm: "

library = torch.library.Library("epigemm", "FRAGMENT")  # type: ignore[no-untyped-call]
define: Callable[..., str] = library.define
implement: Callable[..., None] = library.impl


def _define(schema: str) -> bool:
    """PyTorch's C interface cannot give tags before 2.12. Returns whether the native kernels serve the operator."""
    layout = () if schema.startswith("gemm_into") else (torch.Tag.flexible_layout,)
    define(schema, tags=(*layout, torch.Tag.pt2_compliant_tag))
    return not schema.startswith("differentiable_gemm")


_native.register_operators(_define)

differentiable_gemm: OpOverload = torch.ops.epigemm.differentiable_gemm.default
gemm: OpOverload = torch.ops.epigemm.gemm.default
gemm_no_grad: OpOverload = torch.ops.epigemm.gemm.no_grad
gemm_into: OpOverload = torch.ops.epigemm.gemm_into.default


def check_counts(tensors: Tensors, scalars: Words, text: str) -> None:
    """For Python that takes the arguments apart before a native kernel has checked them."""
    problem = Problem.parse(text)
    count = len(problem.declaration.scalars)
    if len(tensors) != len(problem.inputs) - count or not are_well_formed(scalars, count):
        raise Error(f"the problem takes the inputs {', '.join(problem.inputs)}, of which the last {count} are scalars")


def _raise_as_ours(error: RuntimeError) -> NoReturn:
    """Whatever a native kernel throws arrives as a RuntimeError."""
    message = str(error)
    if message.startswith(_REFUSAL):
        raise Error(message.removeprefix(_REFUSAL)) from None
    if type(error) is RuntimeError and message.startswith("CUDA out of memory"):
        raise torch.OutOfMemoryError(message) from None
    raise error


def _with_our_errors(dispatch: Callable[..., object]) -> Callable[..., object]:
    def call(*arguments: object, **named: object) -> object:
        try:
            return dispatch(*arguments, **named)
        except RuntimeError as error:
            _raise_as_ours(error)

    return call


# Inductor's code calls these objects itself, so there is no place further out.
for _operator in (differentiable_gemm, gemm, gemm_no_grad, gemm_into):
    _operator._op = _with_our_errors(_operator._op)


@functools.lru_cache(maxsize=1024)
def _as_plain_call(text: str) -> tuple[tuple[tuple[str, int], ...], Settings] | None:
    """The inputs' names and places, and the settings with which `gemm` would run a problem of plain tensors alone."""
    declaration = Problem.parse(text).declaration
    epilogue, names, _, options, *_ = declaration
    if declaration != Declaration(epilogue, names, options=options):
        return None
    items = [(name, x) for name, x in options._asdict().items() if x and name != "out_dtype"]
    places = tuple((name, place) for place, name in enumerate(names, 2))
    return places, (epilogue, options.out_dtype, *items) if any(options) else epilogue


def run(tensors: Sequence[Tensor], scalars: Words, problem: str) -> Sequence[Tensor]:
    """For a caller that wants no gradient. A tracer is shown the operator that has one, since its graph may."""
    if _native.is_watched():
        return cast(Tensors, gemm(tensors, scalars, problem))
    # The dispatcher would take as long again, four times in each training step.
    if plain := _as_plain_call(problem):
        places, settings = plain
        inputs = {}
        for name, place in places:
            inputs[name] = tensors[place]
        try:
            result = _native.run(tensors[0], tensors[1], inputs, None, None, settings, None)
            return result if type(result) is tuple else (result,)
        except Error:
            pass  # the operator takes more kinds of tensor, or gives the same error
    return cast(Tensors, gemm_no_grad(tensors, scalars, problem))


def redispatch(operator: OpOverload, keys: torch.DispatchKeySet, *arguments: object) -> Tensors:
    """From an autograd kernel, on to what lies below it."""
    try:
        with torch._C._AutoDispatchBelowAutograd():
            outputs: Tensors = operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)
    except RuntimeError as error:
        _raise_as_ours(error)
    return outputs


def call(tensors: Tensors, scalars: Words, problem: str, out: Tensors | None) -> Tensors:
    """The operator that stands for a call of `gemm`."""
    if out is None:
        return list(torch.ops.epigemm.differentiable_gemm.default(tensors, scalars, problem))
    torch.ops.epigemm.gemm_into.default(tensors, scalars, problem, out)
    return []
