"""What the extension asks Python for when a call is new to it. The plans themselves are in the library's cache."""

from collections.abc import Hashable

from .. import _native
from .._arrays.frameworks import Framework
from .._expression.tracer.trace import text_for
from .._problem import Problem
from .binding import Allocators, Inputs, Settings, make_room
from .options import parse_options
from .progress import draw_progress

_problems: dict[Hashable, object] = {}
_allocators: dict[int, Allocators] = {}


def infer(settings: Settings, a: object, b: object, inputs: Inputs, out: object) -> tuple[Problem, "_native._Examples"]:
    """The problem of a call, and the layout of its arguments."""
    epilogue, out_dtype, *items = (settings, None) if isinstance(settings, str) else settings
    options = parse_options(items, out_dtype)
    text = text_for(epilogue, a, b, inputs, out, out_dtype)
    problem, examples = _native.infer_problem(text, options, a, b, inputs, out)
    return Problem.parse(problem), examples


def _declare(settings: Settings, a: object, b: object, inputs: Inputs, out: object) -> object:
    make_room(_problems)
    return infer(settings, a, b, inputs, out)[0].handle


def _make_allocators(
    framework: Framework, gpu: int | None, workspace_bytes: int, outputs: tuple[tuple[tuple[int, ...], str], ...]
) -> Allocators:
    make_room(_allocators)
    arrays = ((workspace_bytes,), "u8"), *outputs
    return framework, *(framework.allocator(shape, dtype, gpu) for shape, dtype in arrays)


_native.set_up_lookup(_problems, _declare, _allocators, _make_allocators, draw_progress)
