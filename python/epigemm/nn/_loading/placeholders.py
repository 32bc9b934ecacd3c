"""Modules that take a checkpoint's tensors as they are, so that transformers does all the loading."""

import collections
import re
from collections.abc import Callable, Iterable, Mapping
from typing import cast

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import Module
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.modeling_utils import load_state_dict, str_to_torch_dtype

from ..._call.progress import with_bar
from ..._native import Error
from .. import _places
from .._linear import QuantizedLinear, checked_options, matrix_of
from . import experts
from .formats import Format, Own, StoredLayer

MISFIT_SHAPE = (1,)
"""Of the tensor that our checkpoints have under a quantised layer's `weight`."""
_NARROW_TYPES = (torch.int8, torch.float8_e4m3fn, torch.float8_e5m2)


class Placeholder(Module):
    def __init__(
        self, linear: Module, names: tuple[str, ...], dtype: torch.dtype, outlines: Mapping[str, Tensor], format: Format
    ) -> None:
        super().__init__()
        weight = matrix_of(linear)
        self.outlines = {name: x for name, x in outlines.items() if name != "bias"}
        self.layer = StoredLayer(names, type(linear).__name__, tuple(weight.shape), dtype, {})
        # Some writers of GPTQ give every layer a bias.
        has_bias = linear.bias is not None or "bias" in outlines
        self.register_parameter("bias", torch.nn.Parameter(weight.new_empty(weight.shape[0])) if has_bias else None)
        if "weight" not in outlines:
            self.weight = experts.loaded_module()
        for path, outline in self.outlines.items():
            owner, _, name = format.held_as(path).rpartition(".")
            self.get_submodule(owner).register_buffer(name, outline)

    def converted(self, format: Format, options: Mapping[str, object] | None) -> Module:
        # transformers widens the tensors of modules that a model wants in f32.
        tensors = {name: self.get_buffer(format.held_as(name)).to(x.dtype) for name, x in self.outlines.items()}
        weight = format.read(self.layer._replace(tensors=tensors))
        if len(weight.shape) > 2:  # all the experts'
            return weight
        return QuantizedLinear.from_weight(weight, cast(torch.nn.Parameter | None, self.bias), options=options)


def _renamings_of(format: Format) -> list[WeightRenaming]:
    held = {name: format.held_as(name) for name in format.tensors}
    return [WeightRenaming(old, new) for old, new in {**format.moves, **held}.items() if new != old]


def _renaming(model: PreTrainedModel, ours: list[WeightRenaming]) -> Callable[[str], str | None]:
    """From a name in the checkpoint to that in the model. None for a tensor that transformers would merge or split."""
    transforms, state = get_model_conversion_mapping(model), model.state_dict()
    renamings = [each for each in transforms if isinstance(each, WeightRenaming)] + ours
    converters = [each for each in transforms if isinstance(each, WeightConverter)]

    def rename(key: str) -> str | None:
        renamed, converter = rename_source_key(key, renamings, converters, model.base_model_prefix, state)
        if renamed not in state and key in state:
            return key
        return renamed if converter is None else None

    return rename


def _by_layer(model: PreTrainedModel, outlines: Mapping[str, Tensor], format: Format) -> dict[str, dict[str, Tensor]]:
    """The tensors of each quantised layer, by the checkpoint's names."""
    rename, state = _renaming(model, _renamings_of(format)), model.state_dict()
    marks = [f".{name}" for name in format.tensors if name != "weight"]
    names = {
        key.removesuffix(mark) for key in outlines for mark in marks if key.endswith(mark) and rename(key) not in state
    }
    layers: dict[str, dict[str, Tensor]] = collections.defaultdict(dict)
    for key, outline in outlines.items():
        owners = (key[:end] for end, letter in enumerate(key) if letter == "." and key[:end] in names)
        if layer := next(owners, None):
            name = key.removeprefix(f"{layer}.")
            if name not in (*format.tensors, "bias"):
                raise Error(f"the checkpoint's {key} is not supported: we know no such tensor of a quantised layer")
            layers[layer][name] = outline
        elif outline.dtype in _NARROW_TYPES:
            raise Error(f"the checkpoint's {key} is {outline.dtype}, but is not the weight of a layer with scales")
    return layers


def _outlines(file: str) -> dict[str, Tensor]:
    """transformers loads tensors of e8m0, but cannot list them."""
    if not file.endswith(".safetensors"):
        return load_state_dict(file, map_location="meta")
    types = str_to_torch_dtype | {"F8_E8M0": torch.float8_e8m0fnu}
    with safe_open(file, "pt") as opened:
        slices = {key: opened.get_slice(key) for key in opened.keys()}  # noqa: SIM118
        if unknown := next((key for key, x in slices.items() if x.get_dtype() not in types), None):
            raise Error(f"the checkpoint's {unknown} is {slices[unknown].get_dtype()}, which is not supported")
        return {key: torch.empty(x.get_shape(), dtype=types[x.get_dtype()], device="meta") for key, x in slices.items()}


def put_placeholders(model: PreTrainedModel, files: Iterable[str], format: Format) -> list[WeightRenaming]:
    """Returns what loading must rename. The tensors tell which layers are quantised. A configuration often does not."""
    outlines = {format.moved(key): x for file in files for key, x in _outlines(file).items()}
    outlines = {key: x for key, x in outlines.items() if f"{key}.format" not in outlines}  # less the misfits
    stored = _by_layer(model, outlines, format)
    renamings = experts.make_places(model, stored) + _renamings_of(format)
    linear, rename = _places.linear_layers(model), _renaming(model, renamings)
    # A plain model has our mark if it shared its configuration with a quantised one.
    if not stored and not isinstance(format, Own):
        raise Error(f"the checkpoint has no quantised layer: none has a tensor named {' or '.join(format.tensors)}")
    destinations: dict[str, str] = {}
    for source, tensors in stored.items():
        name = (rename(f"{source}.weight") or "").removesuffix(".weight")
        if name not in linear:
            raise Error(
                f"the checkpoint's {source} is quantised, but is no plain linear layer of the model; "
                "quantised embeddings and activations are not supported, nor are experts that are stored in this way"
            )
        dtype = matrix_of(linear[name]).dtype
        dtype = next(
            (kept for part, kept in model._get_dtype_plan(dtype).items() if _places.matches(name, part)), dtype
        )
        _places.replace(model, name, Placeholder(linear[name], (source, name), dtype, tensors, format))
        destinations |= {f"{source}.{each}": f"{name}.{format.held_as(each)}" for each in tensors}
    _places.untie(model)
    weights = [name for name, _ in model.named_modules() if name.endswith(".weight")] + experts.quantized_weights(model)
    misfits = {rf"(^|\.){re.escape(name)}$" for name in weights}
    model._keys_to_ignore_on_load_unexpected = {*(model._keys_to_ignore_on_load_unexpected or ()), *misfits}
    rename = _renaming(model, renamings)
    for key, destination in destinations.items():
        if rename(key) != destination:
            raise Error(f"transformers would not load the checkpoint's {key} as {destination}")
    return renamings


def convert_placeholders(model: PreTrainedModel, format: Format, options: Mapping[str, object] | None) -> None:
    names = [name for name, module in model.named_modules() if isinstance(module, Placeholder)]
    for name in with_bar("converting", names):
        placeholder = cast(Placeholder, model.get_submodule(name))
        _places.check_replaceable(placeholder, name)
        try:
            _places.replace(model, name, placeholder.converted(format, options))
        except Error as error:
            raise Error(f"cannot read the checkpoint's {placeholder.layer.names[0]}: {error}") from None
    experts.join_places(model, checked_options(options))
