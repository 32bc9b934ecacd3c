"""The layer that trains in FP8, and putting it in a model."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import Module

from ..._native import Error
from .. import _places
from .._linear import checked_options, is_conv1d, matrix_of
from .._schemes import SCHEMES, name_of, scheme_of
from .._weight import Device
from .products import linear

_TRAINED_SCHEMES = ("fp8", "fp8-block")


def checked_scheme(scheme: str) -> str:
    name = name_of(scheme_of(scheme))
    if name not in _TRAINED_SCHEMES:
        raise Error(
            f"training takes {' or '.join(_TRAINED_SCHEMES)}, not {name}; "
            "to train adapters over frozen weights, leave out train=True"
        )
    return name


class Fp8Linear(torch.nn.Linear):
    """A `Linear` whose product, and the two of its backward, run in FP8.

    Args:
        scheme: fp8 or fp8-block.
        options: those of `gemm`, for all three.
    """

    __module__ = "epigemm.nn"  # so that a pickle holds the public name

    def __init__(
        self,
        in_features: int,
        out_features: int,
        scheme: str,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        options: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.scheme, self._options = checked_scheme(scheme), checked_options(options)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, SCHEMES[self.scheme], self._options)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, scheme={self.scheme}"


def _sharing_parameters(old: Module, scheme: str, options: Mapping[str, object] | None) -> Module:
    n, k = matrix_of(old).shape
    new: Module
    with torch.device("meta"):
        if is_conv1d(old):
            from .conv1d import Fp8Conv1D

            new = Fp8Conv1D(n, k, scheme, checked_options(options))
        else:
            new = Fp8Linear(k, n, scheme, options=options)
    for name in "weight", "bias":
        setattr(new, name, getattr(old, name))
    return new


def convert(model: Module, names: Sequence[str], scheme: str, options: Mapping[str, object] | None) -> None:
    layers = {name: model.get_submodule(name) for name in names}
    new = {old: _sharing_parameters(old, scheme, options) for old in layers.values()}
    for name, old in layers.items():
        _places.replace(model, name, new[old])
