"""All randomness derives from (run seed, iteration, stage, attempt), so a resumed run repeats exactly."""

import zlib

import numpy as np


def stage_rng(seed: int, stage: str, iteration: int = 0, attempt: int = 0) -> np.random.Generator:
    key = (iteration, zlib.crc32(stage.encode()), attempt)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
