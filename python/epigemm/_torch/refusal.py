"""Gradients that do not exist. The forward cannot know whether one will be asked for, so the backward raises the error.

Results are tied to their sources by two nodes. The one next to the sources raises, and autograd runs it only if the
gradient of a source is wanted. It raises by way of an operator, so that a compiler can trace it.
"""

from collections.abc import Iterable, Sequence
from typing import NoReturn, Protocol

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from .._native import Error
from . import op

Outline = tuple[torch.Size, torch.dtype, torch.device]


class _Context(Protocol):
    reason: str
    outlines: list[Outline]

    def set_materialize_grads(self, value: bool) -> None: ...


def _raise(gradient: Tensor, reason: str) -> NoReturn:
    raise Error(reason)


op.define("refuse_gradient(Tensor gradient, str reason) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
op.implement("refuse_gradient", _raise, "CompositeExplicitAutograd")
torch.library.register_fake(
    "epigemm::refuse_gradient", lambda gradient, _: gradient.new_empty((), dtype=torch.float32), lib=op.library
)


def refused(gradient: Tensor, reason: str, outlines: Iterable[Outline]) -> list[Tensor]:
    """Raises, or gives a tracer gradients that will. They depend on `gradient`, so they stay in the backward."""
    never = torch.ops.epigemm.refuse_gradient.default(gradient, reason)
    return [never.to(device, dtype).expand(shape) for shape, dtype, device in outlines]


class _Refuse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, reason: str, device: torch.device, *sources: Tensor) -> Tensor:
        ctx.reason, ctx.outlines = reason, [(x.shape, x.dtype, x.device) for x in sources]
        ctx.set_materialize_grads(False)
        return torch.empty((), dtype=torch.float32, device=device)

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return (None,) * (2 + len(ctx.outlines))
        return None, None, *refused(gradient, ctx.reason, ctx.outlines)


class _Tie(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, link: Tensor, result: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return result.detach()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        return None if gradient is None else gradient.float().sum(), gradient


def tie(results: Sequence[Tensor], sources: Sequence[Tensor], reason: str) -> list[Tensor]:
    """The results, but a backward from one of them to a source raises an error. Their other gradients still flow."""
    tracked = [x for x in sources if x.requires_grad]
    if not tracked or not torch.is_grad_enabled():
        return list(results)
    if torch._C._are_functorch_transforms_active():  # under these a gradient is wanted of whatever requires one
        raise Error(reason)
    link = _Refuse.apply(reason, results[0].device, *tracked)  # type: ignore[no-untyped-call]
    return [_Tie.apply(link, x) if x.is_floating_point() else x for x in results]  # type: ignore[no-untyped-call]


# For code that torch.compile traces.
op.define("tie(Tensor[] results, Tensor[] sources, str reason) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))
op.implement("tie", tie, "CompositeImplicitAutograd")
torch.library.register_vmap("epigemm::tie", lambda _, axes, *arguments: (tie(*arguments), axes[0]), lib=op.library)


class _LastDerivative(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.detach()

    @staticmethod
    def setup_context(ctx: object, inputs: object, output: object) -> None:
        """torch.func takes only a Function that has this."""

    @staticmethod
    def backward(ctx: object, gradient: Tensor) -> NoReturn:
        raise Error("gemm has no second derivative")


def last_derivative(gradient: Tensor, sources: Sequence[Tensor]) -> Tensor:
    """The gradient, but any of torch.func's transforms that differentiates it again raises an error."""
    result: Tensor = _LastDerivative.apply(gradient, *sources)  # type: ignore[no-untyped-call]
    return result


def _stands_for_a_leaf(x: Tensor) -> bool:
    """A leaf, a view of one, or the copy that torch.compile makes of one that an epilogue function captures."""
    if x.grad_fn is not None and x.grad_fn.name() == "CloneBackward0":
        return hasattr(x.grad_fn.next_functions[0][0], "variable")
    return x.is_leaf or (x._base is not None and x._base.is_leaf and x._base.requires_grad)


def could_train(tensors: Iterable[Tensor]) -> bool:
    """Whether a gradient of one of these is known to reach a leaf, and not only refusals."""
    tracked = [x for x in tensors if x.requires_grad]
    if any(map(is_fake, tracked)):  # their history ends at the graph's inputs
        return any(map(_stands_for_a_leaf, tracked))
    pending, seen = [x.grad_fn for x in tracked], set()
    while pending:
        node = pending.pop()
        if node is None or not node.next_functions:
            return True
        if node not in seen and node.name() != f"{_Refuse.__name__}Backward":
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions if earlier is not None]
    return False
