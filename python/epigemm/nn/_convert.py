"""Quantising a model's linear layers in place."""

import sys
from collections.abc import Iterable, Mapping
from typing import TypeVar, cast

import torch
from torch.nn import Module

from .._call.progress import with_bar
from .._native import Error
from . import _places, _training
from ._linear import QuantizedLinear, checked_options, is_linear, matrix_of
from ._schemes import Scheme, scheme_of
from ._weight import QuantizedWeight, check_quantizable

_Model = TypeVar("_Model", bound=Module)


def _chosen_layers(model: Module, skip: str | Iterable[str]) -> list[list[str]]:
    """The names of the layers that share each weight, once all that could be refused has been."""
    layers = _places.linear_layers(model)
    skipped = _places.skipped(model, layers, skip)
    left = {layers[name] for name in skipped}  # under all their names
    layers = {name: layer for name, layer in layers.items() if layer not in left}
    if not layers:
        raise Error("the model has no linear layer to quantise, other than those that are skipped or quantised already")
    for name, layer in layers.items():
        if dict(layer.named_parameters(remove_duplicate=False)).keys() - {"bias"} != {"weight"}:
            raise Error(f"{name} computes its weight, or has more parameters than a linear layer; skip it")
        _places.check_replaceable(layer, name)
        check_quantizable(cast(torch.Tensor, layer.weight), f"{name}.weight")
    # If there is memory to convert the largest, there is for the rest, since each conversion frees some.
    return sorted(_places.names_by_weight(layers), key=lambda names: -matrix_of(layers[names[0]]).numel())


def _convert(model: Module, names: list[str], scheme: Scheme, options: Mapping[str, object] | None) -> None:
    layers = {name: model.get_submodule(name) for name in names}
    weight = QuantizedWeight.from_float(matrix_of(layers[names[0]]), scheme)
    new = {
        old: QuantizedLinear.from_weight(weight, cast(torch.nn.Parameter | None, old.bias), options=options)
        for old in layers.values()
    }
    for name, old in layers.items():
        _places.replace(model, name, new[old])


def _mark_for_transformers(model: Module) -> None:
    if modeling := sys.modules.get("transformers.modeling_utils"):
        if isinstance(model, modeling.PreTrainedModel):
            from ._loading.hooks import mark_as_ours

            mark_as_ours(model)
        else:
            for child in model.children():
                _mark_for_transformers(child)


def quantize_model(
    model: _Model,
    scheme: str,
    *,
    train: bool = False,
    skip: str | Iterable[str] = (_places.HEAD, _places.ROUTERS),
    options: Mapping[str, object] | None = None,
) -> _Model:
    """Replaces each `torch.nn.Linear` and GPT-2 `Conv1D` of the model with a `QuantizedLinear`, and returns the model.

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
    checked_options(options)
    if train:
        scheme = _training.checked_scheme(scheme)
        _training.convert(model, [name for names in _chosen_layers(model, skip) for name in names], scheme, options)
        return model
    for names in with_bar("quantising", _chosen_layers(model, skip)):
        _convert(model, names, chosen, options)
    _places.untie(model)
    _mark_for_transformers(model)
    return model
