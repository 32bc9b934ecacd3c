"""Which 16-bit values an epilogue rounds as eager does. The others stay in f32, as in Inductor's kernels.

A value is rounded for all its readers or for none, and with it all that it is computed from. So a rounded value is
eager's, overflow included, and what follows the last rounding is smooth arithmetic that is only more accurate.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch
from torch._inductor import config
from torch.fx import Graph, Node

from . import dependence, nodes
from .nodes import bundle_of, name_of


class Precision(NamedTuple):
    """What holds for a whole graph, wherever its regions end."""

    rounded: set[Node]
    """Those that have 16 bits are rounded."""
    decisive: set[Node]
    """Only one kernel may compute each of these."""
    self_compared: set[Node]
    """Inductor would compare one of these unrounded with its own rounded maximum, so a region computes all it can."""


def has_16_bits(node: Node) -> bool:
    return nodes.dtype_of(node) in (torch.float16, torch.bfloat16)


def _shows_overflow(node: Node) -> bool:
    """Whether an f16 value is a product, which Inductor rounds too, or is read in a type of a wider range."""
    if nodes.dtype_of(node) != torch.float16:
        return False
    readers = (nodes.dtype_of(user) for user in nodes.users_of(node) if nodes.is_fusible(user))
    return name_of(node) in nodes.PRODUCTS or any(dtype not in (torch.float16, None) for dtype in readers)


def precision_of(graph: Graph) -> Precision:
    decisive = dependence.decisive(graph)
    overflowing = dependence.cone(filter(_shows_overflow, graph.nodes))
    rounded = set(graph.nodes) if config.emulate_precision_casts else decisive | overflowing
    return Precision(rounded, decisive, {value for _, value in dependence.compared_with_themselves(graph)})


def rounded_because_stored(members: Iterable[Node], outputs: Collection[Node]) -> set[Node]:
    """A maximum, or an output with more bits, must fit the stored values it comes from: later kernels read both."""
    maxima = [node for node in members if name_of(bundle_of(node) or node) in ("amax", "amin", "max", "min")]
    wider = [node for node in outputs if not has_16_bits(node) and not nodes.is_marked(node, nodes.Mark.PARTIALS)]
    sources = dependence.cone(operand for node in (*maxima, *wider) for operand in node.all_input_nodes)
    return dependence.cone(node for node in outputs if node in sources and has_16_bits(node))


def needs_no_rounding(node: Node, operands: Iterable[object]) -> bool:
    """Whether the result is an element of an operand of the same type, which has been rounded already."""
    numbers = (operand for operand in operands if operand is not None and nodes.dtype_of(operand) != torch.bool)
    same_type = all(nodes.dtype_of(operand) == nodes.dtype_of(node) for operand in numbers)
    return same_type and dependence.passes_elements_on(node) and name_of(node) != "convert_element_type"
