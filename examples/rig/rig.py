"""A motor with a rod on it, which is to swing up and stand. Angle 0 is hanging down."""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Pendulum(gymnasium.Env):
    dt = 0.025
    action_space, observation_space = Box(-2.5, 2.5, (1,)), Box(-np.inf, np.inf, (3,), float)

    def __init__(self, inertia: float = 0.15, moment: float = 0.3, damping: float = 0.0) -> None:
        self.inertia, self.moment, self.damping = inertia, moment, damping

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-math.pi, math.pi), 0.0
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        angle, speed = self.state
        speed += (
            self.dt * (float(action[0]) - 9.81 * self.moment * math.sin(angle) - self.damping * speed) / self.inertia
        )
        self.state = angle + self.dt * speed, speed
        return self._observation(), -math.cos(self.state[0]) - 0.01 * speed**2, False, False, {}

    def _observation(self) -> np.ndarray:
        return np.array([math.cos(self.state[0]), math.sin(self.state[0]), self.state[1]])
