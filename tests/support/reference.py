"""An independent evaluator of epilogues: Python runs the text, on float64 intervals (intervals.py).

Tolerances are not tuned per test. The product is allowed the rounding error of its accumulation, each function the
error that docs/numerics.md grants it, and the intervals carry both through the rest of the program.
"""

import ast
import copy
import json
import math
import textwrap
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

import epigemm
import generator
import nibbles
from intervals import (
    INTEGER_TYPES,
    TYPE_NAMES,
    TYPES,
    WIDE_TYPES,
    Value,
    any_of,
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


def copied(operand):
    """A gathered operand as an ordinary one."""
    if not isinstance(operand, epigemm.Gathered):
        return operand
    source, index, axis = operand._parts
    entries = np.where((index >= 0) & (index < source.shape[axis]), index, source.shape[axis])

    def pick(x):
        zeros = np.zeros_like(x, shape=(1, x.shape[1]) if axis == 0 else (x.shape[0], 1))
        return np.take(np.concatenate([x, zeros], axis), entries, axis)

    if not isinstance(source, epigemm.Scaled):
        return pick(source)
    values, scale, zero, block = source._parts
    return epigemm.Scaled(pick(values), scale if block[axis] is None else pick(scale), zero, block)


def dense(operand):
    """An operand's stored elements as a NumPy array, with 4-bit weights unpacked."""
    if isinstance(operand, epigemm.Scaled):
        return dense(operand._parts[0])
    return nibbles.unpack(operand) if isinstance(operand, epigemm.Int4) else operand


def per_element(table, block, shape):
    """Scales or zero points, repeated over their blocks. An axis of one entry broadcasts."""
    table = np.atleast_2d(convert(table, "f32"))
    for axis, length in zip((-2, -1), block, strict=True):
        if table.shape[axis] != 1:
            table = np.take(table, np.arange(shape[axis]) // length, axis)
    return table


def grain(x):
    """A power of two of which all finite elements are multiples; 0 if there is no large one."""
    finite = x[np.isfinite(x)]
    return next((2.0**-bits for bits in (0, 1, 2, 3, 4) if is_whole(finite * 2**bits)), 0)


@dataclass(frozen=True)
class Operand:
    type_name: str
    scaled: bool
    grain: float  # of the value and of everything that it is computed from
    stored: np.ndarray
    value: np.ndarray
    reach: np.ndarray  # the magnitude before the zero point cancels any of it

    @classmethod
    def of(cls, operand):
        values = operand.values if isinstance(operand, epigemm.Scaled) else operand
        type_name = values.dtype if isinstance(values, epigemm.Int4) else TYPE_NAMES[values.dtype]
        stored = dense(operand).astype(np.float64)
        if not isinstance(operand, epigemm.Scaled):
            return cls(type_name, False, is_whole(stored[np.isfinite(stored)]), stored, stored, np.abs(stored))
        _, scale, zero, block = operand._parts
        scale, zero = (per_element(table, block, stored.shape) for table in (scale, 0 if zero is None else zero))
        value, reach = (stored - zero) * scale, (np.abs(stored) + np.abs(zero)) * np.abs(scale)
        unit = min(grain(stored), grain(zero)) * grain(scale)
        return cls(type_name, True, unit, np.broadcast_to(stored, value.shape), value, reach)

    def __getitem__(self, index):
        return replace(self, stored=self.stored[index], value=self.value[index], reach=self.reach[index])


def rounding_of_weights(b, type_name):
    """How far each weight moves if it is computed in f32 and then rounded to the type."""
    slack = 2.0**-22 * b.reach
    return np.maximum(*(np.abs(convert(b.value + side * slack, type_name) - b.value) for side in (-1, 1)))


def rounding_of_nf4(b, type_name):
    """How far each weight moves if its code's value is rounded to the type, and so are its scale and their product."""
    of_code = np.abs(convert(b.stored, type_name) - b.stored)
    if not b.scaled:
        return of_code
    info = ml_dtypes.finfo(TYPES[type_name])
    scale = np.abs(b.value / np.where(b.stored == 0, 1, b.stored))
    return of_code * scale + 1.01 * float(info.eps) * b.reach + float(info.smallest_subnormal) * (b.stored != 0)


def multiply(a, b, options, on_gpu):
    k, exact = a.value.shape[-1], a.value @ b.value
    if a.type_name in INTEGER_TYPES and not (a.scaled or b.scaled):
        return lift(exact.astype(np.int64).astype(np.int32))
    error, magnitude = summation_error(k), a.reach @ b.reach
    unrounded = magnitude < 2**24 * a.grain * b.grain
    if a.type_name == "f32" and options.get("tf32"):
        error, unrounded = error + 2**-9, unrounded & (magnitude < 2**11)
    if a.type_name in ("e4m3", "e5m2") and on_gpu:
        # FP8 tensor cores keep 14 bits of a sum, for 128 terms at a time or, with fast_accum, for all of them.
        error += 2**-8 * (math.sqrt(max(k / 128, 1)) if options.get("fast_accum") else 1)
        unrounded &= np.abs(a.stored) @ np.abs(b.stored) < 2**13 * grain(a.stored) * grain(b.stored)
    bound = np.where(unrounded, 0, error * magnitude)
    if b.type_name == "nf4" and a.type_name != "f32" and on_gpu:
        bound = bound + a.reach @ rounding_of_nf4(b, a.type_name)
    elif a.type_name in ("f16", "bf16") and b.scaled and on_gpu:
        is_kept = (convert(b.value, a.type_name) == b.value) & (b.grain > 0)
        bound = bound + a.reach @ np.where(is_kept, 0, rounding_of_weights(b, a.type_name))
    return Value(exact, exact).widened(absolute=bound)


def group_ranges(offsets, length):
    ends = np.maximum.accumulate(np.clip(offsets, 0, length)).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def first_part(operand):
    return operand[0] if isinstance(operand, list) else operand


def product(a, b, offsets, options, on_gpu):
    if isinstance(a, list):
        a, b = np.concatenate(a, -1), np.concatenate(b, -2)
    if isinstance(b, list):
        return join(np.concatenate, [product(a, part, offsets, options, on_gpu) for part in b], -1)
    a, b = Operand.of(a), Operand.of(b)
    if offsets is None:
        return multiply(a, b, options, on_gpu)
    (m, k), n = a.value.shape, b.value.shape[-1]
    if b.value.ndim == 3:
        shape = (m, n)
        parts = [(rows, a[rows], b[group]) for group, rows in enumerate(group_ranges(offsets, m))]
    else:
        shape = (len(offsets), m, n)
        parts = [(group, a[:, terms], b[terms]) for group, terms in enumerate(group_ranges(offsets, k))]
    is_integer = a.type_name in INTEGER_TYPES and not (a.scaled or b.scaled)
    accum = Value(np.zeros(shape), np.zeros(shape), "int" if is_integer else "float")
    for index, a_part, b_part in parts:
        part = multiply(a_part, b_part, options, on_gpu)
        accum.low[index], accum.high[index] = part.low, part.high
    return accum


def per_group(x, offsets, shape):
    """`shape` is accum's. Rows past the last end count as the last group's."""
    x = x.view(lambda bound: np.expand_dims(bound, tuple(range(1, 4 - bound.ndim))))
    if len(shape) == 3:
        return x
    groups = np.full(shape[0], len(offsets) - 1)
    for group, rows in enumerate(group_ranges(offsets, shape[0])):
        groups[rows] = group
    return x[groups, np.arange(shape[0]) if x.shape[1] != 1 else 0]


class CallsToTable(ast.NodeTransformer):
    """An operation's name is special only where it is called."""

    def visit_Call(self, call):
        self.generic_visit(call)
        call.func = ast.Name("_call_" + call.func.id, ast.Load())
        return call


def flatten(values):
    return [leaf for item in values for leaf in flatten(item)] if isinstance(values, (tuple, list)) else [lift(values)]


def evaluate(a, b, epilogue=None, *, offsets=None, options=None, on_gpu=False, accuracy=F32_ACCURACY, **inputs):
    """The list of the epilogue's outputs as intervals, before they are stored."""
    body = CallsToTable().visit(ast.parse(textwrap.dedent(epilogue or "accum"))).body
    *body, last = body[0].body if isinstance(body[0], ast.FunctionDef) else body
    if isinstance(last, (ast.Assign, ast.AugAssign)):
        body.append(last)
    result = last.targets[0] if isinstance(last, ast.Assign) else getattr(last, "target", last.value)
    with np.errstate(all="ignore"):
        vectors = len(first_part(a).shape) == 1, len(first_part(b).shape) == 1
        whole = product(a[None] if vectors[0] else a, b[:, None] if vectors[1] else b, offsets, options or {}, on_gpu)
        accum = whole[..., 0 if vectors[0] else slice(None), 0 if vectors[1] else slice(None)]
        names = {name: name for name in TYPES} | {"inf": math.inf, "nan": math.nan, "accum": accum}
        names |= {"_call_" + name: function for name, function in operations(whole.shape, accuracy, vectors).items()}
        names["_call_per_group"] = lambda x: per_group(x, offsets, accum.shape)
        names |= {name: lift(value) for name, value in inputs.items()}
        types = {id(names[name]): TYPE_NAMES.get(getattr(value, "dtype", None)) for name, value in inputs.items()}
        names["_call_put"] = lambda x, index, value, dim: put(x, index, value, dim, types[id(x)])
        exec("\n".join(map(ast.unparse, body)), names)
        return flatten(eval(ast.unparse(result), names))


def allowed_types(value, a, out_dtype):
    """Whether a value still lacks a reduced axis is left to the tests of that rule."""
    if value.declared or value.kind == "bool":
        return [value.declared or "bool"]
    wide = "f32" if value.kind == "float" else integer_type(value)
    a_type = TYPE_NAMES[dense(first_part(a)).dtype]
    usual = {"e4m3": "bf16", "e5m2": "bf16", "i8": "f32", "u8": "f32"}.get(a_type, a_type)
    return [out_dtype or (usual if value.kind == "float" else wide)] + [wide] * value.after_reduction


def assert_within(result, value, *, label="the output", most_unknown=0.01):
    """Every element of the array is what storing some value of its interval gives."""
    assert result.shape == value.shape, f"{label} has the shape {result.shape}, not {value.shape}"
    stored = cast(value, TYPE_NAMES[result.dtype])
    found = result.astype(np.float64)
    inside = (stored.low <= found) & (found <= stored.high)
    right = any_of([inside, np.isnan(stored.low) & np.isnan(found), stored.unknown])
    if not right.all():
        at = tuple(int(i) for i in np.argwhere(~right)[0])
        raise AssertionError(
            f"{label}: {np.sum(~right)} of {right.size} elements are wrong; the first, at {at}, is {found[at]:.9g} "
            f"and not in [{stored.low[at]:.9g}, {stored.high[at]:.9g}]"
        )
    assert np.sum(value.unknown) <= most_unknown * value.low.size, f"the reference says too little about {label}"


def verify(results, a, b, epilogue=None, *, options=None, on_gpu=False, most_unknown=0.01, **inputs):
    """Compares what a call returned with the reference, and gives the reference's values."""
    results = results if isinstance(results, tuple) else (results,)
    accuracy = NARROW_ACCURACY if all(result.dtype.itemsize <= 2 for result in results) else F32_ACCURACY
    accuracy = LIBM_ACCURACY if (options or {}).get("precise") else accuracy
    values = evaluate(a, b, epilogue, options=options, on_gpu=on_gpu, accuracy=accuracy, **inputs)
    for index, (result, value) in enumerate(zip(results, values, strict=True)):
        assert_within(result, value, label=f"output {index}", most_unknown=most_unknown)
    return values


def why_wgmma_may_decline(plan, a, b, options, offsets):
    """Every kind of product that Hopper leaves to mma.sync, and whether the plan is of that kind."""
    a_bytes, weights = dense(a).dtype.itemsize, b.values if isinstance(b, epigemm.Scaled) else b
    narrow = isinstance(weights, epigemm.Int4) or weights.dtype.itemsize < a_bytes
    dropped = [
        str(kernel["dropped"]) for kernel in json.loads(plan.explain("json"))["candidates"] if "wgmma" in kernel["name"]
    ]
    return {
        "f32 without tf32": a_bytes == 4 and not options.get("tf32"),
        "narrow weights against f32": narrow and a_bytes == 4,
        "zero points against an 8-bit a": a_bytes == 1 and isinstance(b, epigemm.Scaled) and b.zero is not None,
        "narrow weights in groups along K": narrow and offsets is not None and len(b.shape) == 2,
        "narrow weights, whose tiles are swapped, under a reduction": narrow
        and any("whole blocks" in why for why in dropped),
        "more batch axes than TMA has, beside a gate's parts": max(len(a.shape), len(b.shape)) >= 5,
    }


def plan_on_main_family(device, a, b, *epilogue, options, **settings):
    """Products as small as a test's are quickest with mma.sync, which the older targets cover; Hopper's need wgmma."""
    options = options or {}
    if device.target != "sm_90a" or {"allow", "deny"} & set(options):
        return device.plan(a, b, *epilogue, options=options, **settings)
    try:
        return device.plan(a, b, *epilogue, options={"allow": "wgmma", **options}, **settings)
    except epigemm.Error as error:
        if "leave no kernel" not in str(error):
            raise
    plan = device.plan(a, b, *epilogue, options=options, **settings)
    reasons = why_wgmma_may_decline(
        plan, first_part(copied(a)), first_part(copied(b)), options, settings.get("offsets")
    )
    assert any(reasons.values()), f"no wgmma kernel takes this product, which is none of: {'; '.join(reasons)}"
    return plan


def check(
    device,
    a,
    b,
    epilogue=None,
    *,
    plan=None,
    out=None,
    out_dtype=None,
    options=None,
    most_unknown=0.01,
    shares=None,
    **inputs,
):
    """Runs a call on the device, checks its outputs' types, shapes and elements, and returns them.

    A `plan` made from the same epilogue and options is run in place of a new one. The list `shares` gets the share of
    each output's elements that the reference leaves undecided.
    """
    # An output may overwrite an input.
    before = {name: copy.copy(value) for name, value in inputs.items() if value is not None}
    plan = plan or plan_on_main_family(device, a, b, epilogue, out=out, out_dtype=out_dtype, options=options, **inputs)
    returned = device.run(plan, a, b, out=out, **inputs)
    a, b = copied(a), copied(b)
    values = verify(
        returned, a, b, epilogue, options=options, on_gpu=device.is_gpu, most_unknown=most_unknown, **before
    )
    if shares is not None:
        shares += [np.sum(value.unknown) / value.low.size for value in values if value.low.size]
    results = returned if isinstance(returned, tuple) else (returned,)
    buffers = out if isinstance(out, tuple) else (out,) * len(results)
    for result, value, buffer in zip(results, values, buffers, strict=True):
        assert buffer is not None or TYPE_NAMES[result.dtype] in allowed_types(value, a, out_dtype), result.dtype
    return returned
