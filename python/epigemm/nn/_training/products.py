"""The three products of a linear layer, in FP8. torch.compile traces this file."""

from typing import Protocol, cast

import torch
from torch import Tensor

from ..._arrays.scaled import Scaled
from ..._call.binding import Inputs
from ..._call.gemm import gemm
from ..._native import Error
from .._product import Options, autocast_type, epilogue_of, result_type
from .._schemes import Scheme
from .operands import Quantized, quantized_columns, quantized_rows, quantized_transpose, quantized_weight


def _product(a: Quantized, b: Quantized, bias: Tensor | None, dtype: torch.dtype, options: Options) -> Tensor:
    """a @ b.T + bias"""
    inputs: Inputs = {} if bias is None else {"bias": bias}
    scales_the_sums = a.block[1] is None
    text = epilogue_of("accum * sa" if scales_the_sums else "accum", scales_the_sums, bias is not None, dtype)
    left: object
    right: object
    if scales_the_sums:
        left, right, inputs = a.codes, b.codes.T, {"sa": a.scale, "sb": b.scale.squeeze(-1), **inputs}
    else:
        left, right = Scaled(a.codes, a.scale, None, a.block), Scaled(b.codes, b.scale, None, b.block).T
    return cast(Tensor, gemm(left, right, text, options=dict(options), **inputs))


def _forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, scheme: Scheme, dtype: torch.dtype, options: Options
) -> tuple[Tensor, Tensor]:
    """With the weight's scales."""
    b = quantized_weight(weight, scheme, options)
    return _product(quantized_rows(x, scheme, options), b, bias, dtype, options), b.scale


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
        result, weight_scale = _forward(x, weight, bias, scheme, dtype, options)
        # The parameter is kept, and no FP8 copy, which FSDP could not free along with it.
        for_x = (weight, weight_scale) if ctx.needs_input_grad[0] else (None, None)
        for_weight = quantized_columns(x, scheme, options)[:2] if ctx.needs_input_grad[1] else (None, None)
        ctx.save_for_backward(*for_x, *for_weight)
        ctx.scheme, ctx.options, ctx.is_transposed = scheme, options, not weight.is_contiguous()
        ctx.types = x.dtype, weight.dtype, dtype if bias is None else bias.dtype
        return result

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error("a layer that trains in FP8 has no second derivative, so it cannot take create_graph=True")
        weight, weight_scale, x_codes, x_scale = ctx.saved_tensors
        scheme, options, (x_type, weight_type, bias_type) = ctx.scheme, ctx.options, ctx.types
        of_x = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            b = quantized_transpose(weight, weight_scale, scheme, options)
            of_x = _product(quantized_rows(gradient, scheme, options), b, None, x_type, options)
        if ctx.needs_input_grad[1]:
            columns = quantized_columns(gradient, scheme, options)
            features = Quantized(x_codes, x_scale, columns.block)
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
        result, _ = _forward(rows, weight, bias, scheme, dtype, options)
    return result.view(*x.shape[:-1], -1)
