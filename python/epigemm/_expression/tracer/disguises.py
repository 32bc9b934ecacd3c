"""Kinds of `Value` that pass the same tests of type as what they stand for, so that branches go the same way."""

import functools
import sys
from collections.abc import Callable, Hashable
from typing import cast

from .value import Trace, Value, recorded_method

Maker = Callable[[Trace, str], Value]


def _like_a_tensor() -> Maker:
    """A true subclass: PyTorch's C++ would take a mere claim at its word, and crash."""
    from ..aten import undisturbed

    torch = sys.modules["torch"]
    # Methods are recorded as a plain Value records them, so that one tape serves every library.
    names = (name for name in dir(torch.Tensor) if not name.startswith("_") and not hasattr(Value, name))
    methods = {name: recorded_method(name) for name in names if callable(getattr(torch.Tensor, name))}
    kind = type("Value", (Value, torch.Tensor), {"__module__": Value.__module__, **methods})
    with undisturbed():
        nothing = torch.empty(0, device="meta")

    def make(trace: Trace, spelling: str) -> Value:
        value: Value = torch.Tensor._make_subclass(kind, nothing)
        Value.__init__(value, trace, spelling)
        return value

    return make


def disguised_like(example: object) -> Maker:
    return _disguised_as(cast(Hashable, type(example)))


@functools.cache
def _disguised_as(kind: type) -> Maker:
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _like_a_tensor()
    if kind.__module__.startswith("jax"):
        return Value  # JAX's operators would take a disguise for an array of their own, and not defer to it
    members: dict[str, object] = {"__class__": property(lambda _: kind), "__module__": Value.__module__}
    if issubclass(kind, (int, float)):
        members["__hash__"] = Value.__float__  # or a number would silently be missing from a dict
    return type("Value", (Value,), members)


def asks_for_types(function: object) -> bool:
    """Dynamo sees through a disguise, so it cannot follow such a function."""
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    tests_a_type = "isinstance" in names and any(kind in names for kind in ("Tensor", "int", "float", "Number", "Real"))
    return tests_a_type or "is_tensor" in names
