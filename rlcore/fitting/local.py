"""Refines a fit's parameters locally, by multiple shooting with a Cauchy loss.

The start state of each log segment is estimated too, because noise in a logged start would bias the parameters. Start
states affect the errors almost linearly, so they are solved for segment by segment and projected out. SciPy's optimiser
sees only the parameters.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from rlcore.fitting.mismatch import LOST, NUDGE, Mismatch

CAUCHY_WIDTH = 3.0  # in standard deviations of the noise
# The finite-difference step, as a fraction of a range. Smaller steps drown in float32 and solver tolerances.
STEP = 5e-4
PULL = 0.3  # the weight of a weak prior at the initial point, which decides only what the logs leave open
LEAST_NOISE = 1e-5
LEAST_GAIN, ROUGH_GAIN = 1e-4, 1e-2  # the first is within the uncertainty, and the second enough to compare models
COLLINEAR = 2e-3  # the smallest singular value that a finite-difference Jacobian can resolve


@dataclass(frozen=True)
class Estimate:
    """A candidate fit: parameters, a start state for each log segment, and the errors of replaying them.

    A *measurement* is one state entry at one sample time, so a segment has `samples * entries` measurements.
    """

    mismatch: Mismatch
    point: np.ndarray
    """The parameters, each scaled to [0, 1] over its search range, with shape (parameters,)."""
    starts: np.ndarray
    """The estimated start states, in the simulator's units, with shape (segments, entries)."""
    errors: np.ndarray
    """The replay errors, as `Mismatch.errors` scales them, with shape (segments, samples, entries)."""
    weights: np.ndarray
    """Each error's weight, which combines its column's noise and the Cauchy loss. The shape is that of `errors`."""
    start_slopes: np.ndarray
    """The Jacobian of the weighted errors by the start states, with shape (segments, measurements, entries)."""
    start_gains: np.ndarray
    """The damped pseudo-inverse of `start_slopes`, with shape (segments, entries, measurements)."""
    noise: np.ndarray
    """The estimated standard deviation of each state entry's errors, with shape (entries,)."""

    @property
    def cost(self) -> float:
        """The `Mismatch.cost` of the errors. Lower is better."""
        return float(self.mismatch.cost(self.errors))

    def residuals(self, errors: np.ndarray) -> np.ndarray:
        """Weight replay `errors`, and remove the part that shifting the start states would explain.

        `errors` has shape (..., segments, samples, entries), and the result (..., segments, measurements).
        """
        weighted = (errors * self.weights).reshape(*errors.shape[:-2], -1, 1)
        return np.asarray((weighted - self.start_slopes @ (self.start_gains @ weighted))[..., 0])

    def errors_at(self, points: np.ndarray) -> np.ndarray:
        """Replay from the estimated start states at each of `points`, which has shape (cases, parameters).

        Return the errors, with shape (cases, segments, samples, entries).
        """
        return self.mismatch.errors(points, self.starts[None])

    def slopes(self, point: np.ndarray, errors: np.ndarray | None = None) -> np.ndarray:
        """Return the Jacobian of the residuals at `point`, with shape (smooth parameters, segments, measurements).

        It uses central differences, or cheaper forward differences if the `errors` at `point` are given.
        """
        smooth = self.mismatch.free_parameters.smooth
        moves = STEP * np.eye(len(point))[smooth]
        if errors is None:
            ahead, behind = np.minimum(point + moves, 1), np.maximum(point - moves, 0)
            after, before = np.split(self.errors_at(np.vstack([ahead, behind])), 2)
        else:
            ahead, behind = point + moves * np.where(point + STEP > 1, -1, 1), point
            after, before = self.errors_at(ahead), errors
        return self.residuals(change(before, after) / (ahead - behind).sum(1)[:, None, None, None])


def change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return `after - before` for two arrays of replay errors, with 0 wherever either replay diverged."""
    return np.where((np.abs(before) < LOST) & (np.abs(after) < LOST), after - before, 0)


def decomposed(slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factor a Jacobian with shape (measurements, parameters) as `basis @ directions`, and return those two.

    `basis` is orthonormal, with shape (measurements, rank), and `directions` has shape (rank, parameters). Directions
    that are too weak to tell from rounding are dropped.
    """
    lengths = np.maximum(np.linalg.norm(slopes, axis=0), 1)
    basis, sizes, axes = np.linalg.svd(slopes / lengths, full_matrices=False)
    return basis[:, sizes > COLLINEAR], (sizes[:, None] * axes * lengths)[sizes > COLLINEAR]


def settled(mismatch: Mismatch, point: np.ndarray, starts: np.ndarray) -> Estimate:
    """Improve the segments' start states for fixed parameters, and return the estimate with matching error weights.

    `point` has shape (parameters,), and `starts` has shape (segments, entries).
    """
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
    """Return a robust standard deviation of each state entry's errors, with shape (entries,).

    Segments in which the machine is at rest are left out, since they would pull it to 0.
    """
    counted = mismatch.present & (mismatch.liveliness >= 0.1 * mismatch.liveliness.mean())[:, None, None]
    sizes = [np.abs(errors[..., entry][counted[..., entry]]) for entry in range(errors.shape[2])]
    return np.maximum([np.quantile(x, 0.75) / 1.15 if len(x) else 1.0 for x in sizes], LEAST_NOISE)


def refined(
    mismatch: Mismatch, point: np.ndarray, starts: np.ndarray, rounds: int = 10, least_gain: float = LEAST_GAIN
) -> Estimate:
    """Optimise the continuous parameters from `point` (parameters,) and the start states `starts` (segments, entries).

    Each of up to `rounds` rounds runs least squares on the parameters, and then updates the start states and the
    weights. The rounds end when one lowers the mean square of the residuals by less than `least_gain`.
    """
    estimate = settled(mismatch, point, starts)
    for _ in range(rounds if mismatch.free_parameters.smooth.any() else 1):
        moved, gain = _optimised(estimate, point)
        if gain < 0.1 + least_gain * mismatch.present.sum():
            return moved
        estimate = settled(mismatch, moved.point, moved.starts)
    return estimate


def _optimised(estimate: Estimate, anchor: np.ndarray) -> tuple[Estimate, float]:
    """Run least squares on the continuous parameters. Return the new estimate and the fall in the sum of squares."""
    smooth = estimate.mismatch.free_parameters.smooth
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
        if np.abs(free - sloped[0]).max() > 0.03:  # replays are costly, and the Jacobian changes slowly
            basis, directions = decomposed(estimate.slopes(*at(free)).reshape(len(free), -1).T)
            sloped = free.copy(), np.vstack([basis @ directions, PULL * np.eye(len(free))])
        return sloped[1]

    first = estimate.point[smooth]
    before = np.sum(residuals(first) ** 2)
    result = least_squares(residuals, first, jacobian, (0, 1), "dogbox", ftol=1e-3, xtol=1e-7, max_nfev=6)
    point, errors = at(result.x)
    return replace(estimate, point=point, errors=errors), float(before - 2 * result.cost)
