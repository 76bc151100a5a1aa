"""Weights under which stored episodes follow the distribution of contexts that the curriculum has now."""

import numpy as np
from scipy.special import chdtri

BINS = 8
SWEEPS = 4
FALSE_ALARMS = 0.01  # the chance that a curriculum which stands still is taken to have moved
LEAST_WEIGHT = 0.03  # keeps the first steps in new contexts from being replayed alone


def episode_weights(contexts: np.ndarray, steps: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return a weight for each episode, whose mean over all steps is about 1.

    `contexts` has shape (episodes, parameters), `steps` counts each episode's steps, and `wanted` is a sample of the
    distribution to follow. This is raking (Deming and Stephan, 1940): each parameter in turn rescales the weights so
    that its histogram becomes the wanted one. A histogram that differs only by chance is left alone, since with many
    parameters the weights would otherwise be mostly noise.
    """
    weights, parameters = np.ones(len(contexts)), contexts.shape[1]
    if not parameters:
        return weights
    edges = np.linspace(wanted.min(0), wanted.max(0), BINS + 1).T.astype(np.float32)
    edges[:, -1] = np.nextafter(edges[:, -1], np.float32(np.inf))
    stored, drawn = (
        [np.digitize(column, ends) for column, ends in zip(x.astype(np.float32).T, edges, strict=True)]
        for x in (contexts, wanted)
    )
    has_moved = np.zeros(parameters, bool)
    for _ in range(SWEEPS):
        for index, bins in enumerate(stored):
            mass = steps * weights / (steps @ weights)
            shares = np.bincount(bins, mass, BINS + 2)
            goals = np.bincount(drawn[index], minlength=BINS + 2) / len(wanted)
            spread = np.maximum((shares + goals) / 2, 1e-12) * (mass @ mass + 1 / len(wanted))
            has_moved[index] |= ((shares - goals) ** 2 / spread).sum() > chdtri(BINS + 1, FALSE_ALARMS / parameters)
            if has_moved[index]:
                weights *= (goals / np.maximum(shares, 1e-12))[bins]
    return np.maximum(weights * steps.sum() / (steps @ weights), LEAST_WEIGHT)
