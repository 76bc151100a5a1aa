"""A permutation test of whether a change alters the trajectories of a simulator that is not repeatable from a seed."""

from collections.abc import Callable, Iterator

import numpy as np

from rlcore.support.seeds import stage_rng

PERMUTATIONS = 1999
"""The number of random relabellings. The true labels must beat them all, which happens by chance once in 2,000."""


def differ_significantly(play: Callable[[bool, int], np.ndarray], plays: int) -> bool:
    """Return whether trajectories with a change differ from those without it by more than chance explains.

    `play(changed, number)` returns a trajectory with shape (steps, envs, channels), and is called `plays` times with
    the change and `plays` times without. The calls are in random order, so that a simulator that drifts over time does
    not look like one that responds.
    """
    rng = stage_rng(0, "permutation")
    labels = rng.permuted(np.tile([-1.0, 1.0], (PERMUTATIONS + 1, plays)), axis=1)
    samples = np.array([play(label > 0, number) for number, label in enumerate(labels[0].tolist())])
    scores = np.zeros(len(labels))
    for features in _feature_groups(samples):
        if not (varying := features[:, np.ptp(features, axis=0) > 0]).size:
            continue
        standard = (varying - varying.mean(0)) / varying.std(0)
        # For each labelling, the squared distance between the two sides' means.
        distances = (labels @ (standard @ standard.T) * labels).sum(1)
        if distances.std() > 1e-9 * distances.mean():
            scores = np.maximum(scores, (distances - distances.mean()) / distances.std())
    return bool(scores[0] > scores[1:].max() + 1e-9)


def _feature_groups(samples: np.ndarray) -> Iterator[np.ndarray]:
    """Yield feature arrays with shape (plays, features), each sensitive to one kind of effect on one channel.

    Increments reveal the dynamics even if the initial state is random, and absolute deviations reveal a change in the
    noise level.
    """
    for levels in np.moveaxis(samples, -1, 0):
        for series in (levels, np.diff(levels, axis=1)) if levels.any() else ():
            values = series.reshape(len(series), -1)
            for features in (values, np.abs(values - np.median(values, axis=0))):
                yield features
                yield features.mean(1, keepdims=True)
