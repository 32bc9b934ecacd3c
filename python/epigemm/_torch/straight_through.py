"""An operator that gives a result the gradients of a call that it approximates, which is never run."""

import torch
from torch import Tensor

from .._native import Error
from . import autograd, op
from .op import Tensors


def _straight_through(result: Tensor, tensors: Tensors, problem: str) -> Tensor:
    if not autograd.needs_gradient(tensors):
        return result
    if torch._C._are_functorch_transforms_active():
        raise Error("under torch.func no gradient passes through a layer that quantises its activations")
    return autograd.stand_for(result, tensors, problem)


def _in_batches(
    _: object, axes: tuple[int | None, ...], result: Tensor, tensors: Tensors, problem: str
) -> tuple[Tensor, int | None]:
    return _straight_through(result, tensors, problem), axes[0]


op.define(
    "straight_through(Tensor result, Tensor[] tensors, str problem) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,)
)
op.implement("straight_through", _straight_through, "CompositeImplicitAutograd")
torch.library.register_vmap("epigemm::straight_through", _in_batches, lib=op.library)
