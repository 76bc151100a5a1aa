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
from rlcore.fitting.local import Estimate, settled
from rlcore.fitting.mismatch import Mismatch
from rlcore.fitting.pieces import Cutter
from rlcore.fitting.replay import Replayer
from rlcore.fitting.search import SCOUTED_PIECES, scouted
from rlcore.logs.config import LogsConfig
from rlcore.logs.log import Log, read_log

MOST_PIECES = 256
MOST_SIGNS = 12
STEPS_IN_A_PASS = 32_000
DOUBTFUL = math.log(0.05)  # a cost: errors of a twentieth of the motion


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
        self.warnings: list[str] = []
        if self.cutter.lead >= 2 * self.cutter.steps + replayer.longest_delay:
            self.warnings.append(
                "The simulator remembers actions for longer than two horizons, in something outside its state, "
                "such as an actuator's integrator. Replays begin without that: lengthen logs.horizon, or log it."
            )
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
            return self._scouted_as_written([x for x in positions if anatomy.angles[x]])
        angles = [x for x in positions if anatomy.angles[x]] if anatomy.angles[wide].any() else wide
        (converted, as_degrees), as_written = self._as_degrees(angles), None
        with suppress(*[RunError] * bool(as_degrees)):
            as_written = scouted(self.mismatch(self.fitted))
        if as_written and not (as_degrees and as_degrees.cost < as_written.cost - math.log(2)):
            return as_written
        if not (as_degrees and anatomy.angles[angles].all()):
            names = ", ".join(f"'{self.logs[0].state_names[x]}'" for x in angles)
            raise InputError(
                f"The logs are replayed far better with {names} much smaller, as if in degrees or millimetres. In "
                "logs.units, give each such column and its velocity `deg` or a factor such as 0.001, or 1 to keep it."
            )
        self.logs = converted
        return as_degrees

    def _as_degrees(self, angles: list[int]) -> tuple[list[Log], Estimate | None]:
        entries = [*angles, *(self._anatomy.rate_of[x] for x in angles if x in self._anatomy.rate_of)]
        converted = [in_radians(log, open_entries(log, entries), "only then can it be replayed") for log in self.logs]
        with suppress(RunError):
            return converted, scouted(self.mismatch(converted[: self._fitted]))
        return converted, None

    def _scouted_as_written(self, angles: list[int]) -> Estimate:
        """Small swings in degrees look like large ones in radians, so a better fit is no proof here."""
        found = scouted(self.mismatch(self.fitted))
        if angles and found.cost > DOUBTFUL and (other := self._as_degrees(angles)[1]):
            names = ", ".join(f"'{self.logs[0].state_names[x]}'" for x in angles)
            warning = f"The logs are replayed far better with {names} in degrees. If they are, say so in logs.units."
            self.warnings += [warning] * (other.cost < found.cost - math.log(1.5))
        return found

    def check_signs(self, best: Estimate) -> None:
        """A motor that is wired the other way round still gives a fit, with a huge inertia."""
        few = best.mismatch.telling(SCOUTED_PIECES)
        mismatch, starts = best.mismatch.only(few), best.starts[few]
        names = self.logs[0].action_names if self.replayer.actions.continuous else []
        as_logged = settled(mismatch, best.point, starts).cost if names else 0.0
        for entry, name in enumerate(names[:MOST_SIGNS]):
            mismatch.pieces.actions[..., entry] *= -1
            if settled(mismatch, best.point, starts).cost < as_logged - 0.2:
                self.warnings.append(f"The logs are replayed better with '{name}' negated. Give it -1 in logs.units.")
            mismatch.pieces.actions[..., entry] *= -1
