"""Packed or scaled weights as plain ones, for the product that gives a's gradient.

That product sums along b's N. A main loop unpacks only along the axis that it sums, and takes no scale for each term.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .._call.options import Options
from .._problem import Operand
from .._quantize.codebooks import CODEBOOKS
from .launch import evaluate

_E8M0 = "where(scale == 255, nan, exp2(scale - 127))"
# A stack of the low and the high nibbles would be stored as two strided tensors, which takes a GPU ten times as long.
_CODES = "flatten(x[..., None] >> 4 * col_index(), -2)"
_CODES_IN_A_BYTE = 2


def _looked_up(code: str, values: Sequence[float]) -> str:
    """By one choice for each of the code's bits."""
    half = len(values) // 2
    if not half:
        return repr(values[0])
    return f"where(({code} & {half}) != 0, {_looked_up(code, values[half:])}, {_looked_up(code, values[:half])})"


def _nibble(code: str, packed: str) -> str:
    if packed in CODEBOOKS:
        return _looked_up(code, CODEBOOKS[packed].tolist())
    return f"((({code} + 8) & 15) - 8)" if packed == "i4" else f"({code} & 15)"


def _repeated(table: str, rank: int, axis: int, size: int, block: int | None) -> str:
    """An entry for each of `size` elements along the axis, which is -1 or -2, from one for each block."""
    if block is None or block == 1 or block >= size:
        return table
    after = ", :" * (-1 - axis)

    def times(blocks: str, count: int) -> str:
        shape = [-1] * (rank + 1)
        shape[axis] = count
        return f"flatten(broadcast_to({table}[..., {blocks}, None{after}], {shape}), {axis - 1}, {axis})"

    whole, rest = divmod(size, block)
    return f"concat([{times(f':{whole}', block)}, {times(f'{whole}:', rest)}], {axis})" if rest else times(":", block)


@functools.lru_cache(maxsize=256)
def _value(kind: Operand, n: int, width: int, rank: int, is_e8m0: bool) -> str:
    """Of `x`, `scale` and `zero`, as [..., N, K]. The rank is that of the last two."""
    value = _nibble(_CODES, kind.packed) if kind.packed else "x"
    if kind.block is None:
        return value
    along_k, along_n = kind.block

    def spread(table: str) -> str:
        return _repeated(_repeated(f"cast({table}, f32)", rank, -1, width, along_k), rank, -2, n, along_n)

    if kind.has_zero:
        value = f"({value} - {spread('zero')})"
    return f"{value} * {spread(_E8M0 if is_e8m0 else 'scale')}"


def decoded(
    stored: Tensor, tables: Sequence[Tensor], kind: Operand, k: int, dtype: torch.dtype, options: Options
) -> Tensor:
    """[..., K, N]. `tables` has the scales and the zero points, if there are any."""
    x = stored.view(torch.uint8) if kind.packed else stored.mT
    is_e8m0 = bool(tables) and tables[0].dtype == torch.float8_e8m0fnu
    if is_e8m0:  # which an epilogue cannot read
        tables = [tables[0].view(torch.uint8), *tables[1:]]
    shape = torch.broadcast_shapes((1, 1), *(table.shape for table in tables))  # type: ignore[no-untyped-call]
    inputs = {name: table.expand(shape).mT for name, table in zip(("scale", "zero"), tables, strict=False)}
    # Sizes that are symbols become constants only where the text needs them.
    n, width = (int(x.shape[-2]), int(x.shape[-1]) * (_CODES_IN_A_BYTE if kind.packed else 1)) if tables else (0, 0)
    value = _value(kind, n, width, len(shape), is_e8m0)
    weights = evaluate(value, dtype, options, _CODES_IN_A_BYTE, x=x, **inputs)
    return weights[..., :k].mT
