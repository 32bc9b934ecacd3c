"""Runs a tape on arrays that hold expressions, and writes the text of its results."""

import functools
import math
import operator
import typing
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._arrays.types import NUMPY_TYPES
from ..._native import Error
from ..conversions import FLOATS, HALVES, Dialect
from ..terms import MULTIPLY, Term, cast, statements, term
from . import with_numpy
from .arrays import Array, Storage, Typing, has_gradient
from .machine import Ask, Machine, Operand, operand
from .outlines import Outline, Signature, ask_library

# A line of a tape begins with how autograd saw its call.
RECORDED, UNDER_NO_GRAD, IN_A_CUSTOM_FUNCTION = " ", "-", "*"

NO_CUSTOM_FUNCTIONS = "a torch.autograd.Function cannot be traced, since its backward would be lost"


class _Operator(NamedTuple):
    form: str
    ufunc: str


_OPERATORS = {
    **{
        name: _Operator(f"{{}} {symbol} {{}}", ufunc)
        for name, symbol, ufunc in [
            ("add", "+", "add"),
            ("sub", "-", "subtract"),
            ("mul", "*", "multiply"),
            ("truediv", "/", "divide"),
            ("floordiv", "//", "floor_divide"),
            ("mod", "%", "remainder"),
            ("pow", "**", "power"),
            ("and", "&", "bitwise_and"),
            ("or", "|", "bitwise_or"),
            ("xor", "^", "bitwise_xor"),
            ("lshift", "<<", "left_shift"),
            ("rshift", ">>", "right_shift"),
            ("lt", "<", "less"),
            ("le", "<=", "less_equal"),
            ("gt", ">", "greater"),
            ("ge", ">=", "greater_equal"),
            ("eq", "==", "equal"),
            ("ne", "!=", "not_equal"),
        ]
    },
    "neg": _Operator("-{}", "negative"),
    "invert": _Operator("~{}", "invert"),
    "abs": _Operator("abs({})", "absolute"),
}


class Request(NamedTuple):
    """What a call asks of the text, besides its values."""

    differentiated: bool = False
    out_dtype: bool = False
    buffers: tuple[bool, ...] = ()
    """For each output, whether the caller passes one."""


def _with_torch() -> ModuleType:
    """Imports PyTorch, so only for functions that use it."""
    from . import with_torch

    return with_torch


def _dialect(signature: Signature, differentiated: bool) -> Dialect:
    if signature.library != "torch":
        # JAX saturates where NumPy wraps.
        integers = tuple(name for name, dtype in NUMPY_TYPES.items() if dtype.kind in "iu")
        return Dialect(signature.gpu, () if signature.library == "numpy" else integers)
    from ..aten import installed_dialect

    return installed_dialect(signature.gpu, differentiated)


def _category(dtype: str) -> int:
    return 2 if dtype in FLOATS else 0 if dtype == "bool" else 1


class _Calls:
    """What the lines of a tape can name."""

    def __init__(self, machine: Machine, variant: int) -> None:
        self._machine = machine
        self._is_torch = machine.signature.library == "torch"
        self._variant = variant
        self.inputs: dict[tuple[str, bool], Array] = {}
        self.used_placeholders = False

    def accum(self) -> Array:
        """It has the type of a @ b. Where the framework has no such product, the language types the outputs."""
        signature = self._machine.signature
        dtype, shape = self._machine.outlines("accum", [])[0]
        native = ("f32", *HALVES) if signature.library in ("torch", "jax32") else ("f32", "f16")
        is_native = signature.a.dtype == signature.b.dtype and dtype in native and signature.a.dtype == dtype
        runnable = is_native and not signature.is_scaled and signature.library not in ("jax64", "other")
        return Array(Storage(term("accum")), dtype, shape, Typing.FRAMEWORK if runnable else Typing.LOOSE)

    def array(self, name: str, is_number: bool = False) -> Array:
        if (name, is_number) not in self.inputs:
            dtype, shape = dict(self._machine.signature.inputs)[name]
            storage = Storage(term(name), "a captured array" if name.startswith("_") else name)
            self.inputs[name, is_number] = Array(storage, dtype, shape, Typing.FRAMEWORK, not shape, is_number)
        return self.inputs[name, is_number]

    def number(self, name: str) -> Array:
        return self.array(name, True)

    def scalar(self, dtype: str, x: Operand) -> Operand:
        """One of NumPy's, which has a type of its own there, and is a plain number to PyTorch."""
        if self._is_torch:
            return x
        # It is rounded already, and after a cast the host would no longer know it, as it must dropout's p.
        return replace(self._machine.convert(x, "f32" if dtype in HALVES else dtype), dtype=dtype)

    def dtype(self, library: str, name: str) -> object:
        return _with_torch().torch_type(name) if library == "torch" else NUMPY_TYPES[name]

    def torch_constant(self, name: str) -> object:
        return getattr(_with_torch().torch, name)

    # ---- Operators ----

    def operator(self, name: str, *given: object) -> Array:
        operands = [operand(x) for x in given]
        arrays = [x for x in operands if isinstance(x, Array)]
        form, ufunc = _OPERATORS[name]
        if all(x.is_number for x in arrays):
            (result,) = self._machine.language(form, operands)
            dtype = "f64" if result.dtype in FLOATS else "bool" if result.dtype == "bool" else "i64"
            return replace(result, dtype=dtype, is_number=True, typing=Typing.FRAMEWORK)
        if any(x.typing == Typing.LANGUAGE for x in arrays):
            return self._machine.language(form, operands)[0]
        if not self._is_torch:
            return with_numpy.ufunc(self._machine, ufunc, operands)
        row, function = with_numpy.UFUNCS[ufunc], getattr(operator, f"__{name}__")
        return typing.cast(Array, _with_torch().operator(self._machine, row, function, operands))

    def augmented(self, name: str, target: Array, other: object) -> Array:
        """x += y. What the framework could not do in place gives a new value, as it does for a number."""
        result = self.operator(name, target, other)
        is_immutable = target.is_number or self._machine.signature.library in ("jax32", "jax64")
        is_immutable |= target.rank == 0 and not self._is_torch
        fits = result.shape == target.shape and _category(result.dtype) <= _category(target.dtype)
        return self._machine.assign(target, result) if fits and not is_immutable else result

    def positive(self, x: Array) -> Array:
        return x if self._is_torch or x.is_number else with_numpy.ufunc(self._machine, "positive", [x])

    def getitem(self, x: Array, index: object) -> Array:
        result = x.indexed(index)
        return result.copy() if result.rank == 0 and not self._is_torch else result

    def setitem(self, x: Array, index: object, value: object) -> Array:
        given = operand(value)
        *before, mask = index if isinstance(index, tuple) and index else (index,)
        is_one_value = not (isinstance(given, Array) and given.rank)
        if isinstance(mask, Array) and mask.dtype == "bool" and is_one_value:
            return self._fill(x, before, mask, given)
        return self._machine.assign(x.indexed(index), given)

    def _fill(self, x: Array, before: Sequence[object], mask: Array, value: Operand) -> Array:
        """x[:, mask] = value, with any number of whole axes before the mask."""
        if not all(item is Ellipsis or item == slice(None) for item in before):
            raise Error("a mask can be traced as an index only after whole axes, as in x[:, mask] = 0")
        first = x.rank - mask.rank if Ellipsis in before else len(before)
        if x.shape[first : first + mask.rank] != mask.shape:
            raise Error(f"a mask of {list(mask.shape)} does not fit a value of {list(x.shape)}")
        for _ in range(x.rank - first - mask.rank):
            mask = mask.unsqueezed(mask.rank)
        return self._machine.assign(x, self._machine.elementwise("masked_fill", [x, mask, value], x.dtype))

    def transposed(self, x: Array, only_last_two: bool) -> Array:
        return x.swapped(-2, -1) if only_last_two else x.permuted(range(x.rank)[::-1])

    # ---- Functions ----

    def language(self, form: str, *given: object) -> object:
        results = self._machine.language(form, [operand(x) for x in given])
        return results[0] if len(results) == 1 else tuple(results)

    def numpy(self, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        return with_numpy.call(self._machine, name, args, kwargs)

    def torch(self, path: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        """PyTorch needs a value for each number that is an input. An unusual one lets it be found again."""
        numbers = [x for x in (*args, *kwargs.values()) if isinstance(x, Array) and x.is_number and x.dtype != "bool"]
        unusual = range(101 - 40 * self._variant, 127)
        placeholders = {x: n if x.dtype == "i64" else n / 137 for x, n in zip(numbers, unusual, strict=False)}
        self.used_placeholders |= bool(placeholders)
        return _with_torch().call(self._machine, path, args, kwargs, placeholders)

    def method(self, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        """The method of a's library, or else the other's."""
        if self._is_torch:
            is_torch = hasattr(_with_torch().torch.Tensor, name)
        else:
            is_torch = not hasattr(np.ndarray, name) or "dim" in kwargs or "keepdim" in kwargs
            is_torch |= name == "view" and all(isinstance(size, (int, tuple, list)) for size in args[1:])
        if is_torch:
            return self.torch(f"Tensor.{name}", args, kwargs)
        is_plain_copy = name == "copy" and len(args) == 1 and not kwargs
        return self.numpy(name, args, {"order": "C"} if is_plain_copy else kwargs)


def _without_gradient(result: object, known: Sequence[object]) -> object:
    """A view that is taken under no_grad has no gradient, but an operand that is returned as it is keeps its own."""
    if isinstance(result, tuple):
        return tuple(_without_gradient(x, known) for x in result)
    if not isinstance(result, Array):
        return result
    is_operand = any(isinstance(x, Array) and x.storage is result.storage and x.read() is result.read() for x in known)
    return result.detached() if has_gradient(result.read()) and not is_operand else result


class _Replay(NamedTuple):
    result: object
    used_placeholders: bool


def _replay(tape: str, signature: Signature, differentiated: bool, ask: Ask, variant: int = 0) -> _Replay:
    machine = Machine(signature, _dialect(signature, differentiated), ask)
    calls = _Calls(machine, variant)
    names: dict[str, object] = {name: getattr(calls, name) for name in vars(_Calls) if not name.startswith("_")}
    names |= {"__builtins__": {}, "accum": calls.accum(), "slice": slice, "inf": math.inf, "nan": math.nan}
    values: list[object] = []
    names["values"] = values
    for line in tape.split("\n"):
        if line[0] == IN_A_CUSTOM_FUNCTION and differentiated:
            raise Error(NO_CUSTOM_FUNCTIONS)
        machine.records_gradients = line[0] == RECORDED or not differentiated
        under_no_grad = not machine.records_gradients
        # The tape is the tracer's own writing: names from above, and the repr of numbers and strings.
        result = eval(line[1:], names)
        if not isinstance(result, (Array, tuple)):
            raise Error(f"a call in the epilogue function gives {result!r}, which cannot be traced")
        values.append(
            _without_gradient(result, [names["accum"], *calls.inputs.values(), *values]) if under_no_grad else result
        )
    return _Replay(values[-1], calls.used_placeholders)


def _outline(x: object) -> Outline:
    if not isinstance(x, Array):
        raise Error(f"a call in the epilogue function gives {x!r}, which cannot be traced")
    return Outline(x.dtype, x.shape)


def outlines_of(tape: str, signature: Signature, ask: Ask) -> Outline | list[Outline]:
    """Of the tape's last value, which may be a tuple."""
    result = _replay(tape, signature, False, ask).result
    return [_outline(x) for x in result] if isinstance(result, tuple) else _outline(result)


def _output(x: Array, request: Request, has_buffer: bool) -> Term:
    contents = x.read()
    if x.typing == Typing.LANGUAGE:
        return contents
    if x.is_converted or not (has_buffer or request.out_dtype or x.typing == Typing.LOOSE):
        return cast(contents, x.dtype)
    # To the language a cast would fix the output's type, although the function asked for none.
    hides_a_cast = x.storage.term.form.startswith("cast(") and x.dtype != "bool"
    return term(MULTIPLY, contents, 1) if hides_a_cast else contents


def _text(result: object, signature: Signature, request: Request) -> str:
    inputs = [name for name, _ in signature.inputs if name != "offsets"]
    stem, prefix = "D", "t"
    for name in inputs:
        while name.startswith(stem):
            stem += "x"
        while name.startswith(prefix):
            prefix += "_"
    arrays = result if isinstance(result, tuple) else (result,)
    outputs = []
    for index, x in enumerate(arrays):
        _outline(x)
        outputs.append(_output(x, request, index < len(request.buffers) and request.buffers[index]))
    lines, values = statements(outputs, prefix)
    names = [f"{stem}{index}" for index in range(len(values))] if isinstance(result, tuple) else [stem]
    lines += [f"{name} = {value}" for name, value in zip(names, values, strict=True)]
    # As parameters, the inputs may go unused.
    return "\n  ".join([f"def epilogue({', '.join(['accum', *inputs])}):", *lines, f"return {', '.join(names)}"])


def text_of(tape: str, signature: Signature, request: Request, ask: Ask) -> str:
    first = _replay(tape, signature, request.differentiated, ask)
    text = _text(first.result, signature, request)
    if first.used_placeholders:
        second = _replay(tape, signature, request.differentiated, ask, variant=1)
        if text != _text(second.result, signature, request):
            raise Error("a number that is an input was given to PyTorch where it must be a constant, such as a size")
    return text


@functools.lru_cache(1024)
def known_outlines(tape: str, signature: Signature) -> Outline | list[Outline]:
    return outlines_of(tape, signature, ask_library)


@functools.lru_cache(1024)
def known_text(tape: str, signature: Signature, request: Request) -> str:
    return text_of(tape, signature, request, ask_library)
