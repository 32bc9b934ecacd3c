from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

import numpy as np

from ._arrays.frameworks import Framework
from ._arrays.gathered import Gathered
from ._arrays.scaled import Scaled
from ._call.binding import Allocators, Settings
from ._call.options import Options
from ._expression.tracer.shortcut import Reads
from ._problem import Layout

version: str

class Error(ValueError): ...
class NeedsOperator(Error): ...

def set_up(
    framework_of: Callable[[type], tuple[Framework, int, bool, bool, object]],
    numpy_types: dict[np.dtype[Any], int],
    scaled: type[Scaled],
    gathered: type[Gathered],
    /,
) -> None: ...

# The two sets of dispatch keys are as bits, and the two dicts are modules' globals.
def set_up_watchers(
    ignored: int,
    autocast: int,
    has_function_mode: Callable[[], bool],
    get_default_dtype: Callable[[], object],
    profiler: dict[str, object],
    forward_ad: dict[str, object],
    /,
) -> None: ...

# `define` takes each schema, and returns whether the native kernels serve that operator.
def register_operators(define: Callable[[str], bool], /) -> None: ...

# By a mode, a tracer, a transform, the profiler or forward-mode AD.
def is_watched() -> bool: ...

# If `a` is a tensor: whether that holds, autocast is on, or it is more than plain memory.
def needs_operator(a: object, /) -> bool: ...
def type_code(name: str, /) -> int: ...
def add_nvrtc_directory(path: bytes, /) -> None: ...

# The target is empty where there is no GPU, or one that is too old.
def gpu_target(gpu: int, /) -> str: ...
def gpu_count() -> int: ...
def gpu_allocate(gpu: int, size: int, /) -> int: ...
def gpu_free(gpu: int, address: int, /) -> None: ...
def gpu_copy(gpu: int, to: int, source: int, size: int, /) -> None: ...
def gpu_synchronize(gpu: int, /) -> None: ...

# The array's framework, type, shape, and GPU (None on the CPU).
def inspect(array: Any, /) -> tuple[Framework, str, tuple[int, ...], int | None]: ...

# The inputs and the outputs, as python/native/examples.h says.
_Examples = tuple[tuple[tuple[object, ...], ...], tuple[tuple[object, ...] | None, ...]]

# The problem's text, and the arguments' layout.
def infer_problem(
    text: str, options: Options, a: object, b: object, inputs: dict[str, object], out: object, /
) -> tuple[str, _Examples]: ...

# The plan, and its workspace's bytes. Tuning waits for the current stream of the array's framework, if there is one.
def create_plan(problem: object, examples: _Examples, array: object, /) -> tuple[object, int]: ...
def describe(plan: object, what: int, /) -> str: ...
def launches(plan: object, /) -> int: ...
def emit(plan: object, format: int, name: str, directory: bytes, /) -> None: ...

# An operand's kind is its packed type, whether it has a scale and a zero point, its block, and whether it has an index
# and along which axis.
_Kind = tuple[str | None, bool, bool, int, int, bool, int]
_Names = tuple[str, ...]

def declare_problem(
    epilogue: str,
    tensors: _Names,
    scalars: _Names,
    options: Options,
    a: _Kind,
    b: tuple[_Kind, ...],
    grouped: bool,
    summed: bool,
    /,
) -> object: ...
def parse_problem(text: str, /) -> object: ...
def problem_declaration(
    problem: object, /
) -> tuple[str, _Names, _Names, tuple[object, ...], _Kind, tuple[_Kind, ...], bool, bool]: ...

# Its text, and the names of its inputs and outputs.
def append_problem(first: object, second: object, /) -> object: ...
def problem_names(problem: object, /) -> tuple[str, _Names, _Names]: ...

# These give the members of the answers in _problem.py.
def problem_shapes(
    problem: object, arguments: list[Layout] | _Examples, /
) -> tuple[tuple[tuple[object, ...], ...], _Names, tuple[tuple[str, str], ...]]: ...
def problem_estimate(
    problem: object, arguments: list[Layout] | _Examples, target: str | None, /
) -> tuple[str, float, int, int, tuple[dict[str, object], ...]]: ...
def problem_compile(problem: object, arguments: list[Layout] | _Examples, /) -> None: ...
def cpu_threads() -> int: ...
def targets() -> tuple[tuple[object, ...], ...]: ...
def target_for_capability(capability: int, /) -> str | None: ...
def problem_derivative(
    problem: object, arguments: list[Layout] | _Examples, wanted: _Names, ignored: int, /
) -> tuple[object, ...]: ...
def set_up_lookup(
    problems: dict[Hashable, object],
    declare: Callable[[Settings, object, object, dict[str, object], object], object],
    allocators: dict[int, Allocators],
    make_allocators: Callable[[Framework, int | None, int, tuple[tuple[tuple[int, ...], str], ...]], Allocators],
    progress: Callable[[str, int, int], None],
    /,
) -> None: ...

# What the function captures; None if anything else has changed.
def read_again(known: Reads, function: FunctionType, inputs: dict[str, object], /) -> dict[str, object] | None: ...

# The members of eg_plan_cache_info.
def plan_cache_info() -> dict[str, int]: ...
def set_plan_cache_limit(size: int, /) -> None: ...

# Runs the plan `first` if it serves the call, or else one from the plan cache.
def run(
    a: Any, b: Any, inputs: dict[str, Any], out: Any, stream: int | None, settings: object, first: object, /
) -> Any: ...
