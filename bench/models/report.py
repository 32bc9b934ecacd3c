"""Results as text and as JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from .results import Result
from .workloads import EAGER, INDUCTOR, OURS

LEGEND = "Figures are Inductor's / ours, and errors against f32 are eager's / Inductor's / ours."

# The JSON has all of a failure. Sixteen whole tracebacks would bury the results.
_MOST_FAILURE_CHARACTERS = 1200


def _sides(figures: Mapping[str, float], form: str) -> str:
    return " / ".join(format(figures[side], form) for side in (EAGER, INDUCTOR, OURS) if side in figures)


def _speeds(result: Result, others: Sequence[Result]) -> Iterator[str]:
    """Against each rival that has been timed."""
    by_name = {other.workload.name: other for other in others}
    rivals = [(result, result.workload.goal, "")]
    rivals += [(by_name[name], goal, f" {name}") for name, goal in result.workload.rivals if name in by_name]
    for rival, goal, name in rivals:
        if OURS in result.microseconds and INDUCTOR in rival.microseconds:
            speed = rival.microseconds[INDUCTOR] / result.microseconds[OURS]
            yield f"{speed:.3f}x{name} (goal {goal:.2f}{', missed' if speed < goal else ''})"


def line(result: Result, others: Sequence[Result]) -> str:
    parts = list(_speeds(result, others))
    for label, figures, form in (
        ("{} us", result.microseconds, ".1f"),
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
