"""The three products of a linear layer, in FP8. torch.compile traces this file."""

from types import ModuleType
from typing import Protocol, cast

import torch
from torch import Tensor

from ..._arrays.scaled import Scaled
from ..._call.binding import Inputs
from ..._call.gemm import gemm
from ..._native import Error
from ..._quantize.quantize import LARGEST_E4M3
from .._product import Options, autocast_type, epilogue_of, result_type
from .._schemes import Scheme
from . import by_blocks, by_rows
from .operands import Kept, Quantized, quantized_rows


def _product(a: Quantized, b: Quantized, bias: Tensor | None, dtype: torch.dtype, options: Options) -> Tensor:
    """a @ b.T + bias"""
    inputs: Inputs = {}
    left: object
    right: object
    if a.block[1] is None:
        left, right, value = a.codes, b.codes.T, "accum"
        if a.scale is not None:
            inputs["sa"] = a.scale
        if b.scale is not None:
            inputs["sb"] = b.scale.squeeze(-1)
        if len(inputs) == 1:  # the other operand took in peaks, which are that much larger than scales
            value += f" * {1 / LARGEST_E4M3}"
        if a.scale is not None:
            value += " * sa"
    else:
        left, right = Scaled(a.codes, a.scale, None, a.block), Scaled(b.codes, b.scale, None, b.block).T
        value = "accum"
    if bias is not None:
        inputs["bias"] = bias
    text = epilogue_of(value, "sb" in inputs, bias is not None, dtype)
    return cast(Tensor, gemm(left, right, text, options=dict(options), **inputs))


def _recipe(scheme: Scheme) -> ModuleType:
    return by_rows if scheme.activation_block is None else by_blocks


class _Context(Protocol):
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]
    scheme: Scheme
    options: Options
    types: tuple[torch.dtype, torch.dtype, torch.dtype]
    """Of x, the weight and the bias."""
    is_transposed: bool

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        scheme: Scheme,
        dtype: torch.dtype,
        options: Options,
    ) -> Tensor:
        # The parameter is kept, and no FP8 copy, which FSDP could not free along with it.
        b, for_x = _recipe(scheme).of_weight(weight, options)
        if ctx.needs_input_grad[1]:
            a, for_weight = _recipe(scheme).of_input(x, options)
        else:
            a, for_weight = quantized_rows(x, scheme, options), (None, None)
        ctx.save_for_backward(*(for_x if ctx.needs_input_grad[0] else (None, None)), *for_weight)
        ctx.scheme, ctx.options, ctx.is_transposed = scheme, options, not weight.is_contiguous()
        ctx.types = x.dtype, weight.dtype, dtype if bias is None else bias.dtype
        return _product(a, b, bias, dtype, options)

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error("a layer that trains in FP8 has no second derivative, so it cannot take create_graph=True")
        saved, options, (x_type, weight_type, bias_type) = ctx.saved_tensors, ctx.options, ctx.types
        weight = Kept(*saved[:2]) if ctx.needs_input_grad[0] else None
        x = Kept(*saved[2:]) if ctx.needs_input_grad[1] else None
        for_x, for_weight = _recipe(ctx.scheme).of_backward(gradient, weight, x, options)
        of_x = of_weight = of_bias = None
        if for_x is not None:
            of_x = _product(for_x[0], for_x[1], None, x_type, options)
        if for_weight is not None:
            columns, features = for_weight
            if ctx.is_transposed:  # so is its gradient, which spares a copy
                of_weight = _product(features, columns, None, weight_type, options).T
            else:
                of_weight = _product(columns, features, None, weight_type, options)
        if ctx.needs_input_grad[2]:
            of_bias = gradient.sum(0, dtype=bias_type)
        return of_x, of_weight, of_bias, None, None, None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, scheme: Scheme, options: Options) -> Tensor:
    """As `F.linear`. Under autocast the operands are quantised from their own types, with no cast before."""
    dtype = result_type(weight, x.dtype)
    dtype = autocast_type(x) or dtype
    if x.ndim == 0 or x.shape[-1] != weight.shape[1]:
        raise Error(f"the input has the shape {tuple(x.shape)}, but the layer takes {weight.shape[1]} features")
    if x.numel() == 0:  # as for an expert with no tokens. Nothing has a maximum, and nothing is multiplied.
        return torch.nn.functional.linear(x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype))
    rows = x.reshape(-1, x.shape[-1])
    if torch.is_grad_enabled():
        result: Tensor = _Linear.apply(rows, weight, bias, scheme, dtype, options)  # type: ignore[no-untyped-call]
    else:
        b, _ = _recipe(scheme).of_weight(weight, options)
        result = _product(quantized_rows(rows, scheme, options), b, bias, dtype, options)
    return result.view(*x.shape[:-1], -1)
