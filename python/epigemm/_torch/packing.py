"""From the arguments of `gemm` to those of the operators. torch.compile traces this file."""

import functools
import numbers
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch._dynamo.comptime import ComptimeContext, comptime
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_static_value

from .._arrays.gathered import Gathered
from .._arrays.nibbles import Int4
from .._arrays.scaled import Scaled, parts_of, stored, ungathered
from .._call.binding import Inputs
from .._call.options import parse_options
from .._native import Error
from .._problem import Declaration, Operand
from . import autocast
from .op import Tensors
from .scalars import Words, words_of_constant, words_of_size

Items = tuple[tuple[str, object], ...]
"""Of `options`."""
_Kind = tuple[str | None, tuple[int | None, int | None] | None, bool, int | None]
"""The fields of Operand."""
_Function = TypeVar("_Function", bound=Callable[..., object])

_PLAIN: _Kind = (None, None, False, None)
SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Arguments(NamedTuple):
    tensors: Tensors
    scalars: Words
    problem: str


def _problem(
    epilogue: str | None,
    tensors: tuple[str, ...],
    scalars: tuple[str, ...],
    kinds: tuple[_Kind, ...],
    grouped: bool,
    summed: bool,
    out_dtype: object,
    items: Items,
    dynamic: bool,
) -> str:
    options = parse_options(items, out_dtype)
    if epilogue is None:
        epilogue = f"def epilogue({', '.join(['accum', *tensors, *scalars])}): return accum"
    operands = tuple(map(Operand._make, kinds))
    a_count = len(operands) // 2 if summed else 1
    a = max(operands[:a_count], key=lambda part: part != Operand())  # the library refuses all but plain parts
    options = options._replace(dynamic=True) if dynamic else options
    return Declaration(epilogue, tensors, scalars, options, a, operands[a_count:], grouped, summed).text()


def _constant_while_compiling(function: _Function) -> _Function:
    return cast(_Function, torch.compiler.assume_constant_result(function))  # type: ignore[no-untyped-call]


_known_problem = functools.lru_cache(maxsize=1024)(_problem)
_constant_problem = _constant_while_compiling(_problem)
_constant_words = _constant_while_compiling(words_of_constant)


@functools.lru_cache(maxsize=1024)
def problem_of_tensors(text: str | None, out_dtype: object, items: Items, *inputs: str) -> str:
    """What `pack` gives where a, b and the inputs are all tensors. The offsets come last."""
    names = tuple(name for name in inputs if name != "offsets")
    return _problem(text, names, (), (_PLAIN, _PLAIN), "offsets" in inputs, False, out_dtype, items, False)


def _constant(x: object) -> object:
    return guard_scalar(x) if isinstance(x, (int, float)) else x


def _is_symbol(x: object, compiling: bool) -> bool:
    """To torch.compile a symbol looks like a number."""
    if compiling:
        return isinstance(x, (int, float)) and not has_static_value(x)
    return isinstance(x, SYMBOLS)


def _pin_unless_made_of_sizes(context: ComptimeContext) -> None:
    """torch.compile specialises on a float argument in the end, and a constant needs no tensor."""
    x = context.get_local("x")
    if not all(symbol.is_integer for symbol in x.as_fake().node.expr.free_symbols):  # type: ignore[union-attr]
        x.force_static()


def tensor(x: object, name: str) -> Tensor:
    if not isinstance(x, Tensor):
        raise Error(f"{name} is a {type(x).__name__}, but autograd and torch.compile take only tensors and numbers")
    return x


def _as_given(operand: object, parts: list[object]) -> object:
    return parts if isinstance(operand, (list, tuple)) else parts[0]


def _with_values(operand: object, values: Tensor) -> object:
    if isinstance(operand, Gathered) and isinstance(operand.source, Tensor):
        return Gathered(values, *operand._parts[1:])
    return values if isinstance(operand, Tensor) else operand


def with_autocast(a: object, b: object) -> tuple[object, object]:
    """An epilogue function sees the product's type, so its operands are cast before it is traced."""
    given, a_count = [*parts_of(a), *parts_of(b)], len(parts_of(a))
    held = [stored(x) for x in given]
    values = [tensor(x.packed if isinstance(x, Int4) else x, "ab"[index >= a_count]) for index, x in enumerate(held)]
    changed = autocast.operands(values, [isinstance(ungathered(x), Scaled) for x in given])
    parts = [_with_values(old, new) for old, new in zip(given, changed, strict=True)]
    return _as_given(a, parts[:a_count]), _as_given(b, parts[a_count:])


def _add_operand(operand: object, name: str, values: Tensors, metadata: Tensors, a: object) -> _Kind:
    if isinstance(operand, Tensor):
        values.append(operand)
        return _PLAIN
    if isinstance(operand, Gathered):
        source, index, axis = operand._parts
        kind = _add_operand(source, name, values, metadata, a)
        metadata.append(tensor(index, f"{name}.index"))
        return kind[0], kind[1], kind[2], cast(int, _constant(axis))
    packed, block, has_zero, _ = _PLAIN
    if isinstance(operand, Scaled):
        operand, scale, zero, (rows, columns) = operand._parts
        block, has_zero = cast(tuple[int, int], (_constant(rows), _constant(columns))), zero is not None
        metadata.append(tensor(scale, f"{name}.scale"))
        if has_zero:
            metadata.append(tensor(zero, f"{name}.zero"))
    if isinstance(operand, Int4) and name[0] != "a":
        operand, packed, k, transposed = operand._parts
        if not transposed or (k,) != (a if isinstance(a, Gathered) else values[0]).shape[-1:]:
            raise Error("4-bit weights must be [..., K, N], the .T of what int4 gives, with the K of a")
    values.append(tensor(operand, name))
    return packed, block, has_zero, None


def _number(x: object, name: str) -> float:
    if isinstance(x, (int, float)):
        return x
    if isinstance(x, np.generic):
        return cast(float, x.item())
    if isinstance(x, numbers.Real):
        return int(x) if isinstance(x, numbers.Integral) else float(x)
    return cast(float, tensor(x, name))


def _has_symbols(operands: Iterable[Tensor], compiling: bool) -> bool:
    return any([_is_symbol(size, compiling) for x in operands for size in x.shape])  # noqa: C419


def pack(
    a: object, b: object, text: str | None, inputs: Inputs, out_dtype: object, items: Items, is_watched: bool = True
) -> Arguments:
    """Without a text the problem only declares the inputs. A call that nothing watches has no symbols."""
    compiling = is_watched and torch.compiler.is_dynamo_compiling()
    tensors: Tensors = []
    metadata: Tensors = []
    if not parts_of(b):
        raise Error("b has 0 parts; it needs one")
    summed = isinstance(a, (list, tuple))
    if summed and (not isinstance(b, (list, tuple)) or len(b) != len(parts_of(a))):
        raise Error(f"a is a list of {len(parts_of(a))}, so b must be a list of as many: their products are summed")
    kinds = []
    for name, operand in ("a", a), ("b", b):
        for index, part in enumerate(parts_of(operand)):
            kinds.append(_add_operand(part, f"{name}[{index}]" if index else name, tensors, metadata, a))
    dynamic = is_watched and _has_symbols(tensors + metadata, compiling)

    tensor_names, scalar_names = [], []
    words: Words = []
    for name, x in inputs.items():
        if name == "offsets":
            continue
        if compiling and isinstance(x, float) and not has_static_value(x):
            comptime(_pin_unless_made_of_sizes)
        is_symbol = is_watched and _is_symbol(x, compiling)
        if is_symbol and isinstance(x, (float, torch.SymFloat)):
            x = tensors[0].new_full((), cast(float, x), dtype=torch.float64)
        if isinstance(x, Tensor):
            tensors.append(x)
            tensor_names.append(name)
            continue
        scalar_names.append(name)
        if is_symbol and not isinstance(x, (bool, torch.SymBool)):
            words += words_of_size(x)
        else:
            number = guard_scalar(x) if is_symbol else _number(x, name)
            words += _constant_words(guard_scalar(number), name) if compiling else words_of_constant(number, name)
    grouped = "offsets" in inputs
    if grouped:
        tensors.append(tensor(inputs["offsets"], "offsets"))

    if compiling:
        items = tuple([(name, _constant(x)) for name, x in items])
    declared = text, tuple(tensor_names), tuple(scalar_names), tuple(kinds), grouped, summed, out_dtype, items, dynamic
    problem = _constant_problem(*declared) if compiling else _known_problem(*declared)
    return Arguments(tensors + metadata, [len(scalar_names), *words], problem)
