"""Views of bytes as 4-bit weights."""

import operator
from typing import Any

from .._native import Error


class Int4:
    """A matrix of 4-bit integers, packed two to a byte along K with the low nibble first. It shares the bytes."""

    __slots__ = ("_parts",)
    __module__ = "epigemm"  # so that a pickle holds the public name

    def __init__(self, packed: Any, signed: bool, k: int, transposed: bool) -> None:
        self._parts = (packed, signed, k, transposed)

    @property
    def packed(self) -> Any:
        """The bytes, [..., N, ceil(K / 2)]."""
        return self._parts[0]

    @property
    def shape(self) -> tuple[int, ...]:
        packed, _, k, transposed = self._parts
        *batch, n, _ = packed.shape
        return (*batch, k, n) if transposed else (*batch, n, k)

    @property
    def T(self) -> "Int4":
        """The same weights with the last two axes swapped."""
        packed, signed, k, transposed = self._parts
        return Int4(packed, signed, k, not transposed)

    @property
    def mT(self) -> "Int4":
        return self.T

    def __repr__(self) -> str:
        return f"<epigemm.{'int4' if self._parts[1] else 'uint4'} of shape {self.shape}>"


def _wrap(packed: Any, signed: bool, k: int | None) -> Int4:
    shape: tuple[int, ...] = getattr(packed, "shape", ())
    if len(shape) < 2 or isinstance(packed, Int4):
        raise Error("packed weights must be a uint8 array of shape [..., N, ceil(K / 2)]")
    whole = 2 * shape[-1]
    if k is not None and (k not in (whole - 1, whole) or k < 0):
        raise Error(f"k is {k!r}, but rows of {shape[-1]} bytes hold {whole} weights, or one fewer")
    return Int4(packed, signed, whole if k is None else operator.index(k), False)


def int4(packed: Any, k: int | None = None) -> Int4:
    """Views uint8 [..., N, ceil(K / 2)] as weights [..., N, K] from -8 to 7; its `.T` is a `b`. An odd K needs `k`."""
    return _wrap(packed, True, k)


def uint4(packed: Any, k: int | None = None) -> Int4:
    """Like `int4`, for weights from 0 to 15."""
    return _wrap(packed, False, k)
