"""How well estimates agree with timings."""

import math
import statistics
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .constants import Vector
from .timings import Race

Estimates = dict[str, float]
"""Microseconds by kernel, for all the candidates of a problem."""

_HELD_OUT = 5  # one problem in so many
_LEVEL_WEIGHT = 0.3  # an error that a problem's kernels share changes no choice


def is_held_out(race: Race) -> bool:
    """By the name, so that more timings move no problem to the other part."""
    return zlib.crc32(race.workload.name.encode()) % _HELD_OUT == 0


def residuals(race: Race, estimates: Estimates) -> Vector:
    """What the fit minimises: the errors' logarithms, less most of their mean. Slow kernels count less.

    Other constants may withdraw a stream-K kernel, which then counts for nothing.
    """
    times = np.array(list(race.microseconds.values()))
    errors = np.log([estimates.get(kernel, time) for kernel, time in race.microseconds.items()] / times)
    weights = (times.min() / times) ** 2 * [kernel in estimates for kernel in race.microseconds]
    return np.asarray(weights * (errors - (1 - _LEVEL_WEIGHT) * np.average(errors, weights=weights)))


def regret(race: Race, estimates: Estimates) -> float:
    """The time of the kernel that the model prefers among those timed, over the best."""
    chosen = min((kernel for kernel in estimates if kernel in race.microseconds), key=estimates.__getitem__)
    return race.microseconds[chosen] / min(race.microseconds.values())


@dataclass
class Score:
    problems: int
    timings: int
    median_error: float
    """Like the next, a factor of 1 or more between an estimate and its timing."""
    high_error: float
    """Nine in ten are smaller."""
    mean_regret: float
    """Geometric."""
    high_regret: float
    worst_regret: float
    untimed_choices: int
    """Problems whose chosen kernel was not timed, so that their regret is only that of a runner-up."""


def score(races: Sequence[Race], estimates: Sequence[Estimates]) -> Score:
    pairs = list(zip(races, estimates, strict=True))
    errors = [
        math.exp(abs(math.log(estimated[kernel] / time)))
        for race, estimated in pairs
        for kernel, time in race.microseconds.items()
        if kernel in estimated
    ]
    regrets = [regret(*pair) for pair in pairs]
    return Score(
        problems=len(pairs),
        timings=len(errors),
        median_error=statistics.median(errors),
        high_error=float(np.quantile(errors, 0.9)),
        mean_regret=statistics.geometric_mean(regrets),
        high_regret=float(np.quantile(regrets, 0.9)),
        worst_regret=max(regrets),
        untimed_choices=sum(min(each, key=each.__getitem__) not in race.microseconds for race, each in pairs),
    )
