"""Products that one call can compute together: those with an operand in common, and those that are only added up."""

import enum
import itertools
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

import torch
from torch.fx import Node

from ..._expression.terms import Term, term
from . import nodes
from .called import any_product_of
from .domains import Domain, Shape, shape_of
from .edit import erase_unread
from .products import Product
from .steps import Step, is_reshape

_ACCUM = term("accum")
_MOST_PRODUCTS = 8  # as EG_MAX_B_PARTS
_OF_MATRICES = {"mm", "addmm", "_scaled_mm", "_scaled_mm_v2", "_int_mm"}
_MIXING_WORDS = ("attention", "bmm", "convolution")

NOTHING = Term("0.0", (), 0.0)
"""A product whose sums another's accumulators hold. Unlike a zero, it may be left out of a sum."""

Placed = tuple[Node, Domain]


class Kind(enum.Enum):
    SHARED_A = enum.auto()
    """a @ [b0, b1, ...], or a product alone."""
    SHARED_B = enum.auto()
    """The same for the transposes, as of the weights' gradients."""
    SUM = enum.auto()
    """a0 @ b0 + a1 @ b1 + ..."""


def _transposed(node: Node) -> Placed:
    return node, Domain(shape_of(node)[::-1], (1, 0), 1)


class Combination(NamedTuple):
    products: tuple[Product, ...]
    """In the graph's order."""
    kind: Kind = Kind.SHARED_A
    additions: tuple[Node, ...] = ()
    """Of a sum: the nodes that make it. The epilogue has none of their values but the last."""

    @property
    def nodes(self) -> list[Node]:
        return [product.node for product in self.products]

    @property
    def rows(self) -> Shape:
        """Of accum, with any batch axis, as the graph has them."""
        shape = shape_of(self.products[0].node)
        return shape[1:] if self.kind is Kind.SHARED_B else shape[:-1]

    @property
    def splits_rows(self) -> bool:
        return self.kind is not Kind.SHARED_B

    def _accums(self, widths: list[int]) -> list[Term]:
        if self.kind is Kind.SUM or len(widths) == 1:
            return [_ACCUM, *(NOTHING for _ in widths[1:])]
        bounds = itertools.pairwise([0, *itertools.accumulate(widths)])
        return [term(f"{{}}[..., {start}:{end}]", _ACCUM) for start, end in bounds]

    def steps(self, rows: Shape) -> dict[Node, Step] | None:
        """The first step after each product, where the rows have this shape."""
        transposed = self.kind is Kind.SHARED_B
        widths = [shape_of(node)[0 if transposed else -1] for node in self.nodes]
        steps = {}
        for product, width, accum in zip(self.products, widths, self._accums(widths), strict=True):
            step = product.step(_transposed(product.node)[1] if transposed else Domain.plain((*rows, width)), accum)
            if step is None:
                return None
            steps[product.node] = step
        return steps

    def operands(self, rows: Shape) -> tuple[list[Placed], list[Placed]]:
        """The call's a and b."""
        if self.kind is Kind.SHARED_B:
            return [_transposed(self.products[0].b)], [_transposed(product.a) for product in self.products]
        if "offsets" in self.products[0].metadata:
            return [plainly(self.products[0].a)], [plainly(self.products[0].b)]
        a, b = [], []
        for product in self.products:
            a.append((product.a, Domain.plain((*rows, shape_of(product.a)[-1]))))
            matrix = shape_of(product.b)[-2:]
            b.append((product.b, Domain.plain(matrix if shape_of(product.b) == matrix else (*rows[:-1], *matrix))))
        return a if self.kind is Kind.SUM else a[:1], b


def plainly(node: Node) -> Placed:
    return node, Domain.plain(shape_of(node))


# ---- An operand in common ----


def _identity(node: Node) -> Hashable:
    """Equal for nodes that are the same views and conversions of one tensor."""
    if is_reshape(node) or nodes.name_of(node) in ("convert_element_type", "permute"):
        dims = tuple(nodes.arguments_of(node).get("dims", ()))
        return _identity(nodes.viewed(node)), node.target, dims, shape_of(node), nodes.dtype_of(node)
    return node


def share_operands(products: list[Product]) -> None:
    """Each linear layer reshapes its input anew, and under autocast converts it anew."""
    if not products or any(map(nodes.mutates, _between(products[0].reader, products[-1].node))):
        return
    firsts: dict[Hashable, Node] = {}
    for product in products:
        for operand in dict.fromkeys((product.a, product.b)):
            first = firsts.setdefault(_identity(operand), operand)
            if first is not operand:
                product.reader.replace_input_with(operand, first)
                erase_unread([operand])


def _between(first: Node, last: Node) -> Iterator[Node]:
    while first is not last:
        first = first.next
        yield first


def _mixes_tokens(node: Node) -> bool:
    """Whether it is attention or the like. The result of a product that moved in front of that would live too long."""
    if isinstance(node.target, torch._ops.OpOverload) and node.target.namespace not in ("aten", "prims", "epigemm"):
        return True
    name = nodes.name_of(node)
    return isinstance(node.target, torch._ops.HigherOrderOperator) or any(word in name for word in _MIXING_WORDS)


def _likeness(product: Product) -> object:
    """What the products of one call have in common."""
    a_scale = product.metadata.get("a.scale")
    types = [nodes.dtype_of(x) for x in (product.a, product.b, *product.metadata.values())]
    return types, product.kinds, a_scale and _identity(a_scale), product.views.get("a.scale"), product.options


def _are_alike(first: Product, other: Product) -> bool:
    is_of_matrices = other.call is not None or nodes.name_of(other.node) in _OF_MATRICES
    return is_of_matrices and _likeness(first) == _likeness(other)


def _siblings(first: Product, kind: Kind) -> Combination:
    def sides(product: Product) -> tuple[Node, Node]:
        return (product.a, product.b) if kind is Kind.SHARED_A else (product.b, product.a)

    found = [first]
    for node in sorted(user for user in sides(first)[0].users if user > first.reader):
        other = any_product_of(node)
        if other is None or not _are_alike(first, other) or sides(other)[0] is not sides(first)[0]:
            continue
        if other.node < found[-1].node or (kind is Kind.SHARED_B and (other.call or first.call or first.metadata)):
            continue
        if len(found) == _MOST_PRODUCTS or any(map(_mixes_tokens, _between(found[-1].node, other.node))):
            break
        if all(sides(other)[1] is not sides(each)[1] for each in found):
            found.append(other)
    widths = (shape_of(product.node)[-1 if kind is Kind.SHARED_A else 0] for product in found)
    return Combination(tuple(found) if all(isinstance(width, int) for width in widths) else (first,), kind)


# ---- Sums ----


def _passes_a_sum_on(node: Node) -> bool:
    name = nodes.name_of(node)
    if name == "add":
        terms = node.all_input_nodes
        is_plain = nodes.arguments_of(node).get("alpha") == 1 and len(terms) == 2
        return is_plain and all(shape_of(each) == shape_of(node) for each in terms)
    return is_reshape(node) or (name == "convert_element_type" and nodes.dtype_of(node) == torch.float32)


def _terms(node: Node, first: Product) -> tuple[list[Product], list[Node]]:
    """The products under a node of the sum that are like the first, and the nodes that lead up from them."""
    product = any_product_of(node)
    if product and product.is_unscaled and _are_alike(first, product) and shape_of(node) == shape_of(first.node):
        return [product], []
    operands = node.all_input_nodes if _passes_a_sum_on(node) else []
    below = [_terms(operand, first) for operand in operands if nodes.is_tensor(operand) and len(operand.users) == 1]
    products = [product for found, _ in below for product in found]
    return products, [*(each for _, additions in below for each in additions), node] if products else []


def _sum(first: Product, rounded: Collection[Node]) -> Combination:
    """The largest that the product is a term of, unless a part of it must be rounded."""
    found, top = Combination((first,)), first.node
    while len(top.users) == 1 and _passes_a_sum_on(top := next(iter(top.users))):
        products, additions = _terms(top, first)
        if len(products) > _MOST_PRODUCTS or any(node in rounded for node in additions):
            break
        if len(products) > len(found.products) and first.is_unscaled:
            found = Combination(tuple(sorted(products, key=lambda product: product.node)), Kind.SUM, tuple(additions))
    return found


def combinations_of(product: Product, rounded: Collection[Node]) -> Iterator[Combination]:
    """The ways to take the product, to be tried in turn. The last is by itself."""
    if _are_alike(product, product):
        several = _sum(product, rounded), _siblings(product, Kind.SHARED_A), _siblings(product, Kind.SHARED_B)
        yield from (combination for combination in several if len(combination.products) > 1)
    yield Combination((product,))
