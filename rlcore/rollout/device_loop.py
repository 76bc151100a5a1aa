"""The step loop for a tensor simulator, which plays a whole rollout without copying anything to the host.

It does what `Collector.step` does, and tests check that the two agree. Before a rollout, a pool of contexts is copied
to the device. After it, the results of the episodes that have ended are copied back.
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
from rlcore.rollout.rollouts import DeviceActor, Rollout
from rlcore.support.graphs import Graphed

POOL = 4  # contexts per environment. A rollout that begins more episodes reuses the contexts, with other seeds.
LEAST_POOL = 2048
_SEEDS = 2**31
_FAULTS = ("action", "reward", "observation")
_PLACE, _SUCCESS, _DIVERGED, _FAULT = range(len(NO_TOTALS), len(NO_TOTALS) + 4)


class DeviceLoop:
    """Plays rollouts of one actor on a tensor simulator's device, on behalf of `Collector.collect`.

    The episodes under way stay on the device until `close`. All state is changed in place, so that a step can be
    captured in a CUDA graph.
    """

    @staticmethod
    def suits(collector: Collector, actor: DeviceActor) -> bool:
        """Return whether this loop can play the collector's simulator with `actor`."""
        batch = collector.batch
        return isinstance(batch, TensorBatch) and batch.device == actor.device and collector.can_be_bypassed

    def __init__(self, collector: Collector, actor: DeviceActor, longest: int) -> None:
        """`longest` is the most steps that one rollout may have."""
        assert isinstance(collector.batch, TensorBatch)
        self._collector, self._batch, observer = collector, collector.batch, collector.observer
        self._layout, size, device = ActionMap(collector.spaces.action), collector.size, self._batch.device
        self.inputs = floats(collector.view.critic_inputs, device)
        self.first = torch.tensor(collector.view.first, device=device)
        self.time = torch.zeros(1, dtype=torch.int64, device=device)
        """The number of steps of this rollout so far, with shape (1,)."""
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
        self._totals = torch.tensor(collector.tracker.totals, device=device)
        self._no_totals = torch.tensor(NO_TOTALS, dtype=torch.float64, device=device)
        self._pool_size = max(POOL * size, LEAST_POOL)
        self._values = torch.zeros(self._pool_size, len(observer.parameter_centre), dtype=torch.float64, device=device)
        self._seeds = torch.zeros(self._pool_size, dtype=torch.int64, device=device)
        self._begun = torch.zeros_like(self.time)
        self._places = torch.zeros(size, dtype=torch.int64, device=device)
        """For each environment, the index of its episode among those begun in this rollout, or -1 for an older one."""
        self._ended = torch.zeros(longest, size, dtype=torch.bool, device=device)
        self._log = torch.zeros(longest, size, _FAULT + 1, dtype=torch.float64, device=device)
        self._info = DeviceInfo(collector.tracker.info, longest, device)
        self.actor, self.longest = actor, longest
        self._columns: list[Tensor] = []
        self._extras: list[str] = []
        self._graphed = Graphed(self._act_and_record, device, self._batch.simulator.capturable and actor.capturable)

    def collect(self, steps: int, rng: np.random.Generator) -> Rollout:
        """Play `steps` steps and return them as tensors, which the next call overwrites."""
        self.actor.begin_rollout(self._collector.size, rng)
        self._begin_rollout()
        with TensorBatch.blaming("training"):
            for _ in range(steps):
                self._graphed()
        self._end_rollout(steps)
        self.actor.end_rollout()
        inputs, actions, rewards, terminated, truncated, first, reached, *rest = (x[:steps] for x in self._columns)
        extras = dict(zip(self._extras, rest, strict=True))
        return Rollout(inputs, actions, extras, rewards, terminated, truncated, first, reached)

    def _act_and_record(self) -> None:
        first = self.first.clone()
        inputs, actions, extras = self.actor.act_on_device(self.inputs.clone(), first, self.time)
        rewards, terminated, truncated, reached = self._step(actions)
        step = inputs, actions, rewards, terminated, truncated, first, reached, *extras.values()
        if not self._columns:  # at the first step, and so before a graph is captured
            self._columns, self._extras = [x.new_zeros(self.longest, *x.shape) for x in step], list(extras)
        for column, tensor in zip(self._columns, step, strict=True):
            column.index_copy_(0, self.time, tensor[None])
        self.time += 1

    def _begin_rollout(self) -> None:
        self._pool = self._collector.tracker.upcoming.peek(self._pool_size).at(slice(self._pool_size))
        self._batch.expect(self._pool.values, self._pool.seeds)
        self._values.copy_(torch.from_numpy(self._pool.values))
        self._seeds.copy_(torch.from_numpy(self._pool.seeds))
        self.time.zero_(), self._begun.zero_(), self._places.fill_(-1)

    def _step(self, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Step with unscaled actions, and return the rewards, terminated, truncated and the inputs before any reset."""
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
        diverged = batch.diverged
        self._log.index_copy_(0, self.time, torch.column_stack([totals, self._places, success, diverged, fault])[None])
        self._info.add(batch.info, self.time, ended, ~diverged)
        self._refill(ended)
        return rewards, terminated, truncated, reached

    def _refill(self, ended: Tensor) -> None:
        counts, mask = ended.cumsum(0), ended[:, None]
        places = self._begun + counts - 1
        self._begun += counts[-1:]
        in_pool = places % self._pool_size
        values, seeds = self._values[in_pool], self._seeds[in_pool] + places // self._pool_size * _SEEDS
        self._batch.begin(ended, values, seeds, in_pool, after_step=True)
        self._places.copy_(torch.where(ended, places, self._places))
        self._totals.copy_(torch.where(mask, self._no_totals, self._totals))
        self.first.copy_(ended)
        self._observed.copy_(self._batch.observations)
        self._critic.copy_(self._batch.critic_observations)
        self._history.masked_fill_(mask, 0)
        if self._shown.shape[1]:
            self._shown.copy_(torch.where(mask, (values - self._scaling[0]) / self._scaling[1], self._shown))

    def _end_rollout(self, steps: int) -> None:
        """Record the rollout's ended episodes in the collector's tracker, and raise if any value was not finite."""
        collector, tracker = self._collector, self._collector.tracker
        self._batch.require_sound()
        where = self._ended[:steps].nonzero()
        table = torch.cat([self._log[where[:, 0], where[:, 1]], where], dim=1).cpu().numpy()
        ends, places = table[:, -2:].astype(np.int64), table[:, _PLACE].astype(np.int64)
        envs, is_new = ends[:, 1], places >= 0
        collector.steps += steps * collector.size
        played = ResetBatch(tracker.contexts, tracker.values, tracker.seeds).at(envs)
        for column, fresh in zip(played, self._drawn(places[is_new]), strict=True):
            column[is_new] = fresh
        if (faulty := np.flatnonzero(table[:, _FAULT])).size:
            index, fault = faulty[0], _FAULTS[int(table[faulty[0], _FAULT]) - 1]
            # The collector's message takes the context and seed from the tracker, so put them at index 0.
            tracker.begin(envs[:1] * 0, played.at(slice(index, index + 1)))
            raise NonFiniteError(DIVERGED) if fault == "action" else collector.non_finite(fault, 0)
        for index in np.flatnonzero(table[:, _DIVERGED])[:1]:
            collector.note_divergence(played.values[index], played.seeds[index])
        numbers = np.where(is_new, tracker.begun + places, tracker.offset + tracker.numbers[envs])
        tracker.record(numbers, table[:, :_PLACE], table[:, _SUCCESS], table[:, _DIVERGED], played.contexts)
        self._info.record(numbers, where)
        tracker.begin(envs, self._drawn(np.arange(len(envs))))
        tracker.upcoming.take(min(len(envs), self._pool_size))

    def _drawn(self, places: np.ndarray) -> ResetBatch:
        draws = self._pool.at(places % self._pool_size)
        return draws._replace(seeds=draws.seeds + places // self._pool_size * _SEEDS)

    def close(self) -> None:
        """Copy the episodes under way back to the collector, so that `Collector.step` can continue them."""
        collector = self._collector
        collector.tracker.totals[:] = self._totals.cpu().numpy()
        self._info.close()
        history = self._history.cpu().numpy().reshape(collector.observer.blank_history(collector.size).shape)
        collector.stand(self._batch.seen(collector.running), history.copy(), None)
