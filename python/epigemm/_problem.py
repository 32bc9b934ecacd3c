"""Problems: what is to be computed, without sizes. The library answers questions about them without compiling."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import _native
from ._arrays.gathered import with_index
from ._call.options import Options

_REMEMBERED = 1024


class Operand(NamedTuple):
    """What a tensor's type and shape do not say about a, or a part of b."""

    packed: str | None = None
    """The type of 4-bit weights, which are passed as u8 [..., N, ceil(K / 2)]."""
    block: tuple[int | None, int | None] | None = None
    """None unless it has a scale."""
    has_zero: bool = False
    index_axis: int | None = None
    """None unless it is gathered."""


class Declaration(NamedTuple):
    """As eg_declaration."""

    epilogue: str = "accum"
    tensors: tuple[str, ...] = ()
    scalars: tuple[str, ...] = ()
    options: Options = Options()
    a: Operand = Operand()
    b: tuple[Operand, ...] = (Operand(),)
    grouped: bool = False
    summed: bool = False
    """a has as many parts as b, and accum is the sum of their products."""

    @property
    def a_parts(self) -> tuple[Operand, ...]:
        """They start the flat list of inputs, and b's follow."""
        return (self.a,) * (len(self.b) if self.summed else 1)

    def with_index(self, is_b: bool, axis: int) -> "Declaration":
        """For a plain a, or a plain b of one part, that is gathered after all."""
        kind = Operand(index_axis=axis)
        return self._replace(b=(kind,)) if is_b else self._replace(a=kind)

    def text(self) -> str:
        return Problem.declare(self).text


class Layout(NamedTuple):
    """All that a question needs of an input. One of rank 0 that is on no GPU is a host scalar."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    gpu: int | None = None
    address: int = 0
    """Only its alignment counts."""


class Examples(NamedTuple):
    """A call's arguments as the extension lays them out. Questions take these in the place of layouts."""

    tensors: "_native._Examples"


def _arguments(given: Sequence[Layout] | Examples) -> "list[Layout] | _native._Examples":
    return given.tensors if isinstance(given, Examples) else list(given)


class Output(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    formulas: tuple[str, ...]


class Condition(NamedTuple):
    formula: str
    rule: str


class Shapes(NamedTuple):
    """As eg_shapes."""

    outputs: tuple[Output, ...]
    terms: tuple[str, ...]
    conditions: tuple[Condition, ...]


class Candidate(str):
    """The name of a kernel that could compute a product, with the members of its eg_candidate."""

    microseconds: float
    family: str
    schedule: str
    tile: tuple[int, int, int]
    cluster: tuple[int, int]
    warps: int
    k_split: int
    swapped: bool
    copies: tuple[bool, bool]
    loads_elementwise: bool
    late_scales: bool
    spread: int
    stream_k: bool
    indexed: bool
    table_pairs: int

    @staticmethod
    def of(members: Mapping[str, object]) -> "Candidate":
        candidate = Candidate(members["name"])
        for name in Candidate.__annotations__:
            member = members[name]
            setattr(candidate, name, tuple(member) if isinstance(member, list) else member)
        return candidate


class Estimate(NamedTuple):
    """As eg_estimate."""

    target: str
    microseconds: float
    launches: int
    workspace_bytes: int
    candidates: list[Candidate]


class Target(NamedTuple):
    """As eg_target_info."""

    name: str
    capability: int
    processors: int
    bytes_per_microsecond: float
    widest_tile: int
    widest_row: int


TARGETS = {target.name: target for target in map(Target._make, _native.targets())}


class Derivative(NamedTuple):
    """As eg_derivative, with the texts of its two problems."""

    forward: str
    saved: tuple[str | None, ...]
    backward: str | None
    gradients: tuple[str | None, ...]
    reads: tuple[str, ...]
    results: tuple[str | None, ...]
    row_results: tuple[str | None, ...]


_Kind = tuple[str | None, bool, bool, int, int, bool, int]


def _kind(operand: Operand) -> _Kind:
    rows, columns = operand.block or (None, None)
    index = operand.index_axis is not None, operand.index_axis or 0
    return operand.packed, operand.block is not None, operand.has_zero, rows or 0, columns or 0, *index


def _operand(kind: _Kind) -> Operand:
    packed, has_scale, has_zero, rows, columns, has_index, index_axis = kind
    block = (rows or None, columns or None) if has_scale else None
    return Operand(packed, block, has_zero, index_axis if has_index else None)


class Problem:
    """An eg_problem. Its questions take a layout for each of `inputs`."""

    def __init__(self, handle: object) -> None:
        self.handle = handle
        self.text, self.inputs, self.outputs = _native.problem_names(handle)

    @staticmethod
    @functools.lru_cache(_REMEMBERED)
    def parse(text: str) -> "Problem":
        return Problem(_native.parse_problem(text))

    @staticmethod
    @functools.lru_cache(_REMEMBERED)
    def declare(declaration: Declaration) -> "Problem":
        epilogue, tensors, scalars, options, a, b, grouped, summed = declaration
        parts = tuple(map(_kind, b))
        return Problem(_native.declare_problem(epilogue, tensors, scalars, options, _kind(a), parts, grouped, summed))

    def operand_shape(self, shapes: Sequence[tuple[int, ...]], position: int) -> tuple[int, ...]:
        """Of the part of a or b at this position among the inputs, whose shapes these are, once it is gathered."""
        axis = (*self.declaration.a_parts, *self.declaration.b)[position].index_axis
        if axis is None:
            return shapes[position]
        return with_index(shapes[position], shapes[self.inputs.index(f"{self.inputs[position]}.index")], axis)

    def append(self, second: "Problem") -> "Problem":
        """As eg_problem_append."""
        return Problem(_native.append_problem(self.handle, second.handle))

    @functools.cached_property
    def declaration(self) -> Declaration:
        epilogue, tensors, scalars, options, a, b, grouped, summed = _native.problem_declaration(self.handle)
        parts = tuple(map(_operand, b))
        return Declaration(epilogue, tensors, scalars, Options._make(options), _operand(a), parts, grouped, summed)

    def shapes(self, layouts: Sequence[Layout] | Examples) -> Shapes:
        outputs, terms, conditions = _native.problem_shapes(self.handle, _arguments(layouts))
        return Shapes(tuple(map(Output._make, outputs)), terms, tuple(map(Condition._make, conditions)))

    def estimate(self, layouts: Sequence[Layout] | Examples, target: str | None = None) -> Estimate:
        target, microseconds, launches, workspace_bytes, candidates = _native.problem_estimate(
            self.handle, _arguments(layouts), target
        )
        return Estimate(target, microseconds, launches, workspace_bytes, list(map(Candidate.of, candidates)))

    def compile(self, layouts: Sequence[Layout]) -> None:
        """As eg_problem_compile. Other threads run meanwhile."""
        _native.problem_compile(self.handle, _arguments(layouts))

    def derivative(self, layouts: Sequence[Layout], wanted: Sequence[str], ignored: int = 0) -> Derivative:
        return Derivative._make(_native.problem_derivative(self.handle, _arguments(layouts), tuple(wanted), ignored))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Problem) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __reduce__(self) -> tuple[object, ...]:
        return _parse, (self.text,)

    def __repr__(self) -> str:
        return f"<{self.text}>"


def _parse(text: str) -> Problem:
    return Problem.parse(text)
