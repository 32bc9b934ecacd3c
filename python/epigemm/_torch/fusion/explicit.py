"""A call of `gemm` that the graph holds already, as the start of a region."""

import functools
import operator
from typing import NamedTuple, cast

from torch.fx import Node

from ..._arrays.types import type_name
from ..._expression import terms
from ..._problem import Declaration, Problem
from ..op import gemm
from .domains import Domain, Shape, shape_of
from .nodes import has_elements, value_of
from .steps import Step


class ExplicitCall(NamedTuple):
    call: Node
    additions: tuple[Node, ...] = ()
    rows: Shape = ()
    splits_rows: bool = False

    @property
    def nodes(self) -> list[Node]:
        """Its results."""
        return sorted(self.call.users)

    @property
    def problem(self) -> Problem:
        return Problem.parse(cast(str, self.call.args[-1]))

    @property
    def prefix(self) -> str:
        """Of the names of more inputs: it begins none of the call's own."""
        prefix = "more_"
        while any(name.startswith(prefix) for name in self.problem.inputs):
            prefix += "_"
        return prefix

    def term_of(self, result: Node) -> terms.Term:
        """As it is stored."""
        return terms.cast(terms.term(f"{self.prefix}y{result.args[1]}"), type_name(value_of(result).dtype))

    def going_on(self, text: str, tensors: tuple[str, ...], scalars: tuple[str, ...]) -> Declaration:
        """The problem to append, for a text that reads the results' terms."""
        results = tuple(f"{self.prefix}y{index}" for index in range(len(self.problem.outputs)))
        # A result that nothing reads must still be named.
        return Declaration("; ".join([*results, text]), results + tensors, scalars)

    def steps(self, _rows: Shape) -> dict[Node, Step]:
        return {x: Step(Domain.plain(shape_of(x)), [], functools.partial(self.term_of, x)) for x in self.nodes}


def explicit_call(node: Node) -> ExplicitCall | None:
    if node.target is not gemm or not node.users:
        return None
    if not all(user.target is operator.getitem and has_elements(user) for user in node.users):
        return None
    call = ExplicitCall(node)
    # A kernel that was asked for by name may not exist for a longer epilogue.
    options = call.problem.declaration.options
    is_gathered = any(name.endswith(".index") for name in call.problem.inputs)  # its tensors lack the operands' shapes
    return None if options.allow or options.deny or is_gathered else call
