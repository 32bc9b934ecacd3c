"""The loss's operators. Each takes x [tokens, width], the weight, the bias, the labels [tokens] and the class weights.

linear_cross_entropy            sees which gradients can be asked for, and then is the next
linear_cross_entropy_forward    the loss, with those gradients or with the statistics that they are computed from
linear_cross_entropy_backward   the gradients, from the statistics
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Protocol, cast

import torch
from torch import Tensor

from ..._native import Error
from .. import op
from ..autograd import refuse_tangents
from .head import Forward, Head, new_logits_and_statistics
from .kernels import Kernels
from .settings import SCHEMA, Settings
from .sums import Layer, new_gradients

_TENSORS = "Tensor x, Tensor weight, Tensor? bias, Tensor target, Tensor? class_weight"
_TENSOR_COUNT = 5
_NONE_WANTED = [False] * len(Layer._fields)


def _define(name: str, own_arguments: str, results: int) -> torch._ops.OpOverload:
    schema = f"{name}({_TENSORS}, {own_arguments}{SCHEMA}) -> ({', '.join(['Tensor'] * results)})"
    op.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    return cast(torch._ops.OpOverload, getattr(torch.ops.epigemm, name).default)


loss_and_logits = _define("linear_cross_entropy", "", 2)
_forward = _define("linear_cross_entropy_forward", "bool[] wanted, ", len(Forward._fields))
_backward = _define("linear_cross_entropy_backward", "Tensor of_loss, Tensor statistics, bool[] wanted, ", 3)


def _split(arguments: Sequence[object]) -> tuple[Layer, Tensor, Tensor | None, Settings]:
    """All but an operator's own arguments."""
    x, weight, bias, target, class_weight = cast(Sequence[Tensor], arguments[:_TENSOR_COUNT])
    return Layer(x, weight, bias), target, class_weight, Settings._make(arguments[-len(Settings._fields) :])


def _loss_and_logits(*arguments: object) -> tuple[Tensor, Tensor]:
    layer, target, class_weight, settings = _split(arguments)
    tensors = [x for x in (*layer, class_weight) if x is not None]
    refuse_tangents(tensors)
    if torch._C._are_functorch_transforms_active():
        raise Error("linear_cross_entropy cannot run under the transforms of torch.func; use torch.autograd")
    wanted = [torch.is_grad_enabled() and x is not None and x.requires_grad for x in layer]
    now = _NONE_WANTED if settings.recomputes(layer.x.dtype) else wanted
    results = Forward(*_forward(*layer, target, class_weight, now, *settings))
    return results.loss, results.logits


@contextlib.contextmanager
def _as_a_kernel() -> Iterator[None]:
    with torch.no_grad(), torch._C._DisableAutocast():
        yield


@_as_a_kernel()
def _run_forward(*arguments: object) -> Forward:
    return Head(*_split(arguments)).forward(cast(list[bool], arguments[_TENSOR_COUNT]))


@_as_a_kernel()
def _run_backward(*arguments: object) -> list[Tensor]:
    own = cast(tuple[Tensor, Tensor, list[bool]], arguments[_TENSOR_COUNT : -len(Settings._fields)])
    return Head(*_split(arguments)).backward(*own)


def _fake_forward(*arguments: object) -> tuple[Tensor, ...]:
    layer, target, _, settings = _split(arguments)
    loss = layer.x.new_empty(target.shape if settings.reduction == "none" else (), dtype=torch.float32)
    gradients = new_gradients(layer, cast(list[bool], arguments[_TENSOR_COUNT]))
    return loss, *new_logits_and_statistics(layer, settings), *gradients


def _fake_backward(*arguments: object) -> tuple[Tensor, ...]:
    return tuple(new_gradients(_split(arguments)[0], cast(list[bool], arguments[-len(Settings._fields) - 1])))


class _Context(Protocol):
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]
    settings: Settings
    has_gradients: bool

    def save_for_backward(self, *tensors: object) -> None: ...
    def set_materialize_grads(self, value: bool) -> None: ...
    def mark_non_differentiable(self, *tensors: Tensor) -> None: ...


def _save(ctx: _Context, inputs: Sequence[object], output: Sequence[Tensor]) -> None:
    results, computed = Forward(*output), cast(list[bool], inputs[_TENSOR_COUNT])
    ctx.settings = _split(inputs)[-1]
    # A graph that was traced without gradients may be trained all the same.
    ctx.has_gradients = all(has or not needs for has, needs in zip(computed, ctx.needs_input_grad, strict=False))
    if ctx.has_gradients:
        ctx.save_for_backward(results.of_x, results.of_weight, results.of_bias)
    else:
        ctx.save_for_backward(*inputs[:_TENSOR_COUNT], results.statistics)
    ctx.mark_non_differentiable(*results[1:])
    ctx.set_materialize_grads(False)


def _scaled(gradient: Tensor, of_loss: Tensor, settings: Settings) -> Tensor:
    """Zeros stay, as in PyTorch: with all labels ignored, a loss that is divided by their count has a NaN gradient."""
    if torch.compiler.is_compiling() or type(gradient) is not Tensor:  # a compiler fuses this with what follows
        return torch.where(gradient == 0, 0, gradient.float() * of_loss).to(gradient.dtype)
    is_last_use = not torch._C._autograd._get_current_graph_task_keep_graph()
    out = gradient if is_last_use else torch.empty_like(gradient)
    text = "where(gradient == 0, 0, gradient * of_loss)"
    return Kernels(gradient, settings.options).apply(text, [out], gradient=gradient, of_loss=of_loss)[0]


def _differentiate(ctx: _Context, of_loss: Tensor | None, *_: object) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise Error("linear_cross_entropy has no second derivative, so its backward cannot run with create_graph=True")
    wanted, others = ctx.needs_input_grad[: len(Layer._fields)], ctx.needs_input_grad[len(Layer._fields) :]
    if of_loss is None:
        return (None,) * len(ctx.needs_input_grad)
    saved = ctx.saved_tensors
    if ctx.has_gradients:
        found = [_scaled(x, of_loss, ctx.settings) if needs else x for x, needs in zip(saved, wanted, strict=True)]
    else:
        found = _backward(*saved[:-1], of_loss, saved[-1], wanted, *ctx.settings)
    return *(x if needs else None for x, needs in zip(found, wanted, strict=True)), *[None] * len(others)


op.implement(loss_and_logits, _loss_and_logits, "CompositeImplicitAutograd")
for _operator, _run, _fake in ((_forward, _run_forward, _fake_forward), (_backward, _run_backward, _fake_backward)):
    op.implement(_operator, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(_operator, _fake, lib=op.library)
torch.library.register_autograd(_forward, _differentiate, setup_context=_save, lib=op.library)
