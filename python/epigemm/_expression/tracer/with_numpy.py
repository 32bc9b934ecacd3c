"""NumPy's functions and methods on a replay's arrays. NumPy gives each result's type, by running on one element."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np
import numpy.typing as npt

from ..._arrays.types import NUMPY_TYPES, type_name
from ..._native import Error
from ..conversions import FLOATS, FP8
from ..elementwise import BY_VALUE, PREDICATES
from .arrays import Array, plain_integer
from .machine import Machine, Operand, operand, typed

_Result = TypeVar("_Result")

_SAME_NAME = """add sqrt exp exp2 expm1 log log2 log10 log1p sin cos tanh floor ceil trunc square reciprocal maximum
    minimum isnan isinf isfinite fmod remainder floor_divide bitwise_and bitwise_or bitwise_xor logical_and logical_or
    logical_xor logical_not"""
UFUNCS = {name: name for name in _SAME_NAME.split()} | {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "negative": "neg",
    "positive": "clone",
    "absolute": "abs",
    "fabs": "abs",
    "rint": "round",
    "sign": "sign_or_nan",
    "invert": "bitwise_not",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
}
_FROM_SCIPY = {"expit": "sigmoid", "erf": "erf"}
_NUMBERS = {"bool": True, "i64": 1}


def _type_of(dtype: object) -> str:
    """NumPy's spelling comes first: its "i8" has 64 bits."""
    try:
        return type_name(np.dtype(cast(npt.DTypeLike, dtype)))
    except TypeError:
        return type_name(dtype)


def _one_element(x: object) -> object:
    if not isinstance(x, Array):
        return x
    # Arithmetic on FP8 has no rules of its own here, and bf16 holds its values.
    dtype = NUMPY_TYPES["bf16" if x.dtype in FP8 else x.dtype]
    return _NUMBERS.get(x.dtype, 1.0) if x.is_number else np.ones((1,) * x.rank, dtype)


def _type_from(function: Callable[..., object], *operands: object, **settings: object) -> str:
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return type_name(np.asarray(function(*map(_one_element, operands), **settings)).dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"NumPy refuses this call of {function.__name__}: {error}") from None


def _compared_as(operands: Sequence[Operand]) -> str:
    """Integers are compared by value, whatever their types."""
    has_floats = any(typed(x).dtype in FLOATS for x in operands)
    return _type_from(np.maximum, operands[0], operands[-1]) if has_floats else BY_VALUE


def ufunc(machine: Machine, name: str, operands: Sequence[Operand], dtype: object = None) -> Array:
    row = UFUNCS.get(name) or _FROM_SCIPY[name]
    result = _type_from(getattr(np, name if name in UFUNCS else "exp"), *operands, dtype=dtype)
    return machine.elementwise(row, operands, result, _compared_as(operands) if row in PREDICATES else result)


def _integers(x: object) -> list[int]:
    return [plain_integer(item) for item in x] if isinstance(x, (tuple, list)) else [plain_integer(x)]


def _sizes(values: tuple[object, ...]) -> list[int]:
    """Given either one by one or as one sequence."""
    return _integers(values[0] if len(values) == 1 else values)


def _axes(axis: object) -> list[int] | None:
    return None if axis is None else _integers(axis)


class _Functions:
    """With NumPy's names and parameters. A method that is not named otherwise is the function of its name."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def _array(self, x: object) -> Array:
        x = operand(x)
        return x if isinstance(x, Array) else self._machine.convert(x, _type_from(np.asarray, x))

    # ---- Elementwise ----

    def where(self, condition: Operand, x: Operand, y: Operand, /) -> Array:
        return self._machine.elementwise("where", [condition, x, y], _type_from(np.where, True, x, y))

    def clip(
        self,
        a: Operand,
        a_min: Operand | None = None,
        a_max: Operand | None = None,
        *,
        min: Operand | None = None,
        max: Operand | None = None,
    ) -> Array:
        bounds = [min if a_min is None else a_min, max if a_max is None else a_max]
        return self._machine.elementwise("clamp", [a, *bounds], _type_from(np.clip, a, *bounds))

    def round(self, a: Array, decimals: int = 0) -> Array:
        return self._machine.elementwise("round", [a, plain_integer(decimals)], _type_from(np.round, a))

    around = round

    def nan_to_num(
        self, x: Array, *, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
    ) -> Array:
        return self._machine.elementwise("nan_to_num", [x, nan, posinf, neginf], x.dtype)

    def astype(self, x: Array, dtype: object, *, copy: bool = True) -> Array:
        same = _type_of(dtype) == x.dtype
        return self._machine.declared(x if same and not copy else self._machine.convert(x, _type_of(dtype)))

    def copy(self, a: Array, order: str = "K") -> Array:
        return replace(a.copy(), is_contiguous=order == "C" or (a.is_contiguous and order != "F"))

    def ascontiguousarray(self, a: Array) -> Array:
        return a if a.is_contiguous else a.view_or_copy()

    def full_like(self, a: Array, fill_value: Operand, dtype: object = None) -> Array:
        return self._machine.full(fill_value, a.dtype if dtype is None else _type_of(dtype), a)

    def zeros_like(self, a: Array, dtype: object = None) -> Array:
        return self.full_like(a, 0, dtype)

    def ones_like(self, a: Array, dtype: object = None) -> Array:
        return self.full_like(a, 1, dtype)

    # ---- Reductions ----

    def _reduce(self, name: str, a: Array, axis: object, keep: bool, **settings: object) -> Array:
        return self._machine.reduce(name, a, _axes(axis), keep, _type_from(getattr(np, name), a, **settings))

    def sum(self, a: Array, axis: object = None, dtype: object = None, *, keepdims: bool = False) -> Array:
        return self._reduce("sum", a, axis, keepdims, dtype=dtype)

    def mean(self, a: Array, axis: object = None, dtype: object = None, *, keepdims: bool = False) -> Array:
        return self._reduce("mean", a, axis, keepdims, dtype=dtype)

    def max(self, a: Array, axis: object = None, *, keepdims: bool = False) -> Array:
        return self._reduce("max", a, axis, keepdims)

    def min(self, a: Array, axis: object = None, *, keepdims: bool = False) -> Array:
        return self._reduce("min", a, axis, keepdims)

    amax, amin = max, min

    def argmax(self, a: Array, axis: object = None, *, keepdims: bool = False) -> Array:
        return self._reduce("argmax", a, axis, keepdims)

    def argmin(self, a: Array, axis: object = None, *, keepdims: bool = False) -> Array:
        return self._reduce("argmin", a, axis, keepdims)

    def any(self, a: Array, axis: object = None, *, keepdims: bool = False) -> Array:
        return self._reduce("any", a, axis, keepdims)

    def all(self, a: Array, axis: object = None, *, keepdims: bool = False) -> Array:
        return self._reduce("all", a, axis, keepdims)

    def var(self, a: Array, axis: object = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
        return self._machine.variance(a, _axes(axis), keepdims, plain_integer(ddof), _type_from(np.var, a))

    def std(self, a: Array, axis: object = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
        return self._machine.variance(a, _axes(axis), keepdims, plain_integer(ddof), _type_from(np.std, a), root=True)

    def norm(self, x: Array, ord: float | None = None, axis: object = None, keepdims: bool = False) -> Array:
        axes = self._machine.axes(x, _axes(axis))
        if ord is not None and (len(axes) != 1 or not isinstance(ord, (int, float))):
            raise Error("NumPy's norm can be traced with a plain number as ord along one axis, or with no ord")
        return self._machine.norm(x, 2 if ord is None else ord, axes, keepdims, _type_from(np.linalg.norm, x))

    # ---- Views ----

    def reshape(self, a: Array, /, *sizes: object, shape: object = None) -> Array:
        return self.ascontiguousarray(a).reshaped(_sizes(sizes or (shape,)))

    def ravel(self, a: Array) -> Array:
        return self.reshape(a, -1)

    def flatten(self, a: Array) -> Array:
        return self.copy(a.reshaped([-1]), "C")

    def transpose(self, a: Array, /, *order: object, axes: object = None) -> Array:
        order = order or (axes,)
        return a.permuted(range(a.rank)[::-1] if order == (None,) else _sizes(order))

    permute_dims = transpose

    def swapaxes(self, a: Array, axis1: int, axis2: int) -> Array:
        return a.swapped(plain_integer(axis1), plain_integer(axis2))

    def expand_dims(self, a: Array, axis: int) -> Array:
        return a.unsqueezed(a.axis(plain_integer(axis), 1))

    def squeeze(self, a: Array, axis: object = None) -> Array:
        axes = self._machine.axes(a, _axes(axis))
        if axis is not None and any(a.shape[each] != 1 for each in axes):
            raise Error(f"cannot squeeze axis {axis} of {list(a.shape)}")
        return a.squeezed(axes)

    def broadcast_to(self, array: Array, shape: object) -> Array:
        return array.expanded(_integers(shape))

    def flip(self, m: Array, axis: object = None) -> Array:
        return self._machine.flip(m, self._machine.axes(m, _axes(axis)))

    def split(self, ary: Array, indices_or_sections: object, axis: int = 0) -> tuple[Array, ...]:
        axis = ary.axis(plain_integer(axis))
        size = ary.shape[axis]
        if isinstance(indices_or_sections, (tuple, list)):
            return ary.pieces(axis, [*_integers(indices_or_sections), size])
        count = plain_integer(indices_or_sections)
        if count < 1 or size % count:
            raise Error(f"{size} elements do not split into {count} equal parts")
        return ary.pieces(axis, [size // count * (i + 1) for i in range(count)])

    def concatenate(self, arrays: Sequence[object], /, axis: int = 0) -> Array:
        parts = [self._array(x) for x in arrays]
        dtype = _type_from(lambda *xs: np.empty((), np.result_type(*xs)), *parts)
        return self._machine.join(parts, parts[0].axis(plain_integer(axis)), dtype)

    concat = concatenate

    def stack(self, arrays: Sequence[object], axis: int = 0) -> Array:
        return self.concatenate([self.expand_dims(self._array(x), axis) for x in arrays], axis)


def _checked_call(
    name: str, function: Callable[..., _Result], args: Sequence[object], kwargs: Mapping[str, object]
) -> _Result:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as mismatch:
        raise Error(f"NumPy's {name} cannot be traced with these arguments: {mismatch}") from None
    return function(*args, **kwargs)


def call(machine: Machine, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    if name in UFUNCS or name in _FROM_SCIPY:

        def apply(*operands: object, out: Sequence[Array] = (), dtype: object = None) -> Array:
            result = ufunc(machine, name, [operand(x) for x in operands], dtype)
            return machine.assign(out[0], result) if out else result

        return _checked_call(name, apply, args, kwargs)
    function = None if name.startswith("_") else getattr(_Functions(machine), name, None)
    if function is None:
        raise Error(f"NumPy's {name} cannot be traced: the epilogue language has no counterpart")
    return _checked_call(name, function, args, kwargs)
