"""Views of bytes as 4-bit weights."""

import operator
import sys
from typing import Any

from .._native import Error

_VIEWS = {"i4": "int4", "u4": "uint4", "e2m1": "e2m1", "nf4": "nf4"}
NIBBLE_TYPES = tuple(_VIEWS)


class Int4:
    """A matrix of 4-bit codes, packed two to a byte along K with the low nibble first. It shares the bytes."""

    __slots__ = ("_parts",)
    __module__ = "epigemm"  # so that a pickle holds the public name

    def __init__(self, packed: Any, dtype: str, k: int, transposed: bool) -> None:
        self._parts = (packed, dtype, k, transposed)

    def __setstate__(self, state: tuple[None, dict[str, tuple[object, str | bool, int, bool]]]) -> None:
        packed, dtype, k, transposed = state[1]["_parts"]
        # Earlier releases had only integers, and stored whether they are signed.
        self._parts = (packed, dtype if isinstance(dtype, str) else "i4" if dtype else "u4", k, transposed)

    @property
    def packed(self) -> Any:
        """The bytes, [..., N, ceil(K / 2)]."""
        return self._parts[0]

    @property
    def dtype(self) -> str:
        """i4, u4, e2m1 or nf4."""
        return self._parts[1]

    @property
    def shape(self) -> tuple[int, ...]:
        packed, _, k, transposed = self._parts
        *batch, n, _ = packed.shape
        return (*batch, k, n) if transposed else (*batch, n, k)

    @property
    def T(self) -> "Int4":
        """The same weights with the last two axes swapped."""
        packed, dtype, k, transposed = self._parts
        return Int4(packed, dtype, k, not transposed)

    @property
    def mT(self) -> "Int4":
        return self.T

    def __repr__(self) -> str:
        return f"<epigemm.{_VIEWS[self.dtype]} of shape {self.shape}>"


def _wrap(packed: Any, dtype: str, k: int | None) -> Int4:
    shape: tuple[int, ...] = getattr(packed, "shape", ())
    if len(shape) < 2 or isinstance(packed, Int4):
        raise Error("packed weights must be a uint8 array of shape [..., N, ceil(K / 2)]")
    whole = 2 * shape[-1]
    if k is not None and (k not in (whole - 1, whole) or k < 0):
        raise Error(f"k is {k!r}, but rows of {shape[-1]} bytes hold {whole} weights, or one fewer")
    return Int4(packed, dtype, whole if k is None else operator.index(k), False)


def int4(packed: Any, k: int | None = None) -> Int4:
    """Views uint8 [..., N, ceil(K / 2)] as weights [..., N, K] from -8 to 7; its `.T` is a `b`. An odd K needs `k`."""
    return _wrap(packed, "i4", k)


def uint4(packed: Any, k: int | None = None) -> Int4:
    """Like `int4`, for weights from 0 to 15."""
    return _wrap(packed, "u4", k)


def e2m1(packed: Any, k: int | None = None) -> Int4:
    """Like `int4`, for FP4 weights: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and then their negatives.

    `packed` may also be a tensor of PyTorch's `float4_e2m1fn_x2`.
    """
    if str(getattr(packed, "dtype", "")) == "torch.float4_e2m1fn_x2":
        packed = packed.view(sys.modules["torch"].uint8)
    return _wrap(packed, "e2m1", k)


def nf4(packed: Any, k: int | None = None) -> Int4:
    """Like `int4`, for codes of bitsandbytes' 16 NF4 values from -1 to 1. That library puts the high nibble first."""
    return _wrap(packed, "nf4", k)
