"""The best parameters near a point, by multiple shooting with a Cauchy loss.

Each piece's start is an unknown too, since noise in a start would bias the rest. Those enter almost linearly, so
they are solved for piece by piece and projected out, and SciPy's optimiser sees the parameters alone.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from rlcore.fitting.mismatch import LOST, NUDGE, Mismatch

CAUCHY_WIDTH = 3.0  # in deviations of the noise
STEP = 5e-4  # of a range, for slopes. Smaller ones drown in float32 and in solvers' tolerances.
PULL = 0.3  # toward where the search began; it only decides what the logs leave open
LEAST_NOISE = 1e-5
COLLINEAR = 2e-3  # slopes by differences cannot tell parameters apart more finely


@dataclass(frozen=True)
class Estimate:
    mismatch: Mismatch
    point: np.ndarray
    starts: np.ndarray
    errors: np.ndarray
    weights: np.ndarray
    """Of the errors. They hold both each column's noise and the loss."""
    start_slopes: np.ndarray
    """(pieces, measurements, entries): of the weighted errors against the starts."""
    start_gains: np.ndarray
    """(pieces, entries, measurements): from weighted errors to the shift of the starts that explains them."""
    noise: np.ndarray

    @property
    def cost(self) -> float:
        return float(self.mismatch.cost(self.errors))

    def residuals(self, errors: np.ndarray) -> np.ndarray:
        """(..., pieces, measurements): weighted, and without what other starts would explain."""
        weighted = (errors * self.weights).reshape(*errors.shape[:-2], -1, 1)
        return np.asarray((weighted - self.start_slopes @ (self.start_gains @ weighted))[..., 0])

    def errors_at(self, points: np.ndarray) -> np.ndarray:
        return self.mismatch.errors(points, self.starts[None])

    def slopes(self, point: np.ndarray, errors: np.ndarray | None = None) -> np.ndarray:
        """(smooth parameters, pieces, measurements), by forward differences from `errors`, or else by central ones."""
        smooth = self.mismatch.unknowns.smooth
        moves = STEP * np.eye(len(point))[smooth]
        if errors is None:
            ahead, behind = np.minimum(point + moves, 1), np.maximum(point - moves, 0)
            after, before = np.split(self.errors_at(np.vstack([ahead, behind])), 2)
        else:
            ahead, behind = point + moves * np.where(point + STEP > 1, -1, 1), point
            after, before = self.errors_at(ahead), errors
        return self.residuals(change(before, after) / (ahead - behind).sum(1)[:, None, None, None])


def change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.where((np.abs(before) < LOST) & (np.abs(after) < LOST), after - before, 0)


def decomposed(slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(measurements, parameters) as an orthonormal basis times directions, without those that are mere rounding."""
    lengths = np.maximum(np.linalg.norm(slopes, axis=0), 1)
    basis, sizes, axes = np.linalg.svd(slopes / lengths, full_matrices=False)
    return basis[:, sizes > COLLINEAR], (sizes[:, None] * axes * lengths)[sizes > COLLINEAR]


def settled(mismatch: Mismatch, point: np.ndarray, starts: np.ndarray) -> Estimate:
    """With better starts for this point, and the weights that then suit the errors."""
    count, width = starts.shape
    tried = mismatch.errors(point[None], mismatch.nudged(starts, np.arange(width)))
    errors: np.ndarray = tried[0]
    slopes = np.moveaxis(change(errors, tried[1:]) / NUDGE, 0, -1)
    damping, left = np.diag(np.where(mismatch.logged, 1, 1e-2)), errors
    for _ in range(4):
        noise = _noise(mismatch, left)
        weights = mismatch.present / np.sqrt(noise**2 + (left / CAUCHY_WIDTH) ** 2)
        weighted = (slopes * weights[..., None]).reshape(count, -1, width)
        gains = np.linalg.solve(weighted.mT @ weighted + damping, weighted.mT)
        shifts = -(gains @ (errors * weights).reshape(count, -1, 1))[..., 0]
        left = errors + (slopes @ shifts[:, None, :, None])[..., 0]
    shifted = starts + shifts * mismatch.motion
    (fresh,) = mismatch.errors(point[None], shifted[None])
    better = ((fresh * weights) ** 2).sum((1, 2)) <= ((errors * weights) ** 2).sum((1, 2))
    kept = np.where(better[:, None], shifted, starts), np.where(better[:, None, None], fresh, errors)
    return Estimate(mismatch, point, *kept, weights, weighted, gains, noise)


def _noise(mismatch: Mismatch, errors: np.ndarray) -> np.ndarray:
    """A robust deviation for each column. Pieces at rest would make it 0."""
    counted = mismatch.present & (mismatch.liveliness >= 0.1 * mismatch.liveliness.mean())[:, None, None]
    sizes = [np.abs(errors[..., entry][counted[..., entry]]) for entry in range(errors.shape[2])]
    return np.maximum([np.quantile(x, 0.75) / 1.15 if len(x) else 1.0 for x in sizes], LEAST_NOISE)


def refined(mismatch: Mismatch, point: np.ndarray, starts: np.ndarray, rounds: int = 10) -> Estimate:
    """Each round optimises the smooth parameters, and then renews the starts and weights."""
    estimate = settled(mismatch, point, starts)
    for _ in range(rounds if mismatch.unknowns.smooth.any() else 1):
        moved, gain = _optimised(estimate, point)
        if gain < 0.1 + 1e-4 * mismatch.present.sum():  # well within the uncertainty
            return moved
        estimate = settled(mismatch, moved.point, moved.starts)
    return estimate


def _optimised(estimate: Estimate, anchor: np.ndarray) -> tuple[Estimate, float]:
    """And how far that lowered the sum of squares."""
    smooth = estimate.mismatch.unknowns.smooth
    if not smooth.any():
        return estimate, np.inf
    latest, sloped = (estimate.point, estimate.errors), (np.full(smooth.sum(), np.inf), np.zeros(0))

    def at(free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal latest
        if np.abs(free - latest[0][smooth]).max() > 1e-9:
            point = estimate.point.copy()
            point[smooth] = free
            latest = point, estimate.errors_at(point[None])[0]
        return latest

    def residuals(free: np.ndarray) -> np.ndarray:
        return np.r_[estimate.residuals(at(free)[1]).ravel(), PULL * (free - anchor[smooth])]

    def jacobian(free: np.ndarray) -> np.ndarray:
        nonlocal sloped
        if np.abs(free - sloped[0]).max() > 0.03:  # replays are dear, and slopes change slowly
            basis, directions = decomposed(estimate.slopes(*at(free)).reshape(len(free), -1).T)
            sloped = free.copy(), np.vstack([basis @ directions, PULL * np.eye(len(free))])
        return sloped[1]

    first = estimate.point[smooth]
    before = np.sum(residuals(first) ** 2)
    result = least_squares(residuals, first, jacobian, (0, 1), "dogbox", ftol=1e-3, xtol=1e-7, max_nfev=6)
    point, errors = at(result.x)
    return replace(estimate, point=point, errors=errors), float(before - 2 * result.cost)
