"""A signal as it was some steps ago, with a lag of its own for each row and channel."""

import numpy as np

from rlcore.envs.effects.kinds import MAX_DELAY
from rlcore.support.jit import kernel

DEPTH = MAX_DELAY + 2


@kernel
def _blend(past: np.ndarray, now: np.ndarray, elapsed: np.ndarray, lags: np.ndarray, pad: bool) -> np.ndarray:
    result = np.empty(now.shape)
    for row in range(len(now)):
        past[row, elapsed[row] % DEPTH] = now[row]
        for channel in range(now.shape[1]):
            due = elapsed[row] - int(lags[row, channel])
            share = lags[row, channel] % 1
            newer = past[row, max(due, 0) % DEPTH, channel] * (due >= 0 or not pad)
            older = past[row, max(due - 1, 0) % DEPTH, channel] * (due >= 1 or not pad)
            result[row, channel] = newer + share * (older - newer) if share else newer
    return result


class DelayLine:
    """Until an episode's first value arrives, the line gives that value or, with `pads_with_zero`, zero."""

    def __init__(self, blends: bool, pads_with_zero: bool = False) -> None:
        """Values that cannot be blended, such as choices, have their lags rounded."""
        self._blends, self._pads_with_zero = blends, pads_with_zero
        self._past: np.ndarray | None = None

    def __call__(self, now: np.ndarray, elapsed: np.ndarray, lags: np.ndarray) -> np.ndarray:
        """`now` is each row's value at step `elapsed` of its episode. All but that are (rows, channels)."""
        if self._past is None:
            self._past = np.zeros((len(now), DEPTH, now.shape[1]), now.dtype)
        if self._blends:
            return _blend(self._past, now, elapsed, lags, self._pads_with_zero)
        rows = np.arange(len(now))
        self._past[rows, elapsed % DEPTH] = now
        due = np.maximum(elapsed[:, None] - np.rint(lags).astype(np.int64), 0)
        return self._past[rows[:, None], due % DEPTH, np.arange(now.shape[1])]
