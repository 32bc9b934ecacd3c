"""The reductions, and the operators that are made of them, with PyTorch's values and gradients.

Every reduction keeps its axes, with a size of 1.
"""

import math
from collections.abc import Sequence

from .conversions import FLOATS, Dialect, Typed, Untranslatable, as_stored, detached, promoted, wrapped
from .terms import Term, call, cast, infix, term, where

Axes = Sequence[int]


def _over(function: str, x: Term, axes: Axes) -> Term:
    return term(f"{function}({{}}, dim={list(axes)}, keepdim=True)", x) if axes else x


def _extreme(name: str, x: Term, axes: Axes, dialect: Dialect) -> Term:
    """Which ties get the gradient is all that tells these apart."""
    first = name[-3:]
    if not dialect.kinks or name == first:
        return _over(first, x, axes)
    shared = _over(f"a{first}", x, axes)
    # Beside a NaN, all of the gradient of amax and amin is NaN.
    return shared if name.startswith("shared") else shared * where(call("isnan", shared), math.nan, 1.0)


def reduction(name: str, x: Typed, axes: Axes, dtype: str, dialect: Dialect) -> Term:
    """`dtype` is the result's. The names are ATen's; shared_max and shared_min stand for max and min of everything."""
    if name in ("argmax", "argmin"):
        # The positions of ties must agree with those of the stored values.
        stored = as_stored(x.term, x.dtype)
        return _over(name, stored, axes) if axes else where(call("isnan", stored), 0, 0)
    if name in ("any", "all"):
        return _over("max" if name == "any" else "min", promoted(x, "bool", dialect), axes)
    values = promoted(x, dtype, dialect)
    if name in ("sum", "mean", "logsumexp"):
        result = _over(name, values, axes)
        if dtype in (*FLOATS, "i64", "u64"):
            return result
        if dtype == "i32":
            return cast(result, dtype)  # or the language could widen it
        return infix(result, "!=", 0) if dtype == "bool" else wrapped(result, dtype)
    if dtype not in FLOATS:
        return _over(name[-3:], values, axes)
    return _extreme(name, values, axes, dialect)


def variance(x: Term, axes: Axes, count: int | None, correction: float, dialect: Dialect) -> Term:
    """`count` is needed only with a correction."""
    # The deviations add up to zero, so the mean's share of the gradient would be rounding error alone.
    deviation = x - detached(_over("mean", x, axes), dialect)
    result = _over("mean", deviation * deviation, axes)
    if not correction or count is None:
        return result
    return result * (count / (count - correction) if count > correction else math.inf)


def root(x: Term, degree: float, dialect: Dialect) -> Term:
    """Of a norm or a deviation, whose gradient at 0 is 0."""
    zero = infix(x, "==", 0)
    operand = where(zero, 1.0, x) if dialect.kinks else x
    result = call("sqrt", operand) if degree == 2 else infix(operand, "**", 1 / degree)
    return where(zero, 0.0, result) if dialect.kinks else result


def norm(x: Term, order: float, axes: Axes, dialect: Dialect) -> Term:
    size = call("abs", x)
    if math.isinf(order):
        return _extreme("shared_max" if order > 0 else "shared_min", size, axes, dialect)
    if order == 0:
        return _over("sum", cast(infix(x, "!=", 0), "f32"), axes)
    if order == 1:
        return _over("sum", size, axes)
    if order < 1:
        raise Untranslatable(f"the epilogue language has no counterpart of a norm of order {order}")
    return root(_over("sum", x * x if order == 2 else infix(size, "**", order), axes), order, dialect)


def softmax(x: Term, axes: Axes) -> Term:
    return term(f"softmax({{}}, {list(axes)})", x) if axes else call("exp", x - x)


def log_softmax(x: Term, axes: Axes, dialect: Dialect) -> Term:
    """x - logsumexp(x) would lose the logarithm's digits beside a large maximum."""
    shifted = x - detached(_over("max", x, axes), dialect)
    return shifted - call("log", _over("sum", call("exp", shifted), axes))


def layer_norm(x: Term, axes: Axes, epsilon: Term, dialect: Dialect) -> Term:
    return (x - _over("mean", x, axes)) * call("rsqrt", variance(x, axes, None, 0, dialect) + epsilon)
