"""What `construct` returns: a plan's settings at one moment, and the way from them to an epigemm plan."""

import dataclasses
import itertools
import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import epigemm

from . import _tiles
from ._elements import library_type
from ._enums import DataType, LayoutType
from ._tensor import Tensor, blank, blank_like
from ._visitor import Visitor

# For planning before any array has been seen.
TYPICAL_SIZE = 4096
_TYPICAL_K = 512

_log = logging.getLogger(__package__)


def is_integer(dtype: object) -> bool:
    return library_type(dtype) in (DataType.s8, DataType.u8)


def _whole_if_it_is(x: float) -> float:
    return int(x) if x.is_integer() and abs(x) < 1 << 31 else x


class Scalars(NamedTuple):
    """alpha, and beta if C is read, as inputs of the epilogue."""

    alpha: float
    beta: float | None

    def for_operands(self, are_integers: bool) -> dict[str, object]:
        """Whole numbers keep an integer product exact."""
        alpha, beta = self
        inputs = {"alpha": alpha} if beta is None else {"alpha": alpha, "beta": beta}
        return {name: _whole_if_it_is(x) for name, x in inputs.items()} if are_integers else {**inputs}


class Recipe(NamedTuple):
    """The settings that decide the kernel for given arrays."""

    activation: str
    slope: float | None
    visitor: Visitor | None
    fast_accum: bool
    wanted: tuple[_tiles.Wish, ...]

    def linear_text(self, with_c: bool, accum: str = "accum", part: str = "") -> str:
        value = f"alpha * {accum} + beta * C{part}" if with_c else f"alpha * {accum}"
        if self.activation == "gelu":  # as _functions.gelu spells it
            return f"x{part} = {value}; D{part} = x{part} * 0.5 * (1 + erf(x{part} * {math.sqrt(0.5)}))"
        return f"D{part} = {self.activation}({value}{'' if self.slope is None else f', {self.slope!r}'})"

    def text_for_parts(self, with_c: bool, widths: Sequence[int]) -> str:
        """For a list of B: the outputs D0, D1 and so on, from C0, C1 and so on."""
        ranges = itertools.pairwise(itertools.accumulate(widths, initial=0))
        lines = [self.linear_text(with_c, f"accum[:, {start}:{end}]", str(i)) for i, (start, end) in enumerate(ranges)]
        return f"{'; '.join(lines)}; return {', '.join(f'D{i}' for i in range(len(widths)))}"

    def plan(self, target: str, a: Any, b: Any, epilogue: Any, out: Any, inputs: Mapping[str, Any]) -> epigemm.Plan:
        # Scripts compare activations with PyTorch's for exact equality.
        options = {"target": target, "precise": True, "fast_accum": self.fast_accum}
        plan = epigemm.plan(a, b, epilogue, out=out, options=options, **inputs)
        candidates = plan.candidates if self.wanted and target != "cpu" else None
        if candidates and (kernel := _tiles.choose(candidates, self.wanted)) != plan.kernel:
            options["allow"] = f"^{re.escape(kernel)}$"
            plan = epigemm.plan(a, b, epilogue, out=out, options=options, **inputs)
        _log.info("planned %s", plan.kernel)
        return plan


@dataclasses.dataclass(frozen=True)
class Operation:
    """For `emit.pytorch`."""

    tile_description: _tiles.TileDescription
    _recipe: Recipe
    _elements: Mapping[str, DataType]
    _layouts: Mapping[str, LayoutType]
    _operands: tuple[Tensor, Tensor] | None
    _grouped: bool

    def _blank(self, name: str, *shape: int) -> Any:
        return blank(self._elements[name], shape, self._layouts[name])

    def _blank_operands(self) -> tuple[Any, Any]:
        """Like the operands last seen, if there are any and they suit the visitor."""
        visitor = self._recipe.visitor
        *batch, m, n = (TYPICAL_SIZE, TYPICAL_SIZE) if visitor is None else visitor._accum.shape
        if self._operands is not None:
            a, b = self._operands
            if visitor is None or (a.shape[-2], b.shape[-1]) == (m, n):
                return blank_like(a), blank_like(b)
        k = TYPICAL_SIZE if visitor is None else _TYPICAL_K
        return self._blank("A", *batch, m, k), self._blank("B", *batch, k, n)

    def _example_plan(self, target: str) -> epigemm.Plan:
        a, b = self._blank_operands()
        if (visitor := self._recipe.visitor) is not None:
            inputs, outputs = visitor._blank_arguments()
            return self._recipe.plan(target, a, b, visitor._epilogue(inputs, outputs), outputs, inputs)
        d = self._blank("D", *max(a.shape[:-2], b.shape[:-2], key=len), a.shape[-2], b.shape[-1])
        return self._recipe.plan(target, a, b, self._recipe.linear_text(False), d, {"alpha": 1.0})
