"""`Collector.step` for a tensor simulator, without a copy to the host. Tests hold it to the collector.

Contexts go to the device a pool at a time, and finished episodes come back a rollout at a time.
"""

import numpy as np
import torch
from torch import Tensor

from rlcore.envs.spaces import DIVERGED, ActionMap
from rlcore.envs.tensors.batch import TensorBatch
from rlcore.envs.tensors.effects import floats
from rlcore.errors import NonFiniteError
from rlcore.rollout.collector import Collector
from rlcore.rollout.device_info import DeviceInfo
from rlcore.rollout.episodes import BEST_FLAG, LENGTH, NO_TOTALS, RETURN, WEIGHT, ResetBatch

POOL = 4  # episodes for each row. A rollout that begins more uses their contexts again, with other seeds.
LEAST_POOL = 2048
_SEEDS = 2**31
_FAULTS = ("action", "reward", "observation")
_PLACE, _SUCCESS, _FAULT = range(len(NO_TOTALS), len(NO_TOTALS) + 3)


class DeviceLoop:
    """Takes over a collector that `can_be_bypassed`. Every tensor is changed in place, as a CUDA graph needs."""

    def __init__(self, collector: Collector, longest: int) -> None:
        """`longest` is the most steps between `begin_rollout` and `end_rollout`."""
        assert isinstance(collector.batch, TensorBatch)
        self._collector, self._batch, observer = collector, collector.batch, collector.observer
        self._layout, size, device = ActionMap(collector.spaces.action), collector.size, self._batch.device
        self.inputs = floats(collector.view.critic_inputs, device)
        self.first = torch.tensor(collector.view.first, device=device)
        self.time = torch.zeros(1, dtype=torch.int64, device=device)
        """Steps of this rollout so far."""
        width = self._batch.observations.shape[1]
        shown = self.inputs.shape[1] - width - observer.history_width - collector.spaces.critic_width
        widths = [width, observer.history_width, shown, collector.spaces.critic_width]
        self._observed, self._history, self._shown, self._critic = self.inputs.split(widths, dim=1)
        self._scaling = torch.tensor(np.array([observer.parameter_centre, observer.parameter_scale]), device=device)
        layout = self._layout
        if layout.continuous:
            self._bounds = floats(np.array([layout.scale, layout.centre, layout.low, layout.high]), device)
        else:
            self._start = floats(layout.start, device)
            self._parts = torch.tensor(np.repeat(np.arange(layout.size), layout.choices), device=device)
            self._choices = floats(np.concatenate([np.arange(count) for count in layout.choices]), device)
        self._totals = torch.tensor(collector.ledger.totals, device=device)
        self._no_totals = torch.tensor(NO_TOTALS, dtype=torch.float64, device=device)
        self._pool_size = max(POOL * size, LEAST_POOL)
        self._values = torch.zeros(self._pool_size, len(observer.parameter_centre), dtype=torch.float64, device=device)
        self._seeds = torch.zeros(self._pool_size, dtype=torch.int64, device=device)
        self._begun = torch.zeros_like(self.time)
        self._places = torch.zeros(size, dtype=torch.int64, device=device)
        """Which of this rollout's new episodes each row plays; -1 for an older one."""
        self._ended = torch.zeros(longest, size, dtype=torch.bool, device=device)
        self._log = torch.zeros(longest, size, _FAULT + 1, dtype=torch.float64, device=device)
        self._info = DeviceInfo(collector.ledger.info, longest, device)

    def begin_rollout(self) -> None:
        self._pool = self._collector.ledger.upcoming.peek(self._pool_size).at(slice(self._pool_size))
        self._values.copy_(torch.from_numpy(self._pool.values))
        self._seeds.copy_(torch.from_numpy(self._pool.seeds))
        self.time.zero_(), self._begun.zero_(), self._places.fill_(-1)

    def step(self, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """From actions in `ActionMap`'s terms: rewards, terminated, truncated and the inputs reached."""
        batch, totals = self._batch, self._totals
        if self._layout.continuous:
            scale, centre, low, high = self._bounds
            actions = (chosen * scale + centre).clamp(low, high)
            actions = encoded = actions.round() if self._layout.rounded else actions
        else:
            actions, encoded = chosen + self._start, chosen.index_select(1, self._parts) == self._choices
        rewards, terminated, truncated, success = batch.advance(actions)
        if depth := self._history.shape[1]:
            self._history.copy_(torch.cat([self._observed, encoded, self._history], dim=1)[:, :depth])
        self._observed.copy_(batch.observations)
        self._critic.copy_(batch.critic_observations)
        reached = self.inputs.clone()

        totals[:, RETURN] += totals[:, WEIGHT] * rewards
        totals[:, LENGTH] += 1
        totals[:, WEIGHT] *= self._collector.discount
        totals[:, BEST_FLAG] = torch.fmax(totals[:, BEST_FLAG], success)
        sound = [chosen.isfinite().all(1), rewards.isfinite(), reached.isfinite().all(1)]
        fault = torch.where(sound[0], torch.where(sound[1], ~sound[2] * 3, 2), 1)
        ended = terminated | truncated | (fault > 0)
        self._ended.index_copy_(0, self.time, ended[None])
        self._log.index_copy_(0, self.time, torch.column_stack([totals, self._places, success, fault])[None])
        self._info.add(batch.info, self.time, ended)
        self._refill(ended)
        return rewards, terminated, truncated, reached

    def _refill(self, ended: Tensor) -> None:
        counts, rows = ended.cumsum(0), ended[:, None]
        places = self._begun + counts - 1
        self._begun += counts[-1:]
        in_pool = places % self._pool_size
        values, seeds = self._values[in_pool], self._seeds[in_pool] + places // self._pool_size * _SEEDS
        self._batch.begin(ended, values, seeds, after_step=True)
        self._places.copy_(torch.where(ended, places, self._places))
        self._totals.copy_(torch.where(rows, self._no_totals, self._totals))
        self.first.copy_(ended)
        self._observed.copy_(self._batch.observations)
        self._critic.copy_(self._batch.critic_observations)
        self._history.masked_fill_(rows, 0)
        if self._shown.shape[1]:
            self._shown.copy_(torch.where(rows, (values - self._scaling[0]) / self._scaling[1], self._shown))

    def end_rollout(self, steps: int) -> np.ndarray:
        """Enter the episodes that have ended into the collector's ledger. Gives where they ended, as (time, row)."""
        collector, ledger = self._collector, self._collector.ledger
        where = self._ended[:steps].nonzero()
        table = torch.cat([self._log[where[:, 0], where[:, 1]], where], dim=1).cpu().numpy()
        ends, places = table[:, -2:].astype(np.int64), table[:, _PLACE].astype(np.int64)
        rows, is_new = ends[:, 1], places >= 0
        collector.steps += steps * collector.size
        played = ResetBatch(ledger.contexts, ledger.values, ledger.seeds).at(rows)
        for column, fresh in zip(played, self._drawn(places[is_new]), strict=True):
            column[is_new] = fresh
        if (faulty := np.flatnonzero(table[:, _FAULT])).size:
            row, fault = faulty[0], _FAULTS[int(table[faulty[0], _FAULT]) - 1]
            ledger.begin(rows[:1] * 0, played.at(slice(row, row + 1)))  # where the collector looks for whom to blame
            raise NonFiniteError(DIVERGED) if fault == "action" else collector.non_finite(fault, 0)
        numbers = np.where(is_new, ledger.begun + places, ledger.offset + ledger.numbers[rows])
        ledger.record(numbers, table[:, :_PLACE], table[:, _SUCCESS], np.zeros(len(rows)), played.contexts)
        self._info.record(numbers, where)
        ledger.begin(rows, self._drawn(np.arange(len(rows))))
        ledger.upcoming.take(min(len(rows), self._pool_size))
        return ends

    def _drawn(self, places: np.ndarray) -> ResetBatch:
        draws = self._pool.at(places % self._pool_size)
        return draws._replace(seeds=draws.seeds + places // self._pool_size * _SEEDS)

    def close(self) -> None:
        """Hand the episodes under way back to the collector."""
        collector = self._collector
        collector.ledger.totals[:] = self._totals.cpu().numpy()
        self._info.close()
        history = self._history.cpu().numpy().reshape(collector.observer.blank_history(collector.size).shape)
        collector.stand(self._batch.seen(collector.running), history.copy(), None)
