"""Converts a model by one of our schemes, or by torchao's nearest one; and back."""

import copy
from typing import Any

import torch

import epigemm

from .workloads import TORCHAO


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


def quantize(model: torch.nn.Module, scheme: str) -> None:
    if scheme.startswith(TORCHAO):
        _by_torchao(model, scheme.removeprefix(TORCHAO))
    else:
        epigemm.nn.quantize_model(model, scheme)


def dequantized(model: torch.nn.Module) -> torch.nn.Module:
    """A copy in f32, in which plain layers hold the values of our quantised weights."""
    plain = copy.deepcopy(model)
    for name, layer in list(plain.named_modules()):
        if isinstance(layer, epigemm.nn.QuantizedLinear):
            linear = torch.nn.Linear(layer.in_features, layer.out_features, device="meta")
            linear.weight = torch.nn.Parameter(layer.weight.dequantize())
            linear.register_parameter("bias", layer.bias)
            plain.set_submodule(name, linear)
    return plain.float()
