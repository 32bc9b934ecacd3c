"""Kinds of `Value` that pass the same tests of type as what they stand for, so that branches go the same way."""

import functools
import sys
from collections.abc import Callable

from .value import Trace, Value

Maker = Callable[[Trace, str], Value]


def _like_a_tensor() -> Maker:
    """A true subclass: PyTorch's C++ would take a mere claim at its word, and crash."""
    from ..aten import undisturbed

    torch = sys.modules["torch"]
    kind = type("Value", (Value, torch.Tensor), {"__module__": Value.__module__})
    with undisturbed():
        nothing = torch.empty(0, device="meta")

    def make(trace: Trace, spelling: str) -> Value:
        value: Value = torch.Tensor._make_subclass(kind, nothing)
        Value.__init__(value, trace, spelling)
        return value

    return make


@functools.cache
def disguised_as(kind: type) -> Maker:
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _like_a_tensor()
    members: dict[str, object] = {"__class__": property(lambda _: kind), "__module__": Value.__module__}
    if issubclass(kind, (int, float)):
        members["__hash__"] = Value.__float__  # or a number would silently be missing from a dict
    return type("Value", (Value,), members)
