"""Checks and races a forward and backward step against plain torch.compile's."""

from collections.abc import Callable

import torch
from torch import Tensor

from . import timing
from .results import OURS, Race, Settings

PEER = "Inductor"

_TURNS, _REST_SECONDS = 7, 0.1
_MOST_ERROR_OVER_PEER = 2.0
_ONE_ROUNDING = 2**-9

Step = Callable[[], list[Tensor]]
"""Gives the result, and then the gradients."""


def set_up() -> Settings:
    device = timing.set_up_torch("cuda" if torch.cuda.is_available() else "cpu")
    return Settings(device, "compiled", None, _TURNS, _REST_SECONDS, host=False)


def _working_megabytes(step: Step) -> float:
    """Beyond the arguments, the result and the gradients."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = sum(each.nbytes for each in step())
    return (torch.cuda.max_memory_allocated() - before - results) / 1e6


def _errors(steps: dict[str, Step], exact: list[Tensor]) -> dict[str, list[float]]:
    errors = {
        name: [float((got - wanted).norm() / wanted.norm()) for got, wanted in zip(step(), exact, strict=True)]
        for name, step in steps.items()
    }
    for ours, peer in zip(errors[OURS], errors[PEER], strict=True):
        if not ours <= _MOST_ERROR_OVER_PEER * peer + _ONE_ROUNDING:
            raise SystemExit(f"the result and its gradients are too far from f32: {errors}")
    return errors


def measure(name: str, steps: dict[str, Step], exact: list[Tensor], settings: Settings, calls_a_graph: int) -> Race:
    errors = _errors(steps, exact)
    memory = {side: _working_megabytes(step) for side, step in steps.items()} if settings.device == "cuda" else {}
    turns = {side: timing.record([step], settings.device, calls_a_graph) for side, step in steps.items()}
    return Race(name, timing.race(turns, settings), memory, errors)


def report(race: Race, results: str, goal: float | None, memory_goal: float | None = None) -> str:
    """`results` names what a step gives."""
    times, memory = race.microseconds, race.working_megabytes
    lines = [f"{race.name}: {times[PEER] / times[OURS]:.3f}x" + (f" (goal {goal})" if goal else "")]
    if memory:
        lines[0] += f", {memory[OURS] / memory[PEER]:.2f} of the memory"
        lines[0] += f" (goal {memory_goal})" if memory_goal else ""
    for side, errors in race.errors.items():
        working = f", {memory[side]:.0f} MB" if memory else ""
        off = " / ".join(f"{error:.2%}" for error in errors)
        lines.append(f"  {side:<9} {times[side]:.0f} us{working}, errors of {results} {off}")
    return "\n".join(lines)
