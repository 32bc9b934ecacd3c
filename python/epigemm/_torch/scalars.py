"""Host scalars as the operators take them: their count, and then for each its type's code and its 64 bits."""

import struct
from typing import TypeVar

from .. import _native
from .._native import Error

Words = list[int]
"""Some of them may be symbols."""

_Size = TypeVar("_Size")

NO_SCALARS: Words = [0]

_BOOL, _I64, _U64, _F64 = map(_native.type_code, ("bool", "i64", "u64", "f64"))
_SIGN_BIT = 1 << 63
_STAND_INS = {_BOOL: False, _I64: 0, _U64: _SIGN_BIT, _F64: 0.0}


def words_of_constant(x: float, name: str) -> tuple[int, int]:
    if isinstance(x, bool):
        return _BOOL, int(x)
    if isinstance(x, int) and -_SIGN_BIT <= x < 2 * _SIGN_BIT:
        return (_I64, x) if x < _SIGN_BIT else (_U64, x - 2 * _SIGN_BIT)
    if isinstance(x, int) and (x.bit_length() > 1023 or float(x) != x):
        raise Error(f"{name} is an integer of more than 64 bits; pass float() of it to have it rounded")
    return _F64, struct.unpack("q", struct.pack("d", x))[0]


def words_of_size(x: _Size) -> tuple[int, _Size]:
    """For an integer that is a symbol. A float that is one has no bits yet, and so must be passed as a tensor."""
    return _I64, x


def stand_ins(words: Words) -> list[float]:
    """Numbers of the same types. No question about a problem depends on a scalar's value."""
    return [_STAND_INS[int(code)] for code in words[1::2]]


def are_well_formed(words: Words, count: int) -> bool:
    return len(words) == 1 + 2 * count and words[0] == count and all(int(code) in _STAND_INS for code in words[1::2])
