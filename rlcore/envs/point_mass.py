"""The point-mass gate task (Klink et al., 2021): steer through a gap in a wall to the goal behind it."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from rlcore.envs.backends.compiled_batch import Dynamics, Rows
from rlcore.envs.noise import normal_pair
from rlcore.support.jit import kernel

SUB_STEPS = 10
SUB_STEP_SECONDS = 0.01
ARENA = 4.0
MAX_FORCE = 10.0


@kernel
def _observe(rows: Rows, row: int) -> None:
    constants, states, observations = rows.constants, rows.states, rows.observations
    for column in range(observations.shape[1]):
        observations[row, column] = states[row, column] if column < 4 else constants[row, column - 4]


@kernel
def _reset(mask: np.ndarray, rows: Rows) -> None:
    for row in range(len(mask)):
        if mask[row]:
            rows.states[row] = 0.0, 0.0, 3.0, 0.0
            _observe(rows, row)


@kernel
def _step(
    running: np.ndarray,
    actions: np.ndarray,
    rows: Rows,
    rewards: np.ndarray,
    terminated: np.ndarray,
    success: np.ndarray,
) -> None:
    constants, streams, states = rows.constants, rows.streams, rows.states
    for row in range(len(running)):
        if not running[row]:
            continue
        gate_position, gate_width, friction, noise = constants[row]
        x, vx, y, vy = states[row]
        push_x = 1.5 * min(max(actions[row, 0], -MAX_FORCE), MAX_FORCE)
        push_y = 1.5 * min(max(actions[row, 1], -MAX_FORCE), MAX_FORCE)
        for _ in range(SUB_STEPS):
            next_x = min(max(x + SUB_STEP_SECONDS * vx, -ARENA), ARENA)
            next_y = min(max(y + SUB_STEP_SECONDS * vy, -ARENA), ARENA)
            if y >= 0 > next_y or y <= 0 < next_y:
                at_wall = x + (next_x - x) * y / (y - next_y)
                if abs(at_wall - gate_position) > gate_width / 2:
                    x, vx, y, vy = at_wall, 0.0, 0.0, 0.0
                    terminated[row] = True
                    break
            jolt_x, jolt_y = normal_pair(streams, row)
            vx += SUB_STEP_SECONDS * (push_x - friction * vx + noise * jolt_x)
            vy += SUB_STEP_SECONDS * (push_y - friction * vy + noise * jolt_y)
            x, y = next_x, next_y
        states[row] = x, vx, y, vy
        distance = math.sqrt(x * x + (y + 3.0) ** 2)
        rewards[row] = math.exp(-0.6 * distance)
        success[row] = distance < 0.25
        _observe(rows, row)


DYNAMICS = Dynamics(("gate_position", "gate_width", "friction", "noise"), 4, _reset, _step)


class PointMassEnv(gymnasium.Env):
    """`rlcore/PointMassGate-v0`.

    Observation: x, vx, y, vy and, unless `observe_context` is false, the gate's position, its
    width and the friction. Action: a force, ±10 on each axis. Reward: exp(-0.6 · distance to
    the goal). Hitting the wall terminates. `info["is_success"]`: within 0.25 of the goal.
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

    def _rows(self) -> Rows:
        constants = np.array([[getattr(self, name) for name in DYNAMICS.constants]], float)
        return Rows(constants, self._streams, self._states, self._observations)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._streams[0] = self.np_random.integers(2**63)
        _reset(self._running, self._rows())
        return self._observations[0].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, terminated, success = np.zeros(1), np.zeros(1, bool), np.zeros(1)
        actions = np.array(action, np.float32).reshape(1, 2).astype(float)
        DYNAMICS.step(self._running, actions, self._rows(), reward, terminated, success)
        info = {"is_success": bool(success[0])}
        return self._observations[0].copy(), float(reward[0]), bool(terminated[0]), False, info
