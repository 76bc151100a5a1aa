"""How firmly the logs pin the smooth parameters down, whatever the errors' correlation in time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from rlcore.fitting.local import CAUCHY_WIDTH, Estimate, decomposed
from rlcore.fitting.search import choice_losses

FEWEST_PIECES = 6
VAGUE = 5.0  # the deviation, in ranges, of what nothing determines


@dataclass(frozen=True)
class Evidence:
    """The logs measure `directions @ (point - best point)` as 0, with Student's t errors."""

    directions: np.ndarray
    """(determined, smooth parameters)"""
    covariance: np.ndarray
    freedom: int
    basis: np.ndarray
    """(measurements, determined): from residuals to those directions."""

    def whitening(self) -> np.ndarray:
        return np.linalg.inv(np.linalg.cholesky(self.covariance))

    def of_points(self) -> np.ndarray:
        """The covariance of the point itself, if the ranges said next to nothing."""
        sharp = self.whitening() @ self.directions
        _, sizes, axes = np.linalg.svd(np.vstack([sharp, np.eye(sharp.shape[1]) / VAGUE]), full_matrices=False)
        return np.asarray(axes.T / sizes**2 @ axes)

    def determined(self) -> np.ndarray:
        """Whether the logs alone narrow each parameter to under half of its range."""
        return np.asarray(2 * stats.t.ppf(0.975, self.freedom) * np.sqrt(self.of_points().diagonal()) < 0.5)


def _blocks(estimate: Estimate, parameters: int) -> list[np.ndarray]:
    """Runs of neighbouring pieces, which are taken to be independent of each other."""
    count = len(estimate.starts)
    return np.array_split(np.arange(count), min(count // 2, max(12, 3 * parameters, round(2 * math.sqrt(count)))))


def weigh(estimate: Estimate) -> Evidence:
    """By a jackknife that leaves out one block at a time (MacKinnon and White, 1985), to first order."""
    count = int(estimate.mismatch.unknowns.smooth.sum())
    residuals = estimate.residuals(estimate.errors)
    slopes = estimate.slopes(estimate.point).reshape(count, -1).T if count else np.zeros((residuals.size, 0))
    basis, directions = decomposed(slopes)
    # On a bound the errors still pull one way, which is no noise.
    residuals = residuals - (basis @ (basis.T @ residuals.ravel())).reshape(residuals.shape)
    blocks, by_piece, one = (
        _blocks(estimate, count),
        basis.reshape(*residuals.shape, len(directions)),
        np.eye(len(directions)),
    )
    covariance = np.zeros_like(one)
    for block in blocks:
        own = np.concatenate(by_piece[block])
        leverage = own.T @ own
        shift = np.linalg.solve(one - 0.99 * leverage, own.T @ residuals[block].ravel()) / _stiffness(estimate)
        # What a single block decides cannot be judged by leaving it out, so there the noise counts as white.
        covariance += np.outer(shift, shift) * (1 - 1 / len(blocks)) + 2 * np.linalg.matrix_power(leverage, 4)
    variances, axes = np.linalg.eigh(covariance)
    return Evidence(directions, axes * np.maximum(variances, 0.1) @ axes.T, len(blocks) - 1, basis)


def _stiffness(estimate: Estimate) -> float:
    """The loss curves less than its weights suggest, since they give way as an error grows."""
    trust = 1 / (1 + (estimate.errors / estimate.noise / CAUCHY_WIDTH)[estimate.mismatch.present] ** 2)
    return max(float(np.sum(trust * (2 * trust - 1)) / trust.sum()), 0.3)


def with_disagreement(
    evidence: Evidence, pooled: Estimate, each: Sequence[tuple[Estimate, Evidence]]
) -> tuple[Evidence, np.ndarray]:
    """Widened to what another log might give, if `each` log's own fit differs by more than its noise explains.

    Also says, for each smooth parameter, whether they differ in it.
    """
    smooth, directions = pooled.mismatch.unknowns.smooth, evidence.directions
    differing, differs, between = np.zeros(smooth.sum(), bool), False, np.zeros_like(evidence.covariance)
    if not (each and len(directions)):
        return evidence, differing
    # The pooled fit is a compromise that can bend parameters on which the logs agree.
    firmness = [1 / own.of_points().diagonal() for _, own in each]
    consensus = np.average([estimate.point[smooth] for estimate, _ in each], 0, firmness)
    for estimate, own in each:
        offset, doubt = (estimate.point - pooled.point)[smooth], own.of_points()
        limit = stats.t.ppf(1 - 0.05 / max(len(each), 5), own.freedom)
        differing |= np.abs(estimate.point[smooth] - consensus) > limit * np.sqrt(doubt.diagonal())
        offset, doubt = directions @ offset, directions @ doubt @ directions.T
        differs |= bool((np.abs(offset) > limit * np.sqrt(doubt.diagonal())).any())
        # Where this log says little, its offset is mostly noise.
        signal = offset @ np.linalg.solve(doubt, offset) * np.linalg.eigvalsh(doubt)[0]
        real = signal * np.linalg.solve(signal * np.eye(len(offset)) + doubt, offset)
        between += np.outer(real, real) / (len(each) - 1)
    if not (differs or differing.any()):
        return evidence, differing
    return replace(evidence, covariance=evidence.covariance + between), differing


def plausible_choices(estimate: Estimate, column: int) -> np.ndarray:
    """The separate values of a parameter that a paired test over the blocks cannot tell from the best."""
    unknowns, blocks = estimate.mismatch.unknowns, _blocks(estimate, 0)
    choices, losses = unknowns.choices[column], choice_losses(estimate, column)[1]
    is_best = choices == unknowns.values(estimate.point)[column]
    excess = np.array([(losses - losses[is_best])[:, block].sum(1) for block in blocks])
    margin = stats.t.ppf(0.975, len(blocks) - 1) * excess.std(0, ddof=1) / math.sqrt(len(blocks))
    far_worse = losses.sum(1) > 2 * losses[is_best].sum() + 100  # however few blocks show it
    return choices[is_best | ((excess.mean(0) <= margin + 1e-6) & ~far_worse)]
