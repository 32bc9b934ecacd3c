"""A call of an ATen operator as a row of the elementwise table, and what the installed PyTorch does at the edges."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from .._arrays.types import NUMPY_TYPES
from .conversions import FP8, Dialect, Kinks
from .elementwise import NAMES

_SYNONYMS = {
    "sgn": "sign",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "__ilshift__": "bitwise_left_shift",
    "__irshift__": "bitwise_right_shift",
    "_prelu_kernel": "leaky_relu",
    "log_sigmoid_forward": "log_sigmoid",
}
_DIVISIONS = {None: "div", "floor": "floor_divide", "trunc": "trunc_divide"}


class Elementwise(NamedTuple):
    name: str
    operands: list[object]
    """Tensors, numbers and None."""


def torch_type(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, NUMPY_TYPES[name].name)
    return dtype


def named_arguments(operator: OpOverload, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
    """In the schema's order, with defaults filled in."""
    return {
        parameter.name: args[i] if i < len(args) else kwargs.get(parameter.name, parameter.default_value)
        for i, parameter in enumerate(operator._schema.arguments)
    }


def as_elementwise(
    name: str, arguments: Mapping[str, object], is_tensor: Callable[[object], bool]
) -> Elementwise | None:
    operands = {key: x for key, x in arguments.items() if key != "memory_format"}
    name = _SYNONYMS.get(name, name)
    if name == "div":
        mode = operands.pop("rounding_mode", None)
        name = _DIVISIONS[None if mode is None else str(mode)]
    elif name == "gelu":
        name = "gelu_tanh" if operands.pop("approximate") == "tanh" else name
    elif name in ("clamp", "clamp_min", "clamp_max"):
        bounds = [operands.get("min"), operands.get("max")]
        return Elementwise("clamp_by_tensors" if any(map(is_tensor, bounds)) else "clamp", [operands["self"], *bounds])
    return Elementwise(name, list(operands.values())) if name in NAMES else None


def _share_at(bound: float | torch.Tensor) -> float:
    x = torch.zeros((), device="cpu", requires_grad=True)
    return float(torch.autograd.grad(torch.clamp_min(x, bound), x)[0])


def _reaches_equal_bounds() -> bool:
    low = torch.ones((), device="cpu", requires_grad=True)
    return bool(torch.autograd.grad(torch.clamp(torch.zeros_like(low), low, low.detach()), low)[0])


def _kinks() -> Kinks:
    return Kinks(_share_at(0.0), _share_at(torch.zeros((), device="cpu")), _reaches_equal_bounds())


def _without_saving_hooks() -> contextlib.AbstractContextManager[object]:
    """An activation checkpoint counts what is saved. Where torch.func forbids hooks, there are none."""
    if not torch._C._autograd._saved_tensors_hooks_is_enabled():  # type: ignore[attr-defined]
        return contextlib.nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda x: x)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Whatever watches or changes the caller's operators has no business with these."""
    jit_trace, set_jit_trace = torch._C._get_tracing_state(), vars(torch._C)["_set_tracing_state"]
    set_jit_trace(None)
    try:
        with (
            torch._C.DisableTorchFunction(),
            _disable_current_modes(),
            temporarily_clear_interpreter_stack(),
            torch.inference_mode(False),
            torch._C._DisableAutocast(),
            _without_saving_hooks(),
            torch.enable_grad(),
        ):
            yield
    finally:
        set_jit_trace(jit_trace)


@functools.cache
def installed_dialect(gpu: bool, differentiated: bool) -> Dialect:
    """PyTorch's releases differ in these, so it is asked."""
    with undisturbed():
        huge = torch.full((), 1e6, dtype=torch.float32, device="cpu")
        saturating = tuple(name for name in FP8 if huge.to(torch_type(name)).float().isfinite())
        kinks = _kinks() if differentiated else None
    return Dialect(gpu, saturating, kinks)
