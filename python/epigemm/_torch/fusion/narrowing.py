"""A product of operands that were widened from 16 bits has the same terms without the widening.

The tensor cores multiply those exactly and add in f32, at several times the speed of an f32 product. A constant that
scaled an operand scales the sums.
"""

import itertools
from typing import NamedTuple

import torch
from torch.fx import Node

from ..._expression.terms import Term
from . import nodes
from .domains import shape_of
from .edit import Edit
from .products import Product
from .rounding import has_16_bits
from .steps import is_reshape

# Beyond this the tensor cores' truncated sums are less accurate than an f32 product's.
_LONGEST_K = 512
# The sums come before the constants, so those must leave them about the same range.
_LEAST_SCALE, _MOST_SCALE = 2.0**-8, 2.0**8


class Widened(NamedTuple):
    source: Node
    path: list[Node]
    """From the conversion to the operand."""
    scale: float


def _constant_factor(node: Node) -> float | None:
    factor = node.args[1] if nodes.name_of(node) == "mul" else None
    return factor if isinstance(factor, (int, float)) else None


def _widened(operand: Node) -> Widened | None:
    path, scale = [operand], 1.0
    while is_reshape(path[0]) or nodes.name_of(path[0]) in ("permute", "expand", "clone") or _constant_factor(path[0]):
        scale *= _constant_factor(path[0]) or 1
        path.insert(0, nodes.viewed(path[0]))
    is_widening = nodes.name_of(path[0]) == "convert_element_type" and has_16_bits(nodes.viewed(path[0]))
    is_in_f32 = all(nodes.dtype_of(node) == torch.float32 for node in path)
    return Widened(nodes.viewed(path[0]), path, scale) if is_widening and is_in_f32 else None


def widened_operands(product: Product) -> tuple[Widened, Widened] | None:
    a, b = _widened(product.a), _widened(product.b)
    k = nodes.value_of(product.a).shape[-1]
    if product.metadata or product.call or a is None or b is None or not isinstance(k, int) or k > _LONGEST_K:
        return None
    is_in_range = _LEAST_SCALE <= abs(a.scale * b.scale) <= _MOST_SCALE
    return (a, b) if is_in_range and nodes.dtype_of(a.source) == nodes.dtype_of(b.source) else None


def _narrow(edit: Edit, side: Widened) -> Node:
    value = side.source
    for before, node in itertools.pairwise(side.path):
        if is_reshape(node):
            value = edit.reshaped(value, shape_of(node))
        elif nodes.is_view(node):
            value = edit.copy(node, {before: value})
    return value


def narrowed(edit: Edit, product: Product, a: Widened, b: Widened) -> Product:
    def build(accum: Term, *operands: Term) -> Term:
        return product.build(accum if a.scale * b.scale == 1 else accum * (a.scale * b.scale), *operands)

    return product._replace(a=_narrow(edit, a), b=_narrow(edit, b), build=build, options={}, is_unscaled=False)
