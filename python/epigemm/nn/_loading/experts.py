"""Quantised experts in a checkpoint. While it loads they are layers of their own, under `quantized` in their module.

    quantized.down       all the experts' weights, in one tensor
    quantized.down0.7    expert 7's. The parts of gate_up are gate_up0 and gate_up1.

No pattern by which transformers merges a model's tensors matches these names.
"""

import re
from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn import Module, ModuleDict
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    WeightConverter,
    WeightRenaming,
    rename_source_key,
)

from ..._native import Error
from .._experts import stock
from .._experts.stock import HOLDER, role_of
from .._linear import QuantizedLinear
from .._product import Options
from .._weight import QuantizedWeight


def layer_name(name: str) -> str:
    """Of the layer that stands for all the experts' weight of this name."""
    module, _, weight = name.rpartition(".")
    return f"{module}.{HOLDER}.{role_of(weight)}"


def weight_name(name: str) -> str:
    """What the plain model calls the experts' weight whose module has this name."""
    module, _, role, _ = name.rsplit(".", 3)
    return f"{module}.{role}_proj"


def loaded_module() -> Module:
    """Stands for a weight. A model's own initialisation may reach for that, and leaves alone what has this mark."""
    module = Module()
    vars(module)["_is_hf_initialized"] = True
    return module


def _add_layer(module: Module, weight: str, path: Sequence[str], shape: Sequence[int]) -> None:
    stock.check_supported(module)
    if weight in module._parameters:
        vars(module).setdefault("_stored_weights", {})[weight] = stock.weight_of(module, weight)
        del module._parameters[weight]
        module.register_module(weight, loaded_module())
    layer = torch.nn.Linear(1, 1, bias=False, device="meta")
    layer.weight = torch.nn.Parameter(torch.empty(shape, dtype=_outline(module, weight).dtype, device="meta"))
    for name in (HOLDER, *path[:-1]):
        if not hasattr(module, name):
            module.register_module(name, ModuleDict())
        module = module.get_submodule(name)
    module.register_module(path[-1], layer)


def _outline(module: Module, weight: str) -> Tensor:
    """The meta tensor [experts, N, K] that the module had."""
    return cast(Tensor, vars(module).get("_stored_weights", {}).get(weight, stock.weight_of(module, weight)))


def _only_stacks(converter: WeightConverter) -> bool:
    """The experts, and then their parts along N."""
    steps = [(type(step), getattr(step, "dim", None)) for step in converter.operations]
    return steps in ([(MergeModulelist, 0)], [(MergeModulelist, 0), (Concatenate, 1)])


def make_places(model: PreTrainedModel, sources: Iterable[str]) -> list[WeightRenaming]:
    """Adds a linear layer for each of the checkpoint's quantised layers that belongs to experts, and says where."""
    transforms, state = get_model_conversion_mapping(model), model.state_dict()
    renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    modules = {name: module for name, module in model.named_modules() if stock.is_experts(module)}
    moves: dict[str, str] = {}
    for source in sources:
        if whole := re.fullmatch(rf"(.+)\.{HOLDER}\.(\w+)", source):
            name, _ = rename_source_key(f"{whole[1]}.{whole[2]}_proj", renamings, [], model.base_model_prefix, state)
            owner, _, weight = name.rpartition(".")
            if owner in modules and weight in stock.weight_names(modules[owner]):
                _add_layer(modules[owner], weight, [role_of(weight)], _outline(modules[owner], weight).shape)
            continue
        name, pattern = rename_source_key(f"{source}.weight", renamings, converters, model.base_model_prefix, state)
        owner, _, weight = name.rpartition(".")
        converter = next((each for each in converters if pattern in each.source_patterns), None)
        numbered = re.fullmatch(r"(.+)\.(\d+)\.(\w+)\.weight", rename_source_key(f"{source}.weight", renamings, [])[0])
        if (
            owner not in modules
            or modules[owner].is_transposed
            or not (converter and numbered and _only_stacks(converter))
        ):
            continue
        (prefix, number, layer), (_, n, k) = numbered.groups(), _outline(modules[owner], weight).shape
        part = f"{role_of(weight)}{converter.source_patterns.index(str(pattern))}"
        _add_layer(modules[owner], weight, [part, number], (n // len(converter.source_patterns), k))
        moves[rf"^{re.escape(prefix)}\.(\d+)\.{layer}\."] = rf"{prefix}.{HOLDER}.{part}.\1."
    return [WeightRenaming(source, target) for source, target in moves.items()]


def quantized_weights(model: Module) -> list[str]:
    return [
        f"{name}.{each}" for name, module in model.named_modules() for each in vars(module).get("_stored_weights", ())
    ]


def _weight_of(layer: Module) -> QuantizedWeight:
    linear = cast(QuantizedLinear, layer)
    if linear.bias is not None and linear.bias.any():  # some writers of GPTQ give every layer one, of zeros
        raise Error("it has a bias for each expert, which the model's experts do not")
    return linear.weight


def _joined(holder: Module, role: str, shape: torch.Size) -> QuantizedWeight:
    if hasattr(holder, role):
        return cast(QuantizedWeight, getattr(holder, role))
    parts = [cast(ModuleDict, each) for name, each in sorted(holder.named_children()) if name[:-1] == role]
    numbers = [str(number) for number in range(shape[0])]
    if any(set(part) != set(numbers) for part in parts):
        raise Error(f"its quantised experts are not the model's {shape[0]}")
    weight = QuantizedWeight._of_experts([[_weight_of(part[number]) for part in parts] for number in numbers])
    if weight.shape != shape:
        raise Error("only some of its parts are quantised")
    return weight


def join_places(model: PreTrainedModel, options: Options) -> None:
    """Once the layers are loaded and converted."""
    for name, module in [each for each in model.named_modules() if "_stored_weights" in vars(each[1])]:
        holder = cast(Module, module._modules.pop(HOLDER))
        for weight, outline in vars(module).pop("_stored_weights").items():
            try:
                stock.set_weight(module, weight, _joined(holder, role_of(weight), outline.shape), options)
            except Error as error:
                raise Error(f"cannot read the checkpoint's {name}.{weight}: {error}") from None
