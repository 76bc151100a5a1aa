"""Finding the right valley within the ranges, and the best of separate values."""

import math

import numpy as np
from scipy import stats

from rlcore.errors import RunError
from rlcore.fitting.local import Estimate, refined
from rlcore.fitting.mismatch import LOST, Mismatch

SCOUTED_PIECES = 8
FINALISTS = 3
SCAN_POINTS = 12


def scouted(mismatch: Mismatch) -> Estimate:
    """On a few pieces: a Sobol sample of the ranges, and a short descent from the best of those."""
    few, unknowns = mismatch.only(mismatch.telling(SCOUTED_PIECES)), mismatch.unknowns
    nominal, count = unknowns.points(unknowns.nominal), len(unknowns.names)
    starts = few.logged_starts(unknowns.values(nominal))
    sample = stats.qmc.Sobol(count, rng=0).random_base2(int(np.clip(math.log2(count) + 4, 5, 8)))
    points = np.vstack([nominal, sample])
    costs = few.cost(few.errors(points, starts[None]))
    if costs.min() > math.log(LOST / 2):
        raise RunError(f"No replay of the logs stays sound, anywhere in the ranges. {mismatch.replayer.last_fault}")
    finalists = [refined(few, points[place], starts, 1) for place in costs.argsort(kind="stable")[:FINALISTS]]
    best = min(finalists, key=lambda estimate: estimate.cost)
    return _with_best_choices(_rescanned(best) if few.pieces.actions.shape[1] > few.pieces.at.max() + 1 else best)


def _rescanned(estimate: Estimate) -> Estimate:
    """A delay has a valley for every period of the actions, and no slope between them."""
    count = len(estimate.point)
    along = np.eye(count, dtype=bool)[:, None]
    points = np.where(along, np.linspace(0, 1, SCAN_POINTS)[:, None], estimate.point).reshape(-1, count)
    costs = np.sum(estimate.residuals(estimate.errors_at(np.vstack([estimate.point, points]))) ** 2, (1, 2))
    if not costs.argmin():
        return estimate
    other = refined(estimate.mismatch, points[costs.argmin() - 1], estimate.starts, 2)
    return min(estimate, other, key=lambda estimate: estimate.cost)


def best_fit(mismatch: Mismatch, point: np.ndarray) -> Estimate:
    return _with_best_choices(refined(mismatch, point, mismatch.logged_starts(mismatch.unknowns.values(point))))


def choice_losses(estimate: Estimate, column: int) -> tuple[np.ndarray, np.ndarray]:
    """A point for each separate value of one parameter, and its loss on each piece if the smooth ones adapt."""
    unknowns = estimate.mismatch.unknowns
    points = np.tile(estimate.point, (count := len(unknowns.choices[column]), 1))
    points[:, column] = (np.arange(count) + 0.5) / count
    residuals = estimate.residuals(estimate.errors_at(points))
    if unknowns.smooth.any():
        slopes = estimate.slopes(estimate.point, estimate.errors).reshape(unknowns.smooth.sum(), -1).T
        flat = residuals.reshape(count, -1).T
        shifts = np.linalg.solve(slopes.T @ slopes + np.eye(slopes.shape[1]), slopes.T @ flat)
        points[:, unknowns.smooth] -= shifts.T
        residuals = (flat - slopes @ shifts).T.reshape(residuals.shape)
    return points.clip(0, 1), (residuals**2).sum(2)


def _with_best_choices(estimate: Estimate) -> Estimate:
    choices = estimate.mismatch.unknowns.choices
    for column in [*choices] * min(len(choices), 2):
        points, losses = choice_losses(estimate, column)
        if (best := losses.sum(1).argmin()) != np.abs(points[:, column] - estimate.point[column]).argmin():
            other = refined(estimate.mismatch, points[best], estimate.starts)
            estimate = min(estimate, other, key=lambda estimate: estimate.cost)
    return estimate
