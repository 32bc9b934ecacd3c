"""From the members of a region to a call of the generic operator."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch.fx import Node

from ..._arrays.types import type_name
from ..._call.options import parse_options
from ..._expression.terms import Term, as_term, cast, program_text, term
from ..._problem import Declaration
from . import nodes
from .combinations import NOTHING, Placed
from .domains import Domain, elements, shape_of, sorting_order
from .explicit import ExplicitCall
from .outputs import Members, outputs_of, with_ancestors
from .pointwise import pointwise
from .products import View, name_for_part
from .region import Start
from .rounding import Precision, has_16_bits, needs_no_rounding, rounded_because_stored
from .simplify import simplify
from .steps import NeedsFinerDomain, Step, is_reshape, pointwise_step, stored_domain

_DEEPEST_INPUT = 32


class Fusion(NamedTuple):
    """Each tensor comes with the domain that it has for the operator."""

    operands: list[Placed]
    """a's parts and then b's."""
    tensors: dict[str, Placed]
    scalars: dict[str, Node]
    outputs: list[Placed]
    declaration: Declaration
    views: Mapping[str, tuple[View, ...]] = {}
    """What is applied to a tensor first, by its name in the problem."""
    earlier: ExplicitCall | None = None
    """The call that the problem is appended to. Its inputs are kept, and there are no other operands."""


def _is_conversion(node: Node) -> bool:
    return nodes.name_of(node) == "convert_element_type" or nodes.is_constant(node)


def _is_widening(node: Node) -> bool:
    return sum(map(nodes.bytes_of, node.all_input_nodes)) <= nodes.bytes_of(node)


def _is_cheap(node: Node) -> bool:
    return nodes.name_of(node) in ("add", "sub", "mul", "neg", "bitwise_not", "logical_not", "eq", "ne", "lt", "gt")


def _has_one_result(node: Node) -> bool:
    """Whether any kernel gets the same bits for it: a constant, or a widened tensor from memory."""
    sources = node.all_input_nodes
    if nodes.name_of(node) != "convert_element_type":
        return not sources
    return has_16_bits(sources[0]) and not has_16_bits(node) and not nodes.is_fusible(sources[0])


def _leaves(node: Node, depth: int = 8) -> set[Node]:
    """The tensors in memory that an elementwise value is computed from."""
    if depth == 0 or not (is_reshape(node) or (pointwise(node) and not nodes.must_be_stored(node))):
        return {node}
    return {leaf for x in node.all_input_nodes if nodes.is_tensor(x) for leaf in _leaves(x, depth - 1)}


def _regrouped(value: Term, domain: Domain, wanted: Domain) -> Term:
    """With its columns divided into other axes."""
    if domain.sizes == wanted.sizes or value.number is not None:
        return value
    if len(domain.columns) > 1:
        value = term(f"flatten({{}}, {domain.row_axes})", value)
    return term(f"unflatten({{}}, -1, {wanted.columns})", value) if len(wanted.columns) > 1 else value


def _drawn_mask(like: Term, domain: Domain, p: float, seed: Term) -> Term:
    """Positions count in the graph's order of axes, which reshaping leaves alone."""
    ones = term("_expand(1.0, {})", like)
    if not domain.is_permuted:
        return term("dropout({}, {}, {}) > 0", ones, p, seed)
    return term(
        f"permute(dropout(permute({{}}, {domain.order}), {{}}, {{}}), {sorting_order(domain.order)}) > 0", ones, p, seed
    )


class _Translator:
    def __init__(self, members: Members, stored: list[Node], precision: Precision, prefix: str) -> None:
        self.prefix = prefix
        self.members = members
        self.decisive = precision.decisive
        self.rounded = precision.rounded | rounded_because_stored(members, stored)
        self.terms: dict[Placed, Term] = {}
        self.tensors: dict[str, Placed] = {}
        self.scalars: dict[str, Node] = {}
        self.private: dict[Node, bool] = {}
        self.whole = 1
        for node, step in members.items():
            self.whole = elements(step.domain.sizes)
            self.terms[node, step.domain] = self._apply(node, step, 0)

    def _apply(self, node: Node, step: Step, depth: int) -> Term:
        operands = [self._read(operand, domain, depth) for operand, domain in step.operands]
        if NOTHING in operands:  # the node is one of a sum's additions, views or conversions
            return next((x for x in operands[:2] if x and x is not NOTHING), NOTHING)
        result = simplify(step.build(*operands))
        if has_16_bits(node) and node in self.rounded and not needs_no_rounding(node, (x for x, _ in step.operands)):
            return cast(result, type_name(nodes.value_of(node).dtype))
        return result

    def _read(self, operand: Any, domain: Domain, depth: int) -> Term | None:
        if not isinstance(operand, Node):
            return None if operand is None else as_term(operand)
        if operand in self.members:
            own = self.members[operand].domain
            return _regrouped(self.terms[operand, own], own, domain)
        if (operand, domain) not in self.terms:
            step = self._input_step(operand, domain) if depth < _DEEPEST_INPUT else None
            self.terms[operand, domain] = (
                self._apply(operand, step, depth + 1) if step else self._input(operand, domain)
            )
        return self.terms[operand, domain]

    def _input(self, node: Node, domain: Domain) -> Term:
        if not nodes.is_tensor(node):
            self.scalars[name := f"{self.prefix}s{len(self.scalars)}"] = node
            return term(name)
        while not domain.is_permuted and domain.sizes[:1] == (1,) and len(domain.sizes) > len(shape_of(node)):
            domain = Domain.plain(domain.sizes[1:])
        self.tensors[name := f"{self.prefix}x{len(self.tensors)}"] = node, domain
        return term(name)

    def _input_step(self, node: Node, domain: Domain) -> Step | None:
        """A value that does not depend on the product is computed in the epilogue too, if that saves storing it."""
        if not nodes.is_tensor(node) or nodes.is_marked(node, nodes.Mark.NO_INPUT):
            return None
        if is_reshape(node) and nodes.value_of(node).dtype == nodes.value_of(node.args[0]).dtype:
            return Step(domain, [(node.args[0], domain)], lambda x: x)
        if nodes.is_mask(node):
            return self._mask_step(node, domain)
        if nodes.is_marked(node, nodes.Mark.TOTAL):
            partials = nodes.viewed(node)
            terms = domain.resized(len(domain.sizes) - 1, shape_of(partials)[-1])
            return Step(domain, [(partials, terms)], lambda x: term("sum({}, dim=-1, keepdim=True)", x))
        operation = pointwise(node)
        is_demanded = nodes.is_marked(node, nodes.Mark.ROW_FACTOR)
        if operation is None or not (is_demanded or self._is_worth_computing(node, domain)):
            return None
        try:
            return pointwise_step(node, operation, domain)
        except NeedsFinerDomain:
            return None

    def _mask_step(self, node: Node, domain: Domain) -> Step | None:
        if nodes.name_of(node) == "permute":
            dims = [dim % len(shape_of(node)) for dim in nodes.arguments_of(node)["dims"]]
            before = domain.permuted(sorting_order(dims), shape_of(node))
            return before and Step(domain, [(nodes.viewed(node), before)], lambda x: _regrouped(x, before, domain))
        like = None if nodes.is_view(node) else self._shaped_like(domain)
        if like is None:
            return None
        seed, _, p = nodes.arguments_of(node).values()
        return Step(domain, [(seed, Domain.plain(()))], lambda x: _drawn_mask(like, domain, p, x))

    def _shaped_like(self, domain: Domain) -> Term | None:
        """A member's value with the domain's sizes. The text cannot spell those of the rows."""
        for (node, own), value in self.terms.items():
            has_the_rows = own.sizes[: own.row_axes] == domain.sizes[: domain.row_axes]
            is_alike = has_the_rows and elements(own.columns) == elements(domain.columns)
            if node in self.members and value is not NOTHING and is_alike:
                return _regrouped(value, own, domain)
        return None

    def _is_worth_computing(self, node: Node, domain: Domain) -> bool:
        if node.all_input_nodes and nodes.must_be_stored(node):
            return False
        if node in self.decisive and not _has_one_result(node) and not self._is_private(node, 0):
            return False
        # A broadcast value is computed again for every element, and a matrix is read again for every repeat.
        is_whole, is_vector = elements(domain.sizes) == self.whole, len(domain.spanned) < 2
        if _is_conversion(node):
            return is_whole or is_vector or _is_widening(node)
        is_affordable = is_whole or _is_cheap(node) or (not is_vector and nodes.name_of(node) == "where")
        return is_affordable and (self._is_private(node, 0) or len(_leaves(node)) <= 1)

    def output(self, node: Node) -> tuple[Term, Domain]:
        """The value with its axes in the order of the node's memory."""
        own = self.members[node].domain
        stored = stored_domain(node, own)
        if stored is None:
            raise nodes.Unsupported(f"{node} has its axes in an order that the epilogue cannot give")
        value = _regrouped(self.terms[node, own], own, stored)
        if stored.is_permuted:
            value = term(f"permute({{}}, {stored.order})", value)
        sizes = stored.permuted_sizes if stored.is_permuted else stored.sizes
        return cast(value, type_name(nodes.value_of(node).dtype)), Domain.plain(sizes)

    def _is_private(self, node: Node, depth: int) -> bool:
        """Whether nothing outside the region needs the value."""
        if node not in self.private:
            self.private[node] = depth < _DEEPEST_INPUT and all(
                user in self.members
                or (bool(is_reshape(user) or pointwise(user)) and self._is_private(user, depth + 1))
                for user in node.users
            )
        return self.private[node]


def translate(start: Start, members: Members, precision: Precision, options: Mapping[str, Any]) -> Fusion:
    stored = outputs_of(members)
    if not stored:
        raise nodes.Unsupported("nothing reads the product")
    prefix = start.prefix if isinstance(start, ExplicitCall) else ""
    translator = _Translator(with_ancestors(stored, members), stored, precision, prefix)
    results = {node: translator.output(node) for node in stored}
    text = program_text([value for value, _ in results.values()])
    outputs = [(node, domain) for node, (_, domain) in results.items()]
    tensors, scalars = translator.tensors, translator.scalars
    if isinstance(start, ExplicitCall):
        later = start.going_on(text, tuple(tensors), tuple(scalars))
        return Fusion([], tensors, scalars, outputs, later, earlier=start)

    first = start.products[0]
    options = {} if first.call else options  # a call has its own
    rows = members[first.node].domain.sizes[:-1]
    a, b = start.operands(rows)
    declaration = Declaration(
        text,
        tuple(tensors),
        tuple(scalars),
        parse_options({**first.options, **options}.items(), None),
        first.kinds[0],
        first.kinds[1:] * len(b),
        grouped="offsets" in first.metadata,
        summed=len(a) > 1,
    )
    views: dict[str, tuple[View, ...]] = {}
    for part, product in enumerate(start.products):
        for name, node in product.metadata.items():
            shape = (*rows, shape_of(node)[-1]) if product.follows_rows(name) else shape_of(node)
            tensors[name_for_part(name, part)] = node, Domain.plain(shape)
        views |= {name_for_part(name, part): each for name, each in product.views.items()}
    return Fusion([*a, *b], tensors, scalars, outputs, declaration, views)
