"""The backend that runs a task made of terms on MuJoCo Warp, with the whole of each step on the device.

Resets need the host, which edits the model, derives its constants and calls the task's `reset`. So the host prepares
the beginnings of episodes before they are due, and the device copies one into each world whose episode has ended.
"""

import math
from collections.abc import Iterator
from functools import cache
from types import MappingProxyType
from typing import Any

import gymnasium
import numpy as np
import torch
import warp
from gymnasium.spaces import Dict, flatdim
from torch import Tensor

from rlcore.envs.backends import warp_physics
from rlcore.envs.backends.mujoco_batch import MujocoBatch
from rlcore.envs.backends.warp_worlds import WarpWorlds
from rlcore.envs.batch import EnvironmentFault
from rlcore.envs.make import EnvConfig
from rlcore.envs.physics.mjcf.adapter import TOO_FAST
from rlcore.envs.robots.fields import STATE
from rlcore.envs.spaces import flatten, leaves
from rlcore.envs.tensors.batch import TensorBatch
from rlcore.envs.tensors.pushes import add_pushes
from rlcore.envs.tensors.random import Random
from rlcore.envs.tensors.simulator import TensorObservations, TensorSimulator, TensorStep
from rlcore.envs.terms.on_tensors import TensorFields, need_of_numpy, on_tensors
from rlcore.errors import RunError


def why_on_host(host: Any) -> str | None:
    """Return why the step of a `MujocoBatch` of terms cannot stay on the device, as a phrase, or None if it can."""
    if host.has_drives:
        return "an actuator's friction, backlash or torque drop needs NumPy"
    return need_of_numpy(host.robot)


class WarpFields(TensorFields):
    """Tensors that share their memory with Warp's arrays. Warp's stream waits for torch's default one, and back."""

    def __init__(self, host: WarpWorlds, device: torch.device) -> None:
        super().__init__(host, device)
        self._shared = cache(lambda name: warp.to_torch(host.physics.field(name)))

    def expand(self, name: str) -> Tensor:
        values = self._host.expand(name)
        own = next((array for field, _, array in self._host.physics.varied() if field == name), None)
        return self.constant(values) if own is None else warp.to_torch(own).view(values.shape)

    def __getattr__(self, name: str) -> Tensor:
        shape, field = getattr(self._host, name).shape, self._shared(name)
        field = _matrices(field) if name in warp_physics.AS_QUATERNIONS else field
        warp_physics.require_entries(name, field.numel(), math.prod(shape))
        setattr(self, name, field.view(shape))
        return field.view(shape)

    def forget_matrices(self) -> None:
        """Call this after a step, since the matrices are computed from Warp's quaternions and are no views."""
        for name in warp_physics.AS_QUATERNIONS:
            vars(self).pop(name, None)


def _matrices(quaternions: Tensor) -> Tensor:
    w, x, y, z = quaternions.unbind(-1)
    rows = (
        (0.5 - y * y - z * z, x * y - w * z, x * z + w * y),
        (x * y + w * z, 0.5 - x * x - z * z, y * z - w * x),
        (x * z - w * y, y * z + w * x, 0.5 - x * x - y * y),
    )
    return 2 * torch.stack([entry for row in rows for entry in row], -1)


class WarpRobots(TensorSimulator):
    """Steps the worlds of `host`, and a twin of its task. `host` itself is only ever reset."""

    nominal = MappingProxyType({})
    starts: Tensor
    """The beginning of each world's next episode, as a row of `beginnings`."""

    def __init__(self, host: MujocoBatch, device: torch.device) -> None:
        super().__init__(host.size, device)
        self.observation_space, self.action_space = host.observation_space, host.action_space
        self.max_episode_steps, self.dt = host.max_episode_steps, host.step_seconds()
        worlds: Any = host.sim
        self._host, self._physics, self._sim = host, worlds.physics, WarpFields(worlds, device)
        self._robot = on_tensors(host.robot, self._sim)  # type: ignore[arg-type]
        self._values = torch.zeros(self.size, len(host.nominal), device=device)
        self._shown = torch.zeros(self.size, flatdim(self.observation_space), device=device)
        self._overflow = warp.to_torch(self._physics.field("overflow"))
        self.troubles = torch.zeros_like(self._overflow)
        """Warp's `overflow` flags, gathered over all steps of episodes that did not diverge."""
        self._is_running, self.diverged = torch.zeros(2, self.size, dtype=torch.bool, device=device)
        advanced = [name for name in warp_physics.ADVANCED if getattr(worlds, name).size]
        self._rest = [(getattr(self._sim, name), self._sim.constant(getattr(worlds, name))) for name in advanced]
        self._targets: list[Tensor] = []

    def beginnings(self, values: np.ndarray, seeds: np.ndarray) -> Iterator[np.ndarray]:
        """Yield tables with a row for each of these episodes, which holds all that its reset would write."""
        host, size = self._host, self.size
        for first in range(0, len(seeds), size):
            count = min(size, len(seeds) - first)
            padded = [np.resize(x[first : first + size], (size, *x.shape[1:])) for x in (values, seeds)]
            seen = host.reset(np.arange(size) < count, *padded)
            pairs = [(flatten(self.observation_space, seen.observations), self._shown), (padded[0], self._values)]
            pairs += self._written_by_resets()
            self._targets = [target for _, target in pairs]
            yield np.hstack([array.reshape(size, -1)[:count] for array, _ in pairs], dtype=np.float32)

    def _written_by_resets(self) -> list[tuple[np.ndarray, Tensor]]:
        worlds: Any = self._host.sim
        pairs = [(getattr(worlds, name), getattr(self._sim, name)) for name in STATE if getattr(worlds, name).size]
        pairs += [(values, warp.to_torch(array)) for _, values, array in self._physics.varied()]
        if worlds.geom_places is not None:
            pairs.append((worlds.geom_places, self._sim.geom_xpos))
        return pairs + list(zip(self._host.robot.episode_arrays, self._robot.episode_arrays, strict=True))  # type: ignore[attr-defined]

    def reset(self, mask: Tensor, random: Random) -> TensorObservations:
        widths = [target[0].numel() for target in self._targets]
        for target, fresh in zip(self._targets, self.starts.split(widths, 1), strict=True):
            target.copy_(_where(mask, fresh.view(target.shape).to(target.dtype), target))
        self._is_running |= mask
        return _parts(self.observation_space, self._shown)

    def step(self, actions: Tensor, random: Random) -> TensorStep:
        robot, sim, pushes = self._robot, self._sim, self._host.pushes
        for field, rest in self._rest:  # or an idle world could blow up, or use up the room for contacts
            field.copy_(_where(self._is_running, field, rest))
        robot.policy_actions = self.policy_actions
        robot.control(actions)
        if pushes:
            unpushed = sim.xfrc_applied.clone()
            add_pushes(pushes, sim.xfrc_applied, self._values, self.seeds, robot.steps)
        self._physics.advance(robot.substeps, self._host.stage)
        sim.forget_matrices()
        terminated, rewards, success = robot.terminated(), robot.reward(self.policy_actions), robot.success()
        seen, info = torch.cat([x.float() for _, x in leaves(self.observation_space, robot.observe())], 1), robot.info()
        if pushes:
            sim.xfrc_applied.copy_(unpushed)
        is_sound = (sim.qvel.abs() < TOO_FAST).all(1) & (self._overflow & warp_physics.BLOWN_UP == 0)
        self.diverged, is_sound = self._is_running & ~is_sound, self._is_running & is_sound
        self.troubles |= self._overflow * is_sound
        self._is_running = is_sound & ~terminated
        self._shown.copy_(_where(is_sound, seen, self._shown))
        observations, rewards = _parts(self.observation_space, self._shown), torch.where(is_sound, rewards, 0)
        success = None if success is None else success & is_sound
        return TensorStep(observations, rewards, terminated & is_sound, self.diverged, success, info)


def _where(rows: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    return torch.where(rows.view(-1, *[1] * (chosen.ndim - 1)), chosen, others)


def _parts(space: gymnasium.Space, flat: Tensor) -> TensorObservations:
    if not isinstance(space, Dict):
        return flat
    columns = flat.split([flatdim(part) for part in space.values()], 1)
    return {name: _parts(part, values) for (name, part), values in zip(space.items(), columns, strict=True)}


class WarpBatch(TensorBatch):
    """A `TensorBatch` of `WarpRobots`, whose parameters reach the device within the episodes' beginnings."""

    simulator: WarpRobots
    preferred_size = MujocoBatch.preferred_size

    def __init__(self, config: EnvConfig, host: MujocoBatch, device: torch.device) -> None:
        super().__init__(config, WarpRobots(host, device), {})
        self.nominal, self.allowed, self._columns = host.nominal, host.allowed, list(range(len(host.nominal)))
        self._held = np.zeros(0)
        self._expected: dict[tuple[int, bytes], int] = {}
        """The row of `_beginnings` for each episode's seed and values."""
        self._beginnings: Tensor | None = None

    def hold_constants(self, constants: np.ndarray) -> bool:
        self._held = constants
        return super().hold_constants(constants)

    def expect(self, values: np.ndarray, seeds: np.ndarray) -> None:
        values = np.hstack([values, np.tile(self._held, (len(seeds), 1))])[:, self._columns]
        episodes = list(zip(seeds.tolist(), map(np.ndarray.tobytes, values), strict=True))
        rows = np.array([self._expected.get(episode, -1) for episode in episodes])  # most were expected the last time
        tables, is_new = [] if self._beginnings is None else [self._beginnings], rows < 0
        rows[is_new] = sum(map(len, tables)) + np.arange(is_new.sum())
        try:
            tables += [
                torch.from_numpy(x).to(self.device) for x in self.simulator.beginnings(values[is_new], seeds[is_new])
            ]
        except EnvironmentFault as fault:  # its row is the host's, and says nothing of the episodes under way
            raise RunError(f"{fault.what}.") from fault
        self._beginnings = torch.cat(tables)[torch.from_numpy(rows).to(self.device)]
        self._expected = {episode: row for row, episode in enumerate(episodes)}

    def _set_parameters(self, mask: Tensor, values: Tensor, places: Tensor) -> None:
        assert self._beginnings is not None
        self.simulator.starts = self._beginnings[places]

    @property
    def diverged(self) -> Tensor:
        return self.simulator.diverged

    def require_sound(self) -> None:
        warp_physics.require_room(self.simulator.troubles.cpu().numpy())
