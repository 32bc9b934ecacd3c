"""What the host pays for a small linear + bias + GELU layer under PyTorch: in training, and in a compiled graph."""

import functools
import sys
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

import epigemm
from epigemm._torch.backend import backend

from .results import HostFigure
from .timing import host_microseconds

Layer = Callable[[Tensor, Tensor, Tensor], Tensor]


def _pytorchs(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(F.linear(x, weight, bias))


def _with_text(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y: Tensor = epigemm.gemm(x, weight.T, "gelu(accum + bias)", bias=bias)
    return y


def _with_a_function(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y: Tensor = epigemm.gemm(x, weight.T, lambda accum: epigemm.gelu(accum + bias))
    return y


def _against(
    label: str, peer: str, layers: dict[str, Layer], run: Callable[[Layer], object], device: str
) -> Iterator[HostFigure]:
    """The last of the layers is the peer's."""
    calls = [functools.partial(run, layer) for layer in layers.values()]
    for call in calls:
        torch.testing.assert_close(call(), calls[-1](), rtol=0.05, atol=0.05)
    *ours, theirs = host_microseconds(calls, device, burst=30)
    for name, microseconds in zip(layers, ours, strict=False):
        yield HostFigure(f"{label} {name}, us", microseconds, f"{peer} {theirs:.1f}", goal=round(theirs, 1))


def figures(device: str) -> Iterator[HostFigure]:
    size, dtype = (128, torch.bfloat16) if device == "cuda" else (2, torch.float32)
    shapes = [(size, size), (size, size), (size,), (size, size)]
    x, weight, bias, seed = (torch.randn(shape, device=device, dtype=dtype) * size**-0.5 for shape in shapes)

    def train(layer: Layer) -> list[Tensor | None]:
        for leaf in leaves:
            leaf.grad = None
        layer(*leaves).backward(seed)  # type: ignore[no-untyped-call]
        return [leaf.grad for leaf in leaves]

    leaves = [each.clone().requires_grad_() for each in (x, weight, bias)]
    layers: dict[str, Layer] = {"with text": _with_text, "with a lambda": _with_a_function, "peer": _pytorchs}
    with torch.enable_grad():
        yield from _against("forward and backward of a layer", "PyTorch", layers, train, device)

    layers = {
        "from the graph pass": torch.compile(
            lambda *given: _pytorchs(*given), backend=backend, options={"epigemm.force": True}
        ),
        "with gemm in it": torch.compile(_with_text),
        "peer": torch.compile(_pytorchs),
    }
    with torch.no_grad():
        yield from _against(
            "call of a compiled layer", "Inductor", layers, lambda layer: layer(x, weight, bias), device
        )


if __name__ == "__main__":
    for figure in figures(sys.argv[1] if len(sys.argv) > 1 else "cuda"):
        print(figure)
