"""What Inductor makes of the operator. Importing this teaches it."""

from typing import cast

from torch._inductor import ir
from torch._inductor.lowering import fallback_handler, register_lowering
from torch._inductor.virtualized import V
from torch.fx import Node

from . import op

# Inductor's code runs after autograd, so it calls the operator that needs no Python.
_call = fallback_handler(op.gemm_no_grad, add_to_fallback_set=False)  # type: ignore[no-untyped-call]


def _ordered(tensor: ir.IRNode, node: Node) -> ir.IRNode:
    """With its axes in the graph's order, for which the kernel was chosen.

    Inductor would lay out what it computes as suits its own reads, and so may put a batch axis innermost.
    """
    strides = node.meta["val"].stride()
    if any(isinstance(stride, int) and stride == 0 for stride in strides):
        return tensor  # a copy would fill in what is broadcast
    return ir.ExternKernel.require_stride_order(tensor, ir.get_stride_order(strides, V.graph.sizevars.shape_env))


def _lower(tensors: list[ir.IRNode], scalars: object, text: str) -> object:
    nodes = cast(list[Node], V.graph.current_node.args[0])
    return _call([_ordered(tensor, node) for tensor, node in zip(tensors, nodes, strict=True)], scalars, text)


register_lowering(op.gemm, type_promotion_kind=None)(_lower)
