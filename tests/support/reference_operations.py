"""The language's operations on float64 intervals, for reference.py."""

import math
from dataclasses import replace

import numpy as np

import generator
from intervals import (
    INTEGER_TYPES,
    WIDE_TYPES,
    Value,
    arithmetic,
    as_float,
    convert,
    hull,
    integer_type,
    largest,
    lift,
    may_be_zero,
    may_wrap,
    same_kind,
    truth,
    wide_type,
    wrap,
)

# (relative, absolute) error of one function.
F32_ACCURACY = (1e-5, 1e-6)
NARROW_ACCURACY = (2**-11, 1e-5)
LIBM_ACCURACY = (1e-6, 2**-126)


def erfc(x):
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(x), np.float64)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


# name: (float64 function, turning points)
FUNCTIONS = {
    "sqrt": (np.sqrt, []),
    "rsqrt": (lambda x: 1 / np.sqrt(x), []),
    "exp": (np.exp, []),
    "exp2": (np.exp2, []),
    "expm1": (np.expm1, []),
    "log": (np.log, []),
    "log2": (np.log2, []),
    "log1p": (np.log1p, []),
    "sin": (np.sin, []),
    "cos": (np.cos, []),
    "erf": (np.frompyfunc(math.erf, 1, 1), []),
    "sigmoid": (sigmoid, []),
    "tanh": (np.tanh, []),
    "silu": (lambda x: x * sigmoid(x), [-1.278464542761]),
    "gelu": (lambda x: x * erfc(-x / math.sqrt(2)) / 2, [-0.751791524694]),
    "gelu_tanh": (lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)), [-0.752461422071]),
    "hardswish": (lambda x: x * np.clip(x + 3, 0, 6) / 6, [-1.5]),
    "softplus": (lambda x: np.logaddexp(0, x), []),
}
NEVER_NEGATIVE = ("sqrt", "rsqrt", "exp", "exp2", "sigmoid", "softplus")


def approximate(name, x, accuracy):
    x = as_float(x)
    function, turning_points = FUNCTIONS[name]
    result = hull(function, x, turning_points=turning_points)
    if name in ("sin", "cos"):
        # A peak inside the interval is at most this far above its ends.
        result = result.widened(absolute=np.minimum((x.high - x.low) ** 2 / 8, 2))
    result = result.widened(*accuracy)
    if name in NEVER_NEGATIVE:
        result = replace(result, low=np.where(result.unknown, result.low, np.maximum(result.low, 0)))
    return result


def where(condition, x, y):
    condition = truth(condition)
    x, y = same_kind(x, y)
    decided = condition.exact
    low = np.where(decided, np.where(condition.low, x.low, y.low), np.minimum(x.low, y.low))
    high = np.where(decided, np.where(condition.low, x.high, y.high), np.maximum(x.high, y.high))
    reduced = condition.after_reduction or x.after_reduction or y.after_reduction
    result = Value(low, high, x.kind if x.kind == y.kind else "int", after_reduction=reduced, wide=wide_type(x, y))
    return result.unknown_where(~decided & (np.isnan(x.low) != np.isnan(y.low)))


def clamp(x, min=None, max=None):
    x = x if min is None else arithmetic(np.maximum, x, min)
    return x if max is None else arithmetic(np.minimum, x, max)


def leaky_relu(x, slope=0.01):
    return hull(lambda x, s: np.where(x < 0, x * s, x), as_float(x), as_float(slope), turning_points=[0]).widened()


def predicate(function, x):
    result = hull(function, lift(x), kind="bool")
    return replace(result, low=np.maximum(result.low, 0), high=np.minimum(result.high, 1))


def cast(x, type):
    x = lift(x)
    if type == "bool":
        return replace(truth(x), declared=type)
    result = replace(x.view(lambda bound: convert(bound, type)), declared=type, wide=WIDE_TYPES.get(type))
    return (
        replace(result, kind="int") if type in INTEGER_TYPES else replace(result, kind="float").unknown_where(x.unknown)
    )


def axes_of(x, dim):
    dims = range(len(x.shape)) if dim is None else [dim] if isinstance(dim, int) else dim
    return tuple(sorted(axis % len(x.shape) for axis in dims))


def reduction(function):
    """Makes an operation of a function that reduces the last axis, into which the wanted axes are merged."""

    def operation(x, *, dim=None, keepdim=False):
        x = lift(x)
        axes = axes_of(x, dim)
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        merged = [x.shape[axis] for axis in kept] + [math.prod(x.shape[axis] for axis in axes)]
        rows = x.view(lambda bound: np.transpose(bound, [*kept, *axes]).reshape(merged))
        result = replace(function(rows), after_reduction=True).unknown_where(rows.unknown.any(-1))
        return result.view(lambda bound: np.expand_dims(bound, axes) if keepdim else bound)

    return operation


def summation_error(count):
    """Relative to the sum of magnitudes. Roundings mostly cancel; tensor cores truncate, and that adds up."""
    return 2.0**-23 * (8 + math.sqrt(count) + count / 32)


def is_whole(x):
    return bool(np.all(x == np.rint(x)))


def total(x):
    x = as_float(x) if x.kind == "float" else x
    low, high = np.asarray(x.low.sum(-1)), np.asarray(x.high.sum(-1))
    if x.kind != "float":
        whole = wrap(np.nan_to_num(low, posinf=0, neginf=0).astype(np.int64), integer_type(x))
        result = Value(*(np.where(low == high, whole, bound) for bound in (low, high)), "int", wide=x.wide)
        return result.unknown_where(may_wrap(result, integer_type(x)))
    magnitude = np.maximum(np.abs(x.low), np.abs(x.high)).sum(-1)
    exact = (magnitude < 2**24) & (x.exact.all() and is_whole(x.low))
    result = Value(low, high).widened(absolute=np.where(exact, 0, summation_error(x.shape[-1]) * magnitude))
    return result.unknown_where(np.isnan(low) != np.isnan(high))


def extreme(sign):
    def function(x):
        pick, identity = (np.max, -np.inf) if sign > 0 else (np.min, np.inf)
        identity = {"float": identity, "bool": float(sign < 0), "int": float(convert(identity, integer_type(x)))}[
            x.kind
        ]
        return Value(*(np.asarray(pick(b, axis=-1, initial=identity)) for b in (x.low, x.high)), x.kind, wide=x.wide)

    return function


def first_largest(x):
    """From the first position that may win to the last."""
    count = x.shape[-1]
    if count == 0:
        return lift(np.zeros(x.shape[:-1], np.int32))
    may_win = x.high >= x.low.max(-1, keepdims=True)
    may_win[..., 1:] &= x.high[..., 1:] > np.maximum.accumulate(x.low, -1)[..., :-1]
    ends = may_win.argmax(-1), count - 1 - may_win[..., ::-1].argmax(-1)
    nans = np.isnan(x.low)
    return Value(*(np.where(nans.any(-1), nans.argmax(-1), end).astype(np.float64) for end in ends), "int")


def log_of_total(bound):
    shift = np.max(bound, axis=-1, keepdims=True, initial=-np.inf)
    shift = np.where(np.isinf(shift), 0, shift)
    return np.asarray(np.log(np.exp(bound - shift).sum(-1)) + shift[..., 0])


def logsumexp(x, accuracy):
    # One relative error for the exponentials, one for rescaling them, and one for the logarithm.
    error = accuracy[0] * (2 + math.log1p(x.shape[-1])) + accuracy[1] + summation_error(x.shape[-1])
    return Value(log_of_total(x.low), log_of_total(x.high)).widened(absolute=error)


def softmax(x, dim, accuracy):
    x = as_float(x)
    axes = axes_of(x, dim)
    shift = np.max(x.high, axes, keepdims=True, initial=-np.inf)
    low, high = np.exp(x.low - shift), np.exp(x.high - shift)
    result = replace(
        x, low=low / high.sum(axes, keepdims=True), high=high / low.sum(axes, keepdims=True), declared=None
    )
    error = 3 * accuracy[0] + summation_error(math.prod(x.shape[axis] for axis in axes))
    return result.widened(error, accuracy[1] / 10).unknown_where(x.unknown.any(axes, keepdims=True))


def merge_axes(x, start_dim=0, end_dim=-1):
    shape = lift(x).shape or (1,)
    first, end = start_dim % len(shape), end_dim % len(shape) + 1
    return lift(x).view(lambda bound: bound.reshape(*shape[:first], math.prod(shape[first:end]), *shape[end:]))


def split_axis(x, dim, sizes):
    axis = dim % len(x.shape)
    sizes = np.empty(x.shape[axis]).reshape(sizes).shape
    return x.view(lambda bound: bound.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def quotient(x, y):
    return cast(hull(np.divide, lift(x), lift(y)), "f32").unknown_where(may_be_zero(lift(y)))


def quantize(x, type, block=None):
    x = as_float(x)
    *rows, width = x.shape
    count = 1 if block is None else -(-width // block)
    block = max(width, 1) if block is None else block
    padding = [(0, 0)] * len(rows) + [(0, count * block - width)]
    magnitudes = arithmetic(np.abs, x, turning_points=[0])
    most = reduction(extreme(1))(magnitudes.view(lambda b: np.pad(b, padding).reshape(*rows, count, block)), dim=-1)
    ratio, is_wide = quotient(most, largest(type)), type in ("f16", "bf16", "f32")
    scale = (
        where(most == 0, 1.0, arithmetic(np.maximum, ratio, 2.0**-126)) if is_wide else where(ratio == 0, 1.0, ratio)
    )
    spread = scale.view(lambda bound: np.repeat(bound, block, -1)[..., :width])
    codes = clamp(quotient(x, spread), -largest(type), largest(type)) if is_wide else quotient(x, spread)
    return cast(codes, type), replace(scale, declared="f32")


def join(function, xs, dim):
    values = same_kind(*xs)

    def shared(items, otherwise):
        return items[0] if len(set(items)) == 1 else otherwise

    return Value(
        function([x.low for x in values], dim),
        function([x.high for x in values], dim),
        shared([x.kind for x in values], "int"),
        shared([x.declared for x in values], None),
        any(x.after_reduction for x in values),
        wide_type(*values),
    )


def take(x, index, dim):
    x, index = lift(x), lift(index)
    size = x.shape[dim]
    entries, highest = (np.where((at >= 0) & (at < size), at, size).astype(np.int64) for at in (index.low, index.high))
    assert np.array_equal(entries, highest), "rounding leaves an entry in doubt"
    zeros = np.zeros_like(x.low, shape=[1 if axis == dim % len(x.shape) else n for axis, n in enumerate(x.shape)])
    low, high = (np.take(np.concatenate([bound, zeros], dim), entries, dim) for bound in (x.low, x.high))
    return replace(x, low=np.asarray(low), high=np.asarray(high))


def dropout(x, p, seed):
    """For a literal p and seed."""
    x = as_float(x)
    return where(lift(generator.kept(x.shape, p, seed)), x * (1 / (1 - p)), 0.0)


def put(x, index, value, dim, type):
    value = cast(value, type)
    low, high = (np.moveaxis(np.array(bound), dim, 0) for bound in (x.low, x.high))
    for entry, at in enumerate(index.low):
        if 0 <= at < len(low):
            low[int(at)], high[int(at)] = np.take(value.low, entry, dim), np.take(value.high, entry, dim)
    return replace(value, low=np.moveaxis(low, 0, dim), high=np.moveaxis(high, 0, dim))


def operations(shape, accuracy, vectors=(False, False)):
    """`shape` is that of the product of matrices; `vectors` says whether a and b have one axis."""
    rows = 0 if vectors[0] else np.arange(shape[-2]) if vectors[1] else np.arange(shape[-2])[:, None]
    table = {name: lambda x, name=name: approximate(name, x, accuracy) for name in FUNCTIONS}
    exact = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "sign": np.sign}
    table |= {name: lambda x, function=function: arithmetic(function, x) for name, function in exact.items()}
    return table | {
        "abs": lambda x: arithmetic(np.abs, x, turning_points=[0]),
        "maximum": lambda x, y: arithmetic(np.maximum, x, y),
        "minimum": lambda x, y: arithmetic(np.minimum, x, y),
        "clamp": clamp,
        "multiply_add": lambda x, y, z: arithmetic(lambda x, y, z: x * y + z, x, y, z),
        "where": where,
        "isnan": lambda x: predicate(np.isnan, x),
        "isinf": lambda x: predicate(np.isinf, x),
        "row_index": lambda: lift(np.asarray(rows, np.int32)),
        "col_index": lambda: lift(np.asarray(0 if vectors[1] else np.arange(shape[-1]), np.int32)),
        "take": take,
        "dropout": dropout,
        "identity": lift,
        "stop_gradient": lift,
        "relu": lambda x: arithmetic(np.maximum, x, 0),
        "leaky_relu": leaky_relu,
        "cast": cast,
        "sum": reduction(total),
        "mean": reduction(lambda x: total(as_float(x)) / float(x.shape[-1])),
        "max": reduction(extreme(1)),
        "min": reduction(extreme(-1)),
        "amax": reduction(extreme(1)),
        "amin": reduction(extreme(-1)),
        "logsumexp": reduction(lambda x: logsumexp(as_float(x), accuracy)),
        "argmax": reduction(first_largest),
        "argmin": reduction(lambda x: first_largest(Value(-x.high, -x.low))),
        "softmax": lambda x, dim: softmax(x, dim, accuracy),
        "chunk": lambda x, n: tuple(x.view(lambda bound, i=i: np.split(bound, n, -1)[i]) for i in range(n)),
        "concat": lambda xs, dim: join(np.concatenate, xs, dim),
        "stack": lambda xs, dim: join(np.stack, xs, dim),
        "permute": lambda x, dims: x.view(lambda bound: np.transpose(bound, dims)),
        "reshape": lambda x, shape: lift(x).view(lambda bound: bound.reshape(shape)),
        "flatten": merge_axes,
        "unflatten": split_axis,
        "quantize": quantize,
    }
