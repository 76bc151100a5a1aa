"""The backend that runs a `TensorSimulator`."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, flatdim
from torch import Tensor

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.allowed import Allowed
from rlcore.envs.batch import Batch, EnvironmentFault, RawObservation, StepResult
from rlcore.envs.effects.plan import Plan
from rlcore.envs.groups import Groups
from rlcore.envs.make import EnvConfig
from rlcore.envs.physics.setters import ParameterSetter, bind_all, described, scaled_setter
from rlcore.envs.spaces import ActionMap, unflatten
from rlcore.envs.tensors.effects import TensorEffects
from rlcore.envs.tensors.random import Random
from rlcore.envs.tensors.simulator import SelfResetting, TensorSimulator, TensorStep
from rlcore.errors import InputError, RunError, describe, suggest


class TensorBatch(Batch):
    """A batch around a tensor simulator, with one interface for the host and another for the device.

    `reset` and `step` take and return NumPy arrays, as in any `Batch`. `begin` and `advance` do the same work on
    tensors without leaving the simulator's device, and the device loop calls those. This batch sets the critic's parts
    aside and applies effects itself, so that no wrapper has to copy tensors to the host.
    """

    on_device = True

    def __init__(
        self, config: EnvConfig, simulator: TensorSimulator, parameters: Mapping[str, ParameterConfig]
    ) -> None:
        _require_usable(config, simulator)
        self.simulator, self.size, self.device = simulator, simulator.size, simulator.device
        self.observation_space, self.critic_space = Groups.of(simulator.observation_space, config.critic_only)
        self.action_space = simulator.action_space
        self.max_episode_steps = config.max_episode_steps or simulator.max_episode_steps
        self._limit = -1 if isinstance(simulator, SelfResetting) else self.max_episode_steps or -1
        self.independent_rows, self._dt = simulator.independent_rows, config.dt or simulator.dt
        setters = bind_all(parameters, self._setter)
        self.nominal, self.allowed = described(setters)
        self._targets = [(parameters[name].path or name, setter.unit) for name, setter in setters.items()]
        self._columns = list(range(len(setters)))
        self._actions = ActionMap(self.action_space)
        self._effects: TensorEffects | None = None
        self._constants: Tensor | None = None
        size, device = self.size, self.device
        simulator.parameters = {
            name: torch.full((size,), float(x), device=device) for name, x in simulator.nominal.items()
        }
        self.elapsed, simulator.seeds = torch.zeros(2, size, dtype=torch.int64, device=device)
        simulator.policy_actions = torch.zeros(size, self._actions.size, device=device)
        self.observations = torch.zeros(size, flatdim(self.observation_space), device=device)
        """The actor's observations after any effects, flattened to (envs, features)."""
        self.critic_observations = torch.zeros(size, flatdim(self.critic_space or Dict()), device=device)
        """The parts that only the critic sees, flattened to (envs, features). It has no columns if there are none."""
        self.info: dict[str, Tensor] = {}
        """The simulator's own metrics of the last step, each with shape (envs,)."""
        self._shown = np.zeros(self.observations.shape, np.float32)
        self._critic_shown = np.zeros(self.critic_observations.shape, np.float32)
        self._running = np.zeros(size, bool)

    def _setter(self, path: str, parameter: ParameterConfig) -> ParameterSetter:
        nominal = self.simulator.nominal
        if parameter.setter or parameter.labels or parameter.channels or parameter.unit or parameter.period:
            raise InputError("a tensor simulator only takes plain numbers, by the names in its `nominal`.")
        if path not in nominal:
            raise InputError(f"the simulator has no '{path}'. {suggest(path, nominal)}")
        return scaled_setter(nominal[path], parameter.relative, allowed=self.simulator.allowed.get(path, Allowed()))

    def with_effects(self, parameters: Mapping[str, ParameterConfig], pads_with_zero: bool) -> Self:
        """Add the effects among `parameters` and return this batch, which from now on takes values for all of them."""
        plan = Plan(self, parameters)
        self._effects = TensorEffects(plan, self, self.device, pads_with_zero)
        self.nominal, self.allowed, self._columns = plan.nominal, plan.allowed, plan.inner_columns.tolist()
        return self

    def hold_constants(self, constants: np.ndarray) -> bool:
        self._constants = torch.tensor(constants, device=self.device).expand(self.size, -1)
        return True

    def expect(self, values: np.ndarray, seeds: np.ndarray) -> None:
        """Hear of the episodes that may begin until the next call, in case they must be prepared on the host."""

    def require_sound(self) -> None:
        """Raise `RunError` for any fault that the steps so far could not report without a transfer."""

    @property
    def diverged(self) -> Tensor:
        """Whether each simulation blew up in the last step, with shape (envs,)."""
        return torch.zeros_like(self.elapsed, dtype=torch.bool)

    def begin(self, mask: Tensor, values: Tensor, seeds: Tensor, places: Tensor, *, after_step: bool) -> None:
        """Start an episode in each environment where `mask` is True, as `reset` does but on the device.

        `mask` and `seeds` have shape (envs,), and `values` has shape (envs, parameters). `places` holds the episodes'
        indices among those of `expect`. `after_step` says that `mask` holds exactly the episodes which the last step
        ended, so the simulator's `restart` is called.
        """
        simulator = self.simulator
        if self._constants is not None:
            values = torch.cat([values, self._constants], dim=1)
        simulator.policy_actions.masked_fill_(mask[:, None], 0)
        self._set_parameters(mask, values, places)
        simulator.seeds.copy_(torch.where(mask, seeds, simulator.seeds))
        self.elapsed.masked_fill_(mask, 0)
        if self._effects:
            self._effects.begin(mask, values)
        seen = (simulator.restart if after_step else simulator.reset)(mask, Random(simulator.seeds))
        self._observe(seen, mask)

    def _set_parameters(self, mask: Tensor, values: Tensor, places: Tensor) -> None:
        parameters = self.simulator.parameters
        for column, (name, unit) in zip(self._columns, self._targets, strict=True):
            parameters[name].copy_(torch.where(mask, values[:, column] * unit, parameters[name]))

    def advance(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Step every environment on the device, and return the rewards, terminated, truncated and success flags.

        `actions` is (envs, actions) floats in the environment's units, and each result has shape (envs,). The new
        observations are left in `observations` and `critic_observations`.
        """
        action_map, seeds = self._actions, self.simulator.seeds
        self.simulator.policy_actions.copy_(actions)
        if self._effects:
            actions = self._effects.actuate(actions, seeds, self.elapsed)
        actions = actions if action_map.continuous and not action_map.rounded else actions.round().long()
        self.elapsed += 1
        step = self.simulator.step(actions.reshape(-1, *action_map.shape), Random(seeds, self.elapsed))
        if not isinstance(step, TensorStep):
            raise InputError(f"env: {type(self.simulator).__name__}.step must give an rlcore.envs.TensorStep.")
        self._observe(step.observations)
        self.info = {name: self._column(x, f"info[{name!r}]").double() for name, x in (step.info or {}).items()}
        rewards, timed_out = self._column(step.rewards, "rewards").double(), self.elapsed == self._limit
        return (
            rewards,
            torch.zeros_like(timed_out)
            if step.terminated is None
            else self._column(step.terminated, "terminated") != 0,
            timed_out if step.truncated is None else timed_out | (self._column(step.truncated, "truncated") != 0),
            torch.full_like(rewards, math.nan)
            if step.success is None
            else self._column(step.success, "success").double(),
        )

    def _column(self, tensor: Tensor, name: str) -> Tensor:
        return self._checked(tensor, name, ())

    def _checked(self, tensor: Any, name: str, shape: tuple[int, ...]) -> Tensor:
        wanted = self.size, *shape
        if not isinstance(tensor, Tensor) or tensor.shape != wanted or tensor.device != self.device:
            given = f"{tuple(tensor.shape)} on {tensor.device}" if isinstance(tensor, Tensor) else type(tensor).__name__
            simulator = type(self.simulator).__name__
            raise InputError(f"env: {simulator}'s {name} must be a tensor of {wanted} on {self.device}, not {given}.")
        return tensor

    def _observe(self, observations: Any, mask: Tensor | None = None) -> None:
        """Store the simulator's observations of the environments in `mask`, or by default of all of them."""
        sensed = self._flattened(self.observation_space, observations)
        if self._effects:
            sensed = self._effects.sense(sensed, self.simulator.seeds, self.elapsed)
        pairs = [(self.observations, sensed)]
        if self.critic_space:
            pairs.append((self.critic_observations, self._flattened(self.critic_space, observations)))
        for stored, fresh in pairs:
            stored.copy_(fresh if mask is None else torch.where(mask[:, None], fresh, stored))

    def _flattened(self, space: Any, observations: Any) -> Tensor:
        """Return the parts of `observations` that `space` has, as (envs, features) float32."""
        if not isinstance(space, Dict):
            return self._checked(observations, "observations", space.shape).reshape(self.size, -1).float()
        if not (isinstance(observations, Mapping) and observations.keys() >= {*space}):
            raise InputError(f"env: {type(self.simulator).__name__}'s observations must have {', '.join(space)}.")
        parts = [self._flattened(part, observations[key]) for key, part in space.items()]
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        if mask.any():
            given = [torch.tensor(array, device=self.device) for array in (mask, values, seeds, mask.cumsum() - 1)]
            self.expect(values[mask], seeds[mask])
            with self.blaming("reset", mask):
                self.begin(*given, after_step=False)
        self._running |= mask
        return self.seen(mask)

    def step(self, actions: np.ndarray) -> StepResult:
        running, given = self._running.copy(), torch.tensor(actions, dtype=torch.float32, device=self.device)
        with self.blaming("step", running):
            rewards, *ends, success = (x.cpu().numpy() for x in self.advance(given.reshape(self.size, -1)))
        self.require_sound()
        terminated, truncated, diverged = (flags & running for flags in (*ends, self.diverged.cpu().numpy()))
        self._running &= ~(terminated | truncated)
        rewards, success = np.where(running, rewards, 0), np.where(running, success, np.nan)
        info = {name: np.array(values.cpu().numpy()) for name, values in self.info.items()}
        return StepResult(self.seen(running), rewards, terminated, truncated, success, diverged, info)

    def seen(self, fresh: np.ndarray) -> RawObservation:
        """Return all environments' observations as NumPy arrays, updated where the mask `fresh`, (envs,), is True.

        The simulator also steps environments whose episode has ended, but those keep showing their last observation.
        """
        self._shown[fresh], critic = self.observations.cpu().numpy()[fresh], None
        if self.critic_space:
            self._critic_shown[fresh] = self.critic_observations.cpu().numpy()[fresh]
            critic = unflatten(self.critic_space, self._critic_shown)
        return RawObservation(unflatten(self.observation_space, self._shown), critic=critic)

    def halt(self) -> None:
        self._running[:] = False

    def step_seconds(self) -> float | None:
        return self._dt

    def close(self) -> None:
        self.simulator.close()

    @staticmethod
    @contextmanager
    def blaming(method: str, mask: np.ndarray | None = None) -> Iterator[None]:
        """Run the block without gradients, and report an exception as a fault in the simulator's `method`.

        If `mask` is given, the fault is attributed to the first environment in it.
        """
        try:
            with torch.no_grad():
                yield
        except InputError:
            raise
        except Exception as error:
            what = f"The environment raised {describe(error)!r} in {method}"
            raise (RunError(f"{what}.") if mask is None else EnvironmentFault(what, int(mask.argmax()))) from error


def _holds_only_boxes(space: Any) -> bool:
    return all(map(_holds_only_boxes, space.values())) if isinstance(space, Dict) else isinstance(space, Box)


def _require_usable(config: EnvConfig, simulator: TensorSimulator) -> None:
    name, wanted = type(simulator).__name__, ("size", "device", "observation_space", "action_space", "nominal")
    if missing := [attribute for attribute in wanted if not hasattr(simulator, attribute)]:
        raise InputError(f"env: {name} must set {', '.join(missing)}.")
    space = simulator.observation_space
    if not _holds_only_boxes(space):
        raise InputError(f"env: {name}'s observations must be a Box or a Dict of them, not {space}.")
    if isinstance(simulator, SelfResetting) and config.max_episode_steps:
        raise InputError(f"env.max_episode_steps: {name} resets by its own clock. Set the time limit there.")
