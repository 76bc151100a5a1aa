"""What a run's ranks share in a PPO update, so that it is the one that a single process would make on all the data."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from rlcore.learners.ppo.sequences import Minibatch
from rlcore.support.team import Team


def pool_moments(moments: np.ndarray, before: np.ndarray, team: Team) -> None:
    """Add to `moments`, in place, the samples that the other ranks have seen since all of them had `before`."""
    if team.size == 1:
        return
    (count, mean, variance), (old_count, old_mean, old_variance) = moments, before
    shift, old_squares = mean - old_mean, old_count * old_variance
    new = team.sum(np.stack([count - old_count, count * shift, count * (variance + shift**2) - old_squares]))
    seen = new[0] > 0
    total = np.where(seen, old_count + new[0], 1)
    pooled = total, old_mean + new[1] / total, np.maximum((old_squares + new[2]) / total - (new[1] / total) ** 2, 0)
    moments[:] = np.where(seen, pooled, before)


def pooled_mean_and_std(array: Any, team: Team) -> tuple[float, float]:
    """Return the mean and the standard deviation of the entries of all ranks' arrays or tensors."""
    count, total = team.sum(np.array([len(array.ravel()), float(array.sum())]))
    (squares,) = team.sum(np.array([float(((array - total / count) ** 2).sum())]))
    return float(total / count), float(np.sqrt(squares / count))


def minibatch_parts(orders: Any, minibatch: int, team: Team) -> Iterator[tuple[Any, float]]:
    """Yield this rank's part of each minibatch, and the share of the minibatch that it makes up.

    `orders` has this rank's order of its own samples in each epoch, with shape (epochs, samples).
    """
    samples = np.array(team.gather(orders.shape[1]))
    ends = np.append(np.arange(0, samples.sum(), minibatch), samples.sum())[:, None] * samples // samples.sum()
    for order in orders:
        for start, end in pairwise(ends):
            sizes = end - start
            yield order[start[team.rank] : end[team.rank]], float(sizes[team.rank] / sizes.sum())


def sequence_parts(batches: Iterable[Minibatch], team: Team) -> Iterator[tuple[Minibatch, float]]:
    """Return this rank's minibatches of sequences, each with its share of the steps that all ranks take with it.

    Whole sequences may give one rank a few more minibatches than another, and those are left out.
    """
    if team.size == 1:
        return ((batch, 1.0) for batch in batches)
    batches = list(batches)
    sizes = zip(*team.gather([len(batch.picked) for batch in batches]), strict=False)
    return ((batch, len(batch.picked) / sum(of_all)) for batch, of_all in zip(batches, sizes, strict=False))
