"""Widens a fit's uncertainty for systematic errors, which a jackknife over log segments cannot see.

Three errors shift every segment's estimate in the same way: a search bound that holds a value back, a delay that the
model lacks, and noise in the logged actions. Replays measure the first-order effect of each, which is added to the
parameters' covariance.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats

from rlcore.fitting.evidence import Evidence
from rlcore.fitting.local import Estimate, change
from rlcore.fitting.logs.log import Log
from rlcore.fitting.mismatch import Mismatch
from rlcore.fitting.problem import IdentificationProblem

NOISE_DRAWS = 3
NEGLIGIBLE_NOISE = 0.02  # action noise that explains a smaller share of the squared residuals is ignored
TELLING_LAG = 0.2  # a delay counts only if it explains a larger share of the squared residuals
NOTABLE_SHIFT, GROSS_SHIFT = 0.01, 0.1  # fractions of a parameter's range that cause a warning, and an unsound fit


class Allowance(NamedTuple):
    """A fit's estimate and uncertainty after systematic errors have been allowed for, with messages about them."""

    estimate: Estimate
    evidence: Evidence
    beyond_range: np.ndarray
    """Whether the logs put each continuous parameter outside its search range, with shape (smooth parameters,)."""
    warnings: list[str]
    unsound: list[str]
    """Sentences that give reasons not to use the fit."""


def allowing_for_bias(
    problem: IdentificationProblem, best: Estimate, evidence: Evidence, rng: np.random.Generator
) -> Allowance:
    """Widen the covariance in `evidence` for binding bounds, an unmodelled delay and noisy logged actions.

    If the actions are certainly noisy, the estimate `best` is also corrected for the bias that this causes.
    """
    smooth = best.mismatch.free_parameters.smooth
    if not len(evidence.directions):
        return Allowance(best, evidence, np.zeros(smooth.sum(), bool), [], [])
    slopes = _slopes(best)
    warnings: list[str] = []
    unsound: list[str] = []
    beyond, excess = _beyond_the_ranges(best, evidence, slopes)
    # Samples cannot follow a direction that leaves the ranges, so each parameter is widened independently.
    doubt = np.diag(excess**2) / 2
    if problem.replayer.actions.continuous and problem.fitted[0].action_names:
        seconds, shift = _lag(best, slopes)
        doubt += np.outer(shift, shift)
        # A shift this large is beyond what a first-order correction can describe.
        is_gross = np.abs(shift).max() > GROSS_SHIFT or abs(seconds) > problem.cutter.horizon / 5
        if is_gross or np.abs(shift).max() > NOTABLE_SHIFT:
            cure = "Fit `action_delay` too" if seconds > 0 else "Log each action on the row at which it begins"
            (unsound if is_gross else warnings).append(
                f"The machine seems to follow its actions {'later' if seconds > 0 else 'earlier'} than the logs "
                f"and the model say, by {abs(seconds):.2g} s or more, which widens the intervals. {cure}."
            )
        shift, is_certain = _noise_correction(problem, best, slopes, rng)
        doubt += np.outer(shift, shift) / (4 if is_certain else 2)
        if np.abs(shift).max() > NOTABLE_SHIFT:
            warnings.append(
                f"The logged actions {'are' if is_certain else 'may be'} noisy, as a measured torque is. The "
                f"{'values are corrected' if is_certain else 'intervals allow'} for that. Log the commands if you can."
            )
        if is_certain:
            point = best.point.copy()
            point[smooth] = (point[smooth] + shift).clip(0, 1)
            best = replace(best, point=point, errors=best.errors_at(point[None])[0])
    covariance = evidence.covariance + evidence.directions @ doubt @ evidence.directions.T
    return Allowance(best, replace(evidence, covariance=covariance), beyond, warnings, unsound)


def _slopes(estimate: Estimate) -> np.ndarray:
    """Return the Jacobian of the residuals, with shape (measurements, smooth parameters)."""
    slopes = estimate.slopes(estimate.point, estimate.errors)
    return slopes.reshape(len(slopes), -1).T


def _step(slopes: np.ndarray, residuals: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Return the Gauss-Newton step of the parameters in the mask `free`. It is 0 in directions without information."""
    used = slopes * free
    return np.asarray(-np.linalg.solve(used.T @ used + np.eye(len(free)), used.T @ residuals))


def _on_bound(best: Estimate) -> np.ndarray:
    return np.asarray(np.abs(best.point[best.mismatch.free_parameters.smooth] - 0.5) > 0.499)


def _beyond_the_ranges(best: Estimate, evidence: Evidence, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the parameters that a bound holds back, and the step that all would take without the bounds.

    A bound of 0 is taken to be physical, so it is never lifted.
    """
    free, on_bound = best.mismatch.free_parameters, _on_bound(best)
    outward = np.sign(best.point[free.smooth] - 0.5)
    is_chosen = on_bound & (np.where(outward > 0, free.high[free.smooth], free.low[free.smooth]) != 0)
    step = _step(slopes, best.residuals(best.errors).ravel(), ~on_bound | is_chosen)
    limit = stats.t.ppf(0.975, evidence.freedom) * np.sqrt(evidence.of_points().diagonal())
    beyond = is_chosen & (step * outward > np.maximum(limit, NOTABLE_SHIFT))
    return beyond, step.clip(-1, 1) * beyond.any()


def _with_actions(best: Estimate, mismatch: Mismatch) -> tuple[Estimate, np.ndarray]:
    """Replay `best` with the altered actions in `mismatch`. Return that estimate and the change in the residuals."""
    errors = mismatch.errors(best.point[None], best.starts[None])[0]
    return replace(best, mismatch=mismatch, errors=errors), best.residuals(change(best.errors, errors))


def _lag(best: Estimate, slopes: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the unmodelled delay of the actions in seconds, and how far allowing for it would move the fitted point.

    Both are zero unless a delay explains a large part of the residuals.
    """
    actions, free, nothing = best.mismatch.segments.actions, ~_on_bound(best), (0.0, np.zeros(slopes.shape[1]))
    if actions.shape[1] < 2:
        return nothing
    half_a_step_later = (actions - np.gradient(actions, axis=1) / 2).clip(actions.min((0, 1)), actions.max((0, 1)))
    effect = _with_actions(best, best.mismatch.with_actions(half_a_step_later))[1].ravel()
    residuals, shift = best.residuals(best.errors).ravel(), _step(slopes, effect, free)
    own = effect + slopes @ shift  # the part of the delay's effect that no parameter can mimic
    if own @ own <= 0.05 * (effect @ effect) or (own @ residuals) ** 2 <= TELLING_LAG * (own @ own) * (
        residuals @ residuals
    ):
        return nothing
    size = -(own @ residuals) / (own @ own)
    return float(size * best.mismatch.replayer.dt / 2), (size * shift).clip(-1, 1)


def _white_noise(column: np.ndarray) -> float:
    """Return an upper bound on the standard deviation of white noise in a column.

    It is 0 for smooth or held commands.
    """
    known = column[~np.isnan(column)]
    return float(stats.median_abs_deviation(np.diff(known, 2), scale="normal") / np.sqrt(6)) if len(known) > 3 else 0.0


def _persistence(residuals: np.ndarray, best: Estimate) -> float:
    """Return the sum of the residuals' autocovariances at short lags, to which white sensor noise adds nothing."""
    by_sample = residuals.reshape(best.errors.shape)
    lags = range(1, max(best.errors.shape[1] // 8, 1) + 1)
    return float(sum(np.sum(by_sample[:, lag:] * by_sample[:, :-lag]) for lag in lags))


def _noise_correction(
    problem: IdentificationProblem, best: Estimate, slopes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """Return the shift of the point that undoes the bias from noisy logged actions, and whether that noise is certain.

    Noise in an input biases a fit toward a machine that responds less. Replays with the same amount of noise added once
    more measure that bias. Rough commands look like noise too, but the machine follows them, so the true noise can be
    no larger than the remaining residuals imply.
    """
    nothing, layout = (np.zeros(slopes.shape[1]), False), problem.replayer.actions
    sizes = [np.array([_white_noise(column) for column in log.actions.T]) for log in problem.fitted]
    if not np.any(sizes):
        return nothing

    def noisier(log: Log, size: np.ndarray) -> Log:
        return replace(log, actions=rng.normal(log.actions, size).clip(layout.low, layout.high))

    draws = [
        _with_actions(best, problem.mismatch(list(map(noisier, problem.fitted, sizes)))) for _ in range(NOISE_DRAWS)
    ]
    residuals = best.residuals(best.errors)
    if (expected := np.mean([_persistence(effect, best) for _, effect in draws])) <= 0:
        return nothing
    found = _persistence(residuals, best) / expected
    is_certain = 0.35 < found < 2  # a few seconds of log cannot measure this ratio more precisely
    share = 1.0 if is_certain else np.clip(1.5 * found, 0, 1)
    if share * np.mean([np.sum(effect**2) for _, effect in draws]) < NEGLIGIBLE_NOISE * np.sum(residuals**2):
        return nothing
    pull, false_firmness = np.zeros(slopes.shape[1]), np.zeros((slopes.shape[1],) * 2)
    for noisy, effect in draws:
        added = (_slopes(noisy) - slopes) * ~_on_bound(best)
        pull += share / NOISE_DRAWS * added.T @ effect.ravel()
        false_firmness += share / NOISE_DRAWS * added.T @ added
    free = slopes * ~_on_bound(best)
    shares, axes = linalg.eigh(false_firmness, free.T @ free + np.eye(len(pull)))
    return (axes @ (axes.T @ pull / (1 - np.minimum(shares, 0.8)))).clip(-1, 1), bool(is_certain)
