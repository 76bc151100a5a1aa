"""Derives every random generator from the run's seed, so that a resumed run repeats an uninterrupted one exactly."""

import zlib

import numpy as np


def stage_rng(seed: int, stage: str, iteration: int = 0, attempt: int = 0) -> np.random.Generator:
    """Return the generator for one named `stage` of a run, such as `train`, in one iteration and attempt.

    The same arguments always give the same stream, and different arguments give independent streams.
    """
    key = (iteration, zlib.crc32(stage.encode()), attempt)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
