"""Searches a fit's whole parameter ranges for the right local minimum, and tries the values of discrete parameters."""

import math

import numpy as np
from scipy import stats

from rlcore.errors import RunError
from rlcore.fitting.local import LEAST_GAIN, Estimate, refined
from rlcore.fitting.mismatch import LOST, Mismatch

SCOUTED_SEGMENTS = 8
FINALISTS = 3
MOST_SAMPLED = 24
SCAN_POINTS = 12


def scouted(mismatch: Mismatch) -> Estimate:
    """Return a rough estimate of the parameters from a global search on a few log segments.

    The search replays a Sobol sample of the ranges, and briefly refines the best three points. Raises `RunError` if
    every replay diverges.
    """
    few, free_parameters = mismatch.only(mismatch.telling(SCOUTED_SEGMENTS)), mismatch.free_parameters
    nominal, count = free_parameters.points(free_parameters.nominal), len(free_parameters.names)
    starts = few.logged_starts(free_parameters.values(nominal))
    # No sample can cover very many dimensions, so there the nominal values have to lead.
    doublings = 4 if count > MOST_SAMPLED else int(np.clip(math.log2(count) + 4, 5, 8))
    sample = stats.qmc.Sobol(count, rng=0).random_base2(doublings)
    points = np.vstack([nominal, sample])
    costs = few.cost(few.errors(points, starts[None]))
    if costs.min() > math.log(LOST / 2):
        raise RunError(f"No replay of the logs stays sound, anywhere in the ranges. {mismatch.replayer.last_fault}")
    finalists = [refined(few, points[place], starts, 1) for place in costs.argsort(kind="stable")[:FINALISTS]]
    best = min(finalists, key=lambda estimate: estimate.cost)
    return _with_best_choices(_rescanned(best) if few.segments.actions.shape[1] > few.segments.at.max() + 1 else best)


def _rescanned(estimate: Estimate) -> Estimate:
    """Scan each parameter's whole range in turn, and return a better estimate if that finds one.

    With periodic actions, a delay has a local minimum in every period, which gradients cannot leave.
    """
    count = len(estimate.point)
    along = np.eye(count, dtype=bool)[:, None]
    points = np.where(along, np.linspace(0, 1, SCAN_POINTS)[:, None], estimate.point).reshape(-1, count)
    costs = np.sum(estimate.residuals(estimate.errors_at(np.vstack([estimate.point, points]))) ** 2, (1, 2))
    if not costs.argmin():
        return estimate
    other = refined(estimate.mismatch, points[costs.argmin() - 1], estimate.starts, 2)
    return min(estimate, other, key=lambda estimate: estimate.cost)


def best_fit(mismatch: Mismatch, point: np.ndarray, least_gain: float = LEAST_GAIN) -> Estimate:
    """Return the best estimate on all segments of `mismatch`, starting from `point`.

    `point` holds the parameters scaled to [0, 1], with shape (parameters,).
    """
    starts = mismatch.logged_starts(mismatch.free_parameters.values(point))
    return _with_best_choices(refined(mismatch, point, starts, least_gain=least_gain))


def choice_losses(estimate: Estimate, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Try every value of the discrete parameter with index `column`, letting the continuous ones adapt to first order.

    Return the resulting points, with shape (choices, parameters), and their squared residuals, with shape (choices,
    segments).
    """
    free_parameters = estimate.mismatch.free_parameters
    points = np.tile(estimate.point, (count := len(free_parameters.choices[column]), 1))
    points[:, column] = (np.arange(count) + 0.5) / count
    residuals = estimate.residuals(estimate.errors_at(points))
    if free_parameters.smooth.any():
        slopes = estimate.slopes(estimate.point, estimate.errors).reshape(free_parameters.smooth.sum(), -1).T
        flat = residuals.reshape(count, -1).T
        shifts = np.linalg.solve(slopes.T @ slopes + np.eye(slopes.shape[1]), slopes.T @ flat)
        points[:, free_parameters.smooth] -= shifts.T
        residuals = (flat - slopes @ shifts).T.reshape(residuals.shape)
    return points.clip(0, 1), (residuals**2).sum(2)


def _with_best_choices(estimate: Estimate) -> Estimate:
    choices = estimate.mismatch.free_parameters.choices
    for column in [*choices] * min(len(choices), 2):
        points, losses = choice_losses(estimate, column)
        if (best := losses.sum(1).argmin()) != np.abs(points[:, column] - estimate.point[column]).argmin():
            other = refined(estimate.mismatch, points[best], estimate.starts)
            estimate = min(estimate, other, key=lambda estimate: estimate.cost)
    return estimate
