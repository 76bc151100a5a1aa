"""Estimates from few runs or episodes (Agarwal et al., 2021). Samples lie along the last axis."""

import math
from collections.abc import Callable

import numpy as np
from scipy import stats

RESAMPLES = 2000


def mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean(-1)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    return stats.trim_mean(scores, 0.25, axis=-1)


def worst_decile(scores: np.ndarray) -> np.ndarray:
    """The mean of the lowest tenth."""
    return np.sort(scores, axis=-1)[..., : math.ceil(scores.shape[-1] / 10)].mean(-1)


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """That a random one of `ours` beats a random one of `theirs`; a tie counts half."""
    wins = stats.mannwhitneyu(ours, theirs, axis=-1, method="asymptotic").statistic
    return wins / (ours.shape[-1] * theirs.shape[-1])


def differ(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return bool(stats.mannwhitneyu(ours, theirs).pvalue < 0.05)


def interval(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> tuple[float, float]:
    """The 95% percentile bootstrap interval, each sample resampled by itself; NaN for a sample of one."""
    if min(map(len, samples)) < 2:
        return math.nan, math.nan
    low, high = stats.bootstrap(
        samples,
        lambda *resamples, axis: statistic(*resamples),
        n_resamples=RESAMPLES,
        batch=max(2_000_000 // len(samples[0]), 1),
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return float(low), float(high)


def rate_interval(successes: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval, which stays honest at 0% and 100%."""
    low, high = stats.binomtest(successes, count).proportion_ci(method="wilson")
    return float(low), float(high)


def rate_upper_bound(events: int, count: int) -> float:
    """Clopper and Pearson's, one-sided: it is at or above the true rate in at least 95% of samples."""
    return float(stats.binomtest(events, count, alternative="less").proportion_ci(method="exact").high)


def paired_difference(statistic: Callable[..., np.ndarray], ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    """Of two policies on the same episodes, which are resampled together."""
    low, high = interval(lambda rows: statistic(ours[rows]) - statistic(theirs[rows]), np.arange(len(ours)))
    return {"value": float(statistic(ours) - statistic(theirs)), "low": low, "high": high}
