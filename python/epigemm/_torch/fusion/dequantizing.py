"""A product whose weights the graph dequantises first, as for torchao, can read their codes directly."""

from typing import NamedTuple

import torch
from torch.fx import Node

from ..._problem import Operand
from . import nodes
from .domains import Shape, elements, shape_of
from .edit import Edit
from .pointwise import FP8, WIDE_FLOATS
from .products import BYTES, Product
from .steps import is_reshape


class Dequantized(NamedTuple):
    """(codes - zero) * scale, with any axes, then made a matrix and perhaps transposed."""

    codes: Node
    tables: dict[str, Node]
    """The scale and the zero points, by the generic operator's names."""
    matrix: Shape
    block: tuple[int, ...]
    """The rows and columns of the matrix that share a scale."""
    transposed: bool


def _before_conversions(node: Node) -> Node:
    """Those that keep each value, or only round it."""
    while nodes.name_of(node) == "convert_element_type":
        source, wide = nodes.dtype_of(nodes.viewed(node)), nodes.dtype_of(node)
        if wide not in WIDE_FLOATS and not (source in BYTES and wide == torch.int32):
            break
        node = nodes.viewed(node)
    return node


def _applied(node: Node, name: str) -> tuple[Node, Node | None]:
    """If the node is that operation with a table, its full-size operand and the table."""
    if nodes.name_of(node) != name or node.kwargs or nodes.dtype_of(node) not in (*WIDE_FLOATS, torch.int32):
        return node, None
    if len(node.args) != 2 or not all(map(nodes.is_tensor, node.args)):
        return node, None
    left, right = node.all_input_nodes[0], node.all_input_nodes[-1]
    whole, table = (right, left) if name == "mul" and shape_of(left) != shape_of(node) else (left, right)
    if shape_of(whole) != shape_of(node):
        return node, None
    return _before_conversions(whole), nodes.without_expansion(table)


def _block(shape: Shape, matrix: Shape, table: Node) -> tuple[int, ...] | None:
    """Each axis of the matrix is some of the shape's, and the table must be constant along the last of those."""
    counts = (1,) * (len(shape) - len(shape_of(table))) + shape_of(table)
    split = next((end for end in range(len(shape) + 1) if elements(shape[:end]) == matrix[0]), None)
    if split is None:
        return None
    block = []
    for axes in (slice(split), slice(split, None)):
        varying = max((axis + 1 for axis, count in enumerate(counts[axes]) if count != 1), default=0)
        if counts[axes][:varying] != shape[axes][:varying]:
            return None
        block.append(elements(shape[axes][varying:]))
    return tuple(block)


def dequantized_b(product: Product) -> Dequantized | None:
    if nodes.name_of(product.node) not in ("mm", "addmm"):
        return None
    node, transposed = _before_conversions(product.b), False
    while nodes.name_of(node) == "permute" and node.args[1] == [1, 0]:
        node, transposed = _before_conversions(nodes.viewed(node)), not transposed
    matrix = shape_of(node)
    while is_reshape(node) and nodes.dtype_of(node) == nodes.dtype_of(nodes.viewed(node)):
        node = _before_conversions(nodes.viewed(node))
    node, scale = _applied(node, "mul")
    codes, zero = _applied(node, "sub") if scale else (node, None)
    if nodes.dtype_of(codes) not in (*BYTES, *FP8) or not all(isinstance(size, int) for size in shape_of(codes)):
        return None
    if scale is None:
        return Dequantized(codes, {}, matrix, (), transposed)
    tables = {"b.scale": scale} | ({"b.zero": zero} if zero else {})
    if any(nodes.value_of(table).device != nodes.value_of(codes).device for table in tables.values()):
        return None
    if zero and nodes.dtype_of(_before_conversions(zero)) in BYTES:
        tables["b.zero"] = _before_conversions(zero)
    block, *others = {_block(shape_of(codes), matrix, table) for table in tables.values()}
    return Dequantized(codes, tables, matrix, block, transposed) if block and not others else None


def with_codes(edit: Edit, product: Product, b: Dequantized) -> Product:
    order = (1, 0) if b.transposed else (0, 1)
    counts = tuple(size // length for size, length in zip(b.matrix, b.block, strict=False))
    tables = {name: edit.permuted(edit.reshaped(table, counts), order) for name, table in b.tables.items()}
    kind = Operand()
    if tables:
        rows, columns = (None if counts[axis] == 1 else b.block[axis] for axis in order)
        kind = Operand(block=(rows, columns), has_zero="b.zero" in tables)
    codes = edit.permuted(edit.reshaped(b.codes, b.matrix), order)
    return product._replace(b=codes, metadata=tables, kinds=(Operand(), kind), options={})
