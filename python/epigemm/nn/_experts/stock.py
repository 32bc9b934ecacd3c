"""The experts of transformers' models: our implementation of their forward, and what their modules hold."""

import copy
from typing import Protocol, cast

from torch import Tensor
from torch.nn import Module, ModuleDict

from ..._native import Error
from .._product import Options, autocast_type
from .._weight import QuantizedWeight
from .mlp import Weight, experts

IMPLEMENTATION = "epigemm"
HOLDER = "quantized"
"""The child that has the quantised weights, as `down.weight` and the like. peft would take a child named `down_proj`
for a layer, and transformers would split its tensors among the experts."""


class _Config(Protocol):
    _experts_implementation: str


class Experts(Protocol):
    """What transformers' `use_experts_implementation` gives a module."""

    config: _Config
    has_gate: bool
    has_bias: bool
    is_transposed: bool

    def _apply_gate(self, h: Tensor, /) -> Tensor: ...
    def act_fn(self, h: Tensor, /) -> Tensor: ...


def is_experts(module: Module) -> bool:
    return all(hasattr(module, name) for name in ("config", "has_gate", "has_bias", "is_transposed", "down_proj"))


def weight_names(module: Module) -> tuple[str, str]:
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


def role_of(weight: str) -> str:
    return weight.removesuffix("_proj")


def weight_of(module: Module, name: str) -> Weight:
    """As [experts, N, K]."""
    if isinstance(getattr(module, name), QuantizedWeight):  # a tool that copies a module follows only its children
        return cast(QuantizedWeight, getattr(getattr(module, HOLDER), role_of(name)).weight)
    weight: Weight = getattr(module, name)
    return weight.mT if isinstance(weight, Tensor) and module.is_transposed else weight


def check_supported(module: Module) -> None:
    if getattr(module, "has_post_expert_norm", False):
        raise Error(f"{type(module).__name__} has a norm after each expert, which epigemm's experts do not")


def set_weight(module: Module, name: str, weight: QuantizedWeight, options: Options) -> None:
    """Only our implementation can multiply by it."""
    module._parameters.pop(name, None)
    module._modules.pop(name, None)
    if not hasattr(module, HOLDER):
        module.register_module(HOLDER, ModuleDict())
    module.get_submodule(HOLDER).register_module(role_of(name), ModuleDict({"weight": weight}))
    vars(module).update({name: weight, "_epigemm_options": options})
    own = cast(Experts, module)
    own.config._experts_implementation = IMPLEMENTATION
    own.config = copy.copy(own.config)  # so that choosing another for the model leaves this module


def forward(module: Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    check_supported(module)
    own, names = cast(Experts, module), weight_names(module)
    gate_up, down = [weight_of(module, name) for name in names]
    gate_up_bias, down_bias = [getattr(module, f"{name}_bias") if own.has_bias else None for name in names]
    takes_type_of_weights = isinstance(gate_up, Tensor) and autocast_type(hidden_states) is None
    return experts(
        hidden_states.to(gate_up.dtype) if takes_type_of_weights else hidden_states,
        gate_up,
        down,
        top_k_index,
        top_k_weights,
        gate=own._apply_gate if own.has_gate else own.act_fn,
        gate_up_bias=gate_up_bias,
        down_bias=down_bias,
        options=dict(getattr(module, "_epigemm_options", ())),
    ).to(hidden_states.dtype)
