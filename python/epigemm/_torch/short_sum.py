"""A sum over a short second axis, as an operator that Inductor computes by plain additions."""

import torch
from torch import Tensor
from torch._ops import OpOverload

from . import op


def _in_eager(x: Tensor) -> Tensor:
    return x.sum(1)


op.define("_short_sum(Tensor x) -> Tensor")
short_sum: OpOverload = torch.ops.epigemm._short_sum.default
op.implement(short_sum, _in_eager, "CompositeExplicitAutograd")
torch.library.register_fake(short_sum, _in_eager, lib=op.library)
