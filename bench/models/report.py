"""Results as text and as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from .results import EAGER, INDUCTOR, OURS, Result

LEGEND = "Figures are Inductor's / ours, and errors against f32 are eager's / Inductor's / ours."

# The JSON has all of a failure. Sixteen whole tracebacks would bury the results.
_MOST_FAILURE_CHARACTERS = 1200


def _sides(figures: Mapping[str, float], form: str) -> str:
    return " / ".join(format(figures[side], form) for side in (EAGER, INDUCTOR, OURS) if side in figures)


def line(result: Result) -> str:
    parts = []
    if times := result.microseconds:
        speed, goal = times[INDUCTOR] / times[OURS], result.workload.goal
        parts.append(f"{speed:.3f}x (goal {goal:.2f}{', missed' if speed < goal else ''}), {_sides(times, '.1f')} us")
    for label, figures, form in (
        ("launches {}", {side: len(kernels) for side, kernels in result.kernels.items()}, "d"),
        ("peak {} MB", result.peak_megabytes, ".1f"),
        ("compile {} s", result.compile_seconds, ".1f"),
        ("error {}", result.output_error, ".2%"),
        ("gradients {}", result.gradient_error, ".2%"),
    ):
        if figures:
            parts.append(label.format(_sides(figures, form)))
    if result.failures:
        parts.append("FAILED")
    return f"{result.workload.name}: {', '.join(parts)}"


def failures(result: Result) -> str:
    return "\n".join(result.failures)[-_MOST_FAILURE_CHARACTERS:]


def write_json(results: Sequence[Result], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({result.workload.name: asdict(result) for result in results}, indent=1))
