"""Our entries in transformers' tables of quantisers."""

import contextlib
import copy
import functools
from collections.abc import Mapping, MutableMapping
from typing import cast

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import PrefixChange, WeightRenaming
from transformers.quantizers import auto
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from ..._native import Error
from .._weight import QuantizedWeight
from .bitsandbytes import Bitsandbytes
from .compressed import CompressedTensors
from .experts import weight_name
from .formats import Awq, BlockFp8, Format, Gptq, Mxfp4, Own
from .placeholders import MISFIT_SHAPE, convert_placeholders, put_placeholders

_METHOD = "epigemm"  # the `quant_method` of a checkpoint whose layers are ours
_BITSANDBYTES = "bitsandbytes_4bit"  # transformers' name for a checkpoint with `load_in_4bit`
_FORMATS: dict[str, type[Format]] = {
    "gptq": Gptq,
    "awq": Awq,
    "compressed-tensors": CompressedTensors,
    "fp8": BlockFp8,
    "mxfp8": BlockFp8,
    "mxfp4": Mxfp4,
    _BITSANDBYTES: Bitsandbytes,
    _METHOD: Own,
}


class Config(QuantizationConfigMixin):
    """Holds whatever the checkpoint says. Each format's own class would import that format's library."""

    def __init__(self, **settings: object) -> None:
        vars(self).update(settings)
        if settings.get("load_in_4bit"):  # under the checkpoint's own name for it, transformers insists on its class
            vars(self)["quant_method"] = _BITSANDBYTES


class _Refused(QuantizationConfigMixin):
    def __init__(self, **settings: object) -> None:
        method = settings.get("quant_method", "bitsandbytes")
        kind = " (load_in_8bit)" if settings.get("load_in_8bit") else ""
        raise Error(f"checkpoints quantised by {method}{kind} are not supported; epigemm reads {', '.join(_FORMATS)}")


class Quantizer(HfQuantizer):
    def __init__(
        self, config: QuantizationConfigMixin, *, options: Mapping[str, object] | None, pre_quantized: bool = True
    ) -> None:
        if not pre_quantized:
            raise Error("epigemm does not quantise while loading; load the model, and then call quantize_model")
        super().__init__(config)
        self.options, settings = options, config.to_dict()
        self.renamings: list[WeightRenaming] = []
        try:
            self.format = _FORMATS[settings["quant_method"]](settings)
        except Error as error:
            raise Error(f"cannot read this {settings['quant_method']} checkpoint: {error}") from None

    def get_weight_conversions(self) -> list[WeightRenaming]:
        return self.renamings

    def _process_model_before_weight_loading(self, model: PreTrainedModel, **given: object) -> None:
        if not given.get("checkpoint_files"):
            raise Error("a quantised checkpoint must be loaded from its files, not from a state_dict")
        self.renamings = put_placeholders(model, cast(list[str], given["checkpoint_files"]), self.format)

    def _process_model_after_weight_loading(self, model: PreTrainedModel, **_: object) -> PreTrainedModel:
        if getattr(model, "_device_mesh", None) is not None or getattr(model, "_tp_size", None):
            raise Error("a quantised checkpoint cannot be sharded over a device mesh; use a device_map")
        convert_placeholders(model, self.format, self.options)
        mark_as_ours(model)
        return model

    def get_state_dict_and_metadata(self, model: PreTrainedModel) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
        """transformers skips a method that it does not know, and fills missing weights at random. A misfit stops it."""
        state = model.state_dict()
        for name, module in model.named_modules(remove_duplicate=False):
            if isinstance(module, QuantizedWeight):
                state[name if len(module.shape) == 2 else weight_name(name)] = torch.zeros(MISFIT_SHAPE)
        return state, {}

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def is_compileable(self) -> bool:
        return True


def _renamings_for_saving(model: PreTrainedModel) -> list[WeightRenaming]:
    """What transformers would undo, less the fusing, splitting and permuting, which no quantised weight survives."""
    transforms = vars(model).get("_weight_conversions")
    if transforms is None:
        usual = get_model_conversion_mapping(model, add_legacy=False)
        transforms = [each for each in usual if not isinstance(each, PrefixChange)]
    return [each for each in transforms if isinstance(each, WeightRenaming)]


def separate_configs(root: torch.nn.Module) -> None:
    """Models that were built from one configuration hold the same object, and would share the marks on it.

    A base model keeps its own, since that is how a model with a head around it learns of the change.
    """
    if isinstance(root, PreTrainedModel) and root.base_model is not root:
        holders = [each for each in root.modules() if isinstance(vars(each).get("config"), PreTrainedConfig)]
        for holder, config in zip(holders, copy.deepcopy([each.config for each in holders]), strict=True):
            vars(holder)["config"] = config
    elif not isinstance(root, PreTrainedModel):
        for child in root.children():
            separate_configs(child)


def mark_as_ours(root: torch.nn.Module) -> None:
    """So that what `save_pretrained` writes says how to load it. An inner model can be saved alone."""
    for model in root.modules():
        if isinstance(model, PreTrainedModel) and any(isinstance(each, QuantizedWeight) for each in model.modules()):
            model.config.quantization_config = config = Config(quant_method=_METHOD)
            model.config._is_quantized = True  # without it, Jamba and others multiply by a layer's weight themselves
            vars(model).update(
                hf_quantizer=Quantizer(config, options=None),
                quantization_method=_METHOD,
                _weight_conversions=_renamings_for_saving(model),
            )


def _restore(table: MutableMapping[str, object], name: str, entry: object) -> None:
    if entry is None:
        table.pop(name, None)
    else:
        table[name] = entry


def install(options: Mapping[str, object] | None) -> contextlib.ExitStack:
    """transformers' `register_quantizer` refuses to replace an entry, so this writes to its tables."""
    configs = dict.fromkeys(auto.AUTO_QUANTIZATION_CONFIG_MAPPING, _Refused) | dict.fromkeys(_FORMATS, Config)
    quantizers = dict.fromkeys(_FORMATS, functools.partial(Quantizer, options=options))
    undo = contextlib.ExitStack()
    for table, entries in (auto.AUTO_QUANTIZATION_CONFIG_MAPPING, configs), (auto.AUTO_QUANTIZER_MAPPING, quantizers):
        for name, entry in entries.items():
            undo.callback(_restore, cast(MutableMapping[str, object], table), name, table.get(name))
            cast(MutableMapping[str, object], table)[name] = entry
    return undo
