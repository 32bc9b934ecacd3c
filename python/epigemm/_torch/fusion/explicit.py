"""A call of `gemm` that the graph holds already, as the start of a region."""

import operator
from typing import NamedTuple, cast

from torch.fx import Node

from ..._arrays.types import type_name
from ..._expression import terms
from ..._problem import Problem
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

    @property
    def result_names(self) -> tuple[str, ...]:
        return tuple(f"{self.prefix}y{index}" for index in range(len(self.problem.outputs)))

    def _step(self, result: Node) -> Step:
        name = self.result_names[cast(int, result.args[1])]
        stored = terms.cast(terms.term(name), type_name(value_of(result).dtype))
        return Step(Domain.plain(shape_of(result)), [], lambda: stored)

    def steps(self, _rows: Shape) -> dict[Node, Step]:
        return {result: self._step(result) for result in self.nodes}


def explicit_call(node: Node) -> ExplicitCall | None:
    if node.target is not gemm or not node.users:
        return None
    if not all(user.target is operator.getitem and has_elements(user) for user in node.users):
        return None
    call = ExplicitCall(node)
    # A kernel that was asked for by name may not exist for a longer epilogue.
    options = call.problem.declaration.options
    return None if options.allow or options.deny else call
