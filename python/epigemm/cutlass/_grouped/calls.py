"""A join's arguments for one run, and the copies that go before and after its product."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from ..._arrays.frameworks import Torch
from ..._arrays.imported import used_torch
from .matrices import Lie
from .ways import Join, Operand

if TYPE_CHECKING:
    from torch import Tensor

_Result = TypeVar("_Result")


def on_stream(work: Callable[[], _Result], stream: int | None, gpu: int) -> _Result:
    """Makes `stream` PyTorch's current one meanwhile. The host's `gpu` is negative."""
    if stream is None or gpu < 0:
        return work()
    result: _Result = Torch().allocate_on(work, stream, gpu)
    return result


def _unpack(tensors: list["Tensor"], packed: "Tensor") -> None:
    torch = used_torch()
    # Like a kernel of ours, this may write tensors that were made in that mode.
    with torch.inference_mode():
        torch._foreach_copy_(tensors, packed.split_with_sizes([x.shape[0] for x in tensors]))


class Call:
    def __init__(self, join: Join, lists: Sequence[Sequence["Tensor"]]) -> None:
        """The lists are A, B, D, and C if it is read."""
        self._before: list[Callable[[], object]] = []
        self._after: list[Callable[[], object]] = []
        a, b, d, *c = (self._argument(x, lists[place], place == 2) for place, x in enumerate(join.operands))
        self.inputs: dict[str, object] = {"a": a, "b": b, **(_named("C", c[0]) if c else {})}
        self.outputs = _named("D", d)
        if join.ends:
            torch = used_torch()
            ends = torch.tensor(join.ends, dtype=torch.int64, device="cpu")
            self.inputs["offsets"] = ends.to(lists[0][0].device, non_blocking=True)

    def _argument(self, operand: Operand, given: Sequence["Tensor"], is_output: bool) -> "Tensor | list[Tensor]":
        if view := operand.view:
            # The last one's buffer is sure to reach the view's end.
            return given[next(reversed(operand.matrices))].as_strided(view.shape, view.strides, view.offset)
        tensors = [given[i] for i in operand.matrices]
        if operand.lie is Lie.APART:
            return tensors
        packed = tensors[0].new_empty(operand.shape)
        flat = packed.flatten(0, -2)
        if is_output:
            self._after.append(functools.partial(_unpack, tensors, flat))
        else:
            self._before.append(functools.partial(used_torch().cat, tensors, operand.lie.axis, out=flat))
        return packed

    def around(self, product: Callable[[], object], stream: int | None, gpu: int) -> Callable[[], object]:
        steps = [*self._before, product, *self._after]
        if len(steps) == 1:
            return product

        def run() -> None:
            for step in steps:
                step()

        return functools.partial(on_stream, run, stream, gpu)


def _named(name: str, argument: "Tensor | list[Tensor]") -> dict[str, object]:
    return {f"{name}{i}": x for i, x in enumerate(argument)} if isinstance(argument, list) else {name: argument}
