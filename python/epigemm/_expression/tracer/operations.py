"""The operations of the epilogue language, for traced functions. docs/language.md says what each one means."""

import builtins
from collections.abc import Callable, Sequence
from typing import Protocol

from ..._arrays.types import type_name
from ..._native import Error
from .value import Value, active_trace, constant

Dims = int | Sequence[int] | None


def _record(name: str, form: str, operands: Sequence[object]) -> Value:
    trace = active_trace(name)
    return trace.record(f"language('{form}', {', '.join([trace.operand(x) for x in operands])})")


def _call(name: str, operands: Sequence[object], *settings: str) -> Value:
    return _record(name, f"{name}({', '.join(['{}'] * len(operands) + list(settings))})", operands)


def _unary(name: str) -> Callable[[object], Value]:
    opening = f"language('{name}({{}})', "

    def operation(x: object) -> Value:
        trace = active_trace(name)
        return trace.record(f"{opening}{trace.operand(x)})")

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


def maximum(x: object, y: object) -> Value:
    return _call("maximum", (x, y))


def minimum(x: object, y: object) -> Value:
    return _call("minimum", (x, y))


def clamp(x: object, low: object, high: object) -> Value:
    return _call("clamp", (x, low, high))


def multiply_add(x: object, y: object, z: object) -> Value:
    return _call("multiply_add", (x, y, z))


def where(condition: object, x: object, y: object) -> Value:
    return _call("where", (condition, x, y))


def leaky_relu(x: object, slope: object = 0.01) -> Value:
    return _call("leaky_relu", (x, slope))


def row_index() -> Value:
    return _call("row_index", ())


def col_index() -> Value:
    return _call("col_index", ())


def per_group(x: object) -> Value:
    return _call("per_group", (x,))


def uniform(seed: object) -> Value:
    return _call("uniform", (seed,))


def dropout(x: object, p: object, seed: object) -> Value:
    return _call("dropout", (x, p, seed))


def cast(x: object, dtype: object) -> Value:
    return _call("cast", (x,), type_name(dtype))


class Reduction(Protocol):
    def __call__(self, x: object, *, dim: Dims = None, keepdim: bool = False) -> Value: ...


def _reduction(name: str) -> Reduction:
    def operation(x: object, *others: object, dim: Dims = None, keepdim: bool = False) -> Value:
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


def softmax(x: object, dim: int | Sequence[int]) -> Value:
    return _call("softmax", (x,), constant(dim, "dim"))


def chunk(x: object, n: int) -> tuple[Value, ...]:
    count = constant(n, "chunk's n")
    if count == "1":
        return (identity(x),)
    # The library refuses a count this large by itself; naming every part first would take long.
    return _call("chunk", (x,), count)._parts(builtins.max(builtins.min(n, 1 << 14), 2))


def _join(name: str, xs: Sequence[object], dim: int) -> Value:
    return _record(name, f"{name}([{', '.join(['{}'] * len(xs))}], {constant(dim, 'dim')})", xs)


def concat(xs: Sequence[object], dim: int) -> Value:
    return _join("concat", xs, dim)


def stack(xs: Sequence[object], dim: int) -> Value:
    return _join("stack", xs, dim)


def permute(x: object, dims: Sequence[int]) -> Value:
    return _call("permute", (x,), constant(dims, "permute's dims"))


def reshape(x: object, shape: Sequence[int]) -> Value:
    return _call("reshape", (x,), constant(shape, "reshape's shape"))


def flatten(x: object, start_dim: int = 0, end_dim: int = -1) -> Value:
    return _call("flatten", (x,), constant(start_dim, "flatten's start_dim"), constant(end_dim, "flatten's end_dim"))


def unflatten(x: object, dim: int, sizes: Sequence[int]) -> Value:
    return _call("unflatten", (x,), constant(dim, "unflatten's dim"), constant(sizes, "unflatten's sizes"))


def broadcast_to(x: object, shape: Sequence[int]) -> Value:
    return _call("broadcast_to", (x,), constant(shape, "broadcast_to's shape"))


def take(x: object, index: object, dim: int) -> Value:
    return _call("take", (x, index), constant(dim, "dim"))


def put(x: object, index: object, value: object, dim: int) -> Value:
    return _call("put", (x, index, value), constant(dim, "dim"))


def quantize(x: object, dtype: object, block: int | None = None) -> tuple[Value, ...]:
    settings = [] if block is None else [f"block={constant(block, 'block')}"]
    return _call("quantize", (x,), type_name(dtype), *settings)._parts(2)
