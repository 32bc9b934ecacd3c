"""Sorting and counting a router's choices, which are known to be small integers."""

from collections.abc import Callable
from typing import cast

import torch
from torch.fx import Graph, Node

from . import nodes
from .domains import shape_of
from .edit import Edit, erase_unread
from .routing import is_grouped_call, is_permutation, limit_of
from .top_k import unroll_top_k

aten = torch.ops.aten

_MOST_COUNTED = 8192
"""Inductor takes a second kernel for a longer sum."""


def _count_ends(node: Node) -> None:
    """The running sum of a histogram with a bin for each integer is the number of choices up to each."""
    histogram = nodes.viewed(node)
    if histogram.target is not aten.histc.default:
        return
    choices, bins, lowest, highest = nodes.arguments_of(histogram).values()
    if nodes.name_of(choices) == "convert_element_type" and nodes.dtype_of(choices) in (torch.int32, torch.float32):
        choices = nodes.viewed(choices)
    limit = limit_of(choices)
    if limit is None or (lowest, highest) != (0, bins - 1) or not 1 < limit <= bins or len(shape_of(choices)) != 1:
        return
    if not nodes.has_elements(choices) or nodes.bytes_of(choices) > _MOST_COUNTED * torch.int64.itemsize:
        return
    edit = Edit(node)
    numbers = edit.reshaped(edit.positions(bins, nodes.value_of(node).device), (bins, 1))
    ends = edit.add(aten.sum.dim_IntList, edit.add(aten.le.Tensor, choices, numbers), [1], dtype=torch.int32)
    node.replace_all_uses_with(edit.converted(ends, nodes.value_of(node).dtype))
    erase_unread([node, histogram])


def _drop_check(node: Node) -> None:
    """Inductor checks an entry before it loads that row, so a token's rows would arrive one after another."""
    source, (index, *others) = cast(tuple[Node, list[Node | None]], node.args)
    if index is not None and not others and is_permutation(index) and shape_of(index) == shape_of(source)[:1]:
        node.target = aten._unsafe_index.Tensor


def _narrow_keys(node: Node) -> None:
    """A radix sort takes a pass for each byte."""
    choices = nodes.viewed(node)
    limit = limit_of(choices)
    narrow = next((each for each in (torch.uint8, torch.int16) if limit and limit - 1 <= torch.iinfo(each).max), None)
    if narrow is None or not node.users:
        return
    results = list(node.users)
    edit = Edit(min(results))
    narrowed = edit.copy(node, {choices: edit.converted(choices, narrow)})
    for result in results:
        result.replace_all_uses_with(edit.converted(edit.copy(result, {node: narrowed}), torch.int64))
    erase_unread([node, *results])


def simplify_routers(graph: Graph, is_ours: Callable[[torch.device], bool]) -> None:
    """In this order, because each step hides from those before it where the choices come from."""
    if not any(map(is_grouped_call, graph.nodes)):
        return
    steps = {"index": _drop_check, "cumsum": _count_ends, "sort": _narrow_keys, "topk": unroll_top_k}
    for name, simplify in steps.items():
        for node in [node for node in graph.nodes if nodes.name_of(node) == name]:
            if is_ours(nodes.value_of(nodes.viewed(node)).device):
                simplify(node)
