"""A sum over a short axis, as an operator that Inductor computes by plain additions."""

import torch
from torch import Tensor
from torch._ops import OpOverload

from . import op


def _in_eager(x: Tensor, axis: int, keepdim: bool) -> Tensor:
    return x.sum(axis, keepdim)


op.define("_short_sum(Tensor x, int axis, bool keepdim) -> Tensor")
short_sum: OpOverload = torch.ops.epigemm._short_sum.default
op.implement(short_sum, _in_eager, "CompositeExplicitAutograd")
torch.library.register_fake(short_sum, _in_eager, lib=op.library)
