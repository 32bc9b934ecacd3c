"""The operations of the epilogue language, for traced functions. docs/language.md says what each one means."""

import builtins
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ._native import Error
from ._types import type_name
from ._value import Value, active_trace, constant

Dims = int | Sequence[int] | None


def _call(name: str, operands: Sequence[Any], *settings: str) -> Value:
    trace = active_trace(name)
    return trace.assign(f"{name}({', '.join([*map(trace.operand, operands), *settings])})")


def _call_for_several(name: str, count: int, x: Any, *settings: str) -> tuple[Value, ...]:
    trace = active_trace(name)
    arguments = ", ".join([trace.operand(x), *settings])
    names = [f"{trace.prefix}{len(trace.lines)}_{i}" for i in range(count)]
    trace.lines.append(f"{', '.join(names)} = {name}({arguments})")
    return tuple(Value(trace, part) for part in names)


def _unary(name: str) -> Callable[[Any], Value]:
    def operation(x: Any) -> Value:
        trace = active_trace(name)
        return trace.assign(f"{name}({trace.operand(x)})")

    operation.__name__ = operation.__qualname__ = name
    return operation


abs = _unary("abs")
sqrt = _unary("sqrt")
rsqrt = _unary("rsqrt")
exp = _unary("exp")
exp2 = _unary("exp2")
expm1 = _unary("expm1")
log = _unary("log")
log2 = _unary("log2")
log1p = _unary("log1p")
sin = _unary("sin")
cos = _unary("cos")
erf = _unary("erf")
floor = _unary("floor")
ceil = _unary("ceil")
round = _unary("round")
sign = _unary("sign")
isnan = _unary("isnan")
isinf = _unary("isinf")
identity = _unary("identity")
stop_gradient = _unary("stop_gradient")
relu = _unary("relu")
sigmoid = _unary("sigmoid")
tanh = _unary("tanh")
silu = _unary("silu")
gelu = _unary("gelu")
gelu_tanh = _unary("gelu_tanh")
hardswish = _unary("hardswish")
softplus = _unary("softplus")


def maximum(x: Any, y: Any) -> Value:
    return _call("maximum", (x, y))


def minimum(x: Any, y: Any) -> Value:
    return _call("minimum", (x, y))


def clamp(x: Any, low: Any, high: Any) -> Value:
    return _call("clamp", (x, low, high))


def multiply_add(x: Any, y: Any, z: Any) -> Value:
    return _call("multiply_add", (x, y, z))


def where(condition: Any, x: Any, y: Any) -> Value:
    return _call("where", (condition, x, y))


def leaky_relu(x: Any, slope: Any = 0.01) -> Value:
    return _call("leaky_relu", (x, slope))


def row_index() -> Value:
    return _call("row_index", ())


def col_index() -> Value:
    return _call("col_index", ())


def per_group(x: Any) -> Value:
    return _call("per_group", (x,))


def cast(x: Any, dtype: Any) -> Value:
    return _call("cast", (x,), type_name(dtype))


class Reduction(Protocol):
    def __call__(self, x: Any, *, dim: Dims = None, keepdim: bool = False) -> Value: ...


def _reduction(name: str) -> Reduction:
    def operation(x: Any, *others: Any, dim: Dims = None, keepdim: bool = False) -> Value:
        if others:
            pairwise = f"; for two values use {name}imum" if name in ("max", "min") else ""
            raise Error(f"{name} reduces one value, along dim=...{pairwise}")
        settings = [] if dim is None else [f"dim={constant(dim, 'dim')}"]
        return _call(name, (x,), *settings, *(["keepdim=True"] if keepdim else []))

    operation.__name__ = operation.__qualname__ = name
    return operation


sum = _reduction("sum")
mean = _reduction("mean")
max = _reduction("max")
min = _reduction("min")
amax = _reduction("amax")
amin = _reduction("amin")
logsumexp = _reduction("logsumexp")
argmax = _reduction("argmax")
argmin = _reduction("argmin")


def softmax(x: Any, dim: int | Sequence[int]) -> Value:
    return _call("softmax", (x,), constant(dim, "dim"))


def chunk(x: Any, n: int) -> tuple[Value, ...]:
    count = constant(n, "chunk's n")
    if count == "1":
        return (identity(x),)
    # The library refuses a count this large by itself; naming every part first would take long.
    return _call_for_several("chunk", builtins.max(builtins.min(n, 1 << 14), 2), x, count)


def _join(name: str, xs: Sequence[Any], dim: int) -> Value:
    trace = active_trace(name)
    return trace.assign(f"{name}([{', '.join(map(trace.operand, xs))}], {constant(dim, 'dim')})")


def concat(xs: Sequence[Any], dim: int) -> Value:
    return _join("concat", xs, dim)


def stack(xs: Sequence[Any], dim: int) -> Value:
    return _join("stack", xs, dim)


def permute(x: Any, dims: Sequence[int]) -> Value:
    return _call("permute", (x,), constant(dims, "permute's dims"))


def reshape(x: Any, shape: Sequence[int]) -> Value:
    return _call("reshape", (x,), constant(shape, "reshape's shape"))


def quantize(x: Any, dtype: Any, block: int | None = None) -> tuple[Value, ...]:
    settings = [] if block is None else [f"block={constant(block, 'block')}"]
    return _call_for_several("quantize", 2, x, type_name(dtype), *settings)
