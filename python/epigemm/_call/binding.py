"""The slow path of a call: from settings and arguments to everything that a repeated call needs."""

from collections.abc import Hashable
from typing import Any, NamedTuple, TypeVar

from .. import _native
from .._arrays.frameworks import Allocator
from .._arrays.scaled import stored
from .._native import Error
from .options import Options
from .progress import draw_progress

Inputs = dict[str, Any]
_Key = TypeVar("_Key", bound=Hashable)

_MAX_BINDINGS = 1024
_MAX_PLANS = 32


class Binding(NamedTuple):
    """A plan, and how to allocate for it, given one exact layout of the arguments."""

    plan: object
    output_allocators: tuple[Allocator, ...]
    workspace_allocator: Allocator
    workspace_bytes: int


def make_room(cache: dict[_Key, Any], limit: int = _MAX_BINDINGS) -> None:
    """Drops the oldest entries of a full cache."""
    if len(cache) >= limit:
        for key in list(cache)[: limit // 4]:
            cache.pop(key, None)


def try_bind(plan: object, a: Any, b: Any, inputs: Inputs, out: Any) -> Binding | None:
    layout = _native.layout(plan, a, b, inputs, out)
    if layout is None:
        return None
    outputs, workspace = layout
    given = len(out) if isinstance(out, (tuple, list)) else 1
    if out is not None and given != len(outputs):
        names = ", ".join(name for name, _, _ in outputs)
        raise Error(f"out has {given} entries, but the epilogue returns {len(outputs)} ({names}); None allocates one")
    framework, _, _, gpu = _native.inspect(stored(a))
    allocators = tuple(framework.allocator(shape, dtype, gpu) for _, dtype, shape in outputs)
    return Binding(plan, allocators, framework.allocator((workspace,), "u8", gpu), workspace)


def plan_and_bind(text: str, options: Options, a: Any, b: Any, inputs: Inputs, out: Any) -> Binding:
    binding = try_bind(_native.create_plan(text, options, a, b, inputs, out, draw_progress), a, b, inputs, out)
    if binding is None:
        raise RuntimeError("epigemm made a plan that refuses its own examples; this is a bug in epigemm")
    return binding


def reuse_or_plan(
    plans: list[object], text: str, options: Options, a: Any, b: Any, inputs: Inputs, out: Any
) -> Binding:
    """Binds the first of `plans` that serves the arguments, or else adds one. The first plan always stays."""
    for plan in tuple(plans):
        if binding := try_bind(plan, a, b, inputs, out):
            return binding
    binding = plan_and_bind(text, options, a, b, inputs, out)
    plans.append(binding.plan)
    del plans[1:-_MAX_PLANS]
    return binding
