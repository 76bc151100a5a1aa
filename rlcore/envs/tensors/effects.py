"""The effects of `rlcore.envs.effects` for tensors.

They change their state in place and never branch on a tensor's value, so a CUDA graph can capture them. Their noise has
the same distribution as on the host, but not the same numbers.
"""

import numpy as np
import torch
from gymnasium.spaces import flatdim
from torch import Tensor

from rlcore.envs.batch import Batch
from rlcore.envs.effects.kernels import DEPTH
from rlcore.envs.effects.kinds import MAX_DELAY
from rlcore.envs.effects.plan import Plan
from rlcore.envs.spaces import ActionMap
from rlcore.envs.tensors.random import Random

_ON_ACTIONS, _ON_OBSERVATIONS = 1 << 62, 1 << 61  # keep our noise apart from the simulator's, which has the same seed


def floats(values: np.ndarray, device: torch.device) -> Tensor:
    """Return a copy of `values` as a float32 tensor on `device`."""
    return torch.tensor(np.asarray(values), dtype=torch.float32, device=device)


class _DelayLine:
    """A ring buffer that returns a signal of shape (envs, channels) as it was `lags` steps ago."""

    def __init__(self, envs: int, channels: int, device: torch.device, pads_with_zero: bool = False) -> None:
        self._past, self._pads_with_zero = torch.zeros(envs, DEPTH, channels, device=device), pads_with_zero

    def __call__(self, now: Tensor, elapsed: Tensor, lags: Tensor) -> Tensor:
        self._past.scatter_(1, (elapsed % DEPTH)[:, None, None].expand(-1, 1, now.shape[1]), now[:, None])
        due = (elapsed[:, None] - lags.long())[:, None]
        due = torch.cat([due, due - 1], 1)
        both = self._past.gather(1, due.clamp(min=0) % DEPTH)
        newer, older = (both * (due >= 0) if self._pads_with_zero else both).unbind(1)
        return torch.where(lags % 1 > 0, newer.lerp(older, lags % 1), newer)


class TensorEffects:
    """The delays, gains, biases and noise of one `TensorBatch`."""

    def __init__(self, plan: Plan, batch: Batch, device: torch.device, pads_with_zero: bool) -> None:
        self._actions = action_map = ActionMap(batch.action_space)
        self._sources = {
            effect: [torch.as_tensor(array, device=device) for array in sources]
            for effect, sources in plan.sources.items()
        }
        self._levels = {
            effect: torch.zeros(batch.size, sources.channels.shape[1], device=device)
            for effect, sources in plan.sources.items()
        }
        ends = (
            (action_map.scale, action_map.low, action_map.high)
            if action_map.continuous
            else (action_map.choices, action_map.start)
        )
        self._ends = [floats(array, device) for array in ends]
        self._clips = pads_with_zero or bool(self._levels.keys() & {"actuator_gain", "action_noise"})
        commands = action_map.size * ("action_delay" in self._levels)
        readings = flatdim(batch.observation_space) * ("observation_delay" in self._levels)
        self._commands = _DelayLine(batch.size, commands, device, pads_with_zero and action_map.continuous)
        self._readings = _DelayLine(batch.size, readings, device)

    def begin(self, mask: Tensor, values: Tensor) -> None:
        """Set the effects' strengths where `mask`, of shape (envs,), is True, from `values` of (envs, parameters)."""
        for effect, (columns, channels, scales, rounded) in self._sources.items():
            own = values.index_select(1, columns)
            if effect.endswith("delay"):
                steps = torch.where(rounded, own.round(), (own * scales).round(decimals=9))
                levels = (steps.clamp(min=0) @ channels).clamp(max=MAX_DELAY)
            elif effect.endswith("gain"):
                levels = torch.where(channels > 0, own[:, :, None], 1.0).prod(1)
            else:
                levels = (own**2 @ channels).sqrt() if effect.endswith("noise") else own @ channels
            self._levels[effect].copy_(torch.where(mask[:, None], levels, self._levels[effect]))

    def actuate(self, actions: Tensor, seeds: Tensor, elapsed: Tensor) -> Tensor:
        """Return the actions that reach the actuators. Both they and `actions` are (envs, actions) floats.

        Actions are in the environment's units. `seeds` and `elapsed`, each (envs,), give each episode's seed and step.
        """
        action_map, levels, random = self._actions, self._levels, Random(seeds + _ON_ACTIONS, elapsed)
        if (lags := levels.get("action_delay")) is not None:
            actions = self._commands(actions, elapsed, lags if action_map.continuous else lags.round())
        if action_map.continuous and self._clips:
            scale, low, high = self._ends
            actions = actions * levels.get("actuator_gain", 1.0)
            if "action_noise" in levels:
                actions = actions + levels["action_noise"] * scale * random.normal(action_map.size)
            return actions.clamp(low, high)
        if "action_noise" in levels:
            (choices, start), slips = self._ends, random.uniform(action_map.size) < levels["action_noise"]
            return torch.where(slips, (random.uniform(action_map.size) * choices).floor() + start, actions)
        return actions

    def sense(self, clean: Tensor, seeds: Tensor, elapsed: Tensor) -> Tensor:
        """Return what the sensors read of the actor's flattened observations `clean`, with shape (envs, features).

        A second call at the same step of an episode returns the same readings.
        """
        levels = self._levels
        reading = (
            self._readings(clean, elapsed, levels["observation_delay"]) if "observation_delay" in levels else clean
        )
        if "sensor_bias" in levels:
            reading = reading + levels["sensor_bias"]
        if "sensor_noise" in levels:
            reading = reading + levels["sensor_noise"] * Random(seeds + _ON_OBSERVATIONS, elapsed).normal(
                clean.shape[1]
            )
        return reading
