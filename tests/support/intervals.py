"""Tensors whose elements are intervals: all the values that a correct implementation may hold at that point.

Bounds are float64. Where the arithmetic is exact they coincide, and a test then demands the very number. Bounds of NaN
demand a NaN. An interval that meets a singularity becomes (-inf, inf), which alone allows anything.
"""

import functools
import itertools
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

TYPES = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "i16": np.dtype(np.int16),
    "u16": np.dtype(np.uint16),
    "i32": np.dtype(np.int32),
    "u32": np.dtype(np.uint32),
    "i64": np.dtype(np.int64),
    "u64": np.dtype(np.uint64),
    "f64": np.dtype(np.float64),
    "bool": np.dtype(np.bool_),
}
SCALE_TYPES = TYPES | {"e8m0": np.dtype(ml_dtypes.float8_e8m0fnu)}
TYPE_NAMES = {dtype: name for name, dtype in SCALE_TYPES.items()}
INTEGER_TYPES = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "bool")
WIDE_TYPES = {"u32": "i64", "i64": "i64", "u64": "u64", "f64": "f64"}  # and the types of their values

# Bounds hold no larger integer exactly, so it counts as unknown. test_integers.py tests those with Python's integers.
EXACT_INTEGERS = 2**53


def largest(type_name):
    return float((np.iinfo if type_name in INTEGER_TYPES else ml_dtypes.finfo)(TYPES[type_name]).max)


def convert(x, type_name):
    """Rounds float64 values as a store of this type does."""
    x = np.asarray(x, np.float64)
    if type_name == "bool":
        return (x != 0).astype(np.float64)
    if type_name in INTEGER_TYPES:
        limits = np.iinfo(TYPES[type_name])
        return np.clip(np.rint(np.where(np.isnan(x), 0, x)), limits.min, limits.max)
    if type_name in ("e4m3", "e5m2"):
        x = np.where(np.isinf(x) & (type_name == "e5m2"), x, np.clip(x, -largest(type_name), largest(type_name)))
    with np.errstate(all="ignore"):
        return x if type_name == "f64" else x.astype(np.float32).astype(TYPES[type_name]).astype(np.float64)


def round_outward(bound, direction):
    """The next f32 in that direction, so that a bound holds both for a rounded result and for a fused one."""
    near = np.asarray(bound).astype(np.float32)
    inside = (near > bound if direction < 0 else near < bound) & np.isfinite(near)
    return np.where(inside, np.nextafter(near, np.float32(direction * np.inf)), near).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Value:
    low: np.ndarray
    high: np.ndarray
    kind: str = "float"  # or "int" or "bool"
    declared: str | None = None  # the type of its cast
    after_reduction: bool = False
    wide: str | None = None  # "i64", "u64" or "f64"

    @property
    def shape(self):
        return self.low.shape

    @property
    def exact(self):
        return (self.low == self.high) | np.isnan(self.low)

    @property
    def unknown(self):
        return (self.low == -np.inf) & (self.high == np.inf)

    def unknown_where(self, mask):
        if not np.any(mask):
            return self
        return replace(self, low=np.where(mask, -np.inf, self.low), high=np.where(mask, np.inf, self.high))

    def view(self, function):
        return replace(self, low=np.asarray(function(self.low)), high=np.asarray(function(self.high)))

    def widened(self, relative=0.0, absolute=0.0):
        """Allows an error of either size, whichever is larger, and rounding to f32."""

        def move(bound, direction):
            if relative or np.any(absolute):
                slack = np.maximum(relative * np.abs(bound), absolute)
                bound = np.where(np.isfinite(bound), bound + direction * slack, bound)
            return round_outward(bound, direction)

        return replace(self, low=move(self.low, -1), high=move(self.high, 1))

    def __getitem__(self, index):
        return self.view(lambda bound: bound[index])

    def __neg__(self):
        return arithmetic(np.negative, self)

    def __pos__(self):
        return self

    def __invert__(self):
        return bitwise(np.bitwise_xor, self, True if self.kind == "bool" else -1)


def lift(x):
    """A Value from an array or a number. An integer stays whole until it is known to meet an integer."""
    if isinstance(x, Value):
        return x
    x = x.item() if isinstance(x, np.generic) else x
    array = np.asarray(x)
    kind = {"b": "bool", "i": "int", "u": "int"}.get(array.dtype.kind, "float")
    bound = array.astype(np.float64)
    if isinstance(x, int):
        return Value(bound, bound, kind, wide=None if -(2**31) <= x < 2**32 else "i64")
    if isinstance(x, float):
        return Value(*[convert(bound, "f32")] * 2)
    value = Value(bound, bound, kind, wide=WIDE_TYPES.get(TYPE_NAMES.get(array.dtype)))
    return value.unknown_where(kind == "int" and np.abs(bound) > EXACT_INTEGERS)


def as_float(x):
    """An f64 may meet other floats in either width, so its bounds allow for both."""
    x = lift(x)
    if x.kind == "float":
        return replace(x, wide=None).widened() if x.wide else x
    return Value(convert(x.low, "f32"), convert(x.high, "f32"), after_reduction=x.after_reduction)


def same_kind(*operands):
    values = [lift(x) for x in operands]
    return [as_float(x) for x in values] if any(x.kind == "float" for x in values) else values


def any_of(masks):
    return functools.reduce(np.logical_or, masks)


def hull(function, *values, kind="float", turning_points=()):
    """The range of a function that is monotonic in each operand, but for these turning points of the first."""
    points = [[x.low] if x.exact.all() else [x.low, x.high] for x in values]
    if len(points[0]) > 1:
        points[0] += [np.clip(point, values[0].low, values[0].high) for point in turning_points]
    corners = [np.asarray(function(*corner), np.float64) for corner in itertools.product(*points)]
    low, high = (np.asarray(functools.reduce(pick, corners)) for pick in (np.minimum, np.maximum))
    partly_nan = np.isnan(low) & any_of(~np.isnan(corner) for corner in corners)
    result = Value(low, high, kind, after_reduction=any(x.after_reduction for x in values))
    return result.unknown_where(any_of([partly_nan, *(x.unknown for x in values)]))


def wide_type(*values):
    return max((x.wide for x in values if x.wide), default=None)


def integer_type(*values):
    return wide_type(*values) or "i32"


def wrap(x, type_name):
    return np.asarray(x).astype(TYPES[type_name]).astype(np.float64)


def may_wrap(x, type_name):
    limits = np.iinfo(TYPES[type_name])
    return ~((x.low >= max(limits.min, -EXACT_INTEGERS)) & (x.high <= min(limits.max, EXACT_INTEGERS)))


def on_integers(function, *values, elsewhere=None):
    """Evaluates in int64 and wraps. Where an operand is not exact the result is that of `elsewhere`, or unknown."""
    exact = ~any_of(~x.exact for x in values)
    whole = wrap(function(*(np.where(x.exact, x.low, 0).astype(np.int64) for x in values)), integer_type(*values))
    reduced = any(x.after_reduction for x in values)
    result = Value(whole, whole, "int", after_reduction=reduced, wide=wide_type(*values))
    result = result.unknown_where(~exact | may_wrap(result, integer_type(*values)))
    if elsewhere is None or exact.all():
        return result
    bounds = elsewhere()
    usable = ~exact & ~may_wrap(bounds, integer_type(*values))
    return replace(
        result, low=np.where(usable, bounds.low, result.low), high=np.where(usable, bounds.high, result.high)
    )


def arithmetic(function, *operands, turning_points=()):
    """An operation that keeps integers integer, and is correctly rounded on floats."""
    values = same_kind(*operands)
    bounds = functools.partial(hull, function, *values, turning_points=turning_points)
    if function in (np.multiply, np.maximum, np.minimum) and all(x.kind == "bool" for x in values):
        return bounds(kind="bool")
    return bounds().widened() if values[0].kind == "float" else on_integers(function, *values, elsewhere=bounds)


def may_be_zero(x):
    return (x.low <= 0) & (x.high >= 0) & ~x.exact


def divide(x, y):
    x, y = as_float(x), as_float(y)
    return hull(np.divide, x, y).widened(2**-21, 2**-126).unknown_where(may_be_zero(y))


def floor_divide(x, y):
    x, y = same_kind(x, y)
    return arithmetic(np.floor_divide, x, y).unknown_where(may_be_zero(y))


def modulo(x, y):
    x, y = same_kind(x, y)
    return arithmetic(np.mod, x, y).unknown_where(~floor_divide(x, y).exact & ~(x.exact & y.exact))


def integer_power(base, exponent):
    # A negative power is the exact result, truncated.
    unit = np.abs(base) == 1
    return np.where((exponent < 0) & ~unit, 0, np.power(base, np.abs(exponent)))


def power(x, y):
    x, y = same_kind(x, y)
    if x.kind != "float":
        return on_integers(integer_power, x, y)
    singular = ((x.low <= 0) & ~y.exact) | (may_be_zero(x) & (y.low < 0))
    result = hull(np.power, x, y, turning_points=[0]).widened(1e-5, 2**-126)
    return result.unknown_where(singular)


def truth(x):
    """x != 0 as a bool."""
    x = lift(x)
    surely = (x.low > 0) | (x.high < 0) | np.isnan(x.low)
    return Value(surely * 1.0, (surely | (x.low != x.high)) * 1.0, "bool", after_reduction=x.after_reduction)


def compare(function, x, y):
    x, y = same_kind(x, y)
    result = hull(function, x, y, kind="bool")
    overlap = (x.low <= y.high) & (y.low <= x.high) & ~(x.exact & y.exact)
    undecided = result.unknown | (overlap if function in (np.equal, np.not_equal) else False)
    return replace(result, low=np.where(undecided, 0.0, result.low), high=np.where(undecided, 1.0, result.high))


def bitwise(function, x, y):
    x, y = lift(x), lift(y)
    if x.kind == y.kind == "bool":
        return hull(lambda p, q: function(p != 0, q != 0), x, y, kind="bool")
    return on_integers(function, x, y)


def shift_left(x, count):
    return np.where((count >= 0) & (count < 64), x << (count & 63), 0)


def shift_right(x, count):
    return x >> np.where((count >= 0) & (count < 64), count, 63)


def _define_operators():
    binary = {
        "add": functools.partial(arithmetic, np.add),
        "sub": functools.partial(arithmetic, np.subtract),
        "mul": functools.partial(arithmetic, np.multiply),
        "truediv": divide,
        "floordiv": floor_divide,
        "mod": modulo,
        "pow": power,
        "and": functools.partial(bitwise, np.bitwise_and),
        "or": functools.partial(bitwise, np.bitwise_or),
        "xor": functools.partial(bitwise, np.bitwise_xor),
        "lshift": lambda x, y: on_integers(shift_left, lift(x), lift(y)),
        "rshift": lambda x, y: on_integers(shift_right, lift(x), lift(y)),
    }
    for name, function in binary.items():
        setattr(Value, f"__{name}__", lambda x, y, function=function: function(x, y))
        setattr(Value, f"__r{name}__", lambda x, y, function=function: function(y, x))
    relations = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
    for name, relation in (relations | {"eq": np.equal, "ne": np.not_equal}).items():
        setattr(Value, f"__{name}__", lambda x, y, relation=relation: compare(relation, x, y))


_define_operators()
