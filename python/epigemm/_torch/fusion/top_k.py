"""A router's `topk` as one maximum after another, which Inductor puts into one kernel with the softmax before it.

PyTorch selects by radix and then sorts, in two kernels. As there, a NaN is largest and ties go to the first.
"""

import torch
from torch.fx import Node

from . import nodes
from .domains import shape_of
from .edit import Edit, erase_unread

aten = torch.ops.aten

_MOST_CHOICES = 16
_LONGEST_ROW = 1024
"""That Inductor holds in registers."""
_INTEGERS = {
    torch.bfloat16: (torch.int16, torch.int32),
    torch.float16: (torch.int16, torch.int32),
    torch.float32: (torch.int32, torch.int64),
}
"""For a score's bits, and for its key: those bits, and below them its place."""


class _Keys:
    """Integers in the order of the scores. No two of a row are equal."""

    def __init__(self, edit: Edit, scores: Node) -> None:
        self._edit, self._scores, self._value = edit, scores, nodes.value_of(scores)
        self._bits, self._dtype = _INTEGERS[self._value.dtype]
        self._shift = self._value.shape[-1].bit_length()
        self._last_place, self._largest = (1 << self._shift) - 1, torch.iinfo(self._bits).max
        self.places = edit.converted(edit.positions(self._value.shape[-1], self._value.device), self._dtype)

    def _constant(self, number: int) -> Node:
        return self._edit.add(aten.full.default, [], number, dtype=self._dtype, device=self._value.device)

    def _flipped(self, bits: Node) -> Node:
        """A negative float grows as its bits fall. This is its own inverse."""
        add = self._edit.add
        return add(
            aten.where.self, add(aten.lt.Scalar, bits, 0), add(aten.bitwise_xor.Scalar, bits, self._largest), bits
        )

    def all(self) -> Node:
        edit, add = self._edit, self._edit.add
        bits = edit.converted(add(aten.view.dtype, self._scores, self._bits), self._dtype)
        is_nan = add(aten.isnan.default, self._scores)
        ordered = add(aten.where.self, is_nan, self._constant(self._largest), self._flipped(bits))
        from_the_end = add(aten.bitwise_xor.Scalar, self.places, self._last_place)
        return add(aten.add.Tensor, add(aten.mul.Tensor, ordered, 1 << self._shift), from_the_end)

    def below(self, keys: Node, bound: Node) -> Node:
        lowest = self._constant(~self._largest << self._shift)
        return self._edit.add(aten.where.self, self._edit.add(aten.lt.Tensor, keys, bound), keys, lowest)

    def scores_of(self, keys: Node) -> Node:
        bits = self._flipped(self._edit.add(aten.bitwise_right_shift.Tensor_Scalar, keys, self._shift))
        return self._edit.add(aten.view.dtype, self._edit.converted(bits, self._bits), self._value.dtype)

    def places_of(self, keys: Node) -> Node:
        places = self._edit.add(
            aten.bitwise_and.Scalar, self._edit.add(aten.bitwise_not.default, keys), self._last_place
        )
        return self._edit.converted(places, torch.int64)


def _suits(node: Node) -> bool:
    scores, count, axis, largest, _ = nodes.arguments_of(node).values()
    value = nodes.value_of(scores)
    if value.dtype not in _INTEGERS or value.ndim not in (2, 3) or axis not in (-1, value.ndim - 1) or not largest:
        return False
    is_short = isinstance(length := shape_of(scores)[-1], int) and length <= _LONGEST_ROW
    is_few = isinstance(count, int) and 0 < count <= _MOST_CHOICES
    return is_short and is_few and nodes.has_elements(scores) and value.is_contiguous() and bool(node.users)


def unroll_top_k(node: Node) -> None:
    if not _suits(node):
        return
    scores, count, *_ = nodes.arguments_of(node).values()
    edit = Edit(min(node.users))
    keys = _Keys(edit, scores)
    every = keys.all()
    ranked = last = edit.add(aten.amax.default, every, [-1], True)
    # In rows as long as the scores', which the same kernel can store. A concatenation would get its own.
    for rank in range(1, count):
        last = edit.add(aten.amax.default, keys.below(every, last), [-1], True)
        ranked = edit.add(aten.where.self, edit.add(aten.eq.Scalar, keys.places, rank), last, ranked)
    chosen = edit.add(aten.slice.Tensor, ranked, -1, 0, count)
    results = list(node.users)
    for result in results:
        result.replace_all_uses_with(keys.places_of(chosen) if result.args[1] else keys.scores_of(chosen))
    erase_unread([node, *results])
