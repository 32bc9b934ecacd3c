"""Gives the values that follow a product its order of axes, where nothing can tell.

A sum takes the layout of its first term. So a residual that starts transposed, as after a convolution, stays so through
all layers, and no epilogue could store it in whole lines.
"""

from collections.abc import Iterable

import torch
from torch.fx import Graph, Node

from . import nodes
from .domains import elements, is_packed, memory_order, shape_of
from .pointwise import pointwise
from .products import Product
from .steps import is_reshape


def _is_row_major(node: Node) -> bool:
    return is_packed(node) and memory_order(node) == tuple(range(len(shape_of(node))))


def _has_free_layout(node: Node) -> bool:
    """A copy is there for its layout, and so may be a value that leaves Inductor's kernels."""
    return bool(pointwise(node)) and nodes.name_of(node) != "clone" and not nodes.must_be_stored(node)


def follow_products(graph: Graph, products: Iterable[Product]) -> None:
    if any("as_strided" in nodes.name_of(node) for node in graph.nodes):
        return  # it reads the strides that a value has from those of its sources
    row_major = {product.node for product in products}
    for node in graph.nodes:
        size = elements(shape_of(node))
        if not any(x in row_major and elements(shape_of(x)) == size for x in node.all_input_nodes):
            continue
        if _has_free_layout(node) and not _is_row_major(node):
            value = nodes.value_of(node)
            with value.fake_mode:
                node.meta["val"] = torch.empty_like(value, memory_format=torch.contiguous_format)
        if (is_reshape(node) or pointwise(node)) and _is_row_major(node):
            row_major.add(node)
