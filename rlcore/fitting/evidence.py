"""Estimates the uncertainty of fitted parameters by a block jackknife, which tolerates errors correlated in time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from rlcore.fitting.local import CAUCHY_WIDTH, Estimate, decomposed
from rlcore.fitting.search import choice_losses

FEWEST_SEGMENTS = 6
VAGUE = 5.0  # the prior standard deviation of an undetermined parameter, in widths of its search range


@dataclass(frozen=True)
class Evidence:
    """What the logs say about a fit's continuous parameters, as a linear measurement with Student's t errors.

    The logs measure `directions @ (point - best point)` as 0, where a point holds the parameters scaled to [0, 1]. They
    say nothing about other directions.
    """

    directions: np.ndarray
    """The measured combinations of parameters, with shape (directions, smooth parameters)."""
    covariance: np.ndarray
    """The covariance of the measurement's errors, with shape (directions, directions)."""
    freedom: int
    """The degrees of freedom of the t distribution."""
    basis: np.ndarray
    """The orthonormal basis that projects residuals onto the directions, with shape (measurements, directions)."""

    def whitening(self) -> np.ndarray:
        """Return the matrix that turns the measurement's errors into uncorrelated ones of unit variance.

        Its shape is (directions, directions).
        """
        return np.linalg.inv(np.linalg.cholesky(self.covariance))

    def of_points(self) -> np.ndarray:
        """Return the covariance of the scaled parameters under a very wide prior.

        Its shape is (smooth parameters, smooth parameters), and its unit is the squared width of the search ranges.
        """
        sharp = self.whitening() @ self.directions
        _, sizes, axes = np.linalg.svd(np.vstack([sharp, np.eye(sharp.shape[1]) / VAGUE]), full_matrices=False)
        return np.asarray(axes.T / sizes**2 @ axes)

    def determined(self) -> np.ndarray:
        """Return whether each parameter's 95% interval is under half of its range, with shape (smooth parameters,)."""
        return np.asarray(2 * stats.t.ppf(0.975, self.freedom) * np.sqrt(self.of_points().diagonal()) < 0.5)


def _blocks(estimate: Estimate, parameters: int) -> list[np.ndarray]:
    """Split the segments' indices into blocks of neighbours.

    Different blocks are assumed to have independent errors.
    """
    count = len(estimate.starts)
    return np.array_split(np.arange(count), min(count // 2, max(12, 3 * parameters, round(2 * math.sqrt(count)))))


def weigh(estimate: Estimate) -> Evidence:
    """Return the uncertainty of `estimate`, from a linearised jackknife (MacKinnon and White, 1985).

    The jackknife leaves out one block of neighbouring log segments at a time.
    """
    count = int(estimate.mismatch.free_parameters.smooth.sum())
    residuals = estimate.residuals(estimate.errors)
    slopes = estimate.slopes(estimate.point).reshape(count, -1).T if count else np.zeros((residuals.size, 0))
    basis, directions = decomposed(slopes)
    # At a bound the residuals still have a component along the parameters. It is not noise, so it is removed.
    residuals = residuals - (basis @ (basis.T @ residuals.ravel())).reshape(residuals.shape)
    blocks, by_segment, one = (
        _blocks(estimate, count),
        basis.reshape(*residuals.shape, len(directions)),
        np.eye(len(directions)),
    )
    covariance = np.zeros_like(one)
    for block in blocks:
        own = np.concatenate(by_segment[block])
        leverage = own.T @ own
        shift = np.linalg.solve(one - 0.99 * leverage, own.T @ residuals[block].ravel()) / _stiffness(estimate)
        # Leaving a block out cannot judge a direction that only this block determines. The second term assumes white
        # noise in such directions.
        covariance += np.outer(shift, shift) * (1 - 1 / len(blocks)) + 2 * np.linalg.matrix_power(leverage, 4)
    variances, axes = np.linalg.eigh(covariance)
    return Evidence(directions, axes * np.maximum(variances, 0.1) @ axes.T, len(blocks) - 1, basis)


def _stiffness(estimate: Estimate) -> float:
    """Return the ratio of the Cauchy loss's curvature to that of least squares with the same weights.

    It is below 1, because the weights fall as an error grows.
    """
    trust = 1 / (1 + (estimate.errors / estimate.noise / CAUCHY_WIDTH)[estimate.mismatch.present] ** 2)
    return max(float(np.sum(trust * (2 * trust - 1)) / trust.sum()), 0.3)


def with_disagreement(
    evidence: Evidence, pooled: Estimate, each: Sequence[tuple[Estimate, Evidence]]
) -> tuple[Evidence, np.ndarray]:
    """Widen `evidence` by the spread between logs, if their separate fits differ by more than their noise explains.

    `pooled` is the fit to all logs, and `each` holds each log's own fit and uncertainty. Return the new evidence, and a
    mask with shape (smooth parameters,) of the parameters on which the logs disagree.
    """
    smooth, directions = pooled.mismatch.free_parameters.smooth, evidence.directions
    differing, differs, between = np.zeros(smooth.sum(), bool), False, np.zeros_like(evidence.covariance)
    if not (each and len(directions)):
        return evidence, differing
    # Logs are compared with their precision-weighted mean, because the pooled fit is a compromise that can distort even
    # parameters on which they agree.
    firmness = [1 / own.of_points().diagonal() for _, own in each]
    consensus = np.average([estimate.point[smooth] for estimate, _ in each], 0, firmness)
    for estimate, own in each:
        offset, doubt = (estimate.point - pooled.point)[smooth], own.of_points()
        limit = stats.t.ppf(1 - 0.05 / max(len(each), 5), own.freedom)
        differing |= np.abs(estimate.point[smooth] - consensus) > limit * np.sqrt(doubt.diagonal())
        offset, doubt = directions @ offset, directions @ doubt @ directions.T
        differs |= bool((np.abs(offset) > limit * np.sqrt(doubt.diagonal())).any())
        # Shrink the offset in directions that this log barely determines, where it is mostly noise.
        signal = offset @ np.linalg.solve(doubt, offset) * np.linalg.eigvalsh(doubt)[0]
        real = signal * np.linalg.solve(signal * np.eye(len(offset)) + doubt, offset)
        between += np.outer(real, real) / (len(each) - 1)
    if not (differs or differing.any()):
        return evidence, differing
    return replace(evidence, covariance=evidence.covariance + between), differing


def plausible_choices(estimate: Estimate, column: int) -> np.ndarray:
    """Return the values of the discrete parameter with index `column` that fit the logs about as well as the best.

    A value is ruled out by a paired t-test over blocks of log segments, or by a far higher total loss.
    """
    free_parameters, blocks = estimate.mismatch.free_parameters, _blocks(estimate, 0)
    choices, losses = free_parameters.choices[column], choice_losses(estimate, column)[1]
    is_best = choices == free_parameters.values(estimate.point)[column]
    excess = np.array([(losses - losses[is_best])[:, block].sum(1) for block in blocks])
    margin = stats.t.ppf(0.975, len(blocks) - 1) * excess.std(0, ddof=1) / math.sqrt(len(blocks))
    far_worse = losses.sum(1) > 2 * losses[is_best].sum() + 100  # even if only a few blocks show it
    return choices[is_best | ((excess.mean(0) <= margin + 1e-6) & ~far_worse)]
