"""The ways in which several entries can be one call."""

from typing import NamedTuple

from .matrices import Lie, Matrix


class Way(NamedTuple):
    """C lies as D does."""

    a: Lie
    b: Lie
    d: Lie
    alike: str
    """The sizes that the entries have in common."""
    split: int | None = None
    """The axis of A that `offsets` divide."""


_TALLER = Way(Lie.ROWS, Lie.SHARED, Lie.ROWS, "nk")
_WIDER = Way(Lie.SHARED, Lie.COLUMNS, Lie.COLUMNS, "mk")
_GROUPS_ALONG_M = Way(Lie.ROWS, Lie.STACKED, Lie.ROWS, "nk", split=0)
_GROUPS_ALONG_K = Way(Lie.COLUMNS, Lie.ROWS, Lie.STACKED, "mn", split=1)
_BATCH = Way(Lie.STACKED, Lie.STACKED, Lie.STACKED, "mnk")
APART = Way(Lie.SHARED, Lie.APART, Lie.APART, "mk")

# Groups come before a batch, which would take two groups of one size away from the others.
PACKED_WAYS = _TALLER, _GROUPS_ALONG_M, _GROUPS_ALONG_K, _BATCH
ANY_WAY = _WIDER, *PACKED_WAYS, APART


class Operand(NamedTuple):
    """The matrices of one list, as an argument of the call."""

    lie: Lie
    matrices: dict[int, Matrix]
    """Those that have elements, by their place in the list."""
    shape: tuple[int, ...]
    view: Matrix | None

    @property
    def is_packed(self) -> bool:
        return self.view is None and self.lie is not Lie.APART

    @property
    def touched(self) -> list[Matrix]:
        return [self.view] if self.view else list(self.matrices.values())


class Join(NamedTuple):
    members: list[int]
    operands: list[Operand]
    """A, B, D, and C if it is read."""
    ends: list[int]
    """The offsets, if there are groups."""
