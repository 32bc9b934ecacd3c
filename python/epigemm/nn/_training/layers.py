"""The layer that trains in FP8, and putting it in a model."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Module

from ..._native import Error
from .. import _places
from .._linear import is_conv1d
from .._product import Options
from .._schemes import SCHEMES, Scheme, name_of
from .products import linear

_TRAINED_SCHEMES = ("fp8", "fp8-block")


class Fp8Linear(torch.nn.Linear):
    scheme: str
    _options: Options

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, SCHEMES[self.scheme], self._options)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, scheme={self.scheme}"


def check_scheme(scheme: Scheme) -> None:
    if name_of(scheme) not in _TRAINED_SCHEMES:
        raise Error(
            f"train=True takes {' or '.join(_TRAINED_SCHEMES)}, not {name_of(scheme)}; "
            "to train adapters over frozen weights, leave it out"
        )


def _sharing_parameters(old: Module, scheme: Scheme, options: Options) -> Module:
    new: Module
    if is_conv1d(old):
        from .conv1d import Fp8Conv1D

        with torch.device("meta"):
            new = Fp8Conv1D(old.nf, old.nx)  # type: ignore[no-untyped-call]
    else:
        new = Fp8Linear(old.in_features, old.out_features, device="meta")  # type: ignore[arg-type]
    new.weight, new.bias = old.weight, old.bias
    vars(new).update(scheme=name_of(scheme), _options=options)
    return new


def convert(model: Module, names: Sequence[str], scheme: Scheme, options: Options) -> None:
    layers = {name: model.get_submodule(name) for name in names}
    new = {old: _sharing_parameters(old, scheme, options) for old in layers.values()}
    for name, old in layers.items():
        _places.replace(model, name, new[old])
