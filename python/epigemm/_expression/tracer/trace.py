"""From a Python function to a tape, and from that to text.

Unless it has a shortcut, the function runs again on every call, so that no closure, global or attribute can go stale.
"""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import FunctionType
from typing import cast

import numpy as np

from ..._arrays.frameworks import Jax
from ..._arrays.gathered import Gathered
from ..._arrays.scaled import parts_of, stored
from ..._call.binding import Inputs, make_room
from ..._call.dynamo import tracing_compiler
from ..._native import Error, read_again
from ..._native import inspect as inspect_array
from .disguises import disguised_like
from .outlines import default_float, signature_of
from .replay import Request, known_text
from .shortcut import Reads, find
from .value import ACTIVE, Trace, Value, spelt_input
from .watch import Watch


class Tape(str):
    """Stands in the place of text until the arguments' layout is known."""

    __slots__ = ()


@dataclass(slots=True)
class _Shortcut:
    reads: Reads
    tapes: dict[Hashable, Tape]
    """By the arguments' layout and PyTorch's default type, or under None if the function never asks."""


@dataclass(slots=True)
class _Past:
    """What earlier runs of a function left."""

    code: object  # so that its id stays its own
    numbers: list[object] = field(default_factory=list)
    shortcut: _Shortcut | None = None
    has_run: bool = False
    searches_left: int = 4  # a search costs many traces


class History:
    """By the id of each function's code, because hashing code is slow."""

    def __init__(self) -> None:
        self.pasts: dict[int, _Past] = {}


def _call(function: Callable[..., object], accum: Value, inputs: dict[str, object]) -> object:
    code = getattr(function, "__code__", None)
    by_name = code is not None and "accum" in code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    args, kwargs = ((), {"accum": accum, **inputs}) if by_name else ((accum,), inputs)
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as mismatch:
            given = ", ".join(["accum", *inputs])
            raise Error(f"the epilogue function cannot be called with {given}: {mismatch}") from None
        except ValueError:
            pass  # a built-in function without a signature
        raise error


def _is_flag(x: object) -> bool:
    """These are no inputs, and reach the function as they are, since no stand-in could pass a test with `is`."""
    return x is None or isinstance(x, (bool, np.bool_))


def run_traced(function: Callable[..., object], current: Trace, given: Inputs) -> str:
    """The tape of the function of accum and `given`. What it captures is added to the trace's inputs."""
    values: dict[str, object] = {}
    for name, x in given.items():
        if not name.isidentifier() or name == "accum":
            raise Error(f"{name!r} cannot be the name of an input")
        while name.startswith(current.prefix):
            current.prefix += "_"
        if _is_flag(x):
            values[name] = x
            current.inputs.pop(name, None)
            continue
        values[name] = (Value if current.make_value is Value else disguised_like(x))(current, spelt_input(name, x))
    outer, ACTIVE.trace = ACTIVE.trace, current
    try:
        result = _call(function, current.make_value(current, "accum"), values)
    finally:
        ACTIVE.trace = outer
    if isinstance(result, Value):
        return current.tape(current.operand(result))
    if not isinstance(result, (tuple, list)) or not result or not all(isinstance(x, Value) for x in result):
        raise Error(f"an epilogue function must return a traced value or a tuple of them, not {result!r}")
    return current.tape(current.setting(tuple(result)))


def _layout(a: object, b: object, offsets: object, inputs: Inputs) -> Hashable:
    operands = *parts_of(a), *parts_of(b)
    arrays = (*map(stored, operands), *inputs.values(), *(() if offsets is None else (offsets,)))
    gathered = [(type(x.source), x.shape) for x in operands if isinstance(x, Gathered)]
    return default_float(), *map(type, operands), *gathered, *map(inspect_array, arrays)


def _find_shortcut(past: _Past, function: FunctionType, tape: Tape, given: Inputs, traced: Trace) -> None:
    """If the tape is the same with symbols for what was captured, then no contents went into it."""
    captured = {name: x for name, x in traced.inputs.items() if name not in given}
    rehearsal = Trace(traced.a, traced.b, traced.offsets, dict(traced.inputs), [])
    rehearsal.on_capture = lambda x: x
    past.searches_left -= 1
    if any(map(_is_flag, given.values())):
        return
    try:
        reads, copy = find(function, given, captured, lambda name: Value(rehearsal, spelt_input(name, captured[name])))
        if run_traced(copy, rehearsal, given) != tape:
            return
    except (LookupError, AttributeError, NameError, ValueError, TypeError):
        return  # it needs a built-in name, a default argument or contents
    if rehearsal.was_asked and isinstance(inspect_array(stored(traced.a))[0], Jax):
        return  # the answers depend on jax_enable_x64, which is not worth a place in every layout
    shortcut = past.shortcut
    if shortcut and shortcut.reads == reads:
        past.searches_left += 1  # only the layout is new
    else:
        shortcut = past.shortcut = _Shortcut(reads, {})
    make_room(shortcut.tapes)
    shortcut.tapes[_layout(traced.a, traced.b, traced.offsets, traced.inputs) if rehearsal.was_asked else None] = tape


def trace(
    function: object, a: object, b: object, offsets: object, inputs: Inputs, history: History, kind: type[Trace] = Trace
) -> str:
    """The text or the tape of any epilogue. What a function captures is added to `inputs`.

    Only the plain kind of trace has shortcuts, since they read the arguments' memory layout.
    """
    if compiler := tracing_compiler():
        return cast(str, compiler.disable(trace)(function, a, b, offsets, inputs, history, kind))
    if type(function) is FunctionType and kind is Trace:
        past = history.pasts.get(id(function.__code__))
        shortcut = past.shortcut if past else None
        if shortcut and (captured := read_again(shortcut.reads, function, inputs)) is not None:
            known = shortcut.tapes.get(None) or shortcut.tapes.get(_layout(a, b, offsets, inputs | captured))
            if known:
                inputs |= captured
                return known
    elif not callable(function):
        if function is not None and not isinstance(function, str):
            raise Error(f"the epilogue must be text or a function, not a {type(function).__name__}")
        return "accum" if function is None else str.__str__(function)

    code: object = getattr(function, "__code__", None) or type(function)
    past = history.pasts.get(id(code))
    if past is None:
        make_room(history.pasts)
        past = history.pasts[id(code)] = _Past(code)
    given, traced = dict(inputs), kind(a, b, offsets, inputs, past.numbers)
    traced.make_value = disguised_like(stored(a))
    with Watch(is_first=not past.has_run) as traced.on_capture:
        tape = Tape(run_traced(function, traced, given))
    past.has_run = True
    if type(function) is FunctionType and kind is Trace and past.searches_left > 0:
        _find_shortcut(past, function, tape, given, traced)
    return tape


def text_for(
    epilogue: str, a: object, b: object, inputs: Inputs, out: object, out_dtype: object, differentiated: bool = False
) -> str:
    """Replays a tape. Text stays as it is."""
    if type(epilogue) is not Tape:
        return epilogue
    if compiler := tracing_compiler():
        return cast(str, compiler.disable(text_for)(epilogue, a, b, inputs, out, out_dtype, differentiated))
    return known_text(epilogue, signature_of(a, b, inputs), request_of(out, out_dtype, differentiated))


def request_of(out: object, out_dtype: object, differentiated: bool) -> Request:
    buffers = out if isinstance(out, (tuple, list)) else [out]
    return Request(differentiated, out_dtype is not None, tuple([buffer is not None for buffer in buffers]))
