"""Races an eager `gemm` with all its gradients against plain torch.compile, in bf16, for GELU and SwiGLU."""

import argparse
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import epigemm

from . import record, training
from .results import OURS, Race, Settings
from .workloads import SWIGLU

_SHAPE, _GOAL = "8192x4096x1024", 1.05
_STEPS_A_GRAPH = 8

_Forward = Callable[..., Tensor]
"""Takes x, the weight, and any bias."""


def _gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(F.linear(x, weight, bias))


def _our_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y: Tensor = epigemm.gemm(x, weight.T, "gelu(accum + bias)", bias=bias)
    return y


def _swiglu(x: Tensor, weight: Tensor) -> Tensor:
    gate, up = F.linear(x, weight).chunk(2, dim=-1)
    return F.silu(gate) * up


def _our_swiglu(x: Tensor, weight: Tensor) -> Tensor:
    y: Tensor = epigemm.gemm(x, weight.T, SWIGLU)
    return y


class _Layer(NamedTuple):
    pytorchs: _Forward
    ours: _Forward
    leaves: tuple[str, ...]


_LAYERS = {
    "GELU": _Layer(_gelu, _our_gelu, ("x", "weight", "bias")),
    "SwiGLU": _Layer(_swiglu, _our_swiglu, ("x", "weight")),
}


@torch.enable_grad()
def _step(forward: _Forward, leaves: Sequence[Tensor], seed: Tensor) -> list[Tensor]:
    y = forward(*leaves)
    return [y.detach(), *torch.autograd.grad(y, leaves, seed)]


def _measure(name: str, shape: str, settings: Settings) -> Race:
    layer, (m, n, k) = _LAYERS[name], map(int, shape.split("x"))
    with torch.device(settings.device):
        drawn = {"x": torch.randn(m, k), "weight": torch.randn(n, k) * k**-0.5, "bias": torch.randn(n)}
    leaves = [drawn[leaf].bfloat16().requires_grad_() for leaf in layer.leaves]
    seed = torch.randn_like(layer.pytorchs(*leaves))
    exact = _step(layer.pytorchs, [leaf.detach().float().requires_grad_() for leaf in leaves], seed.float())
    sides = {training.PEER: torch.compile(layer.pytorchs, dynamic=False), OURS: layer.ours}
    steps: dict[str, training.Step] = {side: functools.partial(_step, f, leaves, seed) for side, f in sides.items()}
    return training.measure(f"{name}, {shape}", steps, exact, settings, _STEPS_A_GRAPH)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gradients", description=__doc__)
    parser.add_argument("--shape", nargs="+", default=[_SHAPE], metavar="MxNxK")
    record.add_option(parser, "gradients")
    args = parser.parse_args()
    settings, races = training.set_up(), []
    for shape, name in itertools.product(args.shape, _LAYERS):
        races.append(_measure(name, shape, settings))
        results = " / ".join(["y", *_LAYERS[name].leaves])
        print(training.report(races[-1], results, _GOAL if shape == _SHAPE else None), flush=True)
        record.write_rows("gradients", settings, races, args.json)


if __name__ == "__main__":
    main()
