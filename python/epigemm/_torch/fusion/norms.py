"""A factor for each row commutes with a product: (x * r * g) @ w = ((x * g) @ w) * r.

Where r comes from sums over the rows of x, as in an RMS norm, that leaves nothing between two products. The one that
makes x also stores x * g and the sums of its tiles. The ones that follow add those up, and apply r.
"""

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
from torch.fx import Node

from ..._expression.terms import Term
from . import dependence, nodes
from .called import any_product_of
from .combinations import Combination
from .domains import elements, shape_of
from .edit import Edit
from .nodes import Mark, Unsupported
from .products import Product
from .region import WIDEST_BLOCK
from .steps import is_reshape

aten = torch.ops.aten

# x * g is not normalised, and f16 lacks the range for it.
_WIDE_RANGED = (torch.bfloat16, torch.float32)
# Keeps the sums finite where x is near the largest number.
HEADROOM = 256.0
# A tile must hold whole blocks. With few rows the tiles are narrow, so that there are enough of them.
_BLOCKS, _BLOCKS_OF_FEW_ROWS, _FEW_ROWS = (128, 64, 32), (64, 128, 32), 256
_MOST_PARTIALS = 256


class Norm(NamedTuple):
    path: list[Node]
    """From the node that applies the factor to the products' operand. Each is linear in the one before."""
    source: Node
    factor: Node
    row_nodes: list[Node]
    """From the sums to the factor, in the graph's order."""

    @property
    def operand(self) -> Node:
        return self.path[-1]


def is_row_sum(node: Node) -> bool:
    if nodes.name_of(node) not in ("sum", "mean") or nodes.dtype_of(nodes.viewed(node)) != torch.float32:
        return False
    dims, shape = nodes.arguments_of(node).get("dim") or (), shape_of(nodes.viewed(node))
    return [dim % len(shape) for dim in dims] == [len(shape) - 1] and nodes.dtype_of(node) == torch.float32


def _row_nodes(factor: Node) -> list[Node]:
    """The arithmetic that gives a value for each row from sums over the rows; empty if there is no such sum."""
    found, waiting, rows = set(), [factor], elements(shape_of(factor))
    while waiting:
        node = waiting.pop()
        is_arithmetic = is_reshape(node) or dependence.is_elementwise(node)
        if node not in found and elements(shape_of(node)) == rows and (is_arithmetic or is_row_sum(node)):
            found.add(node)
            waiting += filter(nodes.is_tensor, node.all_input_nodes) if is_arithmetic else ()
    return sorted(found) if any(map(is_row_sum, found)) else []


def _linear_operand(node: Node) -> tuple[Node, object] | None:
    """The full-size operand that the node only passes on or scales, and what it is scaled by."""
    name = nodes.name_of(node)
    if is_reshape(node) or name in ("convert_element_type", "clone"):
        return (nodes.viewed(node), None) if shape_of(nodes.viewed(node))[-1:] == shape_of(node)[-1:] else None
    if name not in ("mul", "div") or node.kwargs:
        return None
    orders = [node.args, node.args[::-1]] if name == "mul" else [node.args]
    whole = [(x, scale) for x, scale in orders if isinstance(x, Node) and shape_of(x) == shape_of(node)]
    # Of two such, as a gate and a norm, the one to follow is the one that Inductor computes.
    return max(whole, key=lambda pair: nodes.is_fusible(pair[0]), default=None)


def norm_before(product: Product) -> Norm | None:
    node, width = product.a, shape_of(product.a)[-1]
    is_of_matrices = product.call is not None or nodes.name_of(product.node) in ("mm", "addmm")
    if not is_of_matrices or not isinstance(width, int) or width <= WIDEST_BLOCK:
        return None
    path: list[Node] = []
    while linear := _linear_operand(node):
        path.insert(0, node)
        node, scale = linear
        is_for_each_row = isinstance(scale, Node) and shape_of(scale) == (*shape_of(node)[:-1], 1)
        if isinstance(scale, Node) and is_for_each_row and (row_nodes := _row_nodes(scale)):
            return Norm(path, node, scale, row_nodes)
    return None


def check_exactness(norm: Norm, rounded: Collection[Node]) -> None:
    if any(nodes.dtype_of(node) not in _WIDE_RANGED for node in norm.path):
        raise Unsupported("the values before their norm could overflow or underflow the operand's type")
    if any(node in rounded for node in norm.path):
        raise Unsupported("the norm's values must be rounded as in eager")


def _reads_a_once(product: Product) -> bool:
    return all(x is not product.a for x in (product.b, *product.operands, *product.metadata.values()))


def consumers_of(norm: Norm) -> list[Product]:
    """Raises `Unsupported` if more than these read the norm."""
    products = [any_product_of(user) for user in sorted(norm.operand.users)]
    consumers = [each for each in products if each and each.a is norm.operand and _reads_a_once(each)]
    if len(consumers) < len(products) or any(len(node.users) > 1 for node in norm.path[:-1]):
        raise Unsupported("more than products read the norm")
    return consumers


def producers_of(norm: Norm) -> Iterator[Product]:
    """The products from whose results the source is computed elementwise, the last first."""
    found, waiting = set(), [norm.source]
    while waiting:
        node = waiting.pop()
        if node not in found and elements(shape_of(node)) == elements(shape_of(norm.source)):
            found.add(node)
            waiting += node.all_input_nodes if is_reshape(node) or dependence.is_elementwise(node) else ()
    return filter(None, map(any_product_of, sorted(found, reverse=True)))


def block_for(width: object, factor: Node) -> int | None:
    """How many terms of a row go into each partial sum."""
    blocks = _BLOCKS_OF_FEW_ROWS if nodes.bytes_of(factor) <= _FEW_ROWS * torch.float32.itemsize else _BLOCKS
    fitting = (block for block in blocks if isinstance(width, int) and width % block == 0)
    return next((block for block in fitting if isinstance(width, int) and width <= block * _MOST_PARTIALS), None)


def add_in_two_steps(edit: Edit, terms: Node, block: int) -> tuple[Node, Node]:
    """The sums of blocks, for the epilogue that has the terms, and each row's total, for those that need it."""
    *rows, width = shape_of(terms)
    partials = edit.add(aten.sum.dim_IntList, edit.reshaped(terms, (*rows, width // block, block)), [-1])
    total = edit.add(aten.sum.dim_IntList, partials, [-1], True)
    return nodes.mark(partials, Mark.PARTIALS), nodes.mark(total, Mark.TOTAL, Mark.NO_MEMBER)


def without_factor(edit: Edit, norm: Norm) -> Node:
    """The operand, over the factor and the headroom. It is computed in f32, so that it is rounded once."""
    value = edit.add(aten.mul.Tensor, edit.converted(norm.source, torch.float32), 1 / HEADROOM)
    for before, node in itertools.pairwise(norm.path):
        if nodes.name_of(node) in ("mul", "div"):
            value = edit.copy(node, {before: edit.reshaped(value, shape_of(before))})
    return edit.converted(value, nodes.value_of(norm.operand).dtype)


class Deferral:
    """Takes the factor out of the operand. The products are then wrong, until the `applied` ones replace them."""

    def __init__(self, norm: Norm, consumers: list[Product]) -> None:
        self._divides = nodes.name_of(norm.path[0]) == "div"
        self._edit = Edit(norm.operand)
        # The forward of a training step has been given the new operand already, and its headroom is in the factor.
        forms = (norm.source, *norm.source.all_input_nodes)
        prepared = next((node for node in forms if nodes.is_marked(node, Mark.UNNORMALISED)), None)
        self._headroom = 1 if prepared else HEADROOM
        self.spared_bytes = nodes.bytes_of(norm.operand) if prepared else 0
        """What the norm's kernel writes besides the operand that takes its place."""
        self.produced: list[Node] = []
        """What the epilogue before must compute."""
        try:
            self._factor = self._finished_by_reader(norm)
            operand = self._edit.reshaped(prepared or without_factor(self._edit, norm), shape_of(norm.operand))
        except Unsupported:
            self.undo()
            raise
        self.produced.append(nodes.past_views(operand))
        for product in consumers:
            self._edit.rewire(product.reader, norm.operand, operand)

    def _total(self, node: Node) -> Node:
        terms = nodes.viewed(node)
        width = shape_of(terms)[-1]
        block = block_for(width, node)
        if block is None:
            raise Unsupported(f"rows of {width} are not up to {_MOST_PARTIALS} blocks of {min(_BLOCKS)} or more")
        partials, total = add_in_two_steps(self._edit, terms, block)
        self.produced.append(partials)
        if nodes.name_of(node) == "mean":
            total = nodes.mark(self._edit.add(aten.mul.Tensor, total, 1 / width), Mark.ROW_FACTOR)
        return self._edit.reshaped(total, shape_of(node))

    def _finished_by_reader(self, norm: Norm) -> Node:
        copies: dict[Node, Node] = {}
        for node in norm.row_nodes:
            is_sum = is_row_sum(node)
            copies[node] = self._total(node) if is_sum else nodes.mark(self._edit.copy(node, copies), Mark.ROW_FACTOR)
        # Inductor finishes the sums again for any other reader, such as the backward.
        for node, copy in copies.items():
            for reader in node.users.keys() - {*copies, norm.path[0]}:
                if reader < norm.operand:
                    raise Unsupported("more than the norm reads its statistics")
                self._edit.rewire(reader, node, copy)
        return self._edit.reshaped(copies[norm.factor], (*shape_of(norm.operand)[:-1], 1))

    def _scaled(self, node: Node) -> Product:
        product = any_product_of(node)
        assert product

        def build(accum: Term, factor: Term, *operands: Term) -> Term:
            scaled = accum / (factor / self._headroom) if self._divides else accum * (factor * self._headroom)
            return product.build(scaled, *operands)

        operands = [self._factor, *product.operands]
        return product._replace(operands=operands, build=build, is_unscaled=False)

    def applied(self, consumers: Combination) -> Combination:
        """The products as the graph now has them, times the factor."""
        return consumers._replace(products=tuple(map(self._scaled, consumers.nodes)))

    def keep(self) -> None:
        self._edit.keep()

    def undo(self) -> None:
        self._edit.undo()
