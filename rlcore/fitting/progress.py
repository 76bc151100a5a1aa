"""Tells the user what a fit is doing, and how long it may still take."""

import logging
import time

log = logging.getLogger("rlcore.progress")
QUIET_SECONDS = 2.0


class Progress:
    """The stages of a fit, whose lengths are counted in trials of one model."""

    def __init__(self, trials: float) -> None:
        """`trials` is the length of all stages together."""
        self._total, self._done, self._begun = trials, 0.0, time.monotonic()

    def begin(self, doing: str, trials: float = 1.0) -> None:
        """Announce the next stage, unless the fit has only just begun."""
        if (seconds := time.monotonic() - self._begun) > QUIET_SECONDS and self._done:
            left = seconds / self._done * max(self._total - self._done, trials)
            log.info("%s. About %s left.", doing, f"{left:.0f} s" if left < 120 else f"{left / 60:.0f} min")
        self._done += trials
