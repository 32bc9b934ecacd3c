"""A matrix product and your own formula on its result, compiled into one kernel.

d = epigemm.gemm(x, w.T, "gelu(accum + bias)", bias=bias)
"""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import _native
from ._arrays.frameworks import set_up_extension as _set_up_extension
from ._arrays.gathered import Gathered, gathered
from ._arrays.nibbles import Int4, e2m1, int4, nf4, uint4
from ._arrays.scaled import Scaled, scaled
from ._call import nvrtc as _nvrtc
from ._call.dynamo import register_with_torch as _register_with_torch
from ._call.experts import register_with_transformers as _register_with_transformers
from ._call.gemm import gemm
from ._call.plan import Plan, plan
from ._call.questions import SizedProblem, problem
from ._expression.tracer.operations import (
    abs,
    amax,
    amin,
    argmax,
    argmin,
    broadcast_to,
    cast,
    ceil,
    chunk,
    clamp,
    col_index,
    concat,
    cos,
    dropout,
    erf,
    exp,
    exp2,
    expm1,
    flatten,
    floor,
    gelu,
    gelu_tanh,
    hardswish,
    identity,
    isinf,
    isnan,
    leaky_relu,
    log,
    log1p,
    log2,
    logsumexp,
    max,
    maximum,
    mean,
    min,
    minimum,
    multiply_add,
    per_group,
    permute,
    put,
    quantize,
    relu,
    reshape,
    round,
    row_index,
    rsqrt,
    sigmoid,
    sign,
    silu,
    sin,
    softmax,
    softplus,
    sqrt,
    stack,
    stop_gradient,
    sum,
    take,
    tanh,
    unflatten,
    uniform,
    where,
)
from ._expression.tracer.value import Value
from ._inductor import enable_in_inductor, explain
from ._native import Error
from ._quantize.checkpoints import from_awq, from_gptq, from_gptq_act_order
from ._quantize.quantize import (
    dequantize,
    pack_int4,
    quantize_activations,
    quantize_blocks,
    quantize_weights,
    unpack_int4,
)

__version__ = _native.version
__all__ = [
    "Error",
    "Gathered",
    "Int4",
    "Plan",
    "Scaled",
    "SizedProblem",
    "Value",
    "abs",
    "amax",
    "amin",
    "argmax",
    "argmin",
    "bf16",
    "broadcast_to",
    "cast",
    "ceil",
    "chunk",
    "clamp",
    "col_index",
    "concat",
    "cos",
    "dequantize",
    "dropout",
    "e2m1",
    "e4m3",
    "e5m2",
    "enable_in_inductor",
    "erf",
    "exp",
    "exp2",
    "explain",
    "expm1",
    "f16",
    "f32",
    "f64",
    "flatten",
    "floor",
    "from_awq",
    "from_gptq",
    "from_gptq_act_order",
    "gathered",
    "gelu",
    "gelu_tanh",
    "gemm",
    "hardswish",
    "i8",
    "i16",
    "i32",
    "i64",
    "identity",
    "int4",
    "isinf",
    "isnan",
    "leaky_relu",
    "log",
    "log1p",
    "log2",
    "logsumexp",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply_add",
    "nf4",
    "pack_int4",
    "per_group",
    "permute",
    "plan",
    "problem",
    "put",
    "quantize",
    "quantize_activations",
    "quantize_blocks",
    "quantize_weights",
    "relu",
    "reshape",
    "round",
    "row_index",
    "rsqrt",
    "scaled",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "stack",
    "stop_gradient",
    "sum",
    "take",
    "tanh",
    "u8",
    "u16",
    "u32",
    "u64",
    "uint4",
    "unflatten",
    "uniform",
    "unpack_int4",
    "where",
]

# The types, as cast, quantize and out_dtype take them.
f32, f16, bf16, e4m3, e5m2, f64 = "f32", "f16", "bf16", "e4m3", "e5m2", "f64"
i8, u8, i16, u16, i32, u32, i64, u64 = "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"

_set_up_extension()
_nvrtc.add_wheel_directories()
_register_with_torch()
_register_with_transformers()

if _TYPE_CHECKING:
    from . import emit as emit
    from . import nn as nn
else:

    def __getattr__(name: str) -> object:
        if name in ("emit", "nn"):
            return _importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module 'epigemm' has no attribute {name!r}")
