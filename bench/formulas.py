"""A workload's epilogue as PyTorch code. Its text is Python, so it runs as it stands, given these functions."""

import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F


def _wide(x: torch.Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def _quantize(x: torch.Tensor, dtype: torch.dtype, block: int | None = None) -> tuple[torch.Tensor, torch.Tensor]:
    """In float64, q is left unrounded."""
    columns = x.shape[-1]
    block = block or columns
    padded = F.pad(x, (0, -columns % block)) if columns % block else x
    blocks = torch.unflatten(padded.to(_wide(x)), -1, (-1, block))
    scale = blocks.abs().amax(-1, keepdim=True) / torch.finfo(dtype).max
    scale = torch.where(scale == 0, 1.0, scale)
    q = (blocks / scale).flatten(-2)[..., :columns]
    return q if x.dtype == torch.float64 else q.to(dtype), scale.squeeze(-1)


_NAMES = {
    "torch": torch,
    "e4m3": torch.float8_e4m3fn,
    "bf16": torch.bfloat16,
    "cast": lambda x, dtype: x if x.dtype == torch.float64 else x.to(dtype),
    "relu": torch.relu,
    "silu": F.silu,
    "gelu": F.gelu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softmax": torch.softmax,
    "amax": torch.amax,
    "concat": torch.cat,
    "unflatten": torch.unflatten,
    "inf": torch.inf,
    "rsqrt": torch.rsqrt,
    "where": torch.where,
    "quantize": _quantize,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "chunk": lambda x, n: x.chunk(n, -1),
    "sum": lambda x, dim, keepdim=False: x.sum(dim, keepdim, dtype=_wide(x)),
    "mean": lambda x, dim, keepdim=False: x.mean(dim, keepdim, dtype=_wide(x)),
    "logsumexp": lambda x, dim: x.to(_wide(x)).logsumexp(dim),
}

# torch.compile imports a function's module to find its globals.
_MODULE = sys.modules["bench_formulas"] = ModuleType("bench_formulas")
vars(_MODULE).update(_NAMES)


def function_of(product: str, epilogue: str, inputs: Iterable[str], out: torch.dtype | None) -> Callable[..., Any]:
    """A function of (a, b, **inputs) that gives a tuple. Outputs named D, F, H or Z take the type `out`, if any."""
    statements = [statement.strip() for statement in epilogue.split(";")]
    last = statements.pop().removeprefix("return") if "return" in statements[-1] else statements[-1].split("=")[0]
    outputs = [name.strip() for name in last.split(",")]
    returned = [f"{name}.to({out})" if out and name in "DFHZ" else name for name in outputs]
    lines = [f"accum = {product}", *statements, f"return ({', '.join(returned)},)"]
    made: dict[str, Callable[..., Any]] = {}
    exec("\n    ".join([f"def formula({', '.join(['a', 'b', *inputs])}):", *lines]), vars(_MODULE), made)
    return made["formula"]
