"""Quantising a model's linear layers and experts in place."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar, cast

import torch
from torch.nn import Module

from .._call.progress import with_bar
from .._native import Error
from . import _places, _training
from ._experts import stock
from ._linear import QuantizedLinear, checked_options, is_linear, matrix_of
from ._schemes import Scheme, scheme_of
from ._weight import QuantizedWeight, check_quantizable

_Model = TypeVar("_Model", bound=Module)


def _chosen_layers(model: Module, skip: Sequence[str]) -> list[list[str]]:
    """The names of the layers that share each weight, once all that could be refused has been."""
    layers = _places.linear_layers(model)
    skipped = _places.skipped(model, layers, skip)
    left = {layers[name] for name in skipped}  # under all their names
    layers = {name: layer for name, layer in layers.items() if layer not in left}
    for name, layer in layers.items():
        if dict(layer.named_parameters(remove_duplicate=False)).keys() - {"bias"} != {"weight"}:
            raise Error(f"{name} computes its weight, or has more parameters than a linear layer; skip it")
        _places.check_replaceable(layer, name)
        check_quantizable(cast(torch.Tensor, layer.weight), f"{name}.weight")
    # If there is memory to convert the largest, there is for the rest, since each conversion frees some.
    return sorted(_places.names_by_weight(layers), key=lambda names: -matrix_of(layers[names[0]]).numel())


def _chosen_experts(model: Module, skip: Sequence[str]) -> list[tuple[Module, str]]:
    """Each weight of experts, as its module and its name there."""
    chosen, adapters = [], _places.adapters(model)
    for name, module in model.named_modules():
        if not stock.is_experts(module) or module in adapters or any(_places.matches(name, each) for each in skip):
            continue
        if _places.has_adapters(_places.parent_of(model, name)):
            raise Error(f"{name} has adapters, which quantised experts cannot; skip it")
        weights = [
            each for each in stock.weight_names(module) if not isinstance(getattr(module, each), QuantizedWeight)
        ]
        stock.check_supported(module)
        _places.check_replaceable(module, name)
        for weight in weights:
            if weight not in module._parameters:
                raise Error(f"{name} computes its {weight}; skip it")
            check_quantizable(getattr(module, weight), f"{name}.{weight}")
            chosen.append((module, weight))
    return chosen


def _convert(model: Module, names: list[str], scheme: Scheme, options: Mapping[str, object] | None) -> None:
    layers = {name: model.get_submodule(name) for name in names}
    weight = QuantizedWeight.from_float(matrix_of(layers[names[0]]), scheme)
    new = {
        old: QuantizedLinear.from_weight(weight, cast(torch.nn.Parameter | None, old.bias), options=options)
        for old in layers.values()
    }
    for name, old in layers.items():
        _places.replace(model, name, new[old])


@contextlib.contextmanager
def _marking_for_transformers(model: Module) -> Iterator[None]:
    if "transformers.modeling_utils" not in sys.modules:
        yield
        return
    from ._loading.hooks import mark_as_ours, separate_configs

    separate_configs(model)
    yield
    mark_as_ours(model)


def quantize_model(
    model: _Model,
    scheme: str,
    *,
    train: bool = False,
    skip: str | Iterable[str] = (_places.HEAD, _places.ROUTERS),
    options: Mapping[str, object] | None = None,
) -> _Model:
    """Replaces each `torch.nn.Linear` and GPT-2 `Conv1D` of the model with a `QuantizedLinear`, and returns the model.

    The experts of a model of transformers get quantised weights too.

    Args:
        scheme: fp8, fp8-block, w8a8, w4a8, w8a16, fp8-weights, w4a16, mxfp4, nvfp4 or nf4.
        train: the layers keep their parameters, and run all three products in FP8. Only for fp8 and fp8-block.
        skip: the modules to leave, with all that they hold: whole parts of names, in which * matches anything, or
            "<head>" for the output head and "<routers>" for the routers of experts.
        options: those of `gemm`, for every layer's product.

    Raises:
        Error: an argument or a layer cannot be taken. The model is unchanged.
    """
    if not isinstance(model, Module):
        raise Error(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    if is_linear(model):
        raise Error("a layer cannot be replaced in place; for one alone use QuantizedLinear.from_linear")
    chosen = scheme_of(scheme)
    items = checked_options(options)
    patterns = _places.patterns_of(skip)
    layers, experts = _chosen_layers(model, patterns), [] if train else _chosen_experts(model, patterns)
    if not layers and not experts:
        raise Error("the model has no linear layer to quantise, other than those that are skipped or quantised already")
    if train:
        _training.convert(
            model, [name for names in layers for name in names], _training.checked_scheme(scheme), options
        )
        return model
    with _marking_for_transformers(model):
        for module, name in with_bar("quantising experts", experts):
            weight = QuantizedWeight.from_float(cast(torch.Tensor, stock.weight_of(module, name)), chosen)
            stock.set_weight(module, name, weight, items)
        for names in with_bar("quantising", layers):
            _convert(model, names, chosen, options)
        _places.untie(model)
    return model
