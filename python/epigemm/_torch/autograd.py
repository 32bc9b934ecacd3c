"""The gradients of torch.ops.epigemm.gemm. Its forward and backward are more calls of the operator."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, cast

import torch
from torch import Tensor
from torch._C import DispatchKeySet
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from .._arrays.gathered import Gathered, with_index
from .._arrays.types import type_name
from .._native import Error, is_watched
from .._problem import Problem
from . import op, refusal
from .decoding import decoded
from .gathering import gathered_copy, gradient_of_source
from .op import Tensors
from .operands import (
    Gradient,
    as_matrices,
    gradient_of_a,
    gradient_of_b,
    gradients_of_matrices,
    gradients_of_parts,
)
from .per_group import gradient_of_per_group
from .recipe import Recipe, known_recipe
from .scalars import NO_SCALARS, Words

NO_OUT = "out cannot be used where an argument requires a gradient; leave it out, or use torch.no_grad()"
_FP8_TYPES = frozenset([torch.float8_e4m3fn, torch.float8_e5m2])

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


def _backward_pair(
    ctx: _Context, a: Tensor, b: Tensor, part: int, gradient: Gradient, rows: Gathered | None = None
) -> list[Tensor | None]:
    """If `rows` are given, they are the elements of `a`."""
    recipe, transposed = ctx.recipe, ctx.transposed
    return [
        gradient_of_a(gradient, a, [b], recipe.options) if recipe.needs[part] else None,
        gradient_of_b(gradient, rows or a, b, transposed[part], recipe.options) if part in transposed else None,
    ]


def _as_multiplied(
    recipe: Recipe, tensors: Sequence[Tensor], side: int, operand: Tensor, is_read: bool = True
) -> Tensor:
    """A gathered operand is copied again, unless only its shape counts."""
    axis, place = recipe.gathered[side]
    if is_read and side not in recipe.unread:
        return gathered_copy(operand, tensors[place], axis, recipe.options)
    return _shaped_like(with_index(operand.shape, tensors[place].shape, axis), operand.dtype, operand.device)


def _backward_product(ctx: _Context, tensors: Sequence[Tensor], gradient: Gradient) -> list[Tensor | None]:
    recipe = ctx.recipe
    a, b = tensors[: recipe.a_count], tensors[recipe.a_count : recipe.operand_count]
    rows = None
    if 0 in recipe.gathered:
        axis, place = recipe.gathered[0]
        if recipe.operand_count == 2 and not recipe.has_vectors:  # one product reads it, and can follow the index
            rows = Gathered(a[0], tensors[place], axis)
        a = [_as_multiplied(recipe, tensors, 0, a[0], is_read=rows is None)]
    for part, kind, places in recipe.encoded_parts:
        k, tables = a[part % len(a)].shape[-1] if kind.packed else b[part].shape[-2], [tensors[i] for i in places]
        b = [*b[:part], decoded(b[part], tables, kind, k, gradient.values.dtype, recipe.options), *b[part + 1 :]]
    if 1 in recipe.gathered:
        b = [_as_multiplied(recipe, tensors, 1, b[0])]
    if recipe.has_vectors:
        shapes = [x.shape for x in (*a, *b)]
        a, b, gradient = as_matrices(a, b, gradient)
    if recipe.operand_count == 2:
        results = _backward_pair(ctx, a[0], b[0], 0, gradient, rows)
    elif recipe.a_count > 1:
        pairs = [_backward_pair(ctx, x, b[part], part, gradient) for part, x in enumerate(a)]
        results = [pair[side] for side in (0, 1) for pair in pairs]
    else:
        of_a = gradient_of_a(gradient, a[0], b, recipe.options) if recipe.needs[0] else None
        results = [of_a, *gradients_of_parts(gradient, a[0], b, ctx.transposed, recipe.options)]
    if recipe.has_vectors:
        results = [x if x is None else x.reshape(shape) for x, shape in zip(results, shapes, strict=True)]
    for side, (axis, place) in recipe.gathered.items():
        if (result := results[side]) is not None:
            results[side] = gradient_of_source(result, tensors[place], axis, tensors[side].shape[axis], recipe.options)
    return results


def _refuse_all(recipe: Recipe, gradients: Gradients, reason: str) -> Gradients:
    given = next(x for x in gradients if x is not None)
    never = refusal.refused(given, reason, recipe.outlines)
    return [x if needed else None for x, needed in zip(never, recipe.needs, strict=True)]


def _shaped_like(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty_strided(shape, [0] * len(shape), dtype=dtype, device=device)


def _backward(ctx: _Context, gradients: Gradients) -> Gradients:
    """For each of the operator's tensors."""
    recipe, ignored = ctx.recipe, 0
    for index, x in enumerate(gradients):
        ignored |= (x is None) << index
    try:
        problem, given, places, row_places = recipe.backward(ignored)
    except Error as error:
        return _refuse_all(recipe, gradients, str(error))
    tensors = list(ctx.saved_tensors)
    for index in recipe.unread:
        tensors.insert(index, _shaped_like(*recipe.outlines[index]))
    known = cast(Tensors, [gradients[index] for index in given])
    declared, count = recipe.declared_count, len(recipe.needs)
    if problem is not None:
        arguments = [*tensors[:declared], *tensors[count:], *known, *tensors[declared:count]]
        known += op.run(arguments, ctx.call.scalars, problem)
    of_accum, *of_inputs, scale = [None if place is None else known[place] for place in places]
    for index, place in row_places:
        x = tensors[recipe.operand_count + index]
        of_inputs[index] = gradient_of_per_group(known[place], of_inputs[index], x, tensors[declared], recipe.options)
    results: list[Tensor | None] = [None] * count
    results[recipe.operand_count : declared] = of_inputs
    if of_accum is not None and recipe.bare_product and scale is None and of_accum.dtype == tensors[1].dtype:
        needs_a, transposed = recipe.needs[0], ctx.transposed.get(0)
        results[:2] = gradients_of_matrices(of_accum, tensors[0], tensors[1], needs_a, transposed, recipe.bare_product)
    elif of_accum is not None:
        offsets = tensors[declared] if recipe.grouped else None
        results[: recipe.operand_count] = _backward_product(ctx, tensors, Gradient(of_accum, scale, offsets))
    # A host scalar's gradient is computed on the GPU with the others.
    for index in recipe.scalar_inputs:
        if (result := results[index]) is not None:
            results[index] = result.to(recipe.outlines[index][2])
    return results


def _keep(ctx: _Context, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    recipe = ctx.recipe
    ctx.save_for_backward(*map((*tensors, *outputs).__getitem__, recipe.kept))
    ctx.transposed = transposed = {}
    for part in recipe.trained_parts:
        transposed[part] = _is_transposed(tensors[recipe.a_count + part].stride())
    if ctx.call.transformed:
        ctx.sources = tensors
    ctx.set_materialize_grads(False)
    if recipe.constant_outputs:
        ctx.mark_non_differentiable(*[outputs[index] for index in recipe.constant_outputs])


class _Gemm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        find = known_recipe if call.keys is None else Recipe
        ctx.call = call
        ctx.recipe = recipe = find(call.text, tensors, call.scalars, ctx.needs_input_grad[1:])
        outputs = _below_autograd(call, tensors, recipe.forward)
        _keep(ctx, tensors, outputs)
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


class _StandIn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, given: tuple[Tensor, str], *tensors: Tensor) -> Tensor:
        (result, text), (a, *others) = given, tensors
        # Only a's shape counts. Beside 8 bits f32 is no gain, and autograd widens the gradient.
        arguments = [_shaped_like(a.shape, torch.bfloat16, a.device), *others]
        find = Recipe if is_watched() else known_recipe
        ctx.call, ctx.recipe = (
            _Call(NO_SCALARS, text, None),
            find(text, arguments, NO_SCALARS, ctx.needs_input_grad[1:]),
        )
        _keep(ctx, arguments, ())
        return result.detach()  # a view could not be changed in place

    backward = staticmethod(_Gemm.backward)


def stand_for(result: Tensor, tensors: Tensors, text: str) -> Tensor:
    """The result, with the gradients of a call whose b is quantised and whose backward needs no output."""
    return cast(Tensor, _StandIn.apply((result, text), *tensors))  # type: ignore[no-untyped-call]


# Function.apply has nothing to add outside torch.func, and takes its time.
_apply: Callable[..., tuple[Tensor, ...]] = super(torch.autograd.Function, _Gemm).apply


@functools.lru_cache(maxsize=1024)
def _scale_places(text: str) -> frozenset[int]:
    """With those of the zero points."""
    return frozenset(index for index, name in enumerate(Problem.parse(text).inputs) if "." in name)


def _run_without(index: int, call: _Call, tensors: Tensors) -> Tensors:
    """Refuses the gradient of an FP8 argument or of an operand's scales, and leaves the others theirs."""
    x, name = tensors[index], Problem.parse(call.text).inputs[index]
    if index in _scale_places(call.text):
        cause = f"{name} needs a gradient, but the scales and zero points of scaled operands have none"
    else:
        cause = f"{name} is {type_name(x.dtype)} and needs a gradient, but one in FP8 would underflow"
    reason = f"{cause}; detach it, or the tensor that a cast, quantize or a quantising function made it from"
    others = [each.detach() if position == index else each for position, each in enumerate(tensors)]
    return refusal.tie(_run(call, others), [x], reason)


def needs_gradient(tensors: Tensors) -> bool:
    return torch.is_grad_enabled() and bool(torch._C._any_requires_grad(tensors))


def _run(call: _Call, tensors: Tensors) -> Sequence[Tensor]:
    if not needs_gradient(tensors):
        return _below_autograd(call, tensors, call.text)
    scales = _scale_places(call.text)
    for index, x in enumerate(tensors):
        if (x.dtype in _FP8_TYPES or index in scales) and x.requires_grad:
            return _run_without(index, call, tensors)
    if not call.transformed:
        return _apply(call, *tensors)
    with enable_single_level_autograd_function():
        return list(_GemmInOneLevel.apply(call, *tensors))  # type: ignore[attr-defined]


def run(tensors: Tensors, scalars: Words, text: str) -> Sequence[Tensor]:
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
    return list(_run(_Call(scalars, text, keys, torch._C._are_functorch_transforms_active()), tensors))


def kernel_with_out(keys: DispatchKeySet, tensors: Tensors, scalars: Words, text: str, out: Tensors) -> None:
    refuse_tangents([*tensors, *out])
    if needs_gradient([*tensors, *out]):
        raise Error(NO_OUT)
    op.redispatch(op.gemm_into, keys, tensors, scalars, text, out)
