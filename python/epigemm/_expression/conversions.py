"""The frameworks' element types, and their conversions.

A term holds the true value of its type: floats as f32 that may be unrounded, narrow integers as i32 within their
range. The language's `cast` rounds and saturates, whereas the frameworks truncate, wrap and overflow.
"""

import math
from typing import NamedTuple

import numpy as np

from .._arrays.types import NUMPY_TYPES
from .._native import Error
from .terms import Term, as_term, call, cast, infix, term, where

HALVES = ("f16", "bf16")
FP8 = ("e4m3", "e5m2")
FLOATS = ("f64", "f32", *HALVES, *FP8)

# The least magnitudes that no longer round to the type's largest value.
_E4M3_OVERFLOW = float(np.nextafter(np.float32(464), np.float32(480)))
_E5M2_OVERFLOW = 61440.0
_LOW_63_BITS = 2**63 - 1


class Untranslatable(Error):
    """The language cannot say what the operator means."""


class Typed(NamedTuple):
    term: Term
    dtype: str
    weak: bool = False
    """A Python number, which takes the type of the tensor that it meets."""


class Kinks(NamedTuple):
    """The share of the gradient that a clamped value gets where it equals a bound. PyTorch's releases differ."""

    at_number: float
    at_tensor: float
    reaches_equal_bounds: bool
    """Whether the lower of two equal bounds gets the gradient of a value below them, or nothing does."""


class Dialect(NamedTuple):
    """What an operator's meaning depends on, besides its operands."""

    gpu: bool = False
    saturating: tuple[str, ...] = ()
    """The types to which a conversion of a float saturates."""
    kinks: Kinks | None = None
    """None if the text is never differentiated."""


def number(x: float) -> Typed:
    return Typed(as_term(x), "bool" if isinstance(x, bool) else "i64" if isinstance(x, int) else "f64", weak=True)


def detached(x: Term, dialect: Dialect) -> Term:
    return call("stop_gradient", x) if dialect.kinks and x.number is None else x


def truncated(x: Term) -> Term:
    return x if x.form == "round({})" else where(infix(x, "<", 0), call("ceil", x), call("floor", x))


def as_stored(x: Term, dtype: str) -> Term:
    """A 16-bit value as memory would hold it, for operators that can tell the difference."""
    if dtype not in HALVES:
        return x
    return cast(x, dtype) if x.number is None else _constant(x.number, dtype)


def _limits(dtype: str) -> tuple[int, int]:
    limits = np.iinfo(NUMPY_TYPES[dtype])
    return int(limits.min), int(limits.max)


def _widened(x: Term, dtype: str) -> Term:
    """Integers that i32 cannot hold are computed in 64 bits."""
    computed_in = {"i64": "i64", "u32": "i64", "u64": "u64"}.get(dtype)
    return cast(x, computed_in) if computed_in and x.number is None else x


def wrapped(x: Term, dtype: str) -> Term:
    """An integer modulo the size of the type's range. 64-bit arithmetic does that by itself."""
    low, high = _limits(dtype)
    if x.number is not None:
        value = (int(x.number) - low) % (high - low + 1) + low
        return as_term(value) if value <= _LOW_63_BITS else term("~{}", cast(high - value, "u64"))
    x = _widened(x, dtype)
    if dtype in ("i64", "u64"):
        return x
    bits = x & (high - low)
    return infix(bits, "^", -low) + low if low else bits


def _integer_from_integer(x: Typed, dtype: str) -> Term:
    low, high = _limits(dtype)
    least, most = (0, 1) if x.dtype == "bool" else _limits(x.dtype)
    if x.term.number is not None:
        return wrapped(x.term, dtype)
    if low <= least and most <= high:
        return _widened(x.term, dtype)
    value = x.term
    if "u64" in (x.dtype, dtype):
        # No type holds both ranges, so the top bit travels by itself.
        value, other = cast(value, "u64" if x.dtype == "u64" else "i64"), "u64" if dtype == "u64" else "i64"
        top = cast(infix(value, ">>", 63) & 1, other)
        value = cast(value & _LOW_63_BITS, other) | infix(top, "<<", 63)
    result = wrapped(value, dtype)
    return cast(result, "i32") if most >= 2**31 > high else result


def _integer_from_float(x: Term, dtype: str, dialect: Dialect) -> Term:
    """Out of range C leaves the result open. This is what x86 and NVIDIA's GPUs give."""
    whole = detached(truncated(x), dialect)
    if dtype in dialect.saturating:
        return cast(whole, dtype)
    if dtype == "u64":
        negative = _integer_from_integer(Typed(cast(whole, "i64"), "i64"), dtype)
        return where(infix(whole, "<", 0), negative, cast(whole, dtype))
    through = "i64" if _limits(dtype)[1] >= 2**31 else "i32"
    least = float(_limits(through)[0])
    fits = infix(call("abs", whole), "<", -least)
    if dtype != through:
        return wrapped(cast(where(fits, whole, 0.0), through), dtype)
    if not dialect.gpu:
        return cast(where(fits, whole, least), dtype)
    return cast(where(call("isnan", whole), least, whole) if dtype == "i64" else whole, dtype)


def _fp8(x: Term, dtype: str, dialect: Dialect) -> Term:
    if dtype not in dialect.saturating:
        overflows = infix(call("abs", x), ">=", _E4M3_OVERFLOW if dtype == "e4m3" else _E5M2_OVERFLOW)
        # A subtraction keeps the sign of zero, and the gradient.
        x = x - where(overflows, math.nan if dtype == "e4m3" else detached(x, dialect) * -math.inf, 0.0)
    return cast(x, dtype)


def _constant(x: float, dtype: str) -> Term:
    with np.errstate(over="ignore"):
        return as_term(float(np.array(float(x)).astype(NUMPY_TYPES[dtype])))


def promoted(x: Typed, dtype: str, dialect: Dialect) -> Term:
    """An operand in the type of its operation. Like Inductor, this rounds nothing to 16 bits."""
    if dtype == "bool":
        return as_term(bool(x.term.number)) if x.term.number is not None else _truth(x)
    if dtype in FLOATS:
        if x.term.number is not None:
            return as_term(float(x.term.number))
        is_held = x.dtype in FLOATS and (x.weak or (x.dtype == "f64") == (dtype == "f64"))
        return x.term if is_held else cast(x.term, "f64" if dtype == "f64" else "f32")
    if x.dtype in FLOATS:
        return _integer_from_float(as_stored(x.term, x.dtype), dtype, dialect)
    return _integer_from_integer(x, dtype)


def _truth(x: Typed) -> Term:
    return x.term if x.dtype == "bool" else term("{} != 0", as_stored(x.term, x.dtype))


def converted(x: Typed, dtype: str, dialect: Dialect) -> Term:
    """As `promoted`, but a constant or an FP8 result is rounded."""
    result = promoted(x, dtype, dialect)
    if dtype in FP8:
        return _fp8(as_stored(result, x.dtype), dtype, dialect) if x.dtype != dtype else result
    return _constant(result.number, dtype) if dtype in FLOATS and result.number is not None else result
