"""The quantised linear layer, and the layers that it can replace."""

import sys
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from .._call.gemm import extras_of
from .._call.options import parse_options
from .._native import Error, NeedsOperator, needs_operator, run
from ._product import Options, known_product, multiply
from ._schemes import Scheme
from ._weight import Device, QuantizedWeight


def is_conv1d(module: torch.nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is [K, N]."""
    utilities = sys.modules.get("transformers.pytorch_utils")
    return utilities is not None and type(module).forward is utilities.Conv1D.forward


def is_linear(module: torch.nn.Module) -> bool:
    """A subclass with a forward of its own may compute anything."""
    return type(module).forward is torch.nn.Linear.forward or is_conv1d(module)


def matrix_of(layer: torch.nn.Module) -> Tensor:
    """A linear layer's weight, as [N, K]."""
    weight = cast(Tensor, layer.weight)
    return weight.detach().T if is_conv1d(layer) else weight


def checked_options(options: Mapping[str, object] | None) -> Options:
    items = extras_of(None, options)[1:]
    parse_options(items, None)
    return items


class QuantizedLinear(torch.nn.Linear):
    """`x @ weight.T + bias`, with a quantised weight. A new one is all zeros, for `load_state_dict` to fill.

    It is a `Linear` so that libraries of adapters take it for one.

    Args:
        scheme: fp8, fp8-block, w8a8, w4a8, w8a16, fp8-weights, w4a16, mxfp4, nvfp4 or nf4.
        options: those of `gemm`, for the layer's product.
    """

    __module__ = "epigemm.nn"  # so that a pickle holds the public name

    weight: QuantizedWeight  # type: ignore[assignment]
    bias: torch.nn.Parameter | None  # type: ignore[assignment]

    def __init__(
        self,
        in_features: int,
        out_features: int,
        scheme: str | Scheme,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        options: Mapping[str, object] | None = None,
    ) -> None:
        torch.nn.Module.__init__(self)
        self.in_features, self.out_features = in_features, out_features
        self._options = checked_options(options)
        self.weight = QuantizedWeight((out_features, in_features), scheme, device, dtype)
        zeros = torch.nn.Parameter(torch.zeros(out_features, device=device, dtype=dtype)) if bias else None
        self.register_parameter("bias", zeros)

    @staticmethod
    def from_weight(
        weight: QuantizedWeight, bias: torch.nn.Parameter | None = None, *, options: Mapping[str, object] | None = None
    ) -> "QuantizedLinear":
        """A layer that shares both."""
        if len(weight.shape) != 2:
            raise Error(f"the weight is {tuple(weight.shape)}, but a linear layer's is a matrix")
        n, k = weight.shape
        layer = QuantizedLinear(k, n, weight._scheme, False, "meta", options=options)
        layer.weight, layer.bias = weight, bias
        return layer

    @staticmethod
    def from_linear(
        layer: torch.nn.Module, scheme: str | Scheme, *, options: Mapping[str, object] | None = None
    ) -> "QuantizedLinear":
        """A quantised copy of a `torch.nn.Linear` or of GPT-2's `Conv1D`, which shares its bias."""
        if not is_linear(layer):
            raise Error(
                f"from_linear takes a torch.nn.Linear or a Conv1D of transformers, not a {type(layer).__name__}"
            )
        weight = QuantizedWeight.from_float(matrix_of(layer), scheme)
        bias = cast(torch.nn.Parameter | None, layer.bias)
        return QuantizedLinear.from_weight(weight, bias, options=options).train(layer.training)

    @property
    def scheme(self) -> str:
        return self.weight.scheme

    def forward(self, input: Tensor) -> Tensor:
        if not is_dynamo_compiling() and not needs_operator(input):
            # Finding these as attributes would take a quarter of the call.
            weight: QuantizedWeight = self._modules["weight"]  # type: ignore[assignment]
            bias = self._parameters["bias"] if "bias" in self._parameters else self.bias  # noqa: SIM401
            if not (is_grad_enabled() and (input.requires_grad or (bias is not None and bias.requires_grad))):
                try:
                    return known_product(weight, input.dtype, bias is not None, self._options).run(input, bias, run)
                except NeedsOperator:
                    pass  # one of the layer's own tensors is more than plain memory
        return multiply(input, self.weight, self.bias, self._options)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "weight" and isinstance(value, Tensor):
            raise Error("the weight of a quantised layer cannot be set to a tensor, or tied to one")
        super().__setattr__(name, cast(Tensor, value))
