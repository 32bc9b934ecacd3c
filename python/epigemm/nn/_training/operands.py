"""Quantising a matrix of any strides for a product that sums along its rows. torch.compile traces this file."""

import operator
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..._call.gemm import gemm
from .. import _activations
from .._product import Options, options_of_a_pass
from .._schemes import Scheme

_Pair = tuple[Tensor, Tensor]

# As `quantize` has them. 448 is the largest e4m3.
_SCALES_OF_TILES = "ratio = max(abs(tiles), dim=[1, 3]) / 448; scale = where(ratio == 0, 1.0, ratio)"
# Of [blocks, tokens, features]. The product loads the scales fastest if those of neighbouring features are adjacent.
_BLOCKS_OF_TOKENS = "q, scale = quantize(permute(x, (2, 0, 1)), e4m3); return q, permute(scale[..., 0], (1, 0))"


class Quantized(NamedTuple):
    codes: Tensor
    """Row-major, since Hopper's FP8 instructions need both operands contiguous along the sum."""
    scale: Tensor
    block: tuple[int, int | None]


def _by_a_pass(text: str, options: Options, **inputs: Tensor) -> object:
    unused = inputs["x"].new_empty((1, 1), dtype=torch.int8)
    return gemm(unused, unused, text, options=dict(options_of_a_pass(options)), **inputs)


def _is_left_to_the_compiler(length: int, block: int | None) -> bool:
    """PyTorch's operators can join the kernel that computes x, but Inductor leaves a short last block unwritten."""
    return torch.compiler.is_dynamo_compiling() and (block is None or statically_known_true(length % block == 0))


def quantized_rows(x: Tensor, scheme: Scheme, options: Options) -> Quantized:
    """As the scheme's activations are."""
    block = scheme.activation_block
    if _is_left_to_the_compiler(x.shape[1], block):
        codes, scale = _activations.by_operators(x, "e4m3", block, False, None)
    else:
        codes, scale = cast(_Pair, _by_a_pass(_activations.text_of(scheme), options, x=x))
    return Quantized(codes.contiguous(), scale, (1, block))


def quantized_columns(x: Tensor, scheme: Scheme, options: Options) -> Quantized:
    """The same for x.T, to which zeros may be added."""
    block, tokens = scheme.activation_block, x.shape[0]
    if block is None or _is_left_to_the_compiler(tokens, block):
        return quantized_rows(x.T, scheme, options)
    # With a short last block, each number of tokens would need a kernel of its own.
    blocks = (tokens + block - 1) // block
    if not statically_known_true(tokens % block == 0):
        x = torch.nn.functional.pad(x, (0, 0, 0, blocks * block - tokens))
    codes, scale = cast(_Pair, _by_a_pass(_BLOCKS_OF_TOKENS, options, x=torch.unflatten(x, 0, (blocks, block))))
    return Quantized(codes.flatten(1), scale.T, (1, block))


def _texts_of_tiles(weight: Tensor, side: int) -> tuple[str, str]:
    """A statement that gives the `tiles` of `x`, filled up with zeros, and its codes if they have this `scale`."""
    rows, columns = operator.index(weight.shape[0]), operator.index(weight.shape[1])
    down, across, padded = -(-rows // side), -(-columns // side), "x"
    if columns % side:
        padded = f"concat([{padded}, broadcast_to(0.0, [{rows}, {-columns % side}])], 1)"
    if rows % side:
        padded = f"concat([{padded}, broadcast_to(0.0, [{-rows % side}, {across * side}])], 0)"
    codes = f"reshape(cast(tiles / scale[:, None, :, None], e4m3), [{down * side}, {across * side}])"
    return f"tiles = reshape({padded}, [{down}, {side}, {across}, {side}])", f"{codes}[:{rows}, :{columns}]"


def quantized_weight(weight: Tensor, scheme: Scheme, options: Options) -> Quantized:
    text, side = _activations.text_of(scheme), scheme.block[1]
    if side is not None:
        tiles, codes = _texts_of_tiles(weight, side)
        text = f"{tiles}; {_SCALES_OF_TILES}; return {codes}, cast(scale, f32)"
    return Quantized(*cast(_Pair, _by_a_pass(text, options, x=weight)), scheme.block)


def quantized_transpose(weight: Tensor, scale: Tensor, scheme: Scheme, options: Options) -> Quantized:
    """`scale` is the weight's own, which square tiles have either way round."""
    side = scheme.block[1]
    if side is None:
        return quantized_weight(weight.T, scheme, options)
    tiles, codes = _texts_of_tiles(weight.T, side)
    stored = cast(Tensor, _by_a_pass(f"{tiles}; {codes}", options, x=weight.T, scale=scale.T))
    return Quantized(stored, scale.T, scheme.block)
