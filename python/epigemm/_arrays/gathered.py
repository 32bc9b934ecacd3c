"""Operands whose rows an index picks."""

from typing import Protocol, final

from .._native import Error


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def T(self) -> "Shaped": ...


@final
class Gathered:
    """A matrix of the rows that an index names, or after `.T` of the columns. It shares the arrays."""

    __slots__ = ("_parts",)
    __module__ = "epigemm"  # so that a pickle holds the public name

    def __init__(self, source: Shaped, index: Shaped, axis: int) -> None:
        self._parts = (source, index, axis)

    @property
    def source(self) -> Shaped:
        return self._parts[0]

    @property
    def index(self) -> Shaped:
        return self._parts[1]

    @property
    def shape(self) -> tuple[int, ...]:
        source, index, axis = self._parts
        return with_index(tuple(source.shape), tuple(index.shape), axis)

    @property
    def T(self) -> "Gathered":
        source, index, axis = self._parts
        return Gathered(source.T, index, 1 - axis)

    @property
    def mT(self) -> "Gathered":
        return self.T

    def __repr__(self) -> str:
        return f"<epigemm.gathered of shape {self.shape}>"


def with_index(stored: tuple[int, ...], index: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return (*stored[:axis], *index, *stored[axis + 1 :])


def gathered(a: Shaped, index: Shaped) -> Gathered:
    """Views `a` as the matrix whose row i is `a[index[i]]`, or zeros if that entry is negative or past the end.

    Args:
        a: an array of two axes, or one made by `scaled` whose blocks have one row, or all.
        index: i32 or i64 with one axis, on the device of `a`.
    """
    if isinstance(a, Gathered):
        raise Error("these rows are gathered already; gather the first index by the second instead")
    if len(getattr(a, "shape", ())) != 2:
        raise Error("gathered takes an array of two axes, or one made by scaled")
    if len(getattr(index, "shape", ())) != 1:
        raise Error("the index must be an array of i32 or i64 with one axis")
    return Gathered(a, index, 0)
