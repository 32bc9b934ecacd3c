"""The NF4 checkpoints of bitsandbytes, which quantises a weight as one long row."""

import json
import math

import torch
from torch import Tensor

from ..._native import Error
from ..._quantize.checkpoints import K_BLOCK_MULTIPLE
from ..._quantize.codebooks import CODEBOOKS
from .._schemes import Scheme
from .._weight import QuantizedWeight
from .formats import Format, Settings, StoredLayer, expect, length_along_k, widened

_STATE = "weight.quant_state.bitsandbytes__nf4"
_NESTED_CODES = 256


def _state(layer: StoredLayer) -> Settings:
    """What is no tensor is stored as the bytes of a JSON object."""
    stored = layer.need(_STATE)
    try:
        return dict(json.loads(bytes(stored.flatten().tolist())))
    except (ValueError, TypeError):
        raise Error(f"its {_STATE} is damaged") from None


def _flat(layer: StoredLayer, name: str, count: int) -> Tensor:
    x = layer.need(name).flatten()
    if len(x) != count:
        raise Error(f"its {name} has {len(x)} elements, but must have {count}")
    return x


def _values(layer: StoredLayer) -> Tensor:
    """The bytes may be stored as a wider type, and have the high nibble first."""
    (n, k), stored = layer.shape, layer.need("weight").flatten().view(torch.uint8)
    if len(stored) != n * k // 2:
        raise Error(f"its weight has {len(stored)} bytes, but must have {n * k // 2}")
    return (stored >> 4 | stored << 4).reshape(n, -1)


def _scales(layer: StoredLayer, state: Settings, count: int) -> Tensor:
    """Double quantising has made them 8-bit codes, with scales of their own and an offset."""
    stored = _flat(layer, "weight.absmax", count)
    if "weight.nested_absmax" not in layer.tensors:
        return widened(stored)
    length, offset = length_along_k(state.get("nested_blocksize"), "nested_blocksize"), state.get("nested_offset")
    expect(state, "nested_dtype", ("float32",))
    if stored.dtype != torch.uint8 or not isinstance(offset, float):
        raise Error("it is double quantised, but its weight.absmax is not u8 or it has no nested_offset")
    values = widened(_flat(layer, "weight.nested_quant_map", _NESTED_CODES))[stored.long()]
    scales = widened(_flat(layer, "weight.nested_absmax", -(-count // length)))
    return values * scales.repeat_interleave(length)[:count] + offset


class Bitsandbytes(Format):
    tensors = (
        "weight",
        "weight.absmax",
        "weight.quant_map",
        "weight.nested_absmax",
        "weight.nested_quant_map",
        _STATE,
    )

    def __init__(self, settings: Settings) -> None:
        expect(settings, "bnb_4bit_quant_type", ("nf4",), "fp4")

    def read(self, layer: StoredLayer) -> QuantizedWeight:
        state, (n, k) = _state(layer), layer.shape
        if state.get("shape") != [n, k]:
            raise Error(f"its weights have the shape {state.get('shape')}, but the model's are {layer.shape}")
        if not torch.equal(layer.need("weight.quant_map").cpu(), torch.from_numpy(CODEBOOKS["nf4"])):
            raise Error("its weight.quant_map is not supported, since it does not hold the values of NF4")
        # A block that goes on in the next row becomes several shorter ones with the same scale.
        length = length_along_k(state.get("blocksize"), "blocksize")
        if (block := math.gcd(length, k)) % K_BLOCK_MULTIPLE:
            raise Error(
                f"rows of {k} weights are not supported: blocks run on from row to row, "
                f"so a row must be a multiple of {K_BLOCK_MULTIPLE}"
            )
        scale = _scales(layer, state, -(-n * k // length)).repeat_interleave(length // block)[: n * k // block]
        return layer.weight(Scheme("nf4", (1, block), scales=None), values=_values(layer), scale=scale.reshape(n, -1))
