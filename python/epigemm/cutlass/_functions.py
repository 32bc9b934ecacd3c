"""The functions of a visitor. Each works on a traced value, and at once on a PyTorch, NumPy or CuPy array."""

import builtins
import importlib
import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

import epigemm

from .._arrays.imported import imported_torch, used_torch

Dims = int | Sequence[int] | None


class Reduction(NamedTuple):
    function: Callable[..., epigemm.Value]
    operand: Any
    axes: tuple[int, ...]
    result: epigemm.Value


# The reductions of the visitor that is being traced. One that is returned may get other axes from its output's shape.
REDUCTIONS: ContextVar[list[Reduction] | None] = ContextVar("the visitor's reductions", default=None)


def _is_traced(*values: Any) -> bool:
    return any(isinstance(x, epigemm.Value) for x in values)


def is_torch(x: Any) -> bool:
    return isinstance(x, getattr(imported_torch(), "Tensor", ()))


def _apply(name: str, formula: Callable[..., Any], x: Any, *parameters: Any) -> Any:
    if _is_traced(x, *parameters):
        return getattr(epigemm, name)(x, *parameters)
    if is_torch(x):
        torch = used_torch()
        return (getattr(torch, name, None) or getattr(torch.nn.functional, name))(x, *parameters)
    if not hasattr(x, "astype"):
        return float(_apply(name, formula, np.float64(x), *parameters))
    with np.errstate(over="ignore"):
        wide = formula(x.astype(np.float64 if x.dtype == np.float64 else np.float32), *parameters)
        return wide if x.dtype.kind in "biu" else wide.astype(x.dtype)


def _erf(x: Any) -> Any:
    if _is_traced(x):
        return epigemm.erf(x)
    if isinstance(x, (np.ndarray, np.generic)):
        return np.vectorize(math.erf, [x.dtype])(x)
    return importlib.import_module("cupyx.scipy.special").erf(x)


def identity(x: Any) -> Any:
    return x


def relu(x: Any) -> Any:
    return epigemm.relu(x) if _is_traced(x) else x.relu() if is_torch(x) else maximum(x, 0)


def leaky_relu(x: Any, leaky_alpha: Any = 0.2) -> Any:
    return _apply("leaky_relu", lambda x, slope: np.maximum(x, 0) + slope * np.minimum(x, 0), x, leaky_alpha)


def exp(x: Any) -> Any:
    return _apply("exp", np.exp, x)


def tanh(x: Any) -> Any:
    return _apply("tanh", np.tanh, x)


def sigmoid(x: Any) -> Any:
    return _apply("sigmoid", lambda x: 1 / (1 + np.exp(-x)), x)


def silu(x: Any) -> Any:
    return _apply("silu", lambda x: x / (1 + np.exp(-x)), x)


def hardswish(x: Any) -> Any:
    return _apply("hardswish", lambda x: x * (x + 3).clip(0, 6) / 6, x)


def gelu(x: Any) -> Any:
    # PyTorch's formula. epigemm's own is more accurate in the negative tail, so f16 results would differ at -5.
    def formula(x: Any) -> Any:
        return x * 0.5 * (1 + _erf(x * math.sqrt(0.5)))

    return formula(x) if _is_traced(x) else _apply("gelu", formula, x)


def multiply_add(x: Any, y: Any, z: Any) -> Any:
    return epigemm.multiply_add(x, y, z) if _is_traced(x, y, z) else x * y + z


def _pairwise(name: str, x: Any, y: Any) -> Any:
    if _is_traced(x, y):
        return getattr(epigemm, name)(x, y)
    if is_torch(x) or is_torch(y):
        torch = used_torch()
        return getattr(torch, name)(torch.as_tensor(x), torch.as_tensor(y))
    return getattr(np, name)(x, y)


def maximum(x: Any, y: Any) -> Any:
    return _pairwise("maximum", x, y)


def minimum(x: Any, y: Any) -> Any:
    return _pairwise("minimum", x, y)


def _with_axes(x: Any, axes: Sequence[int]) -> Any:
    """Scripts count axes over (L, M, N), even where there is no batch."""
    return x[None] if builtins.max(axes, default=0) == 2 == x.ndim else x


def _reduce(function: Callable[..., epigemm.Value], method: str, x: Any, dim: Dims) -> Any:
    axes = tuple(range(x.ndim)) if dim is None else tuple(dim) if isinstance(dim, Sequence) else (operator.index(dim),)
    x = _with_axes(x, axes)
    if not _is_traced(x):
        return getattr(x, method)(axes) if is_torch(x) else getattr(np, method)(x, axis=axes)
    result = function(x, dim=axes)
    if (reductions := REDUCTIONS.get()) is not None:
        reductions.append(Reduction(function, x, axes, result))
    return result


def sum(x: Any, dim: Dims = None) -> Any:
    return _reduce(epigemm.sum, "sum", x, dim)


def max(x: Any, dim: Dims = None) -> Any:
    return _reduce(epigemm.max, "amax", x, dim)


def permute(x: Any, indices: Sequence[int]) -> Any:
    x = _with_axes(x, indices)
    return (
        epigemm.permute(x, indices) if _is_traced(x) else x.permute(*indices) if is_torch(x) else x.transpose(indices)
    )


def reshape(x: Any, new_shape: Sequence[int]) -> Any:
    return epigemm.reshape(x, new_shape) if _is_traced(x) else x.reshape(tuple(new_shape))


ACTIVATIONS: tuple[Callable[..., Any], ...] = (gelu, hardswish, identity, leaky_relu, relu, sigmoid, silu, tanh)
BY_NAME = {f.__name__: f for f in (*ACTIVATIONS, exp, multiply_add, maximum, minimum, sum, max, permute, reshape)}
