"""Comparing results with float64."""

import itertools
from collections.abc import Sequence

import torch

from .data import Arguments
from .formulas import function_of
from .workloads import Workload


def _product(workload: Workload, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if not workload.groups:
        return a @ b
    spans = [slice(start, end) for start, end in itertools.pairwise([0, *workload.ends])]
    if workload.split == "k":
        return torch.stack([a[:, span] @ b[span] for span in spans])
    return torch.cat([a[span] @ expert for span, expert in zip(spans, b, strict=True)])


def reference(workload: Workload, arguments: Arguments) -> tuple[torch.Tensor, ...]:
    numbers = {name: x for name, x in arguments.inputs.items() if isinstance(x, torch.Tensor) and x.dtype != torch.bool}
    inputs = arguments.inputs | {name: x.double() for name, x in numbers.items()}
    formula = function_of("a", workload.epilogue, inputs, None)
    return tuple(formula(_product(workload, *arguments.values(torch.float64)), None, **inputs))


def _noise(workload: Workload) -> float:
    """The error allowed for accumulation, as a share of the result's spread. Far less than a lost step of K causes."""
    if workload.is_fp8:
        return 0.1 if workload.options.get("fast_accum") else 0.02
    if workload.a == "f32":
        return 0.01 if workload.options.get("tf32") else 1e-4
    # A scaled weight may be rounded to a's type.
    return 0.02 if workload.block else 2e-3


def check_every_element(workload: Workload, outputs: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor]) -> None:
    noise = _noise(workload)
    for index, (got, want) in enumerate(zip(outputs, wanted, strict=True)):
        if got.shape != want.shape:
            raise AssertionError(f"WRONG output {index}: shape {tuple(got.shape)}, not {tuple(want.shape)}")
        relative = max(1.5 * torch.finfo(got.dtype).eps, noise / 2 if workload.is_fp8 else 1e-4)
        right = (got.double() - want).abs_() <= want.abs().mul_(relative).add_(noise * want.std(correction=0))
        if not right.all():
            wrong = ~right
            first = tuple(map(int, torch.unravel_index(wrong.flatten().byte().argmax(), want.shape)))
            raise AssertionError(
                f"WRONG output {index}: {int(wrong.sum())} of {want.numel()} elements, "
                f"first at {first}: {float(got[first]):.5g}, not {float(want[first]):.5g}"
            )


def check_roughly(outputs: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor]) -> None:
    """Peers round after every operation, so this shows only that they compute the same thing."""
    for got, want in zip(outputs, wanted, strict=True):
        error = float((got[: len(want)].double() - want).norm() / want.norm())
        if not error < 0.1:
            raise AssertionError(f"relative error {error:.2g}")
