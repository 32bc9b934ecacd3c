"""Where the entries' elements lie, and which of them one view can hold."""

import enum
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import torch


class Matrix(NamedTuple):
    """A tensor without its contents. Strides and the offset into its buffer count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: "torch.dtype"
    offset: int
    address: int
    bytes: int

    @property
    def buffer(self) -> int:
        """Its address. An empty tensor has none."""
        return self.address - self.offset * self.dtype.itemsize

    @property
    def end(self) -> int:
        """The address after the last element."""
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.address + (reach + 1) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        rows, columns = self.shape
        return (columns == 1 or self.strides[1] == 1) and (rows == 1 or self.strides[0] == columns)

    @property
    def may_overlap_itself(self) -> bool:
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return True
            reach += (size - 1) * stride
        return False


class Lie(enum.Enum):
    """How the entries' matrices make up one argument of a call."""

    ROWS = enum.auto()
    """One below another."""
    COLUMNS = enum.auto()
    """Side by side."""
    STACKED = enum.auto()
    """Along a new first axis."""
    SHARED = enum.auto()
    """All are one matrix."""
    APART = enum.auto()
    """Each is passed by itself."""

    @property
    def axis(self) -> int:
        """Along which a copy holds them."""
        return int(self is Lie.COLUMNS)


def joined_shape(matrices: Sequence[Matrix], lie: Lie) -> tuple[int, ...]:
    rows, columns = matrices[0].shape
    if lie is Lie.STACKED:
        return len(matrices), rows, columns
    if lie is Lie.SHARED:
        return rows, columns
    if lie is Lie.ROWS:
        return sum([x.shape[0] for x in matrices]), columns
    return rows, sum([x.shape[1] for x in matrices])


def as_one_view(matrices: Sequence[Matrix], lie: Lie) -> Matrix | None:
    """None unless they lie so in one buffer. Their shapes must suit `lie`, and some must have elements."""
    filled = [x for x in matrices if x.bytes]
    first = filled[0]
    strides, axis = first.strides, lie.axis
    if len({(x.buffer, x.strides) for x in filled}) > 1:
        return None
    steps = [later.offset - earlier.offset for earlier, later in itertools.pairwise(filled)]
    if lie is Lie.STACKED:
        if len(set(steps)) > 1 or steps[0] < 0:
            return None
        strides = (steps[0], *strides)
    elif lie is not Lie.SHARED and steps != [x.shape[axis] * strides[axis] for x in filled[:-1]]:
        return None
    shape = joined_shape(matrices, lie)
    return Matrix(shape, strides, first.dtype, first.offset, first.address, math.prod(shape) * first.dtype.itemsize)


def may_overlap(read: Iterable[Matrix], written: Iterable[Matrix]) -> bool:
    """Whether the addresses that a written one spans meet those of any other."""
    spans = [(x.address, x.end, is_written) for is_written, some in enumerate((read, written)) for x in some if x.bytes]
    end_of_any = end_of_written = 0
    for start, end, is_written in sorted(spans):
        if start < (end_of_any if is_written else end_of_written):
            return True
        end_of_any = max(end_of_any, end)
        end_of_written = end if is_written else end_of_written
    return False
