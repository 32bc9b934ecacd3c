"""What a checkpoint's configuration and a layer's tensors mean: in our format, GPTQ, AWQ, block FP8 and MXFP4."""

import abc
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ..._arrays.nibbles import Int4
from ..._arrays.scaled import Scaled
from ..._native import Error
from ..._quantize.checkpoints import K_BLOCK_MULTIPLE, K_BLOCK_MULTIPLE_FOR_BYTES, from_awq, from_gptq_act_order
from .._schemes import SCHEMES, Scheme
from .._weight import QuantizedWeight, stored_format
from .experts import layer_name

Settings = Mapping[str, object]


class StoredLayer(NamedTuple):
    names: tuple[str, ...]
    """In the checkpoint, and in the model."""
    kind: str
    """The name of the class that it replaces."""
    shape: tuple[int, ...]
    dtype: torch.dtype
    tensors: Mapping[str, Tensor]

    def need(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise Error(f"its {name} is missing")
        return self.tensors[name]

    def weight(self, scheme: Scheme, **tensors: Tensor | None) -> QuantizedWeight:
        if scheme.powers_of_two and self.shape[-1] % cast(int, scheme.activation_block):
            raise Error(f"a short last block is not supported with e8m0 scales, and its rows have {self.shape[-1]}")
        given = {name: x for name, x in tensors.items() if x is not None}
        return QuantizedWeight._holding(given, self.shape, scheme, self.dtype)


def expect(settings: Settings, name: str, allowed: Collection[object], default: object = None) -> object:
    """An option's value, which must be one that we read. Text is compared in lower case."""
    value = default if settings.get(name) is None else settings[name]
    value = value.lower() if isinstance(value, str) else value
    if value not in allowed:
        raise Error(f"{name}={value!r} is not supported; it must be {' or '.join(map(repr, allowed))}")
    return value


def expect_none(settings: Settings, *names: str) -> None:
    for name in names:
        if settings.get(name):
            raise Error(f"{name}={settings[name]!r} is not supported")


def length_along_k(value: object, name: str, multiple: int = K_BLOCK_MULTIPLE) -> int:
    if not isinstance(value, int) or value <= 0 or value % multiple:
        raise Error(f"{name}={value!r} is not supported; along K a block must be a multiple of {multiple}")
    return value


def block_of(settings: Settings, name: str, multiple: int = K_BLOCK_MULTIPLE) -> tuple[int, int]:
    block = settings.get(name)
    if not isinstance(block, (list, tuple)) or len(block) != 2 or not isinstance(block[0], int) or block[0] <= 0:
        raise Error(f"{name}={block!r} is not supported; it must be two sizes")
    return block[0], length_along_k(block[1], name, multiple)


def widened(scale: Tensor) -> Tensor:
    if scale.dtype not in (torch.bfloat16, torch.float16, torch.float32):
        raise Error(f"scales of {scale.dtype} are not supported")
    return scale.float()


class Format(abc.ABC):
    """Making one refuses the options that we do not read."""

    tensors: tuple[str, ...]
    """What a layer may have besides its bias. Any but `weight` shows that it is quantised."""

    moves: Mapping[str, str] = MappingProxyType({})
    """The endings of tensors' names that show no layer, with endings that do."""

    def moved(self, key: str) -> str:
        return next((key.removesuffix(old) + new for old, new in self.moves.items() if key.endswith(old)), key)

    def held_as(self, tensor: str) -> str:
        """The name under which a placeholder takes it. A `weight` that is a tensor cannot have others under it."""
        return tensor.replace(".", "_") if "weight" in self.tensors else tensor

    @abc.abstractmethod
    def __init__(self, settings: Settings) -> None: ...

    @abc.abstractmethod
    def read(self, layer: StoredLayer) -> QuantizedWeight: ...


class Own(Format):
    """Each weight has a record of its own meaning."""

    tensors = tuple(
        f"weight.{name}" for name in ("values", "scale", "tensor_scale", "zero", "order", "input_scale", "format")
    )

    def __init__(self, settings: Settings) -> None:
        pass

    def read(self, layer: StoredLayer) -> QuantizedWeight:
        scheme, _ = stored_format(layer.need("weight.format"))
        return layer.weight(scheme, **{name.removeprefix("weight."): x for name, x in layer.tensors.items()})


def _with_zero_points(layer: StoredLayer, operand: Scaled, order: Tensor | None = None) -> QuantizedWeight:
    if operand.shape != layer.shape:
        raise Error(f"its tensors make weights of shape {operand.shape}, but the model's are {layer.shape}")
    is_packed = isinstance(operand.values, Int4)
    scheme = Scheme("u4" if is_packed else "u8", (1, operand.block[1]), scales=None, reordered=order is not None)
    values = operand.values.packed if is_packed else operand.values
    return layer.weight(scheme, values=values, scale=operand.scale, zero=operand.zero, order=order)


def _group_size(settings: Settings) -> int:
    size = settings.get("group_size", 128)
    return -1 if size == -1 else length_along_k(size, "group_size")


def unless_in_order(order: Tensor) -> Tensor | None:
    return None if torch.equal(order, torch.arange(len(order), device=order.device)) else order.int()


class Gptq(Format):
    tensors = ("qweight", "qzeros", "scales", "g_idx")

    def __init__(self, settings: Settings) -> None:
        self.bits, self.group_size = cast(int, expect(settings, "bits", (4, 8))), _group_size(settings)
        self.is_reordered = bool(settings.get("desc_act"))
        name = "checkpoint_format" if "checkpoint_format" in settings else "format"
        self.version = 2 if expect(settings, name, ("gptq", "gptq_v2"), "gptq") == "gptq_v2" else 1
        expect(settings, "pack_dtype", ("int32",), "int32")
        expect_none(settings, "is_marlin_format", "rotation", "adapter")
        # A pattern that starts with a minus leaves layers unquantised, which their tensors show.
        if any(not pattern.startswith("-:") for pattern in cast(Settings, settings.get("dynamic") or {})):
            raise Error(f"dynamic={settings['dynamic']!r} is not supported: all layers must have the same settings")

    def read(self, layer: StoredLayer) -> QuantizedWeight:
        operand, order = from_gptq_act_order(
            layer.need("qweight"),
            layer.need("qzeros"),
            layer.need("scales"),
            layer.need("g_idx") if self.is_reordered else layer.tensors.get("g_idx"),
            group_size=self.group_size,
            bits=self.bits,
            version=self.version,
        )
        return _with_zero_points(layer, operand, unless_in_order(order))


class Awq(Format):
    tensors = ("qweight", "qzeros", "scales")

    def __init__(self, settings: Settings) -> None:
        expect(settings, "bits", (4,), 4)
        expect(settings, "zero_point", (True,), True)
        for name in ("version", "format", "checkpoint_format"):
            expect(settings, name, ("gemm",), "gemm")
        if "llm" in str(settings.get("backend")).lower():
            raise Error(f"backend={settings['backend']!r} is not supported, since it packs weights in another way")
        expect_none(settings, "rotation", "adapter")
        self.group_size = _group_size(settings)

    def read(self, layer: StoredLayer) -> QuantizedWeight:
        qweight, qzeros, scales = map(layer.need, self.tensors)
        return _with_zero_points(layer, from_awq(qweight, qzeros, scales, group_size=self.group_size))


class BlockFp8(Format):
    tensors = ("weight", "weight_scale_inv")

    def __init__(self, settings: Settings) -> None:
        expect(settings, "activation_scheme", ("dynamic",), "dynamic")
        expect(settings, "fmt", ("e4m3",), "e4m3")
        powers_of_two = expect(settings, "scale_fmt", ("float", "ue8m0"), "float") == "ue8m0"
        expect_none(settings, "dequantize")
        block = block_of(settings, "weight_block_size", K_BLOCK_MULTIPLE_FOR_BYTES)
        self.scheme = Scheme("e4m3", block, activations="e4m3", activation_block=block[1], powers_of_two=powers_of_two)

    def read(self, layer: StoredLayer) -> QuantizedWeight:
        values, scale = map(layer.need, self.tensors)
        if self.scheme.powers_of_two and scale.dtype in (torch.uint8, torch.float8_e8m0fnu):
            return layer.weight(self.scheme._replace(scales="e8m0"), values=values, scale=scale.view(torch.uint8))
        return layer.weight(self.scheme, values=values, scale=widened(scale))


class Mxfp4(Format):
    """That of gpt-oss, which quantises only experts. A block's 16 bytes have an axis of their own."""

    tensors = ("blocks", "scales")
    moves = MappingProxyType(
        {
            f"experts.{weight}_{tensor}": f"{layer_name(f'experts.{weight}')}.{tensor}"
            for weight in ("gate_up_proj", "down_proj")
            for tensor in ("blocks", "scales")
        }
    )

    def __init__(self, settings: Settings) -> None:
        expect_none(settings, "dequantize")

    def read(self, layer: StoredLayer) -> QuantizedWeight:
        blocks, scales = map(layer.need, self.tensors)
        return layer.weight(SCHEMES["mxfp4"], values=blocks.flatten(2), scale=scales)
