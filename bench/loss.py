"""Races a linear layer with cross-entropy and both its gradients against plain torch.compile, in bf16."""

import argparse
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from epigemm.nn import linear_cross_entropy

from . import timing
from .results import OURS, Settings

_GOALS = {"8192x1024x151936": 1.12, "8192x4096x128256": 1.04}
_MEMORY_GOAL = 0.25
_TURNS, _REST_SECONDS = 7, 0.1
_CHECKED_TOKENS = 1024  # at a time, since all the logits in f32 would be the largest tensor here
_MOST_ERROR_OVER_PEER = 2.0
_ONE_ROUNDING = 2**-9
_PEER = "Inductor"

_Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
_Step = Callable[[], list[Tensor]]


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


def _working_megabytes(step: _Step) -> float:
    """Beyond the arguments and the gradients."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = sum(each.nbytes for each in step())
    return (torch.cuda.max_memory_allocated() - before - results) / 1e6


def _errors(steps: dict[str, _Step], exact: list[Tensor]) -> dict[str, list[float]]:
    errors = {
        name: [float((got - wanted).norm() / wanted.norm()) for got, wanted in zip(step(), exact, strict=True)]
        for name, step in steps.items()
    }
    for side in steps.keys() - {_PEER}:
        for ours, peer in zip(errors[side], errors[_PEER], strict=True):
            if not ours <= _MOST_ERROR_OVER_PEER * peer + _ONE_ROUNDING:
                raise SystemExit(f"the loss and its gradients are too far from f32: {errors}")
    return errors


def _measure(shape: str, chunk_tokens: int | None, settings: Settings) -> None:
    tokens, width, words = map(int, shape.split("x"))
    with torch.device(settings.device):
        x = torch.randn(tokens, width).bfloat16().requires_grad_()
        weight = (torch.randn(words, width) * width**-0.5).bfloat16().requires_grad_()
        target = torch.randint(words, (tokens,))
    losses: dict[str, _Loss] = {
        _PEER: torch.compile(_pytorchs, dynamic=False),
        OURS: functools.partial(linear_cross_entropy, chunk_tokens=chunk_tokens),
    }
    steps: dict[str, _Step] = {name: functools.partial(_step, f, x, weight, target) for name, f in losses.items()}
    errors = _errors(steps, _in_f32(x, weight, target))
    memory = {name: _working_megabytes(step) for name, step in steps.items()} if settings.device == "cuda" else {}
    times = timing.race({name: timing.record([step], settings.device, 1) for name, step in steps.items()}, settings)
    summary = f"{shape}: {times[_PEER] / times[OURS]:.3f}x" + (f" (goal {_GOALS[shape]})" if shape in _GOALS else "")
    print(summary + (f", {memory[OURS] / memory[_PEER]:.2f} of the memory (goal {_MEMORY_GOAL})" if memory else ""))
    for name in steps:
        working = f", {memory[name]:.0f} MB" if memory else ""
        off = " / ".join(f"{error:.2%}" for error in errors[name])
        print(f"  {name:<9} {times[name]:.0f} us{working}, errors of the loss / x / weight {off}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loss", description=__doc__)
    parser.add_argument("--shape", nargs="+", default=list(_GOALS), metavar="TOKENSxWIDTHxWORDS")
    parser.add_argument("--chunk-tokens", type=int)
    args = parser.parse_args()
    device = timing.set_up_torch("cuda" if torch.cuda.is_available() else "cpu")
    for shape in args.shape:
        _measure(shape, args.chunk_tokens, Settings(device, "all", None, _TURNS, _REST_SECONDS, host=False))


if __name__ == "__main__":
    main()
