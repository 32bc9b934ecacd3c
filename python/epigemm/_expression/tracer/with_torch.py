"""PyTorch's functions and methods on a replay's arrays.

PyTorch runs each call on tensors without contents, and so reads its arguments and breaks it into ATen's operators.
Those are translated as they are dispatched. PyTorch gives each result's type too, by running on one element.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import cast

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from ..._arrays.types import type_name
from ..._native import Error
from .. import reductions
from ..aten import as_elementwise, named_arguments, torch_type, undisturbed
from ..conversions import FP8, Untranslatable
from ..elementwise import PREDICATES
from .arrays import Array
from .machine import Machine, Operand, operand, typed

_CONVERSIONS = {"to", "type", "type_as", "float", "double", "half", "bfloat16", "int", "long", "short", "char", "byte"}
_VIEWS_OR_COPIES = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}
_REDUCTIONS = {"sum", "mean", "amax", "amin", "argmax", "argmin", "any", "all", "logsumexp"}
_VIEWS_IN_PLACE = {"squeeze", "unsqueeze", "transpose", "t"}
_WHOLE_AXIS = 2**62  # a slice without an end is given one beyond this
_NUMBERS = {"bool": True, "i64": 1}


def _nested(function: Callable[[object], object], x: object) -> object:
    if isinstance(x, dict):
        return {key: _nested(function, item) for key, item in x.items()}
    if isinstance(x, (tuple, list)):
        return (list if isinstance(x, list) else tuple)(_nested(function, item) for item in x)
    return function(x)


def _one_element(x: object) -> object:
    if not isinstance(x, Array):
        return x
    if x.is_number:
        return _NUMBERS.get(x.dtype, 1.0)
    # PyTorch has no arithmetic on FP8, and bf16 holds its values.
    return torch.ones((1,) * x.rank, dtype=torch_type("bf16" if x.dtype in FP8 else x.dtype), device="cpu")


def _type_from(function: Callable[..., object], *args: object, **kwargs: object) -> str:
    result = function(*map(functools.partial(_nested, _one_element), args), **kwargs)
    first = result[0] if isinstance(result, tuple) else result
    return type_name(first.dtype if isinstance(first, torch.Tensor) else first)


def _elementwise(machine: Machine, row: str, operands: Sequence[Operand | None], dtype: str) -> Array:
    meeting = _type_from(torch.result_type, operands[0], operands[-1]) if row in PREDICATES else dtype
    return machine.elementwise(row, operands, dtype, meeting)


def operator(machine: Machine, row: str, function: Callable[..., object], operands: Sequence[Operand]) -> Array:
    """One of Python's operators."""
    try:
        with undisturbed():
            return _elementwise(machine, row, operands, _type_from(function, *operands))
    except (RuntimeError, TypeError, OverflowError) as error:
        raise Error(f"PyTorch refuses this use of {function.__name__}: {error}") from None


def _type_or(dtype: torch.dtype | None, default: str) -> str:
    return default if dtype is None else type_name(dtype)


def _dims(dim: int | Sequence[int] | None) -> Sequence[int] | None:
    """No dimensions mean all of them."""
    return [dim] if isinstance(dim, int) else dim or None


class _Operators:
    """ATen's operators that are neither in the elementwise table nor plain reductions, with their own parameters."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    # ---- Views ----

    def detach(self, x: Array) -> Array:
        return x.detached() if self._machine.dialect.kinks else replace(x)

    def view(self, x: Array, size: Sequence[int] | torch.dtype) -> Array:
        if isinstance(size, torch.dtype):
            raise Untranslatable("the epilogue language cannot view bits as another type")
        return x.reshaped(size)

    def permute(self, x: Array, dims: Sequence[int]) -> Array:
        return x.permuted(dims)

    def transpose(self, x: Array, first: int, second: int) -> Array:
        return x.swapped(first, second)

    def t(self, x: Array) -> Array:
        return x.swapped(0, -1)

    def unsqueeze(self, x: Array, dim: int) -> Array:
        return x.unsqueezed(x.axis(dim, 1))

    def squeeze(self, x: Array, dim: int | Sequence[int] | None = None) -> Array:
        return x.squeezed(self._machine.axes(x, [dim] if isinstance(dim, int) else dim))

    def expand(self, x: Array, size: Sequence[int], _implicit: bool) -> Array:
        return x.expanded(size)

    def slice(self, x: Array, dim: int, start: int | None, end: int | None, step: int) -> Array:
        stop = None if end is None or end > _WHOLE_AXIS else int(end)
        return x.sliced(x.axis(dim), start and int(start), stop, int(step))

    def select(self, x: Array, dim: int, index: int) -> Array:
        return x.selected(x.axis(dim), int(index))

    def split(self, x: Array, length: int, dim: int) -> tuple[Array, ...]:
        size, length = int(x.shape[dim]), int(length)
        return x.pieces(x.axis(dim), [*range(length, size, length or 1), size])

    def split_with_sizes(self, x: Array, lengths: Sequence[int], dim: int) -> tuple[Array, ...]:
        if sum(lengths) != x.shape[dim]:
            raise Error(f"split's sizes add up to {sum(lengths)}, but the dimension has {x.shape[dim]} elements")
        return x.pieces(x.axis(dim), list(itertools.accumulate(map(int, lengths))))

    def unbind(self, x: Array, dim: int) -> tuple[Array, ...]:
        return tuple(self.select(x, dim, index) for index in range(x.shape[dim]))

    # ---- Copies ----

    def _check_place(self, device: torch.device | None) -> None:
        if device is not None and device.type not in ("meta", "cuda" if self._machine.signature.gpu else "cpu"):
            raise Untranslatable(f"an epilogue cannot move a value to {device}")

    def _to_copy(
        self, x: Array, dtype: torch.dtype | None, _: object, device: torch.device | None, *__: object
    ) -> Array:
        self._check_place(device)
        return self._machine.convert(x, _type_or(dtype, x.dtype))

    def flip(self, x: Array, dims: Sequence[int]) -> Array:
        return self._machine.flip(x, dims).copy()

    def cat(self, parts: Sequence[Array], dim: int) -> Array:
        return self._machine.join(parts, parts[0].axis(dim), _type_from(torch.cat, parts))

    def stack(self, parts: Sequence[Array], dim: int) -> Array:
        return self.cat([self.unsqueeze(part, dim) for part in parts], dim)

    def scalar_tensor(self, value: Operand, dtype: torch.dtype | None, *_: object) -> Array:
        return self._machine.convert(value, _type_or(dtype, type_name(torch.get_default_dtype())))

    def full_like(self, x: Array, value: Operand, dtype: torch.dtype | None, *_: object) -> Array:
        return self._machine.full(value, _type_or(dtype, x.dtype), x)

    def zeros_like(self, x: Array, dtype: torch.dtype | None, *_: object) -> Array:
        return self.full_like(x, 0, dtype)

    def ones_like(self, x: Array, dtype: torch.dtype | None, *_: object) -> Array:
        return self.full_like(x, 1, dtype)

    def new_full(self, x: Array, size: Sequence[int], value: Operand, dtype: torch.dtype | None, *_: object) -> Array:
        return self._machine.convert(value, _type_or(dtype, x.dtype)).expanded(size).copy()

    def new_zeros(self, x: Array, size: Sequence[int], dtype: torch.dtype | None, *_: object) -> Array:
        return self.new_full(x, size, 0, dtype)

    def new_ones(self, x: Array, size: Sequence[int], dtype: torch.dtype | None, *_: object) -> Array:
        return self.new_full(x, size, 1, dtype)

    # These are dispatched only in place, which assigns their result.
    def copy(self, _: Array, source: Operand, *__: object) -> Operand:
        return source

    fill = copy

    def zero(self, _: Array) -> Operand:
        return 0

    # ---- Made of reductions ----

    def _extreme(self, name: str, x: Array, dim: int | None, keep: bool) -> object:
        if dim is None:
            return self._machine.reduce(f"shared_{name}", x, None, False, x.dtype)
        reduce = self._machine.reduce
        return reduce(name, x, [dim], keep, x.dtype), reduce(f"arg{name}", x, [dim], keep, "i64")

    def max(self, x: Array, dim: int | None = None, keep: bool = False) -> object:
        return self._extreme("max", x, dim, keep)

    def min(self, x: Array, dim: int | None = None, keep: bool = False) -> object:
        return self._extreme("min", x, dim, keep)

    def var(
        self, x: Array, dim: Sequence[int] | None, correction: float | None, keep: bool, root: bool = False
    ) -> Array:
        correction = 1 if correction is None else _plain(correction)
        return self._machine.variance(x, _dims(dim), keep, correction, _type_from(torch.mean, x), root)

    def std(self, x: Array, dim: Sequence[int] | None, correction: float | None, keep: bool) -> Array:
        return self.var(x, dim, correction, keep, root=True)

    def linalg_vector_norm(
        self, x: Array, order: float, dim: Sequence[int] | None, keep: bool, dtype: torch.dtype | None
    ) -> Array:
        result = _type_from(torch.linalg.vector_norm, x, dtype=dtype)
        return self._machine.norm(x, _plain(order), _dims(dim), keep, result)

    def _softmax(self, x: Array, dim: int, _: bool) -> Array:
        contents = reductions.softmax(x.read(), self._machine.axes(x, [dim]))
        return self._machine.new(contents, _type_from(torch.softmax, x, 0), x.shape, [x])

    def _log_softmax(self, x: Array, dim: int, _: bool) -> Array:
        contents = reductions.log_softmax(x.read(), self._machine.axes(x, [dim]), self._machine.dialect)
        return self._machine.new(contents, _type_from(torch.softmax, x, 0), x.shape, [x])

    def native_layer_norm(
        self, x: Array, sizes: Sequence[int], weight: Array | None, bias: Array | None, epsilon: Operand
    ) -> tuple[Array, None, None]:
        if x.shape[x.rank - len(sizes) :] != tuple(sizes):
            raise Error(f"layer_norm over {list(sizes)} does not fit a value of {list(x.shape)}")
        axes = range(x.rank - len(sizes), x.rank)
        contents = reductions.layer_norm(x.read(), axes, typed(epsilon).term, self._machine.dialect)
        result = self._machine.new(contents, _type_from(torch.mean, x), x.shape, [x])
        for name, other in (("mul", weight), ("add", bias)):
            result = result if other is None else self._machine.elementwise(name, [result, other], result.dtype)
        return result, None, None

    def glu(self, x: Array, dim: int) -> Array:
        if x.shape[dim] % 2:
            raise Error(f"glu cannot halve a dimension of {x.shape[dim]}")
        value, gate = self.split(x, x.shape[dim] // 2, dim)
        return self._machine.elementwise("mul", [value, self._machine.elementwise("sigmoid", [gate], x.dtype)], x.dtype)


OPERATORS = {name for name in vars(_Operators) if not name.startswith("__") and hasattr(torch.ops.aten, name)}


def _plain(x: object) -> float:
    if not isinstance(x, (int, float)):
        raise Untranslatable("this setting must be a plain number, not an input")
    return x


def _translate(machine: Machine, name: str, overload: OpOverload, arguments: dict[str, object]) -> object:
    """NotImplemented if there is no translation."""
    values = list(arguments.values())

    def result_type() -> str:
        settings = {x.name: _one_element(arguments[x.name]) for x in overload._schema.arguments if x.kwarg_only}
        return _type_from(getattr(torch.ops.aten, name), *values[: len(values) - len(settings)], **settings)

    if row := as_elementwise(name, arguments, lambda x: isinstance(x, Array) and not x.is_number):
        operands = [None if x is None else operand(x) for x in row.operands]
        dtype = cast(Array, values[0]).dtype if name in ("clone", "_prelu_kernel") else result_type()
        result = _elementwise(machine, row.name, operands, dtype)
        return (result, None) if name == "log_sigmoid_forward" else result
    if name in _REDUCTIONS:
        dim = cast(int | Sequence[int] | None, arguments.get("dim"))
        dims = [] if dim == [] and name in ("any", "all") else _dims(dim)
        return machine.reduce(name, cast(Array, values[0]), dims, bool(arguments.get("keepdim")), result_type())
    return getattr(_Operators(machine), name)(*values) if name in OPERATORS else NotImplemented


class _Dispatcher(TorchDispatchMode):
    def __init__(self, machine: Machine, placeholders: Mapping[Array, float]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._machine = machine
        self._records_gradients = machine.records_gradients
        self._placeholders = placeholders
        self._arrays: dict[int, tuple[torch.Tensor, Array]] = {}
        self.dispatched = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes a second

    def outward(self, x: object) -> object:
        """What PyTorch gets for an array."""
        if not isinstance(x, Array):
            return x
        if x in self._placeholders:
            return self._placeholders[x]
        known = next((tensor for tensor, array in self._arrays.values() if array is x), None)
        tensor = torch.empty(x.shape, dtype=torch_type(x.dtype), device="meta") if known is None else known
        self._arrays[id(tensor)] = tensor, x
        return tensor

    def inward(self, x: object) -> object:
        if not isinstance(x, torch.Tensor):
            found = (array for array, number in self._placeholders.items() if type(x) is type(number) and x == number)
            return next(found, x)
        if id(x) not in self._arrays:
            raise Untranslatable("it makes a tensor that the epilogue language has no counterpart of")
        return self._arrays[id(x)][1]

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Sequence[object] = (), kwargs: Mapping[str, object] | None = None
    ) -> object:
        self.dispatched = True
        self._machine.records_gradients = self._records_gradients and torch.is_grad_enabled()
        arguments = cast(dict[str, object], _nested(self.inward, named_arguments(func, args, kwargs or {})))
        if any(parameter.is_out for parameter in func._schema.arguments):
            raise Untranslatable("out= has no counterpart in an epilogue")
        name = func.overloadpacket.__name__.removeprefix("_unsafe_")
        in_place = func._schema.is_mutable
        name = name.replace("__i", "__") if name.startswith("__") else name.removesuffix("_")
        result = _translate(self._machine, name, func, arguments) if func.namespace == "aten" else NotImplemented
        if result is NotImplemented:
            raise Untranslatable(f"the epilogue language has no counterpart of {func.overloadpacket}")
        if not in_place:
            return _nested(self.outward, result)
        target = cast(Array, arguments["self"])
        if name in _VIEWS_IN_PLACE and target.storage.owner is None:
            vars(target).update(vars(result))
        else:
            self._machine.assign(target, operand(result))
        return args[0]


def _function_at(path: str) -> Callable[..., object]:
    module, _, name = path.rpartition(".")
    function = getattr(torch.Tensor if module == "Tensor" else sys.modules.get(module), name, None)
    if not callable(function):
        raise Untranslatable("the epilogue language has no counterpart")
    return cast(Callable[..., object], function)


def call(
    machine: Machine,
    path: str,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    placeholders: Mapping[Array, float],
) -> object:
    """`placeholders` are the numbers that PyTorch gets for the inputs that are Python numbers."""
    name = path.rpartition(".")[2]
    if name in _VIEWS_OR_COPIES and args and isinstance(args[0], Array) and not args[0].is_contiguous:
        args = (args[0].view_or_copy(), *args[1:])
    dispatcher = _Dispatcher(machine, placeholders)
    try:
        with undisturbed():
            given, named = cast(tuple[list[object], dict[str, object]], _nested(dispatcher.outward, (args, kwargs)))
            with dispatcher:
                result = _function_at(path)(*given, **named)
        if name in ("detach_", "requires_grad_") or (result is None and not dispatcher.dispatched):
            raise Untranslatable("the epilogue language has no counterpart")
        result = _nested(dispatcher.inward, result)
    except (RuntimeError, TypeError, ValueError, IndexError, OverflowError) as error:
        raise Error(f"PyTorch's {name} cannot be traced: {error}") from None
    return machine.declared(result) if name in _CONVERSIONS and isinstance(result, Array) else result
