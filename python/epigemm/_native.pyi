from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ._arrays.frameworks import Framework
from ._arrays.scaled import Scaled
from ._call.binding import Binding
from ._call.options import Options
from ._problem import Layout

version: str

class Error(ValueError): ...
class NeedsGradient(Error): ...

def set_up(
    framework_of: Callable[[type], tuple[Framework, int, bool, object]],
    numpy_types: dict[np.dtype[Any], int],
    scaled: type[Scaled],
    /,
) -> None: ...
def type_code(name: str, /) -> int: ...
def add_nvrtc_directory(path: bytes, /) -> None: ...

# The target is empty where there is no GPU, or one that is too old.
def gpu_target(gpu: int, /) -> str: ...
def gpu_allocate(gpu: int, size: int, /) -> int: ...
def gpu_free(gpu: int, address: int, /) -> None: ...
def gpu_copy(gpu: int, to: int, source: int, size: int, /) -> None: ...
def gpu_synchronize(gpu: int, /) -> None: ...

# The array's framework, type, shape, and GPU (None on the CPU).
def inspect(array: Any, /) -> tuple[Framework, str, tuple[int, ...], int | None]: ...
def create_plan(
    text: str,
    options: Options,
    a: Any,
    b: Any,
    inputs: dict[str, Any],
    out: Any,
    progress: Callable[[str, int, int], None] = ...,
    /,
) -> object: ...

# Each output's name, type and shape, and the workspace's bytes; None if the plan does not serve these arguments.
def layout(
    plan: object, a: Any, b: Any, inputs: dict[str, Any], out: Any, /
) -> tuple[list[tuple[str, str, tuple[int, ...]]], int] | None: ...
def describe(plan: object, what: int, /) -> str: ...
def launches(plan: object, /) -> int: ...
def emit(plan: object, format: int, name: str, directory: bytes, /) -> None: ...

# An operand's kind is its packed type, whether it has a scale and a zero point, and its block.
_Kind = tuple[str | None, bool, bool, int, int]
_Names = tuple[str, ...]

def declare_problem(
    epilogue: str, tensors: _Names, scalars: _Names, options: Options, a: _Kind, b: tuple[_Kind, ...], grouped: bool, /
) -> object: ...
def parse_problem(text: str, /) -> object: ...
def problem_declaration(
    problem: object, /
) -> tuple[str, _Names, _Names, tuple[object, ...], _Kind, tuple[_Kind, ...], bool]: ...

# Its text, and the names of its inputs and outputs.
def problem_names(problem: object, /) -> tuple[str, _Names, _Names]: ...

# These give the members of the answers in _problem.py.
def problem_shapes(
    problem: object, layouts: tuple[Layout, ...], /
) -> tuple[tuple[tuple[object, ...], ...], _Names, tuple[tuple[str, str], ...]]: ...
def problem_estimate(
    problem: object, layouts: tuple[Layout, ...], target: str | None, /
) -> tuple[str, float, int, int, tuple[dict[str, object], ...]]: ...
def targets() -> tuple[tuple[object, ...], ...]: ...
def target_for_capability(capability: int, /) -> str | None: ...
def layout_of(array: object, name: str, /) -> tuple[object, ...]: ...
def problem_derivative(
    problem: object, layouts: tuple[Layout, ...], wanted: _Names, ignored: int, /
) -> tuple[object, ...]: ...

# The members of eg_derivative, without its counts.
def differentiate(
    text: str, options: Options, a: Any, b: Any, inputs: dict[str, Any], wanted: tuple[str, ...], ignored: int, /
) -> tuple[Any, ...]: ...

# Looks the settings and the arguments' layout up in `bindings`; what is missing is made by `bind` and stored there.
def run(
    a: Any,
    b: Any,
    inputs: dict[str, Any],
    out: Any,
    stream: int | None,
    settings: Hashable,
    bindings: dict[Hashable, Binding],
    bind: Callable[[Any, Any, Any, dict[str, Any], Any], Binding],
    /,
) -> Any: ...
