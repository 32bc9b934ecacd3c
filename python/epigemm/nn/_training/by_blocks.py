"""The operands of "fp8-block". torch.compile traces this file.

Each product has blocks of rows for `a` and square tiles for `b`, since the main loop is slower with a scale for each
column of `b`.
"""

import operator

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._activations import peaks_of, scales_of
from .._product import Options
from .._schemes import SCHEMES
from .operands import Kept, Operands, Quantized, by_a_pass, quantized_rows, scale_text

_SIDE = 128
_BLOCK, _TILE = (1, _SIDE), (_SIDE, _SIDE)

# ---- Weights, whose sizes are fixed ----


def _texts_of_tiles(weight: Tensor) -> tuple[str, str]:
    """A statement that gives the `tiles` of `x`, filled up with zeros, and its codes if they have this `scale`."""
    rows, columns = operator.index(weight.shape[0]), operator.index(weight.shape[1])
    down, across, padded = -(-rows // _SIDE), -(-columns // _SIDE), "x"
    if columns % _SIDE:
        padded = f"concat([{padded}, broadcast_to(0.0, [{rows}, {-columns % _SIDE}])], 1)"
    if rows % _SIDE:
        padded = f"concat([{padded}, broadcast_to(0.0, [{-rows % _SIDE}, {across * _SIDE}])], 0)"
    codes = f"reshape(cast(tiles / scale[:, None, :, None], e4m3), [{down * _SIDE}, {across * _SIDE}])"
    return f"tiles = reshape({padded}, [{down}, {_SIDE}, {across}, {_SIDE}])", f"{codes}[:{rows}, :{columns}]"


def of_weight(weight: Tensor, options: Options) -> tuple[Quantized, Kept]:
    tiles, codes = _texts_of_tiles(weight)
    statements = f"{tiles}; peak = max(abs(tiles), dim=[1, 3]); scale = {scale_text('peak')}"
    found = by_a_pass(statements, {"q": codes, "scale": "cast(scale, f32)"}, options, x=weight)
    return Quantized(found["q"], found["scale"], _TILE), Kept(weight, found["scale"])


def _transposed_weight(weight: Kept, options: Options) -> Quantized:
    tiles, codes = _texts_of_tiles(weight.values.T)
    found = by_a_pass(tiles, {"q": codes}, options, x=weight.values.T, scale=weight.table.T)
    return Quantized(found["q"], weight.table.T, _TILE)


# ---- Activations, with any number of tokens ----

_TURNED = "flatten(flatten(turned, 2), 0, 1)"
"""The matrix of [tiles across, features, tiles down, tokens]."""


def _padded(x: Tensor) -> Tensor:
    """To whole tiles. With a short last one, each number of tokens would need a kernel of its own."""
    tokens, features = x.shape
    if statically_known_true(tokens % _SIDE == 0) and operator.index(features) % _SIDE == 0:
        return x
    return torch.nn.functional.pad(x, (0, -features % _SIDE, 0, (tokens + _SIDE - 1) // _SIDE * _SIDE - tokens))


def _in_tiles(name: str, x: Tensor, width: int) -> str:
    return f"reshape({name}, (-1, {_SIDE}, {operator.index(x.shape[1]) // _SIDE}, {width}))"


def _rows_text(x: Tensor) -> str:
    """The codes of the `tiles` of x, if its blocks have this `scale`."""
    return f"flatten(flatten(cast(tiles / {_in_tiles('scale', x, 1)}, e4m3), 2), 0, 1)"


def _peaks_of_blocks(x: Tensor) -> Tensor:
    return peaks_of(torch.unflatten(x.float(), -1, (-1, _SIDE))).squeeze(-1)


def _rows_of(x: Tensor, codes: Tensor, scale: Tensor) -> Quantized:
    """Without what `_padded` added."""
    return Quantized(codes[: x.shape[0], : x.shape[1]], scale[: x.shape[0]], _BLOCK)


def of_input(x: Tensor, options: Options) -> tuple[Quantized, Kept]:
    whole, outputs = _padded(x), {"turned": _TURNED}
    inputs = {"x": whole}
    if torch.compiler.is_dynamo_compiling():
        peak = _peaks_of_blocks(whole)
        inputs["scale"], outputs = scales_of(peak, "e4m3"), {"q": _rows_text(whole), **outputs}
        found = inputs
    else:
        blocks = f"blocks = unflatten(x, -1, (-1, {_SIDE})); q, scale = quantize(blocks, e4m3)"
        of_rows = {"q": "flatten(q, 1)", "scale": "scale[..., 0]", "peak": "cast(max(abs(blocks), dim=-1), f32)"}
        found = by_a_pass(blocks, of_rows, options, x=whole)
        peak = found["peak"]
    # In one text with the codes, each feature would repeat this reduction.
    of_tiles = f"peak = max({_in_tiles('x', whole, 1)}, dim=[1, 3])"
    tile_scale = by_a_pass(of_tiles, {"scale": scale_text("peak")}, options, x=peak)["scale"]
    turning = (
        f"tiles = {_in_tiles('x', whole, _SIDE)}; "
        "turned = permute(cast(tiles / tile_scale[:, None, :, None], e4m3), (2, 3, 0, 1))"
    )
    found = {**found, **by_a_pass(turning, outputs, options, tile_scale=tile_scale, **inputs)}
    return _rows_of(x, found["q"], found["scale"]), Kept(found["turned"][: x.shape[1]], tile_scale.T)


def _both_ways(gradient: Tensor, wants_rows: bool, options: Options) -> tuple[Quantized | None, Quantized]:
    """Its rows, where the same pass can write them, and its columns."""
    whole = _padded(gradient)
    statements = (
        f"tiles = {_in_tiles('x', whole, _SIDE)}; turned, of_columns = quantize(permute(tiles, (2, 3, 0, 1)), e4m3)"
    )
    # The product loads the scales fastest if those of neighbouring features are adjacent.
    outputs = {"scale": "flatten(permute(of_columns[..., 0], (2, 0, 1)), 1)", "turned": _TURNED}
    rows = None
    if wants_rows and torch.compiler.is_dynamo_compiling():
        scale = scales_of(_peaks_of_blocks(whole), "e4m3")
        found = by_a_pass(statements, {**outputs, "q": _rows_text(whole)}, options, x=whole, scale=scale)
        rows = _rows_of(gradient, found["q"], scale)
    else:
        found = by_a_pass(statements, outputs, options, x=whole)
    features = gradient.shape[1]
    return rows, Quantized(found["turned"][:features], found["scale"].T[:features], _BLOCK)


def of_backward(
    gradient: Tensor, weight: Kept | None, x: Kept | None, options: Options
) -> tuple[Operands | None, Operands | None]:
    """For the gradient of x if the weight was kept, and for the weight's if x was."""
    rows = for_x = for_weight = None
    if x is not None:
        rows, columns = _both_ways(gradient, weight is not None, options)
        for_weight = columns, Quantized(x.values, x.table, _TILE)
    if weight is not None:
        rows = quantized_rows(gradient, SCHEMES["fp8-block"], options) if rows is None else rows
        for_x = rows, _transposed_weight(weight, options)
    return for_x, for_weight
