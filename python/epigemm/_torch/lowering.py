"""What Inductor makes of the operators. Importing this teaches it."""

from collections.abc import Sequence
from typing import cast

import sympy
import torch
from torch._inductor import config, ir
from torch._inductor.lowering import add_needs_realized_inputs, fallback_handler, register_lowering, sum_, to_dtype
from torch._inductor.virtualized import OpsValue, V, ops
from torch.fx import Node

from . import op
from .fusion import nodes
from .mask import dropout_mask, is_kept
from .short_sum import short_sum

# Inductor's code runs after autograd, so it calls the operator that needs no Python.
_call = fallback_handler(op.gemm_no_grad, add_to_fallback_set=False)  # type: ignore[no-untyped-call]


def _ordered(tensor: ir.IRNode, node: Node) -> ir.IRNode:
    """With its axes in the graph's order, for which the kernel was chosen.

    Inductor would lay out what it computes as suits its own reads, and so may put a batch axis innermost.
    """
    strides = node.meta["val"].stride()
    if any(isinstance(stride, int) and stride == 0 for stride in strides):
        return tensor  # a copy would fill in what is broadcast
    ordered = ir.ExternKernel.require_stride_order(tensor, ir.get_stride_order(strides, V.graph.sizevars.shape_env))
    # If that made a copy, later readers share it, as they do one that was made for `mm`.
    source = nodes.past_views(node)
    if isinstance(ordered, ir.TensorBox) and nodes.is_fusible(source) and not nodes.needs_its_own_memory(source):
        V.graph.env[node] = ordered
    return ordered


def _lower(tensors: list[ir.IRNode], scalars: object, text: str) -> object:
    given = cast(list[Node], V.graph.current_node.args[0])
    return _call([_ordered(tensor, node) for tensor, node in zip(tensors, given, strict=True)], scalars, text)


def _apply(name: str, x: OpsValue, y: OpsValue | int) -> OpsValue:
    return cast(OpsValue, getattr(ops, name)(x, ops.constant(y, torch.int64) if isinstance(y, int) else y))


def _lower_mask(seed: ir.IRNode, shape: Sequence[sympy.Expr], p: float) -> object:
    """As arithmetic in the loops that read it."""
    device, load_seed = seed.get_device_or_error(), seed.make_loader()
    position_of = ir.FixedLayout(device, torch.bool, shape, ir.FlexibleLayout.contiguous_strides(shape)).make_indexer()

    def element(index: Sequence[sympy.Expr]) -> OpsValue:
        return is_kept(load_seed([]), ops.index_expr(position_of(index), torch.int64), p, _apply)

    return ir.Pointwise.create(device=device, dtype=torch.bool, inner_fn=element, ranges=list(shape))


def _lower_short_sum(x: ir.TensorBox, axis: int, keepdim: bool) -> object:
    wide = to_dtype(x, torch.promote_types(x.get_dtype(), torch.float32))
    with config.patch(unroll_reductions_threshold=int(x.get_size()[axis]) + 1):
        total = to_dtype(sum_(wide, [axis], keepdim), x.get_dtype())
    # In a kernel of its own. Within a norm's loop, a token's eight rows took twice what their bytes need.
    total.realize()
    V.graph.no_fuse_buffer_names.add(total.get_name())
    return total


register_lowering(op.gemm, type_promotion_kind=None)(_lower)
# An input is stored in any case, so its other readers should load it, and not each compute it again.
add_needs_realized_inputs(op.gemm)
register_lowering(dropout_mask, type_promotion_kind=None)(_lower_mask)
register_lowering(short_sum, type_promotion_kind=None)(_lower_short_sum)
