"""The elementwise operators, under ATen's names. Each has PyTorch's value and, if the dialect asks, its gradient.

A branch that `where` does not take still gets a gradient of zero, and zero times infinity is NaN. So a function that
can overflow there is given a harmless operand.
"""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence

import ml_dtypes

from .._arrays.types import NUMPY_TYPES
from .conversions import (
    FLOATS,
    Dialect,
    Typed,
    Untranslatable,
    as_stored,
    converted,
    detached,
    promoted,
    truncated,
    wrapped,
)
from .terms import Term, as_term, call, cast, infix, term, where

Builder = Callable[..., Term]
"""Takes the operands' terms, and may have the keyword parameters `dialect` and `dtype`."""

_SOFTPLUS_IS_LINEAR = 20  # from here on softplus(x) is x in f32


def _functions(*names: str) -> dict[str, Builder]:
    return {name: functools.partial(call, name) for name in names}


def _infix(**symbols: str) -> dict[str, Builder]:
    return {name: functools.partial(term, f"{{}} {symbol} {{}}") for name, symbol in symbols.items()}


def _scaled(x: Term, factor: Term | None) -> Term:
    return x if factor is None or factor.number == 1 else x * factor


# ---- Clamps ----


def _bounded(x: Term, low: Term | None, high: Term | None) -> Term:
    x = x if low is None else call("maximum", x, low)
    return x if high is None else call("minimum", x, high)


def _clamp_with_share(x: Term, low: Term | None, high: Term | None, share: float, dialect: Dialect) -> Term:
    """`share` is the part of the gradient that x gets at a bound."""
    if dialect.kinks is None or share == 0.5:
        return _bounded(x, low, high)
    if share == 1:
        return call("clamp", x, -math.inf if low is None else low, math.inf if high is None else high)
    tests = [infix(x, symbol, bound) for symbol, bound in ((">", low), ("<", high)) if bound is not None]
    inside = functools.reduce(operator.and_, tests)
    return where(inside, x, detached(_bounded(x, low, high), dialect))


def _clamp(x: Term, low: Term | None = None, high: Term | None = None, *, dialect: Dialect) -> Term:
    return _clamp_with_share(x, low, high, dialect.kinks.at_number if dialect.kinks else 0, dialect)


def _clamp_by_tensors(x: Term, low: Term | None = None, high: Term | None = None, *, dialect: Dialect) -> Term:
    kinks = dialect.kinks
    usual = _clamp_with_share(x, low, high, kinks.at_tensor if kinks else 0, dialect)
    if kinks is None or low is None or high is None:
        return usual
    # Where the bounds coincide, PyTorch shares nothing.
    pinched = call("clamp", x, low if kinks.reaches_equal_bounds else detached(low, dialect), high)
    return where(infix(low, "==", high), pinched, usual)


def _hardtanh(x: Term, low: Term, high: Term, *, dialect: Dialect) -> Term:
    return _clamp_with_share(x, low, high, 0, dialect)


def _nan_to_num(x: Term, nan: Term | None, posinf: Term | None, neginf: Term | None, *, dtype: str) -> Term:
    largest = float(ml_dtypes.finfo(NUMPY_TYPES[dtype]).max)  # type: ignore[no-untyped-call]
    if dtype == "f64" and None in (posinf, neginf):
        raise Untranslatable("an epilogue cannot hold the largest f64, which nan_to_num gives by default")
    infinite = where(infix(x, ">", 0), posinf or largest, neginf or -largest)
    return where(call("isnan", x), nan or 0.0, where(call("isinf", x), infinite, x))


# ---- Activations ----


def _elu(x: Term, alpha: Term, scale: Term | None = None, input_scale: Term | None = None, *, dialect: Dialect) -> Term:
    positive = infix(x, ">", 0)
    negative = where(positive, 0.0, x) if dialect.kinks else x
    return _scaled(where(positive, x, _scaled(call("expm1", _scaled(negative, input_scale)), alpha)), scale)


def _softplus(x: Term, beta: Term, threshold: Term) -> Term:
    if beta.number == 1 and threshold.number is not None and threshold.number >= _SOFTPLUS_IS_LINEAR:
        return call("softplus", x)
    return where(infix(x * beta, ">", threshold), x, call("softplus", x * beta) / beta)


def _hardsigmoid(x: Term, *, dialect: Dialect) -> Term:
    return (_hardtanh(x, as_term(-3.0), as_term(3.0), dialect=dialect) + 3.0) / 6.0


def _softshrink(x: Term, size: Term) -> Term:
    return where(infix(call("abs", x), "<=", size), 0.0, x - where(infix(x, ">", 0), size, -size))


def _lerp(x: Term, end: Term, weight: Term) -> Term:
    """Exact at both ends."""
    near_start = infix(call("abs", weight), "<", 0.5)
    return where(near_start, x, end) + where(near_start, weight, weight - 1.0) * (end - x)


# ---- Arithmetic ----


def _power(x: Term, y: Term, *, dialect: Dialect) -> Term:
    """Spelt out, so that the fusion pass can recognise polynomials; but `**` has the right derivative at 0."""
    cheap = {1: x, 2: x * x, 3: x * x * x, 0.5: call("sqrt", x), -0.5: call("rsqrt", x)}
    return cheap[y.number] if y.number in cheap and not dialect.kinks else infix(x, "**", y)


def _round(x: Term, decimals: Term | None = None) -> Term:
    if decimals is None or decimals.number == 0:
        return call("round", x)
    if decimals.number is None:
        raise Untranslatable("round's decimals must be a plain integer, not an input")
    factor = math.pow(10, abs(decimals.number))
    return call("round", x * factor) / factor if decimals.number > 0 else call("round", x / factor) * factor


def _fmod(x: Term, y: Term) -> Term:
    """The remainder with the sign of x."""
    remainder = infix(where(infix(x, "<", 0), -x, x), "%", call("abs", y))
    return where(infix(x, "<", 0), -remainder, remainder)


def _integer_fmod(x: Term, y: Term) -> Term:
    remainder = infix(x, "%", y)
    return where(infix(remainder, "!=", 0) & infix(infix(x, "^", y), "<", 0), remainder - y, remainder)


def _first(x: Term, *_: Term | None) -> Term:
    return x


_ANY_TYPE: dict[str, Builder] = {
    "clone": _first,
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    **_infix(lt="<", le="<=", gt=">", ge=">=", eq="==", ne="!="),
    **_functions("isnan", "isinf"),
    "isfinite": lambda x: infix(call("abs", x), "<", math.inf),
}
_NUMBERS: dict[str, Builder] = {
    "add": lambda x, y, alpha=None: x + _scaled(y, alpha),
    "sub": lambda x, y, alpha=None: x - _scaled(y, alpha),
    "rsub": lambda x, y, alpha=None: y - _scaled(x, alpha),
    "mul": lambda x, y: x * y,
    "square": lambda x: x * x,
    "addcmul": lambda x, y, z, value: x + _scaled(y, value) * z,
    "neg": lambda x: -x,
    "threshold": lambda x, threshold, value: where(infix(x, "<=", threshold), value, x),
    **_functions("abs", "relu", "maximum", "minimum", "floor", "ceil"),
    **_infix(remainder="%", floor_divide="//"),
}
_FLOATS: dict[str, Builder] = {
    "div": lambda x, y: x / y,
    "addcdiv": lambda x, y, z, value: x + _scaled(y, value) / z,
    "reciprocal": lambda x: as_term(1.0) / x,
    "trunc_divide": lambda x, y: truncated(x / y),
    "fmod": _fmod,
    "pow": _power,
    "fma": functools.partial(call, "multiply_add"),
    "lerp": _lerp,
    "log10": lambda x: call("log2", x) * math.log10(2),
    "round": _round,
    "trunc": truncated,
    "frac": lambda x: x - truncated(x),
    "sign": lambda x: where(call("isnan", x), 0.0, call("sign", x)),
    "sign_or_nan": functools.partial(call, "sign"),
    "clamp": _clamp,
    "clamp_by_tensors": _clamp_by_tensors,
    "nan_to_num": _nan_to_num,
    "hardtanh": _hardtanh,
    "hardsigmoid": _hardsigmoid,
    "hardshrink": lambda x, size: where(infix(call("abs", x), "<=", size), 0.0, x),
    "softshrink": _softshrink,
    "elu": _elu,
    "celu": lambda x, alpha, *, dialect: _elu(x, alpha, None, as_term(1.0) / alpha, dialect=dialect),
    "softplus": _softplus,
    "mish": lambda x: x * call("tanh", call("softplus", x)),
    "log_sigmoid": lambda x: -call("softplus", -x),
    **_functions("sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "erf"),
    **_functions("tanh", "sigmoid", "silu", "gelu", "gelu_tanh", "hardswish", "leaky_relu"),
}
_BITS: dict[str, Builder] = {
    "bitwise_not": functools.partial(term, "~{}"),
    **_infix(bitwise_and="&", bitwise_or="|", bitwise_xor="^"),
}
_INTEGERS: dict[str, Builder] = {
    "fmod": _integer_fmod,
    "trunc_divide": lambda x, y: infix(x - _integer_fmod(x, y), "//", y),
    "sign": functools.partial(call, "sign"),
    "sign_or_nan": functools.partial(call, "sign"),
    **dict.fromkeys(["clamp", "clamp_by_tensors", "hardtanh"], lambda x, low=None, high=None: _bounded(x, low, high)),
    **dict.fromkeys(["trunc", "nan_to_num"], _first),
    "round": lambda x, decimals=None: x if decimals is None or decimals.number == 0 else _refuse("round", "integers"),
    **_infix(pow="**", bitwise_left_shift="<<", bitwise_right_shift=">>"),
}
_LOGIC: dict[str, Builder] = {
    "logical_not": functools.partial(term, "~{}"),
    **_infix(logical_and="&", logical_or="|", logical_xor="^", mul="&", minimum="&", maximum="|"),
    "add": lambda x, y, alpha=None: x | (y if alpha is None or alpha.number else y & alpha),
    "clamp_by_tensors": _bounded,
    **dict.fromkeys(["abs", "sign", "nan_to_num", "floor", "ceil", "trunc"], _first),
}

_ON_FLOATS = _ANY_TYPE | _NUMBERS | _FLOATS
_ON_INTEGERS = _ANY_TYPE | _NUMBERS | _BITS | _INTEGERS
_ON_BOOLS = _ANY_TYPE | _BITS | _LOGIC

NAMES = frozenset(_ON_FLOATS | _ON_INTEGERS | _ON_BOOLS)
PREDICATES = frozenset(["lt", "le", "gt", "ge", "eq", "ne", "isnan", "isinf", "isfinite"])
"""These give a bool, whatever the type in which their operands meet."""

BY_VALUE = "integers"
"""In the place of a type: integers are compared as they are, and none is converted."""

# These tell a 16-bit value from the f32 that it was rounded from: by a jump, or by a test for overflow.
_DISCONTINUOUS = PREDICATES | {"nan_to_num", "floor", "ceil", "round", "trunc", "frac", "sign", "sign_or_nan"}
_DISCONTINUOUS |= {"remainder", "fmod", "floor_divide", "trunc_divide", "threshold", "hardshrink"}
# An integer result of these is within the range of their operands.
_SELECTIONS = PREDICATES | {"clone", "where", "masked_fill", "threshold", "relu", "maximum", "minimum", "remainder"}
_SELECTIONS |= {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_right_shift", "floor", "ceil", "round", "trunc"}
_CONDITIONS = {"where": 0, "masked_fill": 1}


def _refuse(name: str, what: str) -> Term:
    raise Untranslatable(f"the epilogue language has no counterpart of {name} on {what}")


def _table(dtype: str) -> dict[str, Builder]:
    return _ON_FLOATS if dtype in FLOATS else _ON_BOOLS if dtype == "bool" else _ON_INTEGERS


def has_builder(name: str, dtype: str) -> bool:
    return name in _table(dtype)


@functools.cache
def _keywords(builder: Builder) -> list[str]:
    return [name for name in ("dialect", "dtype") if name in inspect.signature(builder).parameters]


def _operand(name: str, position: int, x: Typed, dtype: str, dialect: Dialect) -> Term:
    if _CONDITIONS.get(name) == position:
        return promoted(x, "bool", dialect)
    if name in _CONDITIONS:
        return converted(x, dtype, dialect)
    is_setting = name == "round" and position == 1
    is_integer_bound = name == "clamp" and x.weak and dtype not in FLOATS
    if is_setting or is_integer_bound or dtype == BY_VALUE:
        return x.term
    if name not in _DISCONTINUOUS:
        return promoted(x, dtype, dialect)
    stored = promoted(x._replace(term=as_stored(x.term, x.dtype)), dtype, dialect)
    return as_stored(stored, dtype) if name in PREDICATES else stored


def elementwise(name: str, operands: Sequence[Typed | None], dtype: str, dialect: Dialect) -> Term:
    """`dtype` is the type in which the operands meet. An optional operand that is left out is None."""
    builder = _table(dtype).get(name)
    if builder is None:
        return _refuse(name, dtype)
    terms = [x and _operand(name, position, x, dtype, dialect) for position, x in enumerate(operands)]
    settings = {"dialect": dialect, "dtype": dtype}
    result = builder(*terms, **{keyword: settings[keyword] for keyword in _keywords(builder)})
    if dtype in (*FLOATS, "bool", "i64", "u64") or name in _SELECTIONS:
        return result
    # An i32 wraps by itself, but without the cast the language would widen it on its way to 64 bits.
    return cast(result, dtype) if dtype == "i32" else wrapped(result, dtype)
