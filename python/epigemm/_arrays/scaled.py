"""Operands whose scales vary along K."""

from collections.abc import Sequence
from typing import Any, final

import numpy as np

from .._native import Error
from .gathered import Gathered
from .nibbles import Int4

Block = tuple[int | None, int | None]


def _transposed(x: Any) -> Any:
    if isinstance(x, Int4):
        return x.T
    if x is None or len(x.shape) == 0:
        return x
    return x[:, None] if len(x.shape) == 1 else x.swapaxes(-1, -2)


@final
class Scaled:
    """A matrix whose element [..., i, j] is (stored - zero) * scale, made by `scaled`. It shares the arrays."""

    __slots__ = ("_parts",)
    __module__ = "epigemm"  # so that a pickle holds the public name

    def __init__(self, values: Any, scale: Any, zero: Any, block: Block) -> None:
        self._parts = (values, scale, zero, block)

    @property
    def values(self) -> Any:
        """What is stored: an array, or a view made by `int4`, `uint4`, `e2m1` or `nf4`."""
        return self._parts[0]

    @property
    def scale(self) -> Any:
        return self._parts[1]

    @property
    def zero(self) -> Any:
        return self._parts[2]

    @property
    def block(self) -> Block:
        return self._parts[3]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def T(self) -> "Scaled":
        """The same matrix with the last two axes swapped."""
        values, scale, zero, (rows, columns) = self._parts
        return Scaled(_transposed(values), _transposed(scale), _transposed(zero), (columns, rows))

    @property
    def mT(self) -> "Scaled":
        return self.T

    def __repr__(self) -> str:
        return f"<epigemm.scaled of shape {self.shape} in blocks of {self.block}>"


def _is_size(size: Any) -> bool:
    return size is None or (isinstance(size, (int, np.integer)) and 0 < int(size) < 1 << 63)


def checked_block(block: Any) -> Block:
    if not isinstance(block, (tuple, list)) or len(block) != 2 or not all(_is_size(size) for size in block):
        raise Error(f"block must be two sizes, each a positive integer or None for the whole axis, not {block!r}")
    rows, columns = (size if size is None else int(size) for size in block)
    return rows, columns


def scaled(values: Any, scale: Any, zero: Any = None, block: Block = (1, 128)) -> Scaled:
    """Views `values` as (values - zero) * scale, with one scale and zero point for each block of the last two axes.

    Args:
        values: an array [..., rows, columns], or a view made by `int4`, `uint4`, `e2m1` or `nf4`.
        scale: [..., ceil(rows / block[0]), ceil(columns / block[1])].
        zero: for integer weights; it broadcasts to the shape of `scale`.
        block: None spans an axis. Along K any other size must be a multiple of 16, or of 32 with an 8-bit a.
    """
    if isinstance(values, Scaled):
        raise Error("these values are scaled already; multiply the two scales, or apply one in the epilogue")
    if isinstance(values, Gathered):
        raise Error("these values are gathered; write gathered(scaled(values, scale), index)")
    if len(getattr(values, "shape", ())) < 2:
        raise Error("scaled takes an array [..., rows, columns], or a view made by int4, uint4, e2m1 or nf4")
    if not hasattr(scale, "shape"):
        raise Error(f"scale must be an array, not a {type(scale).__name__}; a single number belongs in the epilogue")
    if zero is not None and not hasattr(zero, "shape"):
        raise Error(f"zero must be an array on the weights' device, which may have rank 0, not a {type(zero).__name__}")
    return Scaled(values, scale, zero, checked_block(block))


def stored(operand: Any) -> Any:
    """Of a list, that of its first part."""
    if isinstance(operand, (list, tuple)) and operand:
        operand = operand[0]
    operand = ungathered(operand)
    return operand.values if isinstance(operand, Scaled) else operand


def ungathered(operand: object) -> object:
    return operand.source if isinstance(operand, Gathered) else operand


def parts_of(operand: object) -> Sequence[object]:
    """Either operand may be a list of matrices."""
    return operand if isinstance(operand, (list, tuple)) else (operand,)
