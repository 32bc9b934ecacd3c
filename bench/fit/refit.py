"""Fits the constants to the timings, and says what that would gain. It changes no file."""

import multiprocessing
import os
from collections.abc import Sequence

import numpy as np

from .constants import Vector, table
from .model import estimates_for
from .score import Estimates, Score, is_held_out, residuals, score
from .solver import solve
from .timings import TARGET, Race

_HEADINGS = "problems timings error:median 90% regret:mean 90% worst untimed"


def _estimates(races: Sequence[Race], constants: Vector) -> list[Estimates]:
    table()[1][:] = constants
    return [estimates_for(race.workload) for race in races]


def _residuals(job: tuple[Sequence[Race], Vector]) -> Vector:
    return np.concatenate(list(map(residuals, job[0], _estimates(*job))))


def _cells(result: Score) -> list[str]:
    factors = result.median_error, result.high_error, result.mean_regret, result.high_regret, result.worst_regret
    return [str(result.problems), str(result.timings), *(f"{x - 1:.1%}" for x in factors), str(result.untimed_choices)]


def _print_scores(parts: dict[str, list[Race]], constants: dict[str, Vector]) -> None:
    rows = [("", _HEADINGS.split())]
    for part, races in parts.items():
        for label, values in constants.items() if races else ():
            rows.append((f"{part}, {label}", _cells(score(races, _estimates(races, values)))))
    for label, cells in rows:
        print(f"{label:<34}", *(f"{cell:>{max(len(x), 6) + 1}}" for cell, x in zip(cells, rows[0][1], strict=True)))


def refit(races: Sequence[Race], most_steps: int, by_kind: bool) -> None:
    names, values = table()
    shipped = values.copy()
    fitted_races = [race for race in races if not is_held_out(race)]
    if not fitted_races:
        raise ValueError("every problem is held out; take more timings")
    for race, estimates in zip(races, _estimates(races, shipped), strict=True):
        if not estimates.keys() & race.microseconds.keys():
            raise ValueError(f"no kernel that was timed on {race.workload.name} is a candidate for {TARGET}")
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        refitted = solve(
            lambda trials: pool.map(_residuals, [(fitted_races, trial) for trial in trials]),
            shipped,
            most_steps,
            lambda step, loss: print(f"step {step}: loss {loss:.4f}", flush=True),
        )
    refitted = np.array([float(f"{value:.3g}") for value in refitted])
    print("\nFor src/cuda/fitted.def:")
    for name, old, new in zip(names, shipped, refitted, strict=True):
        print(f"{f'EG_FITTED({name}, {new:g})':<52}// was {old:g}")
    parts = {"fitted": fitted_races, "held out": [race for race in races if is_held_out(race)]}
    for race in races if by_kind else ():
        parts.setdefault(race.workload.group, []).append(race)
    print()
    _print_scores(parts, {"shipped": shipped, "refitted": refitted})
