"""What a differentiated call keeps and runs. An eager call finds all of it with one look-up."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from .._call.binding import make_room
from .._problem import Problem
from .derivative import EVERY_OUTPUT, Derivative, derive, outline
from .launch import problem_of
from .refusal import Outline
from .scalars import Words, stand_ins


class Backward(NamedTuple):
    """For one set of outputs that have gradients."""

    problem: str | None
    given: tuple[int, ...]
    """The outputs whose gradients it takes, after the forward's declared tensors and what that saved."""
    results: tuple[int | None, ...]
    """Where each of Derivative.results is, among those gradients and then the problem's outputs."""
    row_results: tuple[tuple[int, int], ...]
    """For each of Derivative.row_results that there is: the number of the declared tensor, and that place."""


def _backward_of(derivative: Derivative, ignored: int) -> Backward:
    given = {name: index for index, name in enumerate(derivative.gradients) if name and not ignored >> index & 1}
    names = [name for name in dict.fromkeys([*given, *derivative.results, *derivative.row_results]) if name]
    results = tuple(names.index(name) if name else None for name in derivative.results)
    row_results = tuple((index, names.index(name)) for index, name in enumerate(derivative.row_results) if name)
    return Backward(derivative.backward, tuple(given.values()), results, row_results)


def _tables_of(problem: Problem, operand: int) -> list[int]:
    names = [f"{problem.inputs[operand]}.{table}" for table in ("scale", "zero")]
    return [index for index, name in enumerate(problem.inputs) if name in names]


class Recipe:
    """`needs` says which of the tensors need gradients."""

    def __init__(self, text: str, tensors: Sequence[Tensor], scalars: Words, needs: Sequence[bool]) -> None:
        problem = Problem.parse(text)
        declaration = problem.declaration
        self.a_count = len(declaration.a_parts)
        self.operand_count = self.a_count + len(declaration.b)
        self.declared_count = self.operand_count + len(declaration.tensors)
        """With the operands. The offsets follow, and then the scales."""
        self.grouped = declaration.grouped
        self.needs = needs
        needs_a, needs_b = needs[: self.a_count], needs[self.a_count : self.operand_count]
        self.trained_parts = [part for part, is_needed in enumerate(needs_b) if is_needed]
        """Of b."""
        self.outlines: list[Outline] = [(x.shape, x.dtype, x.device) for x in tensors]
        self.encoded_parts = [
            (part, kind, _tables_of(problem, self.a_count + part))
            for part, kind in enumerate(declaration.b)
            if kind.packed or kind.block
        ]
        """Of b, each with the places of its scales and zero points."""
        self.gathered = {
            side: (kind.index_axis, problem.inputs.index(f"{name}.index"))
            for side, (name, kind) in enumerate([("a", declaration.a), ("b", declaration.b[0])])
            if kind.index_axis is not None
        }
        """For a (0) and b (1), the axis and the place of its index."""
        self.has_vectors = tensors[0].ndim == 1 or tensors[self.a_count].ndim == 1
        self.scalar_inputs = [index for index, x in enumerate(tensors) if needs[index] and x.ndim == 0]
        wanted = any(needs[: self.operand_count]), *needs[self.operand_count : self.declared_count]
        self._request = text, outline([*tensors, *stand_ins(scalars)]), wanted
        self._backwards: dict[int, Backward] = {}

        # Only the backward learns which outputs have gradients, and so whether the library refuses one.
        derivative = derive(*self._request, EVERY_OUTPUT)
        self.forward, self.options = derivative.forward, derivative.options
        a, b = tensors[:2]
        is_plain = self.operand_count == 2 and not (self.grouped or self.gathered or self.encoded_parts)
        are_matrices = is_plain and a.ndim == b.ndim == 2 and a.dtype == b.dtype
        self.bare_product = problem_of("accum", a.dtype, self.options, 1, False) if are_matrices else None
        """The problem that gives the gradients of a and b, if they are plain matrices of one type."""
        self.output_count = len(derivative.gradients)
        self.constant_outputs = [index for index, name in enumerate(derivative.gradients) if not name]
        # What the backward needs only the shape of is not kept: it may be freed, or changed in place.
        if declaration.summed:
            reads = (*needs_b, *needs_a, *derivative.reads)
        else:
            # A grouped call checks the layout of 4-bit weights, which a mere shape lacks, even if it reads none.
            parts = [needs_a[0] or (self.grouped and bool(kind.packed)) for kind in declaration.b]
            reads = (any(needs_b), *parts, *derivative.reads)
        reads += (True,) * (len(tensors) - self.declared_count)
        self.unread = [index for index, is_read in enumerate(reads) if not is_read]
        self.kept = [index for index, is_kept in enumerate((*reads, *derivative.saved)) if is_kept]
        """Among the tensors, and then the forward's outputs."""

    def backward(self, ignored: int) -> Backward:
        """Bit i of `ignored` says that output i has no gradient."""
        if ignored not in self._backwards:
            self._backwards[ignored] = _backward_of(derive(*self._request, ignored), ignored)
        return self._backwards[ignored]


_known: dict[tuple[object, ...], Recipe] = {}


def known_recipe(text: str, tensors: Sequence[Tensor], scalars: Words, needs: Sequence[bool]) -> Recipe:
    """For tensors whose sizes are no symbols."""
    key = text, needs, *scalars[1::2], *[(x.shape, x.dtype, x.device) for x in tensors]
    recipe = _known.get(key)
    if recipe is None:
        make_room(_known)
        recipe = _known[key] = Recipe(text, tensors, scalars, needs)
    return recipe
