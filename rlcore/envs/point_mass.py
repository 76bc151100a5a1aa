"""The point-mass gate task (Klink et al., 2021), in which a mass must pass a gap in a wall to reach a goal."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from rlcore.envs.backends.compiled_batch import Dynamics, EnvArrays
from rlcore.envs.noise import normal_pair
from rlcore.support.jit import kernel

SUB_STEPS = 10
SUB_STEP_SECONDS = 0.01
ARENA = 4.0
MAX_FORCE = 10.0


@kernel
def _observe(arrays: EnvArrays, env: int) -> None:
    constants, states, observations = arrays.constants, arrays.states, arrays.observations
    for column in range(observations.shape[1]):
        observations[env, column] = states[env, column] if column < 4 else constants[env, column - 4]


@kernel
def _reset(mask: np.ndarray, arrays: EnvArrays) -> None:
    for env in range(len(mask)):
        if mask[env]:
            arrays.states[env] = 0.0, 0.0, 3.0, 0.0
            _observe(arrays, env)


@kernel
def _step(
    running: np.ndarray,
    actions: np.ndarray,
    arrays: EnvArrays,
    rewards: np.ndarray,
    terminated: np.ndarray,
    success: np.ndarray,
) -> None:
    constants, streams, states = arrays.constants, arrays.streams, arrays.states
    for env in range(len(running)):
        if not running[env]:
            continue
        gate_position, gate_width, friction, noise = constants[env]
        x, vx, y, vy = states[env]
        push_x = 1.5 * min(max(actions[env, 0], -MAX_FORCE), MAX_FORCE)
        push_y = 1.5 * min(max(actions[env, 1], -MAX_FORCE), MAX_FORCE)
        for _ in range(SUB_STEPS):
            next_x = min(max(x + SUB_STEP_SECONDS * vx, -ARENA), ARENA)
            next_y = min(max(y + SUB_STEP_SECONDS * vy, -ARENA), ARENA)
            if y >= 0 > next_y or y <= 0 < next_y:
                at_wall = x + (next_x - x) * y / (y - next_y)
                if abs(at_wall - gate_position) > gate_width / 2:
                    x, vx, y, vy = at_wall, 0.0, 0.0, 0.0
                    terminated[env] = True
                    break
            jolt_x, jolt_y = normal_pair(streams, env)
            vx += SUB_STEP_SECONDS * (push_x - friction * vx + noise * jolt_x)
            vy += SUB_STEP_SECONDS * (push_y - friction * vy + noise * jolt_y)
            x, y = next_x, next_y
        states[env] = x, vx, y, vy
        distance = math.sqrt(x * x + (y + 3.0) ** 2)
        rewards[env] = math.exp(-0.6 * distance)
        success[env] = distance < 0.25
        _observe(arrays, env)


DYNAMICS = Dynamics(("gate_position", "gate_width", "friction", "noise"), 4, _reset, _step)


class PointMassEnv(gymnasium.Env):
    """The Gymnasium environment `rlcore/PointMassGate-v0`: steer a point mass through a gate to a goal.

    The mass starts at (0, 3), the wall lies along y = 0, and the goal is at (0, -3). One step lasts 0.1 s.

    - The observation is x, vx, y and vy. Unless `observe_context` is false, the gate's position, the gate's width
      and the friction follow.
    - The action is a force of shape (2,), from -10 to 10 on each axis.
    - The reward is exp(-0.6 · distance to the goal). Hitting the wall terminates the episode.
    - `info["is_success"]` is true within a distance of 0.25 from the goal.
    """

    def __init__(
        self,
        gate_position: float = 0.0,
        gate_width: float = 4.25,
        friction: float = 2.0,
        noise: float = 0.05,
        observe_context: bool = True,
    ) -> None:
        self.gate_position = gate_position
        self.gate_width = gate_width
        self.friction = friction
        self.noise = noise
        size = 7 if observe_context else 4
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = Box(-MAX_FORCE, MAX_FORCE, (2,), np.float32)
        self._running = np.ones(1, bool)
        self._streams = np.zeros(1, np.uint64)
        self._states = np.zeros((1, 4))
        self._observations = np.zeros((1, size), np.float32)

    def _arrays(self) -> EnvArrays:
        constants = np.array([[getattr(self, name) for name in DYNAMICS.constants]], float)
        return EnvArrays(constants, self._streams, self._states, self._observations)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._streams[0] = self.np_random.integers(2**63)
        _reset(self._running, self._arrays())
        return self._observations[0].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, terminated, success = np.zeros(1), np.zeros(1, bool), np.zeros(1)
        actions = np.array(action, np.float32).reshape(1, 2).astype(float)
        DYNAMICS.step(self._running, actions, self._arrays(), reward, terminated, success)
        info = {"is_success": bool(success[0])}
        return self._observations[0].copy(), float(reward[0]), bool(terminated[0]), False, info
