"""Sets up system identification: reads and cleans the logs, cuts them into segments, and checks units and signs."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError, RunError
from rlcore.fitting.cleaning import aligned, cleaned, open_entries
from rlcore.fitting.evidence import FEWEST_SEGMENTS
from rlcore.fitting.limbs import find_limbs, is_held_by_servos, touching_trees
from rlcore.fitting.local import LEAST_GAIN, ROUGH_GAIN, Estimate, settled
from rlcore.fitting.logs.log import Log, read_log
from rlcore.fitting.mismatch import Mismatch
from rlcore.fitting.replay import Replayer
from rlcore.fitting.search import SCOUTED_SEGMENTS, scouted
from rlcore.fitting.segments import DEFAULT_HORIZON, Cutter
from rlcore.fitting.state_layout import TURN, find_memory, find_state_layout
from rlcore.fitting.units import column_units

MOST_SEGMENTS = 256
STEPS_IN_A_PASS = 32_000
MOST_NUMBERS, MOST_SLOPES = 400_000, 2_000_000  # of the measurements, and of their Jacobian; denser logs are thinned
SERVOS_HORIZON = 1.0
DOUBTFUL = math.log(0.05)  # the cost of errors of 5% of the motion; above it, the logs' units are questioned


class IdentificationProblem:
    """A simulator together with logs that have been read, converted to its state layout, and cleaned.

    `logs` holds the logs to fit and then the held-out ones. The constructor raises `InputError` if they cannot support
    a fit.
    """

    def __init__(
        self, replayer: Replayer, config: LogsConfig, fitted: Sequence[Path], held_out: Sequence[Path]
    ) -> None:
        read = [read_log(path, config, replayer.dt) for path in (*fitted, *held_out)]
        for log in read[1:]:
            if log.state_names != read[0].state_names:
                raise InputError(f"{log.path} has other entries in its state's columns than {read[0].path}.")
        self.replayer, self._state_layout, self._fitted = replayer, find_state_layout(replayer), len(fitted)
        horizon = config.horizon or max(DEFAULT_HORIZON, 5 * replayer.dt)
        self.logs = [
            cleaned(aligned(log, replayer, self._state_layout), self._state_layout, replayer.home, horizon)
            for log in read
        ]
        self.positions = ~self._state_layout.velocities
        """A mask of the state's entries that are positions."""
        self.cutter = Cutter(self.logs, config.horizon, replayer.dt, replayer.actions.continuous)
        self.least_gain = LEAST_GAIN
        """The gain at which a refinement of all the logs ends."""
        if (model := replayer.model) is not None:
            self._spare_what_never_touches(model)
            if not config.horizon and is_held_by_servos(model):
                self._lengthen_horizon()
        counts = [self.cutter.count(log) for log in self.logs]
        self.cutter.lead = find_memory(replayer, np.vstack([log.actions for log in self.logs]), self.cutter.steps)
        self.available = sum(map(self.cutter.count, self.fitted)) if self.cutter.lead else sum(counts[: len(fitted)])
        """The number of segments in the logs to fit."""
        self.warnings = list(filter(None, map(self.cutter.lost_to_empty_actions, self.fitted)))
        self.unsound: list[str] = []
        """Sentences that give reasons not to use the fit."""
        if self.available < FEWEST_SEGMENTS:
            raise InputError(
                f"A fit needs {FEWEST_SEGMENTS} segments of {self.cutter.horizon:g} s, which may overlap by half, "
                f"but the logs hold {self.available}. "
                + (self.warnings[0] if self.warnings else "Give more logs, or shorten logs.horizon.")
            )

        self.earlier_parts, self.last_fifths = self._split()
        """The logs to fit without their last fifths, and those fifths. There are none if the logs are too short."""

    def _spare_what_never_touches(self, model: Any) -> None:
        poses = pd.DataFrame(np.vstack([log.states for log in self.logs])[:, : model.nq]).ffill().bfill().to_numpy()
        if not np.isnan(poses).any():
            touching, replayer = touching_trees(model, poses), self.replayer
            replayer.limbs = find_limbs(model, replayer.parameters, touching)
            # Only servos keep a replay so near the log. A ball may bounce between two of its rows.
            replayer.skips_contacts = is_held_by_servos(model) and not touching.any()

    def _lengthen_horizon(self) -> None:
        """Servos pull a replay back to the log. In a short segment, the estimated start hides the model's error."""
        lengths = [[np.ptp(log.time[rows]) for rows in self.cutter.stretches(log)] for log in self.logs]
        fitted = list(map(sum, lengths[: self._fitted]))  # each one's last fifth must hold a segment
        longest = min(SERVOS_HORIZON, min(map(max, lengths)) / 2, min(fitted) / 5.5, sum(fitted) / 16)
        if (horizon := np.floor(20 * longest) / 20) > self.cutter.horizon:
            self.cutter = Cutter(self.logs, float(horizon), self.replayer.dt, self.replayer.actions.continuous)
            self.least_gain = ROUGH_GAIN / 3  # the errors within so long a segment are far from independent

    def _split(self) -> tuple[list[Log], list[Log]]:
        earlier, last = [], []
        for log in self.fitted:
            cut = 4 * len(log.time) // 5
            parts = log.only(slice(0, cut + 1)), log.only(slice(cut, None))
            try:
                for part in parts:
                    self.cutter.count(part)
            except InputError:
                earlier.append(log)
            else:
                earlier.append(parts[0])
                last.append(parts[1])
        return (earlier, last) if sum(map(self.cutter.count, earlier)) >= FEWEST_SEGMENTS else (self.fitted, [])

    def without(self, names: Collection[str]) -> Self:
        """Return the same problem, in which the parameters `names` stay nominal."""
        other = copy.copy(self)
        other.replayer = self.replayer.without(names)
        return other

    @property
    def fitted(self) -> list[Log]:
        """The logs to fit, without the held-out ones."""
        return self.logs[: self._fitted]

    @property
    def units(self) -> dict[str, str]:
        """The simulator's unit for each state column, by name, where the logs, the config or the model give it."""
        return column_units(self.logs[0], self.replayer.names, self._state_layout)

    def mismatch(self, logs: Sequence[Log], most: int | None = None, stride: float = 0.5) -> Mismatch:
        """Cut `logs` into about `most` segments, and return the objective that replays them.

        By default segments overlap by half, because one whose start state is estimated says little about its two ends.
        With a `stride` of 1 they do not overlap, and with 0 one may start at every row.
        """
        most = most or int(np.clip(STEPS_IN_A_PASS // self.cutter.steps, 48, MOST_SEGMENTS))
        numbers = min(MOST_NUMBERS, MOST_SLOPES // len(self.replayer.free_parameters.names)) if stride else MOST_NUMBERS
        segments = self.cutter.cut(logs, most, stride, numbers)
        return Mismatch(self.replayer, segments, self.cutter.lead, self._state_layout)

    def whole(self, stretch: Log) -> Mismatch:
        """Return the objective that replays one of the cutter's `stretches` from its first row to its last."""
        return Mismatch(self.replayer, self.cutter.whole(stretch), self.cutter.lead, self._state_layout)

    def scout(self) -> Estimate:
        """Return a first estimate from a global search.

        Raises `InputError` if the logs fit far better in another unit.
        """
        try:
            found = scouted(self.mismatch(self.fitted))
        except RunError:
            self._require_no_better_unit(math.inf)
            raise
        self._require_no_better_unit(found.cost)
        return found

    def _require_no_better_unit(self, cost: float) -> None:
        layout, first = self._state_layout, self.logs[0]
        positions = open_entries(first, np.flatnonzero(~layout.velocities).tolist())
        reach = np.nan_to_num(np.abs(np.vstack([log.states for log in self.fitted]) - self.replayer.home)).max(0)
        wide = [x for x in positions if reach[x] > TURN]
        suspects = wide if wide and not layout.angles[wide].any() else [x for x in positions if layout.angles[x]]
        if suspects and (wide or cost > DOUBTFUL):
            entries = open_entries(first, [*suspects, *(layout.rate_of[x] for x in suspects if x in layout.rate_of)])
            in_radians = {str(first.state_names[x]): math.radians(1) for x in entries}
            if self._cost_with([in_radians] * self._fitted) < cost - math.log(2 if wide else 1.5):
                names = ", ".join(f"'{first.state_names[x]}'" for x in suspects)
                raise InputError(
                    f"The logs are replayed far better with {names} much smaller, as if in degrees or millimetres. In "
                    "logs.units, give each such column and its velocity `deg` or `mm`, or 1 to take it as it is."
                )
        undone = [{name: 1 / x for name, x in log.header_factors.items() if x != 1} for log in self.fitted]
        if any(undone) and cost > DOUBTFUL and self._cost_with(undone) < cost - math.log(2):
            names = ", ".join(f"'{name}'" for name in next(filter(None, undone)))
            raise InputError(
                f"The logs are replayed far better without converting {names} from the unit in the header, so the "
                "simulator may work in that unit. In logs.units, give each such column 1, or else its unit."
            )

    def _cost_with(self, factors: Sequence[Mapping[str, float]]) -> float:
        """Return the cost that a global search reaches with each fitted log's columns multiplied by its `factors`."""
        logs = [
            replace(
                log,
                states=log.states * [own.get(name or "", 1) for name in log.state_names],
                actions=log.actions * ([own.get(name, 1) for name in log.action_names] or 1),
            )
            for log, own in zip(self.fitted, factors, strict=True)
        ]
        with suppress(RunError):
            return scouted(self.mismatch(logs)).cost
        return math.inf

    def require_right_signs(self, best: Estimate) -> None:
        """Raise `InputError` if the logs are replayed better with one of the actions negated.

        Without this check, a motor that is wired the other way round would give a fit with a huge inertia. If the
        config states that action's unit, the fit is marked unsound instead.
        """
        few = best.mismatch.telling(SCOUTED_SEGMENTS)
        mismatch, starts, log = best.mismatch.only(few), best.starts[few], self.logs[0]
        names = log.action_names if self.replayer.actions.continuous else []
        as_logged = settled(mismatch, best.point, starts).cost if names else 0.0
        for entry, name in enumerate(names):
            negated = mismatch.with_actions(mismatch.segments.actions * np.where(np.arange(len(names)) == entry, -1, 1))
            if settled(negated, best.point, starts).cost >= as_logged - 0.2:
                continue
            doubt = f"The logs are replayed better with '{name}' negated."
            if name not in log.stated:
                raise InputError(f"{doubt} In logs.units, give it -1, or 1 to take it as it is.")
            self.unsound.append(f"{doubt} Check the sign of its factor in logs.units.")
