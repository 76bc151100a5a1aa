"""A config's simulator together with logs that have been brought into its terms."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from rlcore.errors import InputError, RunError
from rlcore.fitting.anatomy import TURN, find_anatomy, find_memory
from rlcore.fitting.cleaning import aligned, cleaned, in_radians, open_entries
from rlcore.fitting.evidence import FEWEST_PIECES
from rlcore.fitting.local import Estimate
from rlcore.fitting.mismatch import Mismatch
from rlcore.fitting.pieces import Cutter
from rlcore.fitting.replay import Replayer
from rlcore.fitting.search import scouted
from rlcore.logs.config import LogsConfig
from rlcore.logs.log import Log, read_log

MOST_PIECES = 256
STEPS_IN_A_PASS = 32_000


class Rig:
    def __init__(
        self, replayer: Replayer, config: LogsConfig, fitted: Sequence[Path], held_out: Sequence[Path]
    ) -> None:
        read = [read_log(path, config, replayer.dt) for path in (*fitted, *held_out)]
        for log in read[1:]:
            if log.state_names != read[0].state_names:
                raise InputError(f"{log.path} has other entries in its state's columns than {read[0].path}.")
        self.replayer, self._anatomy, self._fitted = replayer, find_anatomy(replayer), len(fitted)
        self.logs = [cleaned(aligned(log, replayer, self._anatomy), self._anatomy, replayer.home) for log in read]
        self.cutter = Cutter(self.logs, config.horizon, replayer.dt, replayer.actions.continuous)
        counts = [self.cutter.count(log) for log in self.logs]
        self.cutter.lead = find_memory(replayer, np.vstack([log.actions for log in self.logs]), self.cutter.steps)
        self.available = sum(map(self.cutter.count, self.fitted)) if self.cutter.lead else sum(counts[: len(fitted)])
        """Pieces in the logs to fit."""
        if self.available < FEWEST_PIECES:
            raise InputError(
                f"A fit needs {FEWEST_PIECES} pieces of {self.cutter.horizon:g} s, which may overlap by half, "
                f"but the logs hold {self.available}. "
                "Give more logs, or shorten logs.horizon."
            )

    @property
    def fitted(self) -> list[Log]:
        return self.logs[: self._fitted]

    def mismatch(self, logs: Sequence[Log], most: int | None = None, *, from_any_row: bool = False) -> Mismatch:
        most = most or int(np.clip(STEPS_IN_A_PASS // self.cutter.steps, 48, MOST_PIECES))
        pieces = self.cutter.cut(logs, most, from_any_row=from_any_row)
        return Mismatch(self.replayer, pieces, self.cutter.lead, self._anatomy.angles)

    def scout(self) -> Estimate:
        """Where positions pass a full turn, this also tries them as degrees, and converts the logs if they are."""
        anatomy, home = self._anatomy, self.replayer.home
        positions = open_entries(self.logs[0], np.flatnonzero(~anatomy.velocities).tolist())
        wide = [
            x for x in positions if any(np.nanmax(np.abs(log.states[:, x] - home[x])) > TURN for log in self.fitted)
        ]
        if not wide:
            return scouted(self.mismatch(self.fitted))
        angles = [x for x in positions if anatomy.angles[x]] if anatomy.angles[wide].any() else wide
        entries = [*angles, *(anatomy.rate_of[x] for x in angles if x in anatomy.rate_of)]
        converted = [in_radians(log, open_entries(log, entries), "only then can it be replayed") for log in self.logs]
        as_degrees = as_written = None
        with suppress(RunError):
            as_degrees = scouted(self.mismatch(converted[: self._fitted]))
        with suppress(*[RunError] * bool(as_degrees)):
            as_written = scouted(self.mismatch(self.fitted))
        if as_written and not (as_degrees and as_degrees.cost < as_written.cost - math.log(2)):
            return as_written
        if not (as_degrees and anatomy.angles[angles].all()):
            names = ", ".join(f"'{self.logs[0].state_names[x]}'" for x in angles)
            raise InputError(
                f"The logs are replayed far better with {names} 57 times smaller, as if in degrees. In logs.units, "
                "give each such column and its velocity a unit (`deg`, `deg/s` or a factor), or 1 to keep it as it is."
            )
        self.logs = converted
        return as_degrees
