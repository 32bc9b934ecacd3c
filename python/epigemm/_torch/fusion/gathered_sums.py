"""A token's sum over its experts' rows, as a pass of ours.

Inductor checks each index before it loads that row, so the rows arrive one after another. A pass requests them all at
once, and can go on to the norm that follows.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from ..._arrays.types import type_name
from . import nodes, routing
from .domains import shape_of
from .edit import Edit, erase_unread
from .explicit import ExplicitCall
from .passes import add_pass, is_stored
from .pointwise import WIDE_FLOATS
from .rounding import Precision, precision_of
from .steps import is_reshape

aten = torch.ops.aten

_TERMS = range(2, 17)
"""That a pass adds without a reduction."""


class _Sum(NamedTuple):
    """Of `(rows * factors)[picks]`, over each run of the picks."""

    rows: Node
    factors: Node | None
    picks: Node
    product: Node


def _past_copies(node: Node) -> Node:
    while nodes.name_of(node) in ("clone", "reshape", "view", "_unsafe_view") and len(node.users) == 1:
        node = nodes.viewed(node)
    return node


def _sum_of(node: Node) -> _Sum | None:
    terms, axes, _, dtype = nodes.arguments_of(node).values()
    shape, copy = shape_of(terms), _past_copies(terms)
    if len(shape) != 3 or list(axes or ()) not in ([1], [-2]) or dtype or not nodes.value_of(node).is_contiguous():
        return None
    index = routing.index_of_rows(copy) if copy.target is aten.index.Tensor and len(copy.users) == 1 else None
    if index is None or not isinstance(shape[1], int) or shape[1] not in _TERMS or shape[2] != shape_of(copy)[1]:
        return None
    product = rows = nodes.viewed(copy)
    factors = None
    if product.target is aten.mul.Tensor and len(product.users) == 1 and len(product.all_input_nodes) == 2:
        factors, rows = sorted(product.all_input_nodes, key=lambda x: shape_of(x) == shape_of(product))
        if shape_of(factors) != (shape_of(product)[0], 1) or shape_of(rows) != shape_of(product):
            return None
    are_floats = all(nodes.dtype_of(x) in WIDE_FLOATS for x in (node, rows, factors or rows))
    is_plain = is_stored(rows) and nodes.value_of(rows).is_contiguous() and isinstance(shape[2], int)
    is_plain &= nodes.dtype_of(product) == nodes.dtype_of(node)
    return _Sum(rows, factors, index, product) if are_floats and is_plain else None


def _replace(node: Node, found: _Sum, precision: Precision, options: Mapping[str, object]) -> ExplicitCall:
    edit, dtype, index = Edit(node), type_name(nodes.value_of(node).dtype), found.picks
    if not (routing.is_permutation(index) and shape_of(index)[0] == shape_of(found.rows)[0]):
        index = edit.checked(index, shape_of(found.rows)[0])
    # The tokens get the axes that the reader gives them, so that the pass can go on to it.
    like = next((x for x in node.users if is_reshape(x) and shape_of(x)[-1:] == shape_of(node)[-1:]), node)
    tokens, count = shape_of(like)[:-1], shape_of(nodes.viewed(node))[1]
    inputs = {"rows": found.rows, "at": edit.reshaped(index, (*tokens, count))}
    term = "take(rows, at, 0)"
    if found.factors:
        inputs["factors"] = found.factors
        term += " * take(factors, at, 0)"
        if found.product in precision.rounded:
            term = f"cast({term}, {dtype})"
    call = add_pass(edit, f"sum({term}, dim=-2)", node, inputs, options)
    node.replace_all_uses_with(edit.reshaped(call.nodes[0], shape_of(node)))
    erase_unread([node])
    return call


def take_gathered_sums(
    graph: Graph, is_ours: Callable[[torch.device], bool], options: Mapping[str, object]
) -> Iterator[ExplicitCall]:
    """Gives each new call, which may compute more."""
    precision = precision_of(graph)
    for node in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        found = None if node._erased else _sum_of(node)
        if found and is_ours(nodes.value_of(node).device):
            yield _replace(node, found, precision, options)
