"""The gradients of torch.ops.epigemm.gemm. Its forward and backward are more calls of the operator."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, cast

import torch
from torch import Tensor
from torch._C import DispatchKeySet
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from .._arrays.types import type_name
from .._native import Error
from .._problem import Problem
from . import op, refusal
from .op import Tensors
from .operands import (
    Gradient,
    as_matrices,
    gradient_of_a,
    gradient_of_b,
    gradients_of_parts,
    unpacked,
)
from .per_group import gradient_of_per_group
from .recipe import Recipe, known_recipe
from .scalars import Words

NO_OUT = "out cannot be used where an argument requires a gradient; leave it out, or use torch.no_grad()"
_FP8_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2)

Gradients = Sequence[Tensor | None]


class _Call(NamedTuple):
    """The operator's arguments besides the tensors."""

    scalars: Words
    text: str
    keys: DispatchKeySet | None
    """None if the call did not come by way of the dispatcher."""
    transformed: bool = False
    """By torch.func."""


class _Context(Protocol):
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]
    call: _Call
    recipe: Recipe
    transposed: dict[int, bool]
    """For each part of b that needs a gradient."""
    sources: Sequence[Tensor]

    def save_for_backward(self, *tensors: Tensor) -> None: ...
    def set_materialize_grads(self, value: bool) -> None: ...
    def mark_non_differentiable(self, *tensors: Tensor) -> None: ...


def _below_autograd(call: _Call, tensors: Sequence[Tensor], text: str) -> Sequence[Tensor]:
    if call.keys is None:
        return op.run(tensors, call.scalars, text)
    if not call.transformed:
        return op.redispatch(op.gemm, call.keys, tensors, call.scalars, text)
    # A Function's forward turns gradients off, but the transforms around this one still need them.
    with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
        return op.redispatch(op.gemm, call.keys, tensors, call.scalars, text)


def _backward_pair(ctx: _Context, a: Tensor, b: Tensor, part: int, gradient: Gradient) -> list[Tensor | None]:
    recipe, transposed = ctx.recipe, ctx.transposed
    return [
        gradient_of_a(gradient, a, [b], recipe.options) if recipe.needs[part] else None,
        gradient_of_b(gradient, a, b, transposed[part], recipe.options) if part in transposed else None,
    ]


def _backward_product(ctx: _Context, tensors: Sequence[Tensor], gradient: Gradient) -> list[Tensor | None]:
    recipe = ctx.recipe
    a, b = tensors[: recipe.a_count], tensors[recipe.a_count : recipe.operand_count]
    if recipe.packed:
        b = [unpacked(x, recipe.packed, a[0].shape[-1], gradient.values.dtype, recipe.options) for x in b]
    if recipe.has_vectors:
        a, b, gradient = as_matrices(a, b, gradient)
    if recipe.operand_count == 2:
        results = _backward_pair(ctx, a[0], b[0], 0, gradient)
    elif recipe.a_count > 1:
        pairs = [_backward_pair(ctx, x, b[part], part, gradient) for part, x in enumerate(a)]
        results = [pair[side] for side in (0, 1) for pair in pairs]
    else:
        of_a = gradient_of_a(gradient, a[0], b, recipe.options) if recipe.needs[0] else None
        results = [of_a, *gradients_of_parts(gradient, a[0], b, ctx.transposed, recipe.options)]
    if recipe.has_vectors:
        return [
            x if x is None else x.reshape(shape) for x, (shape, _, _) in zip(results, recipe.outlines, strict=False)
        ]
    return results


def _refuse_all(recipe: Recipe, gradients: Gradients, reason: str) -> Gradients:
    given = next(x for x in gradients if x is not None)
    never = refusal.refused(given, reason, recipe.outlines)
    return [x if needed else None for x, needed in zip(never, recipe.needs, strict=True)]


def _backward(ctx: _Context, gradients: Gradients) -> Gradients:
    """For each of the operator's tensors."""
    recipe, ignored = ctx.recipe, 0
    for index, x in enumerate(gradients):
        ignored |= (x is None) << index
    try:
        problem, given, places, row_places = recipe.backward(ignored)
    except Error as error:
        return _refuse_all(recipe, gradients, str(error))
    if recipe.packed in ("e2m1", "nf4") and recipe.needs[0]:
        return _refuse_all(
            recipe, gradients, f"a needs a gradient, but none is supplied through {recipe.packed} weights"
        )
    tensors = list(ctx.saved_tensors)
    for index in recipe.unread:
        shape, dtype, device = recipe.outlines[index]
        tensors.insert(index, torch.empty_strided(shape, [0] * len(shape), dtype=dtype, device=device))
    known = cast(Tensors, [gradients[index] for index in given])
    declared, count = recipe.declared_count, len(recipe.needs)
    offsets = tensors[declared] if recipe.grouped else None
    if problem is not None:
        arguments = [*tensors[:declared], *tensors[count:], *known, *tensors[declared:count]]
        known = [*known, *op.run(arguments, ctx.call.scalars, problem)]
    of_accum, *of_inputs, scale = [None if place is None else known[place] for place in places]
    for index, place in row_places:
        x = tensors[recipe.operand_count + index]
        of_inputs[index] = gradient_of_per_group(known[place], of_inputs[index], x, tensors[declared], recipe.options)
    results: list[Tensor | None] = [None] * count
    results[recipe.operand_count : declared] = of_inputs
    if of_accum is not None:
        results[: recipe.operand_count] = _backward_product(ctx, tensors, Gradient(of_accum, scale, offsets))
    # A host scalar's gradient is computed on the GPU with the others.
    for index in recipe.scalar_inputs:
        if (result := results[index]) is not None:
            results[index] = result.to(recipe.outlines[index][2])
    return results


class _Gemm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        find = known_recipe if call.keys is None else Recipe
        ctx.call = call
        ctx.recipe = recipe = find(call.text, tensors, call.scalars, ctx.needs_input_grad[1:])
        outputs = _below_autograd(call, tensors, recipe.forward)
        everything = (*tensors, *outputs)
        ctx.save_for_backward(*[everything[index] for index in recipe.kept])
        ctx.transposed = transposed = {}
        for part in recipe.trained_parts:
            transposed[part] = _is_transposed(tensors[recipe.a_count + part].stride())
        if call.transformed:
            ctx.sources = tensors
        ctx.set_materialize_grads(False)
        if recipe.constant_outputs:
            ctx.mark_non_differentiable(*[outputs[index] for index in recipe.constant_outputs])
        return tuple(outputs[: recipe.output_count])

    @staticmethod
    def backward(ctx: _Context, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return None, *_backward(ctx, gradients)
        if not ctx.call.transformed:
            raise Error("gemm has no second derivative, so its backward cannot run with create_graph=True")
        # torch.func always builds the backward's graph, so only a use of that is an error.
        with torch.no_grad():
            results = _backward(ctx, gradients)
        sources = [x for x in (*ctx.sources, *gradients) if x is not None]
        return None, *(x if x is None else refusal.last_derivative(x, sources) for x in results)


def _is_transposed(strides: Sequence[int]) -> bool:
    return len(strides) > 1 and bool(strides[-2] == 1) and bool(strides[-1] != 1)


class _GemmInOneLevel(torch.autograd.function._SingleLevelFunction):
    """As a C++ kernel would be. A Function goes through all of torch.func's levels, which the dispatcher is doing."""

    forward = staticmethod(_Gemm.forward)
    backward = staticmethod(_Gemm.backward)


# Function.apply has nothing to add outside torch.func, and takes its time.
_apply: Callable[..., tuple[Tensor, ...]] = super(torch.autograd.Function, _Gemm).apply


@functools.lru_cache(maxsize=1024)
def _why_no_gradients(text: str) -> str | None:
    declaration = Problem.parse(text).declaration
    if not any(operand.block for operand in (declaration.a, *declaration.b)):
        return None
    return (
        "an argument requires a gradient, but a product with scaled operands has none; detach it, use torch.no_grad(), "
        "or call gemm from a torch.autograd.Function of your own"
    )


def _run_without(index: int, call: _Call, tensors: Tensors) -> Tensors:
    """Refuses the gradient of an FP8 argument, and leaves the others theirs."""
    x, name = tensors[index], Problem.parse(call.text).inputs[index]
    reason = (
        f"{name} is {type_name(x.dtype)} and needs a gradient, but one in FP8 would underflow; detach it, or the "
        "tensor that a cast, quantize, quantize_activations or quantize_weights made it from"
    )
    others = [each.detach() if position == index else each for position, each in enumerate(tensors)]
    return refusal.tie(_run(call, others), [x], reason)


def needs_gradient(tensors: Tensors) -> bool:
    return torch.is_grad_enabled() and bool(torch._C._any_requires_grad(tensors))


def _run(call: _Call, tensors: Tensors) -> Tensors:
    if not needs_gradient(tensors):
        return list(_below_autograd(call, tensors, call.text))
    if reason := _why_no_gradients(call.text):
        if refusal.could_train(tensors):
            raise Error(reason)
        return refusal.tie(_below_autograd(call, [x.detach() for x in tensors], call.text), tensors, reason)
    for index, x in enumerate(tensors):
        if x.dtype in _FP8_TYPES and x.requires_grad:
            return _run_without(index, call, tensors)
    if not call.transformed:
        return list(_apply(call, *tensors))
    with enable_single_level_autograd_function():
        return list(_GemmInOneLevel.apply(call, *tensors))  # type: ignore[attr-defined]


def run(tensors: Tensors, scalars: Words, text: str) -> Tensors:
    """What the operator does, without the dispatcher: for plain tensors that nothing watches."""
    return _run(_Call(scalars, text, None), tensors)


def _has_tangent(x: Tensor) -> bool:
    return forward_ad.unpack_dual(x).tangent is not None  # type: ignore[no-untyped-call]


def refuse_tangents(tensors: Tensors) -> None:
    if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors)):
        raise Error("gemm has no forward-mode derivative (jvp, jacfwd or a dual tensor); use reverse mode")


def kernel(keys: DispatchKeySet, tensors: Tensors, scalars: Words, text: str) -> Tensors:
    refuse_tangents(tensors)
    if not needs_gradient(tensors):
        return op.redispatch(op.gemm, keys, tensors, scalars, text)
    op.check_counts(tensors, scalars, text)
    return _run(_Call(scalars, text, keys, torch._C._are_functorch_transforms_active()), tensors)


def kernel_with_out(keys: DispatchKeySet, tensors: Tensors, scalars: Words, text: str, out: Tensors) -> None:
    refuse_tangents([*tensors, *out])
    if needs_gradient([*tensors, *out]):
        raise Error(NO_OUT)
    op.redispatch(op.gemm_into, keys, tensors, scalars, text, out)
