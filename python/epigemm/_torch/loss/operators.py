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

from ..._arrays.types import type_name
from ..._native import Error
from .. import op
from ..autograd import refuse_tangents
from .head import Forward, Head, new_chunk, new_logits_and_statistics
from .kernels import Kernels
from .settings import SCHEMA, Settings
from .sums import Layer, Term, new_gradients, no_term, type_of_sum

_TENSORS = "Tensor x, Tensor weight, Tensor? bias, Tensor target, Tensor? class_weight"
_TENSOR_COUNT = 5
_NONE_WANTED = [False] * len(Layer._fields)
_SCALED = "where(gradient == 0, 0, gradient * of_loss)"
"""Zeros stay, as in PyTorch: with all labels ignored, a loss that is divided by their count has a NaN gradient."""


def _define(name: str, own_arguments: str, results: int) -> torch._ops.OpOverload:
    schema = f"{name}({_TENSORS}, {own_arguments}{SCHEMA}) -> ({', '.join(['Tensor'] * results)})"
    op.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    return cast(torch._ops.OpOverload, getattr(torch.ops.epigemm, name).default)


loss_and_logits = _define("linear_cross_entropy", "", 2)
_forward = _define("linear_cross_entropy_forward", "bool[] wanted, bool defers, ", len(Forward._fields))
_backward = _define("linear_cross_entropy_backward", "Tensor of_loss, Tensor statistics, bool[] wanted, ", 3)


def _split(arguments: Sequence[object]) -> tuple[Layer, Tensor, Tensor | None, Settings]:
    """All but an operator's own arguments."""
    x, weight, bias, target, class_weight = cast(Sequence[Tensor], arguments[:_TENSOR_COUNT])
    return Layer(x, weight, bias), target, class_weight, Settings._make(arguments[-len(Settings._fields) :])


def _is_traced(x: Tensor) -> bool:
    return torch.compiler.is_compiling() or type(x) not in (Tensor, torch.nn.Parameter)


def _defers(layer: Layer, settings: Settings) -> bool:
    """Whether the weight's last product waits for the backward, where its epilogue applies the loss's own gradient.

    That spares a pass. A graph cannot add it to earlier chunks in place, and would hold the gradient twice.
    """
    tokens, words = layer.x.shape[0], layer.weight.shape[0]
    if not _is_traced(layer.x):
        return tokens > 0
    return isinstance(tokens, int) and isinstance(words, int) and 0 < tokens <= settings.chunk_for(tokens, words)


def _loss_and_logits(*arguments: object) -> tuple[Tensor, Tensor]:
    layer, target, class_weight, settings = _split(arguments)
    tensors = [x for x in (*layer, class_weight) if x is not None]
    refuse_tangents(tensors)
    if torch._C._are_functorch_transforms_active():
        raise Error("linear_cross_entropy cannot run under the transforms of torch.func; use torch.autograd")
    wanted = [torch.is_grad_enabled() and x is not None and x.requires_grad for x in layer]
    now = _NONE_WANTED if settings.recomputes(layer.x.dtype) else wanted
    results = Forward(*_forward(*layer, target, class_weight, now, now[1] and _defers(layer, settings), *settings))
    return results.loss, results.logits


def _own_of_forward(arguments: Sequence[object]) -> tuple[list[bool], bool]:
    return cast(list[bool], arguments[_TENSOR_COUNT]), cast(bool, arguments[_TENSOR_COUNT + 1])


@contextlib.contextmanager
def _as_a_kernel() -> Iterator[None]:
    with torch.no_grad(), torch._C._DisableAutocast():
        yield


@_as_a_kernel()
def _run_forward(*arguments: object) -> Forward:
    return Head(*_split(arguments)).forward(*_own_of_forward(arguments))


@_as_a_kernel()
def _run_backward(*arguments: object) -> list[Tensor]:
    own = cast(tuple[Tensor, Tensor, list[bool]], arguments[_TENSOR_COUNT : -len(Settings._fields)])
    return Head(*_split(arguments)).backward(*own)


def _fake_deferred(layer: Layer, settings: Settings) -> tuple[Tensor, Term]:
    """The sum over the earlier chunks, and the last one's term."""
    x, (tokens, width), words = layer.x, layer.x.shape, layer.weight.shape[0]
    step = settings.chunk_for(tokens, words)
    last = (tokens - 1) % step + 1
    term = no_term(x)._replace(values=new_chunk(layer, last), x=x.new_empty((last, width)))
    if settings.smoothing:
        spread, spread_x = (x.new_empty(size, dtype=torch.float32) for size in (words, width))
        term = term._replace(spread=spread, spread_x=spread_x)
    return x.new_empty((words, width) if tokens > step else 0, dtype=type_of_sum(x.dtype, tokens, step)), term


def _fake_forward(*arguments: object) -> tuple[Tensor, ...]:
    layer, target, _, settings = _split(arguments)
    loss = layer.x.new_empty(target.shape if settings.reduction == "none" else (), dtype=torch.float32)
    wanted, defers = _own_of_forward(arguments)
    gradients, term = new_gradients(layer, wanted), no_term(layer.x)
    if defers:
        gradients[1], term = _fake_deferred(layer, settings)
    return loss, *new_logits_and_statistics(layer, settings), *gradients, *term


def _fake_backward(*arguments: object) -> tuple[Tensor, ...]:
    return tuple(new_gradients(_split(arguments)[0], cast(list[bool], arguments[-len(Settings._fields) - 1])))


class _Context(Protocol):
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]
    settings: Settings
    has_gradients: bool
    defers: bool

    def save_for_backward(self, *tensors: object) -> None: ...
    def set_materialize_grads(self, value: bool) -> None: ...
    def mark_non_differentiable(self, *tensors: Tensor) -> None: ...


def _save(ctx: _Context, inputs: Sequence[object], output: Sequence[Tensor]) -> None:
    results, (computed, ctx.defers) = Forward(*output), _own_of_forward(inputs)
    ctx.settings = _split(inputs)[-1]
    # A graph that was traced without gradients may be trained all the same.
    ctx.has_gradients = all(has or not needs for has, needs in zip(computed, ctx.needs_input_grad, strict=False))
    if ctx.has_gradients:
        ctx.save_for_backward(results.of_x, results.of_weight, results.of_bias, *results[-len(Term._fields) :])
    else:
        ctx.save_for_backward(*inputs[:_TENSOR_COUNT], results.statistics)
    ctx.mark_non_differentiable(*results[1:])
    ctx.set_materialize_grads(False)


def _is_last_use() -> bool:
    return not torch._C._autograd._get_current_graph_task_keep_graph()


def _scaled(gradient: Tensor, of_loss: Tensor, settings: Settings) -> Tensor:
    if _is_traced(gradient):  # a compiler fuses this with what follows
        return torch.where(gradient == 0, 0, gradient.float() * of_loss).to(gradient.dtype)
    out = gradient if _is_last_use() else torch.empty_like(gradient)
    return Kernels(gradient, settings.options).apply(_SCALED, [out], gradient=gradient, of_loss=of_loss)[0]


@_as_a_kernel()
def _completed(earlier: Tensor, term: Term, of_loss: Tensor, settings: Settings) -> Tensor:
    """The weight's gradient."""
    has_earlier, dtype = earlier.ndim == 2, term.x.dtype
    text = f"gradient = {term.text()}{' + earlier' if has_earlier else ''}; cast({_SCALED}, {type_name(dtype)})"
    out = [earlier] if has_earlier and earlier.dtype == dtype and not _is_traced(earlier) and _is_last_use() else []
    return term.multiply(text, out, Kernels(term.x, settings.options), earlier=earlier, of_loss=of_loss)


def _differentiate(ctx: _Context, of_loss: Tensor | None, *_: object) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise Error("linear_cross_entropy has no second derivative, so its backward cannot run with create_graph=True")
    wanted, others = ctx.needs_input_grad[: len(Layer._fields)], ctx.needs_input_grad[len(Layer._fields) :]
    if of_loss is None:
        return (None,) * len(ctx.needs_input_grad)
    saved = ctx.saved_tensors
    if ctx.has_gradients:
        found, term = list(saved[: len(wanted)]), Term(*saved[len(wanted) :])
        for place, needs in enumerate(wanted):
            if needs and place == 1 and ctx.defers:
                found[place] = _completed(found[place], term, of_loss, ctx.settings)
            elif needs:
                found[place] = _scaled(found[place], of_loss, ctx.settings)
    else:
        found = _backward(*saved[:-1], of_loss, saved[-1], wanted, *ctx.settings)
    return *(x if needs else None for x, needs in zip(found, wanted, strict=True)), *[None] * len(others)


op.implement(loss_and_logits, _loss_and_logits, "CompositeImplicitAutograd")
for _operator, _run, _fake in ((_forward, _run_forward, _fake_forward), (_backward, _run_backward, _fake_backward)):
    op.implement(_operator, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(_operator, _fake, lib=op.library)
torch.library.register_autograd(_forward, _differentiate, setup_context=_save, lib=op.library)
