"""Sums over a short outer axis, such as a token's experts or the heads that share a key.

Inductor makes reductions of those with 8 terms or more, which reach a third of the memory's bandwidth or less.
"""

from collections.abc import Callable

import torch
from torch.fx import Graph, Node

from ..short_sum import short_sum
from . import dependence, nodes

_TERMS = range(8, 17)


def _short_axis(node: Node) -> int | None:
    terms, axes, _, dtype = nodes.arguments_of(node).values()
    value = nodes.value_of(terms)
    if len(axes or ()) != 1 or dtype or value.ndim < 3 or not dependence.is_floating(terms):
        return None
    axis: int = axes[0] % value.ndim
    size, step = value.shape[axis], value.stride(-1)
    is_outer = 0 < axis < value.ndim - 1 and isinstance(step, int) and step == 1
    return axis if is_outer and isinstance(size, int) and size in _TERMS else None


def unroll_short_sums(graph: Graph, is_ours: Callable[[torch.device], bool]) -> None:
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sum.dim_IntList):
        axis = _short_axis(node)
        if axis and nodes.has_elements(node) and is_ours(nodes.value_of(node).device):
            arguments = node.args[0], axis, nodes.arguments_of(node)["keepdim"]
            node.target, node.args, node.kwargs = short_sum, arguments, {}
