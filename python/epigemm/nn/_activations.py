"""Quantising a layer's input: as an epilogue without a product, and as PyTorch's operators, which mean the same."""

import torch
from torch import Tensor

from .._quantize.quantize import LARGEST_E4M3
from ._schemes import Scheme

_TYPES = {"e4m3": (torch.float8_e4m3fn, -LARGEST_E4M3, LARGEST_E4M3), "i8": (torch.int8, -128, 127)}
_LEAST_NORMAL = 2.0**-126  # a quick logarithm takes anything less for zero


def text_of(scheme: Scheme, width: int) -> str:
    """Of the input `x`. A static scheme reads `scale` and gives the codes; any other gives them and their scales."""
    if scheme.static:
        return f"cast(x / scale, {scheme.activations})"
    dtype, block = scheme.activations, scheme.activation_block
    # A plan that knows the width keeps a row in registers, and so reads it once.
    rows = "x" if block else f"unflatten(x, -1, [{width}])"
    text = f"q, scale = quantize({rows}, {dtype}, block={block}); "
    if not scheme.powers_of_two:
        return text + "return q, scale"
    return text + (
        f"power = exp2(ceil(log2(maximum(scale, {_LEAST_NORMAL})))); "
        f"return flatten(cast(unflatten(x, -1, (-1, {block})) / unflatten(power, -1, (-1, 1)), {dtype}), -2), power"
    )


def _codes(x: Tensor, dtype: str) -> Tensor:
    element, lowest, largest = _TYPES[dtype]
    return (x if element.is_floating_point else x.round()).clamp(lowest, largest).to(element)


def peaks_of(x: Tensor, dim: int = -1) -> Tensor:
    """The largest magnitudes along an axis."""
    return x.abs().amax(dim, keepdim=True)


def scales_of(peaks: Tensor, dtype: str) -> Tensor:
    ratio = peaks / _TYPES[dtype][2]
    return torch.where(ratio == 0, 1.0, ratio)


def by_operators(
    x: Tensor, dtype: str, block: int | None, powers_of_two: bool, scale: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The codes and their scales, for a compiler to fuse with whatever computes x. `scale` is a static scheme's."""
    x = x.float()
    if block is None:
        scale = scales_of(peaks_of(x), dtype) if scale is None else scale
        return _codes(x / scale, dtype), scale
    blocks = torch.unflatten(x, -1, (-1, block))
    scale = scales_of(peaks_of(blocks), dtype)
    if powers_of_two:
        scale = scale.clamp(min=_LEAST_NORMAL).log2().ceil().exp2()
    return _codes(blocks / scale, dtype).flatten(-2), scale.squeeze(-1)
