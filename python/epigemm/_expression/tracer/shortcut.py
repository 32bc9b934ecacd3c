"""Skips tracing a function whose tape provably cannot have changed.

The function must be straight-line code that reads nothing from outside but dotted names. Each call looks those up
again. Each must give the same constant or library function as before, or a helper function of this same kind, or else
be an operand, which becomes an input.
"""

import dis
from collections.abc import Callable
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, SimpleNamespace
from typing import NamedTuple

import numpy as np

from ..._call.binding import Inputs
from . import operations
from .value import Value

# The beginnings of the names of instructions that see only locals, constants and the stack, in Python 3.10 to 3.14.
_LOCAL = (
    *("RESUME", "NOP", "EXTENDED_ARG", "COPY", "SWAP", "ROT_", "POP_TOP", "PUSH_NULL", "RETURN_VALUE"),
    *("LOAD_FAST", "STORE_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "UNPACK_SEQUENCE", "LIST_EXTEND"),
    *("BUILD_TUPLE", "BUILD_LIST", "BUILD_SLICE", "UNARY_", "BINARY_", "INPLACE_", "COMPARE_OP"),
    *("PRECALL", "KW_NAMES", "CALL", "LOAD_ATTR", "LOAD_METHOD"),
)

_DEEPEST_HELPER = 4

_Path = tuple[str, ...]


class _Read(NamedTuple):
    owner: int  # 0 for the function itself, and then its helpers in the order that they are read
    root: str
    cell: int | None  # None for a global
    attributes: tuple[str, ...]
    input: str | None  # the input that it is passed as
    expected: object  # an input's type, a helper's code, or else the value


class Reads(NamedTuple):
    """All that a tape depends on, but for the arguments' layout. The extension's `read_again` checks it."""

    names: tuple[str, ...]  # of the caller's inputs
    kinds: tuple[type, ...]  # their Python types
    reads: tuple[_Read, ...]


def _look_up(function: FunctionType, root: str, cell: int | None, attributes: tuple[str, ...]) -> object:
    x = function.__globals__[root] if cell is None else (function.__closure__ or ())[cell].cell_contents
    for name in attributes:
        x = getattr(x, name)
    return x


def _dotted_names(code: CodeType) -> list[_Path] | None:
    """None if the code can see anything else, or reads both an object and an attribute of it."""
    paths: list[_Path] = []
    continues = False
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            paths.append((instruction.argval,))
            continues = True
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and continues:
            paths[-1] += (instruction.argval,)
        elif instruction.opname.startswith(_LOCAL):
            continues = False
        else:
            return None
    distinct = dict.fromkeys(paths)
    return None if any(path[:n] in distinct for path in distinct for n in range(len(path))) else list(distinct)


def _is_constant(x: object) -> bool:
    is_dtype = isinstance(x, np.dtype) or (type(x).__module__, type(x).__name__) == ("torch", "dtype")
    return x is None or type(x) in (int, float, bool, str) or is_dtype


def _is_library_function(x: object) -> bool:
    if type(x) is FunctionType and x.__globals__ is vars(operations):
        return True
    module = "numpy" if isinstance(x, np.ufunc) else getattr(x, "__module__", None)
    is_function = isinstance(x, (FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum)))
    return is_function and module in ("numpy", "torch", "torch._C._nn", "torch.nn.functional")


def _recorded_only(function: Callable[..., object]) -> Callable[..., object]:
    """A call that does not reach the tape could give something else next time, as a random number would."""

    def call(*args: object, **kwargs: object) -> object:
        is_ours = getattr(function, "__globals__", None) is vars(operations)
        given = [x for item in (*args, *kwargs.values()) for x in (item if isinstance(item, (tuple, list)) else [item])]
        if not is_ours and not any(isinstance(x, Value) for x in given):
            raise ValueError("the call has no traced argument")
        return function(*args, **kwargs)

    return call


def _with_values(function: FunctionType, values: dict[_Path, object]) -> FunctionType:
    """A copy in which the dotted names have these values, and which has no default arguments."""
    scope = SimpleNamespace()
    for path, value in values.items():
        owner = scope
        for name in path[:-1]:
            owner = vars(owner).setdefault(name, SimpleNamespace())
        vars(owner)[path[-1]] = value
    cells = tuple(CellType(vars(scope)[name]) for name in function.__code__.co_freevars)
    return FunctionType(function.__code__, vars(scope), closure=cells)


def _rehearsed(
    function: FunctionType, captured: Inputs, symbol: Callable[[str], object], reads: list[_Read], depth: int
) -> FunctionType:
    """Adds what the function reads to `reads`."""
    code, owner = function.__code__, sum(type(read.expected) is CodeType for read in reads)
    paths = _dotted_names(code)
    if paths is None or depth > _DEEPEST_HELPER:
        raise ValueError("the function can see more than dotted names")
    values: dict[_Path, object] = {}
    for path in paths:
        cell = code.co_freevars.index(path[0]) if path[0] in code.co_freevars else None
        x = _look_up(function, path[0], cell, path[1:])
        read = _Read(owner, path[0], cell, path[1:], None, x)
        if name := next((name for name, given in captured.items() if given is x), None):
            reads.append(read._replace(input=name, expected=type(x)))
            values[path] = symbol(name)
        elif _is_constant(x) or _is_library_function(x):
            reads.append(read)
            values[path] = _recorded_only(x) if callable(x) else x
        elif type(x) is FunctionType:
            reads.append(read._replace(expected=x.__code__))
            values[path] = _rehearsed(x, captured, symbol, reads, depth + 1)
        else:
            raise ValueError("the function reads something that could change unseen")
    return _with_values(function, values)


def find(
    function: FunctionType, given: Inputs, captured: Inputs, symbol: Callable[[str], object]
) -> tuple[Reads, FunctionType]:
    """What the function reads, and a copy of it that has `symbol(name)` in place of each captured input.

    Raises:
        ValueError, LookupError: the function has no shortcut.
    """
    reads: list[_Read] = []
    copy = _rehearsed(function, captured, symbol, reads, 0)
    if {read.input for read in reads if read.input} != set(captured):
        raise ValueError("the function computes an input of its own")
    return Reads(tuple(given), tuple(map(type, given.values())), tuple(reads)), copy
