"""The checkpoints of compressed-tensors, which llm-compressor writes."""

import re
from typing import cast

import torch
from torch import Tensor

from ..._native import Error
from ..._quantize.checkpoints import K_BLOCK_MULTIPLE_FOR_BYTES, unpacked_words
from ..._quantize.quantize import pack_int4
from .._schemes import SCHEMES, Scheme
from .._weight import QuantizedWeight
from .formats import (
    Format,
    Settings,
    StoredLayer,
    block_of,
    expect,
    expect_none,
    length_along_k,
    unless_in_order,
    widened,
)

_FORMATS = (
    "pack-quantized",
    "int-quantized",
    "float-quantized",
    "naive-quantized",
    "mxfp4-pack-quantized",
    "nvfp4-pack-quantized",
    "mxfp8-quantized",
    "mixed-precision",
)
_MX_BLOCK, _NVFP4_BLOCK = 32, 16
_ACTIVATION_TYPES = {"e4m3": ("float",), "e2m1": ("float",), "i4": ("int", "float")}
"""For these weights. The others take only integers."""
_PLAIN_SCALES = (None, "torch.float32", "torch.float16", "torch.bfloat16")


def _strategy(settings: Settings, allowed: tuple[str, ...]) -> object:
    implied = {None: "tensor", -1: "channel"}.get(cast(int | None, settings.get("group_size")), "group")
    return expect(settings, "strategy", allowed, implied)


def _has_mx_scales(settings: Settings) -> bool:
    """Only for floats in groups of 32 do scales of u8 mean e8m0. Any other type that rounds them is refused."""
    may = settings.get("type") == "float" and settings.get("group_size") == _MX_BLOCK
    return expect(settings, "scale_dtype", (*_PLAIN_SCALES, *["torch.uint8"] * may)) == "torch.uint8"


def _fp4_weights(settings: Settings) -> Scheme:
    is_nvfp4 = _strategy(settings, ("group", "tensor_group")) == "tensor_group"
    expect(settings, "group_size", (_NVFP4_BLOCK if is_nvfp4 else _MX_BLOCK,))
    scales = "torch.float8_e4m3fn" if is_nvfp4 else "torch.uint8"
    expect(settings, "scale_dtype", (scales,), scales)
    return SCHEMES["nvfp4" if is_nvfp4 else "mxfp4"]


def _weights(settings: Settings) -> Scheme:
    is_float = expect(settings, "type", ("int", "float"), "int") == "float"
    bits = expect(settings, "num_bits", (4, 8), 8)
    is_symmetric = expect(settings, "symmetric", (True,) if is_float else (True, False), True)
    expect_none(settings, "dynamic", "sub_block_structure")
    if is_float and bits == 4:
        return _fp4_weights(settings)
    scales = "e8m0" if _has_mx_scales(settings) else "f32"
    dtype = "e4m3" if is_float else f"{'i' if is_symmetric else 'u'}{bits}"
    strategy = _strategy(settings, ("tensor", "channel", "group", "block"))
    if strategy == "group":
        return Scheme(dtype, (1, length_along_k(settings.get("group_size"), "group_size")), scales)
    return Scheme(dtype, block_of(settings, "block_structure")) if strategy == "block" else Scheme(dtype)


def _with_activations(scheme: Scheme, settings: Settings) -> Scheme:
    is_float = expect(settings, "type", _ACTIVATION_TYPES.get(scheme.weights, ("int",)), "int") == "float"
    expect(settings, "num_bits", (8,), 8)
    if (scheme.block[1] or 0) % K_BLOCK_MULTIPLE_FOR_BYTES:
        raise Error(f"num_bits=8 is not supported against weights in groups of {scheme.block[1]}")
    expect(settings, "symmetric", (True,), True)
    is_dynamic = expect(settings, "dynamic", (True, False), False)
    strategy = _strategy(settings, ("token", "group") if is_dynamic else ("tensor",))
    block = None
    if strategy == "group":
        block = length_along_k(settings.get("group_size"), "group_size", K_BLOCK_MULTIPLE_FOR_BYTES)
    return scheme._replace(
        activations="e4m3" if is_float else "i8",
        activation_block=block,
        static=not is_dynamic,
        powers_of_two=_has_mx_scales(settings) and block is not None,
    )


def _scheme(group: Settings) -> Scheme:
    expect_none(group, "output_activations")
    expect(group, "format", _FORMATS, _FORMATS[0])
    if not group.get("weights"):
        raise Error("a group that quantises no weights is not supported")
    part = "weights"
    try:
        scheme = _weights(cast(Settings, group[part]))
        if group.get(part := "input_activations"):
            return _with_activations(scheme, cast(Settings, group[part]))
    except Error as error:
        raise Error(f"in {part}, {error}") from None
    return scheme._replace(scales=None) if scheme.scales == "f32" and not scheme.scales_the_sums else scheme


def _unsigned(x: Tensor, bits: int, count: int) -> Tensor:
    """Rows of `count` signed codes, packed in words or not, as u8 from 0."""
    if x.dtype == torch.int8:
        return x.view(torch.uint8) + (1 << bits - 1)
    if x.dtype != torch.int32:
        raise Error(f"its integers are stored as {x.dtype}, so the checkpoint was saved without being compressed")
    if x.shape[-1] != -(-count * bits // 32):
        raise Error(f"{x.shape[-1]} words cannot be {count} values of {bits} bits")
    codes: Tensor = unpacked_words(x, range(0, 32, bits))
    return codes[..., :count]


def _order(layer: StoredLayer, scheme: Scheme) -> Tensor | None:
    groups = layer.tensors.get("weight_g_idx")
    if groups is None or bool((groups == -1).all()):  # as it is before any order is chosen
        return None
    k = layer.shape[1]
    ascending, order = groups.sort(stable=True)
    if not torch.equal(ascending.long(), torch.arange(k, device=groups.device) // (scheme.block[1] or k)):
        raise Error("its weight_g_idx does not give each group its size")
    return unless_in_order(order)


def _integers(layer: StoredLayer, scheme: Scheme, order: Tensor | None) -> Tensor:
    stored = layer.need("weight" if "weight" in layer.tensors else "weight_packed")
    bits = 4 if scheme.is_packed else 8
    codes = _unsigned(stored, bits, layer.shape[1])
    if codes.shape != layer.shape:
        raise Error(f"its weights have the shape {tuple(codes.shape)}, but the model's are {layer.shape}")
    codes = codes if order is None else codes.index_select(-1, order)
    codes = codes if scheme.has_zero else codes ^ (1 << bits - 1)
    if scheme.is_packed:
        return cast(Tensor, pack_int4(codes))
    return codes if scheme.has_zero else codes.view(torch.int8)


def _for_each_row(table: Tensor, layer: StoredLayer, scheme: Scheme) -> Tensor:
    """One value for the whole weight is repeated."""
    is_single = table.numel() == 1 and scheme.block == (1, None)
    return table.reshape(1, 1).expand(layer.shape[0], 1) if is_single else table


def _tensor_scale(layer: StoredLayer, scheme: Scheme) -> Tensor | None:
    """The checkpoint has its reciprocal."""
    if not scheme.tensor_scale and "weight_global_scale" not in layer.tensors:
        return None
    return 1 / widened(layer.need("weight_global_scale")).reshape(-1)


def _zero_points(layer: StoredLayer, scheme: Scheme) -> Tensor | None:
    unused = ["input_zero_point"] if scheme.has_zero else ["input_zero_point", "weight_zero_point"]
    for name in unused:
        if name in layer.tensors and layer.tensors[name].float().any():
            raise Error(f"its {name} is not zero, although the configuration says symmetric")
    if not scheme.has_zero:
        return None
    table = _for_each_row(layer.need("weight_zero_point"), layer, scheme)
    return _unsigned(table.T, 4 if scheme.is_packed else 8, layer.shape[0]).T


class CompressedTensors(Format):
    tensors = (
        "weight",
        "weight_packed",
        "weight_scale",
        "weight_global_scale",
        "weight_zero_point",
        "weight_g_idx",
        "weight_shape",
        "input_scale",
        "input_zero_point",
    )

    def __init__(self, settings: Settings) -> None:
        expect(settings, "format", _FORMATS)
        expect_none(settings, "kv_cache_scheme", "transform_config", "moe_sparsity_config", "dequantize")
        if (sparsity := settings.get("sparsity_config")) and cast(Settings, sparsity).get("format") != "dense":
            raise Error(f"sparsity_config={sparsity!r} is not supported")
        self.schemes: dict[str, Scheme] = {}
        for name, group in cast(Settings, settings.get("config_groups") or {}).items():
            if not isinstance(group, dict):
                raise Error(f"config_groups gives {name} by a preset's name alone, which is not supported")
            self.schemes |= dict.fromkeys(group.get("targets", ()), _scheme(group))

    def _scheme_of(self, layer: StoredLayer) -> Scheme:
        """A layer's own name comes before a pattern, and that before the name of its class."""
        patterns = sorted(target for target in self.schemes if target.startswith("re:"))
        matching = [each for each in patterns if any(re.match(each.removeprefix("re:"), name) for name in layer.names)]
        for target in (*layer.names, *matching, layer.kind):
            if target in self.schemes:
                return self.schemes[target]
        raise Error("it is quantised, but no group in config_groups has it among its targets")

    def read(self, layer: StoredLayer) -> QuantizedWeight:
        scheme = self._scheme_of(layer)
        order = _order(layer, scheme)
        floats = {"e4m3": "weight", "e2m1": "weight_packed"}.get(scheme.weights)
        if floats and order is not None:
            raise Error("weight_g_idx is not supported for FP8 and FP4 weights")
        if scheme.activation_block and order is not None:
            raise Error("weight_g_idx is not supported with activations in groups")
        scale = _for_each_row(layer.need("weight_scale"), layer, scheme)
        return layer.weight(
            scheme._replace(reordered=order is not None),
            values=layer.need(floats) if floats else _integers(layer, scheme, order),
            scale=widened(scale) if scheme.scales == "f32" else scale,
            tensor_scale=_tensor_scale(layer, scheme),
            zero=_zero_points(layer, scheme),
            order=order,
            input_scale=widened(layer.need("input_scale")).reshape(-1) if scheme.static else None,
        )
