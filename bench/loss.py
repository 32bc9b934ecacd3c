"""Races a linear layer with cross-entropy and both its gradients against plain torch.compile, in bf16."""

import argparse
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from epigemm.nn import linear_cross_entropy

from . import record, training
from .results import OURS, Race, Settings

_GOALS = {"8192x1024x151936": 1.12, "8192x4096x128256": 1.04}
_MEMORY_GOAL = 0.25
_CHECKED_TOKENS = 1024  # at a time, since all the logits in f32 would be the largest tensor here

_Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def _pytorchs(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(x, weight).float(), target)


@torch.enable_grad()
def _step(loss_of: _Loss, x: Tensor, weight: Tensor, target: Tensor) -> list[Tensor]:
    loss = loss_of(x, weight, target)
    return [loss.detach(), *torch.autograd.grad(loss, [x, weight])]


@torch.enable_grad()
def _in_f32(x: Tensor, weight: Tensor, target: Tensor) -> list[Tensor]:
    x, weight = (each.detach().float().requires_grad_() for each in (x, weight))
    total = x.new_zeros(())
    for rows, labels in zip(x.split(_CHECKED_TOKENS), target.split(_CHECKED_TOKENS), strict=True):  # type: ignore[no-untyped-call]
        share = _pytorchs(rows, weight, labels) * (len(labels) / len(target))
        share.backward()  # type: ignore[no-untyped-call]
        total += share.detach()
    assert x.grad is not None and weight.grad is not None
    return [total, x.grad, weight.grad]


def _measure(shape: str, chunk_tokens: int | None, settings: Settings) -> Race:
    tokens, width, words = map(int, shape.split("x"))
    with torch.device(settings.device):
        x = torch.randn(tokens, width).bfloat16().requires_grad_()
        weight = (torch.randn(words, width) * width**-0.5).bfloat16().requires_grad_()
        target = torch.randint(words, (tokens,))
    losses: dict[str, _Loss] = {
        training.PEER: torch.compile(_pytorchs, dynamic=False),
        OURS: functools.partial(linear_cross_entropy, chunk_tokens=chunk_tokens),
    }
    steps: dict[str, training.Step] = {
        name: functools.partial(_step, f, x, weight, target) for name, f in losses.items()
    }
    return training.measure(shape, steps, _in_f32(x, weight, target), settings, calls_a_graph=1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loss", description=__doc__)
    parser.add_argument("--shape", nargs="+", default=list(_GOALS), metavar="TOKENSxWIDTHxWORDS")
    parser.add_argument("--chunk-tokens", type=int)
    record.add_option(parser, "loss")
    args = parser.parse_args()
    settings, races = training.set_up(), []
    for shape in args.shape:
        races.append(_measure(shape, args.chunk_tokens, settings))
        print(training.report(races[-1], "the loss / x / weight", _GOALS.get(shape), _MEMORY_GOAL), flush=True)
        record.write_rows("loss", settings, races, args.json)


if __name__ == "__main__":
    main()
