"""Point estimates and confidence intervals for small numbers of runs or episodes, after Agarwal et al. (2021).

Samples lie along the last axis of every array.
"""

import math
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import scipy  # its `stats` takes a second to import, which it does on first use

RESAMPLES = 2000


def mean(scores: np.ndarray) -> np.ndarray:
    """Return the mean along the last axis."""
    return scores.mean(-1)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Return the mean of the middle half of the scores, along the last axis."""
    return scipy.stats.trim_mean(scores, 0.25, axis=-1)


def worst_decile(scores: np.ndarray) -> np.ndarray:
    """Return the mean of the lowest tenth of the scores, along the last axis. Their count is rounded up."""
    return np.sort(scores, axis=-1)[..., : math.ceil(scores.shape[-1] / 10)].mean(-1)


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return the probability that a random score of `ours` is above a random score of `theirs`. A tie counts half."""
    wins = scipy.stats.mannwhitneyu(ours, theirs, axis=-1, method="asymptotic").statistic
    return wins / (ours.shape[-1] * theirs.shape[-1])


def differ(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Return whether two independent samples differ at the 5% level, by a two-sided Mann-Whitney U test."""
    return bool(scipy.stats.mannwhitneyu(ours, theirs).pvalue < 0.05)


def interval(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> tuple[float, float]:
    """Return the 95% percentile bootstrap interval of `statistic(*samples)`, for one-dimensional samples.

    Each sample is resampled independently. Both ends are NaN if a sample has fewer than two values.
    """
    low, high = intervals(statistic, *samples)
    return float(low), float(high)


def intervals(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> np.ndarray:
    """Return the 95% percentile bootstrap intervals of `statistic(*samples)`, for samples of shape (..., values).

    Several samples are resampled independently, with a fixed seed. `statistic` must reduce the last axis.
    The result has shape (2, ...), with the low ends first. It is NaN if a sample has fewer than two values.
    """
    if min(sample.shape[-1] for sample in samples) < 2:
        return np.full((2, *samples[0].shape[:-1]), math.nan)
    ends = scipy.stats.bootstrap(
        samples,
        lambda *resamples, axis: statistic(*resamples),
        n_resamples=RESAMPLES,
        batch=max(2_000_000 // samples[0].size, 1),
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return np.array(ends)


@lru_cache(maxsize=1024)
def rate_interval(successes: int, count: int) -> tuple[float, float]:
    """Return Wilson's 95% interval of a success rate. Unlike the normal interval, it keeps a width at 0% and 100%."""
    low, high = scipy.stats.binomtest(successes, count).proportion_ci(method="wilson")
    return float(low), float(high)


def rate_upper_bound(events: int, count: int) -> float:
    """Return the one-sided 95% Clopper-Pearson upper bound on the rate of an event seen `events` times in `count`
    trials.

    The bound is at or above the true rate in at least 95% of samples, whatever that rate is.
    """
    return float(scipy.stats.binomtest(events, count, alternative="less").proportion_ci(method="exact").high)


def half_width(deviation: Any, count: Any) -> Any:
    """Return half the width of Student's 95% interval of a mean, or NaN for a sample of one.

    `deviation` is the sample's standard deviation with `ddof=0`, and `count` is its size. Both may be arrays.
    """
    freedom = np.where(np.asarray(count) > 1, np.asarray(count) - 1, math.nan)
    return scipy.special.stdtrit(freedom, 0.975) * deviation / np.sqrt(freedom)


def estimate(samples: np.ndarray) -> dict[str, float]:
    """Return the mean of the samples that are not NaN as `value`, and its 95% t interval as `low` and `high`."""
    if not len(samples := samples[~np.isnan(samples)]):
        return dict.fromkeys(("value", "low", "high"), math.nan)
    value, half = float(samples.mean()), float(half_width(samples.std(), len(samples)))
    return {"value": value, "low": value - half, "high": value + half}


def unpaired_difference(ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    """Return the mean of `ours` minus that of `theirs` as `value`, and Welch's 95% interval as `low` and `high`."""
    value = float(ours.mean() - theirs.mean())
    if min(len(ours), len(theirs)) < 2:
        return {"value": value, "low": math.nan, "high": math.nan}
    if not (np.ptp(ours) or np.ptp(theirs)):
        return {"value": value, "low": value, "high": value}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a sample that barely varies
        low, high = scipy.stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    return {"value": value, "low": float(low), "high": float(high)}


def paired_difference(statistic: Callable[..., np.ndarray], ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    """Return `statistic(ours) - statistic(theirs)` as `value`, and its 95% bootstrap interval as `low` and `high`.

    Both arrays have shape (episodes,), and come from two policies on the same episodes, which are resampled together.
    """
    low, high = interval(lambda rows: statistic(ours[rows]) - statistic(theirs[rows]), np.arange(len(ours)))
    return {"value": float(statistic(ours) - statistic(theirs)), "low": low, "high": high}
