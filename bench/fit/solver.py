"""Fits positive constants by Levenberg-Marquardt on their logarithms."""

from collections.abc import Callable, Sequence

import numpy as np

from .constants import Vector

Residuals = Callable[[Sequence[Vector]], Sequence[Vector]]
"""For each of several sets of constants, which it may work on side by side."""

_OUTLIER = 0.03  # a residual beyond this counts less than its square
_PRIOR = 0.1  # the residual of moving a constant by a factor of e, which holds those that no timing decides
_DIFFERENCE = 0.01
_DAMPINGS = (1e-3, 1e-2, 1e-1, 1.0, 10.0)
_LEAST_GAIN = 0.003


def _loss(residuals: Vector, shifts: Vector) -> float:
    return float(np.sum(2 * _OUTLIER * (np.hypot(residuals, _OUTLIER) - _OUTLIER)) + np.sum((_PRIOR * shifts) ** 2))


def solve(residuals_of: Residuals, start: Vector, most_steps: int, report: Callable[[int, float], None]) -> Vector:
    """Calls `report` with each step's number and loss."""
    identity = np.eye(len(start))
    shifts = np.zeros(len(start))
    (residuals,) = residuals_of([start])
    report(0, _loss(residuals, shifts))
    for step in range(1, most_steps + 1):
        nudged = residuals_of([start * np.exp(shifts + _DIFFERENCE * unit) for unit in identity])
        slopes = (np.array(nudged) - residuals) / _DIFFERENCE
        weighted = slopes * (_OUTLIER / np.hypot(residuals, _OUTLIER))
        curvature = weighted @ slopes.T + _PRIOR**2 * identity
        gradient = weighted @ residuals + _PRIOR**2 * shifts
        trials = [shifts - np.linalg.solve(curvature + damping * identity, gradient) for damping in _DAMPINGS]
        outcomes = residuals_of([start * np.exp(trial) for trial in trials])
        losses = list(map(_loss, outcomes, trials))
        best = int(np.nanargmin(losses))
        if losses[best] > _loss(residuals, shifts) * (1 - _LEAST_GAIN):
            break
        shifts, residuals = trials[best], outcomes[best]
        report(step, losses[best])
    return np.asarray(start * np.exp(shifts))
