"""Draws a fit's parameter samples, which follow the logs where those are informative and fill the ranges elsewhere."""

import numpy as np
from scipy import special

from rlcore.fitting.evidence import Evidence
from rlcore.fitting.local import Estimate

SAMPLES = 2000
SWEEPS = 8
PROBES = 6
BENT_SAMPLES = 80
"""The number of samples if the valley of good fits is curved. Each of them then costs several replays of the logs."""


class Scale:
    """Samples a fit's continuous parameters on a linear or a logarithmic scale.

    The parameters that fit the logs equally well form a valley, which is easy to sample if it is straight on the chosen
    scale. Samples are *offsets* from the best estimate on that scale, with shape (samples, smooth parameters). `logged`
    is a mask of the parameters whose scale is logarithmic.
    """

    def __init__(self, estimate: Estimate, evidence: Evidence, logarithmic: bool) -> None:
        self._estimate, self._evidence, free = estimate, evidence, estimate.mismatch.free_parameters
        self._smooth, self._best = free.smooth, free.values(estimate.point)
        best, low, high = (x[self._smooth] for x in (self._best, free.low, free.high))
        sharp = evidence.whitening() @ evidence.directions / free.slopes(self._best)[self._smooth]
        """Maps offsets to uncorrelated errors of unit variance. Its shape is (directions, smooth parameters)."""
        is_not_zero = np.linalg.norm(sharp, axis=0) * best > 5
        self.logged = logarithmic & ((low > 0) | ((low == 0) & is_not_zero))
        self.sharp = sharp * np.where(self.logged, best, 1)
        """From offsets on this scale to independent errors of deviation 1."""
        self._centre = self._scaled(best)
        self._low = self._scaled(np.where(self.logged & (low == 0), best / 100, low)) - self._centre
        self._high = self._scaled(high) - self._centre
        wide = self.sharp * (self._high - self._low)
        self._openness = np.linalg.inv(np.eye(len(best)) + wide.T @ wide / 12).diagonal()
        """How much each parameter takes part in the directions that the logs do not determine, from 0 to 1."""

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.logged, np.log(np.where(self.logged, values, 1)), values)

    def values(self, offsets: np.ndarray) -> np.ndarray:
        """Convert offsets to the physical values of all fitted parameters, with shape (samples, free parameters).

        Discrete parameters keep their best values.
        """
        scaled, free = self._centre + offsets, self._estimate.mismatch.free_parameters
        values = np.tile(self._best, (len(offsets), 1))
        values[:, self._smooth] = np.where(self.logged, np.exp(scaled * self.logged), scaled)
        return np.asarray(values.clip(free.low, free.high))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Draw `SAMPLES` offsets within the search ranges, each by its own Gibbs chain along the valley's axes."""
        widths, freedom = self._high - self._low, self._evidence.freedom
        axes = np.linalg.svd(np.vstack([self.sharp * widths, np.diag(1e-3 * (2 + np.arange(len(widths))))]))[2] * widths
        axes = np.vstack([np.diag(widths), axes])  # in a corner of the ranges, only the coordinate axes can move
        firmness = np.maximum(np.linalg.norm(self.sharp @ axes.T, axis=0), 1e-3)
        tails = np.sqrt(freedom / rng.chisquare(freedom, SAMPLES))
        offsets = np.zeros((SAMPLES, len(widths)))
        priors = self._log_prior(offsets)
        for axis, firm in [*zip(axes, firmness, strict=True)] * SWEEPS:
            moving = np.abs(axis) > 1e-12 * widths
            ends = (np.array([self._low, self._high])[:, None] - offsets)[..., moving] / axis[moving]
            back, ahead = ends.min(0).max(1), ends.max(0).min(1)
            centre, deviation = -offsets @ (self.sharp.T @ (self.sharp @ axis)) / firm**2, tails / firm
            chance = rng.uniform(*np.sort(special.ndtr((np.array([back, ahead]) - centre) / deviation), 0))
            move = (centre + deviation * special.ndtri(chance)).clip(back, ahead)
            proposed = (offsets + move[:, None] * axis).clip(self._low, self._high)
            accepted = np.log(rng.random(SAMPLES)) < (prior := self._log_prior(proposed)) - priors
            offsets[accepted], priors[accepted] = proposed[accepted], prior[accepted]
        return offsets

    def _log_prior(self, offsets: np.ndarray) -> np.ndarray:
        """Return the log prior that makes undetermined directions uniform on the parameters' configured `space`.

        Each parameter is weighted by its openness, so a direction counts once however many parameters move along it.
        """
        free = self._estimate.mismatch.free_parameters
        powers = np.array([{"linear": 0, "sqrt": -0.5, "log": -1}[p.space] for p in free.parameters])[self._smooth]
        values = self.values(offsets)[:, self._smooth]
        return np.asarray(np.log(np.maximum(np.abs(values), 1e-12)) @ (self._openness * (powers + self.logged)))

    def _measured(self, offsets: np.ndarray) -> np.ndarray:
        """Replay the logs at `offsets`, and return the whitened errors that `sharp` predicts only to first order."""
        estimate, evidence, measured = self._estimate, self._evidence, []
        for some in np.array_split(offsets, -(-len(offsets) // 16)):
            errors = estimate.errors_at(estimate.mismatch.free_parameters.points(self.values(some))) - estimate.errors
            measured.append(estimate.residuals(errors).reshape(len(some), -1) @ evidence.basis)
        return np.asarray(np.concatenate(measured) @ evidence.whitening().T)

    def bend(self, offsets: np.ndarray) -> float:
        """Return how far a few of the sampled `offsets` lie from the true valley of good fits, in standard deviations.

        Replays measure this. A large result means that the valley is curved on this scale.
        """
        if not len(self.sharp):
            return 0.0
        probes = offsets[:PROBES]
        return float(np.sqrt(np.mean((self._measured(probes) - probes @ self.sharp.T) ** 2, 1)).mean())

    def bent(self, offsets: np.ndarray) -> np.ndarray:
        """Return `offsets` moved into the true, curved valley of good fits, by Broyden's method on replays."""
        offsets, widths = offsets.copy(), self._high - self._low
        wanted, slopes = offsets @ self.sharp.T, np.tile(self.sharp * widths, (len(offsets), 1, 1))
        missed, pace = self._measured(offsets) - wanted, np.ones(len(offsets))
        for _ in range(8):
            if not len(rows := np.flatnonzero(np.abs(missed).max(1) > 1)):
                break
            here = offsets[rows]
            pinned = (here <= self._low) | (here >= self._high)
            usable = slopes[rows] * np.where(pinned, 0.01, 1)[:, None]
            moves = -(usable.mT @ np.linalg.solve(usable @ usable.mT + np.eye(len(self.sharp)), missed[rows, :, None]))
            tried = (here + pace[rows, None] * moves[..., 0] * np.where(pinned, 0.01, 1) * widths).clip(
                self._low, self._high
            )
            now, moved = self._measured(tried) - wanted[rows], (tried - here) / widths
            surprise = now - missed[rows] - (slopes[rows] @ moved[..., None])[..., 0]
            slopes[rows] += surprise[..., None] * (moved / (np.sum(moved**2, 1, keepdims=True) + 1e-30))[:, None]
            closer = np.linalg.norm(now, axis=1) < np.linalg.norm(missed[rows], axis=1)
            offsets[rows[closer]], missed[rows[closer]] = tried[closer], now[closer]
            pace[rows] = np.where(closer, 1, pace[rows] / 2)
        return offsets


def draw_values(estimate: Estimate, evidence: Evidence, rng: np.random.Generator) -> tuple[np.ndarray, Scale, bool]:
    """Draw samples of the fitted parameters around `estimate`, with the uncertainty in `evidence`.

    Return the physical values, with shape (samples, free parameters), the scale that they were drawn on, and whether
    the valley of good fits is straight on that scale. A curved valley gives only `BENT_SAMPLES` samples.
    """
    tried = []
    for logarithmic in (True, False):
        scale = Scale(estimate, evidence, logarithmic)
        offsets = scale.draw(rng)
        if (bend := scale.bend(offsets)) < 0.7:
            return scale.values(offsets), scale, True
        tried.append((bend, scale, offsets))
    bend, scale, offsets = min(tried, key=lambda attempt: attempt[0])
    if bend < 3:
        return scale.values(offsets), scale, True
    return scale.values(scale.bent(offsets[:BENT_SAMPLES])), scale, False
