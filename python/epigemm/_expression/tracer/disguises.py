"""Kinds of `Value` that pass the same tests of type as what they stand for, so that branches go the same way."""

import dis
import functools
import sys
from collections.abc import Callable, Hashable
from types import CodeType
from typing import cast

from .value import Trace, Value, recorded_method

Maker = Callable[[Trace, str], Value]

_TESTS_OF_TYPE = frozenset(["isinstance", "is_tensor", "isscalar", "__class__"])
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_ARITHMETIC = ("__neg__", "__pos__", "__abs__", *(f"__{form}{name}__" for name in _BINARY for form in ("", "r", "i")))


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
    claim = _claim_except_to_jax(kind) if kind.__module__.startswith("jax") else lambda _: kind
    members: dict[str, object] = {"__class__": property(claim), "__module__": Value.__module__}
    if issubclass(kind, (int, float)):
        members["__hash__"] = Value.__float__  # or a number would silently be missing from a dict
        members |= {name: _among_numbers(name) for name in _ARITHMETIC}
    return type("Value", (Value,), members)


def _among_numbers(name: str) -> Callable[..., Value]:
    """The operator, whose result passes for a number if its operands do."""
    plain: Callable[..., Value] = getattr(Value, name)

    def apply(*operands: object) -> Value:
        result = plain(*operands)
        if not all(isinstance(x, (int, float)) for x in operands):
            return result
        is_float = "truediv" in name or any(isinstance(x, float) for x in operands)
        return _disguised_as(float if is_float else int)(result._trace, result._spelling)

    return apply


def _claim_except_to_jax(kind: type) -> Callable[[Value], type]:
    """JAX's operators would take a disguise for an array of their own, and not defer to it."""

    def claim(value: Value) -> type:
        asker = sys._getframe(1)
        while asker.f_code.co_name == "__instancecheck__" and asker.f_back:
            asker = asker.f_back
        return type(value) if asker.f_globals.get("__name__", "").startswith("jax.") else kind

    return claim


def asks_for_types(code: CodeType) -> bool:
    """Whether the code may tell a plain `Value` from a disguised one."""
    has_pattern = any(instruction.opname == "MATCH_CLASS" for instruction in dis.get_instructions(code))
    return has_pattern or not _TESTS_OF_TYPE.isdisjoint(code.co_names)
