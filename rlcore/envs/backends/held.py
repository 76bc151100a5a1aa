"""Apply constant parameters to a batch that cannot hold them itself."""

import numpy as np

from rlcore.envs.batch import Batch, BatchWrapper, RawObservation


class HeldBatch(BatchWrapper):
    """A wrapper that appends `constants` to the values of every reset, so that callers give only the other ones."""

    def __init__(self, inner: Batch, constants: np.ndarray) -> None:
        super().__init__(inner)
        self._constants = np.tile(constants, (inner.size, 1))

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        return self.inner.reset(mask, np.hstack([values, self._constants]), seeds)
