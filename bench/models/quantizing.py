"""Converts a model by one of our schemes, or by torchao's nearest one; and back."""

import copy
from typing import Any

import torch

import epigemm

from .workloads import TORCHAO

_LORA_RANK = 16


def _by_torchao(model: torch.nn.Module, scheme: str) -> None:
    """This also gives the process the settings of Inductor that torchao recommends."""
    import torchao.quantization as ao

    configs: dict[str, Any] = {
        "fp8": ao.Float8DynamicActivationFloat8WeightConfig(granularity=ao.PerRow()),
        "w8a8": ao.Int8DynamicActivationInt8WeightConfig(),
        "w8a16": ao.Int8WeightOnlyConfig(),
        "fp8-weights": ao.Float8WeightOnlyConfig(),
        # PyTorch's own kernel. The default format needs one more library.
        "w4a16": ao.Int4WeightOnlyConfig(int4_packing_format="tile_packed_to_4d"),
    }
    ao.quantize_(model, configs[scheme])


def quantize(model: torch.nn.Module, scheme: str, trains_weights: bool) -> None:
    if not scheme.startswith(TORCHAO):
        epigemm.nn.quantize_model(model, scheme, train=trains_weights)
    elif trains_weights:
        from torchao.float8 import convert_to_float8_training

        convert_to_float8_training(model)  # its fastest recipe, with one scale for each tensor
    else:
        _by_torchao(model, scheme.removeprefix(TORCHAO))


def add_adapters(model: torch.nn.Module) -> None:
    """Random ones, since the usual zeros would leave half of the gradients zero."""
    import peft

    config = peft.LoraConfig(r=_LORA_RANK, target_modules="all-linear", init_lora_weights=False)
    peft.inject_adapter_in_model(config, model)


def dequantized(model: torch.nn.Module) -> torch.nn.Module:
    """A copy in f32, in which plain layers hold the values of our quantised weights."""
    plain = copy.deepcopy(model)
    for name, layer in list(plain.named_modules()):
        if isinstance(layer, epigemm.nn.QuantizedLinear | epigemm.nn.Fp8Linear):
            linear = torch.nn.Linear(layer.in_features, layer.out_features, device="meta")
            if isinstance(layer, epigemm.nn.Fp8Linear):
                linear.weight = layer.weight
            else:
                linear.weight = torch.nn.Parameter(layer.weight.dequantize(), requires_grad=False)
            linear.register_parameter("bias", layer.bias)
            plain.set_submodule(name, linear)
    return plain.float()
