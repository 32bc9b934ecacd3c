"""`Gemm` and `GroupedGemm`."""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from .. import Error
from .._call.binding import make_room
from ._devices import default_gpu
from ._functions import identity
from ._grouped.runs import Runs
from ._grouped.tensors import tensors_of
from ._launch import Arguments, handle_of
from ._settings import Settings, regrouped, require_matrix
from ._tensor import is_number
from ._visitor import Visitor

__all__ = ["Gemm", "GroupedGemm"]


class Gemm(Settings):
    """`D = activation(alpha * A @ B + beta * C)`, or a visitor on `A @ B`.

    Each operand's type and layout come from an example tensor, its own keyword, or `element` and `layout`. They serve
    for emitting; `run` reads every array as what it is.
    """

    @property
    def epilogue_visitor(self) -> Visitor | None:
        """The result of `epilogue.trace`. It takes the place of alpha, beta and the activation."""
        return self._visitor

    @epilogue_visitor.setter
    def epilogue_visitor(self, visitor: Visitor | None) -> None:
        if visitor is not None and not isinstance(visitor, Visitor):
            raise Error(f"epilogue_visitor takes the result of epilogue.trace, not a {type(visitor).__name__}")
        self.activation = identity
        self._visitor = visitor

    def run(
        self,
        A: Any = None,
        B: Any = None,
        C: Any = None,
        D: Any = None,
        alpha: Any = None,
        beta: Any = None,
        sync: bool = True,
        print_module: bool = False,
        visitor_args: Mapping[str, Any] | None = None,
        stream: Any = None,
    ) -> Arguments:
        """Writes D and the visitor's other outputs. What is left out comes from the constructor."""
        stream = handle_of(stream)
        passed = {name: x for name, x in (("C", C), ("D", D)) if x is not None}
        A, B, C, D = (own if x is None else x for x, own in ((A, self.A), (B, self.B), (C, self.C), (D, self.D)))
        if self._visitor is None:
            if visitor_args:
                raise Error("visitor_args would be ignored: assign the result of epilogue.trace to epilogue_visitor")
            launch = self._prepare_linear(A, B, C, D, self._scalars(alpha, beta), stream)
            return self._start(Arguments([launch]), sync, print_module)

        require_matrix("A", A)
        require_matrix("B", B)
        # Where the two places disagree on C or D, CUTLASS believes the positional ones from SM90 on.
        given = {"C": C, "D": D, **(visitor_args or {}), **(passed if self.current_cc >= 90 else {})}
        inputs, outputs = self._visitor._arguments(given)
        inputs = {name: float(x) if is_number(x) else x for name, x in inputs.items()}
        if math.prod(A.shape[:-2]) == math.prod(B.shape[:-2]):
            B = regrouped(B, tuple(A.shape[:-2]))
        return self._start(Arguments([self._prepare({"a": A, "b": B, **inputs}, outputs, stream)]), sync, print_module)


class GroupedGemm(Settings):
    """A `Gemm` for each entry of four lists. M, N and K may all differ. Entries share a launch where they can."""

    _grouped = True

    @functools.cached_property
    def _runs(self) -> dict[Hashable, Runs]:
        return {}

    def run(
        self,
        A: Sequence[Any],
        B: Sequence[Any],
        C: Sequence[Any] | None,
        D: Sequence[Any],
        alpha: Any = None,
        beta: Any = None,
        sync: bool = True,
        print_module: bool = False,
        stream: Any = None,
    ) -> Arguments:
        """Writes every entry of D. All are planned first, so one of the wrong shape leaves the others unwritten."""
        C = [None] * len(A) if C is None else C
        if not len(A) == len(B) == len(C) == len(D):
            raise Error(f"A, B, C and D must be lists of one length, not of {[len(x) for x in (A, B, C, D)]}")
        scalars, stream = self._scalars(alpha, beta), handle_of(stream)
        tensors = tensors_of([*A, *B, *D] if scalars.beta is None else [*A, *B, *D, *C], len(A))
        if tensors is None:
            launches = (self._prepare_linear(*entry, scalars, stream) for entry in zip(A, B, C, D, strict=True))
            return self._start(Arguments(launches), sync, print_module)

        recipe, gpu = self._recipe(self._tile), tensors.gpu
        used = default_gpu() if gpu < 0 else gpu
        key = recipe, gpu, used, scalars.alpha.is_integer(), (scalars.beta or 0.0).is_integer()
        if (runs := self._runs.get(key)) is None:
            make_room(self._runs)
            runs = self._runs[key] = Runs(
                self._target_on(used), uploads=gpu < 0 and used is not None, names_kernels=bool(recipe.wanted)
            )
        return self._start(runs.prepare(self, tensors, scalars, stream), sync, print_module)
