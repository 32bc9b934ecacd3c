"""torch.ops.epigemm.differentiable_gemm: the generic operator's twin, whose forward and backward are calls of that."""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from .._arrays.types import type_name
from .._native import Error
from . import op, refusal
from .operands import Gradient, as_matrices, gradient_of_a, gradient_of_b, unpacked
from .spec import EVERY_OUTPUT, Derivative, decode, derive, outline

_FP8_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2)


class _Context(Protocol):
    """What the forward leaves for the product's backward."""

    needs_input_grad: tuple[bool, ...]
    derivative: Derivative
    outlines: list[refusal.Outline]
    b_type: str | None
    transposed: bool


def _backward_epilogue(
    ctx: Any, derivative: Derivative, arguments: list[Any], saved: list[Any], gradients: tuple[Any, ...]
) -> list[Any]:
    """What `derivative.results` names."""
    known = {name: x for name, x in zip(derivative.gradients, gradients, strict=True) if name and x is not None}
    if derivative.backward is not None:
        a, b, *tensors = arguments
        computed = op.gemm(a, b, [*tensors, *saved, *known.values()], ctx.scalars, derivative.backward)
        known.update(zip([name for name in derivative.results if name and name not in known], computed, strict=True))
    return [name and known[name] for name in derivative.results]


def _backward_product(
    ctx: _Context, a: Tensor, b: Tensor, of_accum: Tensor, scale: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    needs_a, needs_b = ctx.needs_input_grad[2:4]
    options, a_is_vector, b_is_vector = ctx.derivative.options, a.ndim == 1, b.ndim == 1
    if ctx.b_type:
        b = unpacked(b, ctx.b_type, a.shape[-1], of_accum.dtype, options)
    a, b, of_accum = as_matrices(a, b, of_accum)
    gradient = Gradient(of_accum, scale)
    of_a = gradient_of_a(gradient, a, b, options) if needs_a else None
    of_b = gradient_of_b(gradient, a, b, ctx.transposed, options) if needs_b else None
    return (
        of_a.squeeze(0) if of_a is not None and a_is_vector else of_a,
        of_b.squeeze(-1) if of_b is not None and b_is_vector else of_b,
    )


def _refuse_all(ctx: _Context, gradients: Sequence[Tensor | None], reason: str) -> tuple[Tensor | None, ...]:
    given = next(x for x in gradients if x is not None)
    never = refusal.refused(given, reason, ctx.outlines)
    return None, None, *(x if needed else None for x, needed in zip(never, ctx.needs_input_grad[2:], strict=True))


class _Gemm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spec: str, scalars: list[Any], a: Any, b: Any, *tensors: Any) -> tuple[Any, ...]:
        needs_a, needs_b, *needs_tensors = ctx.needs_input_grad[2:]
        ctx.b_type = None if b.is_floating_point() else decode(spec).b_type
        arguments = (a, op.outline_of_b(a, b, ctx.b_type), *tensors)
        ctx.request = spec, outline((*arguments, *scalars)), (needs_a or needs_b, *needs_tensors)
        # Only the backward learns which outputs have gradients, and so whether the library refuses one.
        derivative = ctx.derivative = derive(*ctx.request, EVERY_OUTPUT)
        outputs = op.gemm(a, b, list(tensors), scalars, derivative.forward)

        # What the backward needs only the shape of is not kept: it may be freed, or changed in place.
        reads = (needs_b, needs_a, *derivative.reads)
        ctx.outlines = [(x.shape, x.dtype, x.device) for x in arguments]
        ctx.save_for_backward(
            *(x if read else None for x, read in zip((a, b, *tensors), reads, strict=True)),
            *(x for x, name in zip(outputs, derivative.saved, strict=True) if name),
        )
        ctx.scalars = scalars
        ctx.transposed = needs_b and b.ndim > 1 and bool(b.stride(-2) == 1) and bool(b.stride(-1) != 1)
        ctx.set_materialize_grads(False)
        outputs = outputs[: len(derivative.gradients)]
        ctx.mark_non_differentiable(*(x for x, name in zip(outputs, derivative.gradients, strict=True) if not name))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise Error("gemm has no second derivative, so its backward cannot run with create_graph=True")
        try:
            derivative = derive(*ctx.request, sum(1 << index for index, x in enumerate(gradients) if x is None))
        except Error as error:
            return _refuse_all(ctx, gradients, str(error))
        kept, count = ctx.saved_tensors, len(ctx.outlines)
        a, b, *tensors = (
            torch.empty_strided(shape, [0] * len(shape), dtype=dtype, device=device) if x is None else x
            for x, (shape, dtype, device) in zip(kept, ctx.outlines, strict=False)
        )
        arguments = [a, b if kept[1] is None else op.outline_of_b(a, b, ctx.b_type), *tensors]
        gradients = tuple(x if x is None else x.resolve_neg() for x in gradients)
        of_accum, *of_tensors, scale = _backward_epilogue(ctx, derivative, arguments, kept[count:], gradients)
        return (
            None,
            None,
            *((None, None) if of_accum is None else _backward_product(ctx, a, b, of_accum, scale)),
            # A host scalar's gradient is computed on the GPU with the others.
            *(x if x is None else x.to(tensor.device) for x, tensor in zip(of_tensors, tensors, strict=True)),
        )


@functools.lru_cache(maxsize=1024)
def _why_no_gradients(text: str) -> str | None:
    spec = decode(text)
    if not spec.blocks and "offsets" not in spec.tensors:
        return None
    return (
        f"an argument requires a gradient, but a product with {'scaled operands' if spec.blocks else 'offsets'} has "
        "none; detach it, use torch.no_grad(), or call gemm from a torch.autograd.Function of your own"
    )


def _run_without(index: int, arguments: list[Tensor], scalars: list[float], spec: str) -> list[Tensor]:
    """Refuses the gradient of an FP8 argument, and leaves the others theirs."""
    x, name = arguments[index], ("a", "b", *decode(spec).tensors)[index]
    reason = (
        f"{name} is {type_name(x.dtype)} and needs a gradient, but one in FP8 would underflow; detach it, or the "
        "tensor that a cast, quantize, quantize_activations or quantize_weights made it from"
    )
    a, b, *tensors = (each.detach() if position == index else each for position, each in enumerate(arguments))
    return refusal.tie(run(a, b, tensors, scalars, spec), [x], reason)


def run(a: Any, b: Any, tensors: list[Any], scalars: list[Any], spec: str) -> list[Any]:
    arguments = [a, b, *tensors]
    if not torch.is_grad_enabled() or not any(x.requires_grad for x in arguments):
        return list(op.gemm(a, b, tensors, scalars, spec))
    if reason := _why_no_gradients(spec):
        if refusal.could_train(arguments):
            raise Error(reason)
        return refusal.tie(run(a.detach(), b.detach(), [x.detach() for x in tensors], scalars, spec), arguments, reason)
    for index, x in enumerate(arguments):
        if x.dtype in _FP8_TYPES and x.requires_grad:
            return _run_without(index, arguments, scalars, spec)
    return list(_Gemm.apply(spec, scalars, *arguments))  # type: ignore[no-untyped-call]


op.library.define("differentiable_gemm" + op.SCHEMA, tags=(torch.Tag.pt2_compliant_tag,))
op.library.impl("differentiable_gemm", run, "CompositeImplicitAutograd")
