"""Running a plan again, with less Python than a call of it takes."""

from typing import TYPE_CHECKING

from ... import Plan, _native
from ..._call.binding import Inputs
from .._operation import Scalars

if TYPE_CHECKING:
    from torch import Tensor


class Repeat:
    """For a plan whose epilogue is text."""

    def __init__(self, plan: Plan, has_integers: bool) -> None:
        self.plan, self.has_integers = plan, has_integers
        self._settings = plan._epilogue, *plan._extras

    def run(self, a: object, b: object, inputs: Inputs, out: object, stream: int | None) -> None:
        try:
            _native.run(a, b, inputs, out, stream, self._settings, self.plan._first)
        except _native.NeedsOperator:  # one of PyTorch's tools is watching
            self.plan(a, b, out=out, stream=stream, **inputs)


def run_entries(repeats: list[Repeat], tensors: list["Tensor"], scalars: Scalars, stream: int | None) -> None:
    """`tensors` has all of A, then of B, of D, and of C if it is read."""
    count, reals, reads_c = len(repeats), scalars.for_operands(False), scalars.beta is not None
    for i, repeat in enumerate(repeats):
        inputs = scalars.for_operands(True) if repeat.has_integers else reals
        if reads_c:
            inputs["C"] = tensors[3 * count + i]
        repeat.run(tensors[i], tensors[count + i], inputs, tensors[2 * count + i], stream)
