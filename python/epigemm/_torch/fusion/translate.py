"""From the members of a region to a call of the generic operator."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch.fx import Node

from ..._arrays.types import type_name
from ..._call.options import parse_options
from ..._expression.terms import Term, as_term, cast, program_text, term
from ..._problem import Declaration, Operand
from . import nodes
from .domains import Shape, elements, shape_of
from .pointwise import pointwise
from .products import Product, View
from .region import Members, outputs_of
from .rounding import Precision, has_16_bits, needs_no_rounding, rounded_because_stored
from .simplify import simplify
from .steps import NeedsFinerDomain, Step, is_reshape, pointwise_step

_DEEPEST_INPUT = 32

Shaped = tuple[Node, Shape]


class Fusion(NamedTuple):
    """Each tensor comes with the shape that it has for the operator."""

    a: Shaped
    b: Shaped
    tensors: list[Shaped]
    scalars: list[Node]
    outputs: list[Shaped]
    declaration: Declaration
    views: Mapping[str, tuple[View, ...]] = {}
    """What is applied to a tensor first, by its name in the problem."""


def _is_conversion(node: Node) -> bool:
    return nodes.name_of(node) in ("convert_element_type", "full", "scalar_tensor")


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


class _Translator:
    def __init__(self, members: Members, precision: Precision) -> None:
        self.members = members
        self.decisive = precision.decisive
        self.rounded = precision.rounded | rounded_because_stored(members, outputs_of(members))
        self.terms: dict[Shaped, Term] = {}
        self.tensors: list[Shaped] = []
        self.scalars: list[Node] = []
        self.private: dict[Node, bool] = {}
        self.whole = elements(next(iter(members.values())).domain)
        for node, step in members.items():
            self.terms[node, step.domain] = self._apply(node, step, 0)

    def _apply(self, node: Node, step: Step, depth: int) -> Term:
        result = simplify(step.build(*(self._read(operand, domain, depth) for operand, domain in step.operands)))
        if has_16_bits(node) and node in self.rounded and not needs_no_rounding(node, (x for x, _ in step.operands)):
            return cast(result, type_name(nodes.value_of(node).dtype))
        return result

    def _read(self, operand: Any, domain: Shape, depth: int) -> Term | None:
        if not isinstance(operand, Node):
            return None if operand is None else as_term(operand)
        if (operand, domain) not in self.terms:
            step = self._input_step(operand, domain) if depth < _DEEPEST_INPUT else None
            self.terms[operand, domain] = (
                self._apply(operand, step, depth + 1) if step else self._input(operand, domain)
            )
        return self.terms[operand, domain]

    def _input(self, node: Node, domain: Shape) -> Term:
        if not nodes.is_tensor(node):
            self.scalars.append(node)
            return term(f"s{len(self.scalars) - 1}")
        while domain[:1] == (1,) and len(domain) > len(shape_of(node)):
            domain = domain[1:]
        self.tensors.append((node, domain))
        return term(f"x{len(self.tensors) - 1}")

    def _input_step(self, node: Node, domain: Shape) -> Step | None:
        """A value that does not depend on the product is computed in the epilogue too, if that saves storing it."""
        if not nodes.is_tensor(node) or nodes.is_barred(node, nodes.Role.INPUT):
            return None
        if is_reshape(node) and nodes.value_of(node).dtype == nodes.value_of(node.args[0]).dtype:
            return Step(domain, [(node.args[0], domain)], lambda x: x)
        operation = pointwise(node)
        if operation is None or (node.all_input_nodes and nodes.must_be_stored(node)):
            return None
        if node in self.decisive and not _has_one_result(node) and not self._is_private(node, 0):
            return None
        if not _is_conversion(node):
            # A broadcast value is computed again for every element.
            if elements(domain) != self.whole and sum(size != 1 for size in domain) < 2 and not _is_cheap(node):
                return None
            if not self._is_private(node, 0) and len(_leaves(node)) > 1:
                return None
        try:
            return pointwise_step(node, operation, domain)
        except NeedsFinerDomain:
            return None

    def _is_private(self, node: Node, depth: int) -> bool:
        """Whether nothing outside the region needs the value."""
        if node not in self.private:
            self.private[node] = depth < _DEEPEST_INPUT and all(
                user in self.members
                or (bool(is_reshape(user) or pointwise(user)) and self._is_private(user, depth + 1))
                for user in node.users
            )
        return self.private[node]


def translate(product: Product, members: Members, precision: Precision, options: Mapping[str, Any]) -> Fusion:
    translator = _Translator(members, precision)
    outputs = [(node, members[node].domain) for node in outputs_of(members)]
    if not outputs:
        raise nodes.Unsupported("nothing reads the product")
    text = program_text([cast(translator.terms[x], type_name(nodes.value_of(x[0]).dtype)) for x in outputs])
    declaration = Declaration(
        text,
        tuple(f"x{i}" for i in range(len(translator.tensors))),
        tuple(f"s{i}" for i in range(len(translator.scalars))),
        parse_options({**product.options, **options}.items(), None),
        Operand(block=product.blocks.get("a")),
        (Operand(block=product.blocks.get("b")),),
        grouped="offsets" in product.metadata,
    )
    if product.metadata:
        a, b, *metadata = ((node, shape_of(node)) for node in (product.a, product.b, *product.metadata.values()))
        return Fusion(a, b, [*translator.tensors, *metadata], translator.scalars, outputs, declaration, product.views)
    domain, b_shape = members[product.node].domain, shape_of(product.b)
    a = product.a, (*domain[:-1], shape_of(product.a)[-1])
    b = product.b, b_shape if len(b_shape) == 2 else (*domain[:-2], *b_shape[-2:])
    return Fusion(a, b, translator.tensors, translator.scalars, outputs, declaration)
