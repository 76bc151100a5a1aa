"""An ordinary Gymnasium environment: a drone that must hold its height."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Drone(gymnasium.Env):
    def __init__(self):
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float32)  # height error, climb rate
        self.action_space = Box(0.0, 1.0, (1,), np.float32)  # throttle
        self.mass = 1.0
        self.motor = {"thrust": 25.0}
        self.set_drag(0.3)

    def set_drag(self, drag):
        self._decay = np.exp(-0.05 * drag)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.error, self.climb = self.np_random.uniform(-1, 1), 0.0
        return np.array([self.error, self.climb], np.float32), {}

    def step(self, action):
        lift = float(action[0]) * self.motor["thrust"] / self.mass
        self.climb = self.climb * self._decay + 0.05 * (lift - 9.81)
        self.error += 0.05 * self.climb
        observation = np.array([self.error, self.climb], np.float32)
        reward, crashed = np.exp(-3 * abs(self.error)), abs(self.error) > 4
        return observation, reward, crashed, False, {"is_success": abs(self.error) < 0.2}


def set_drag(env, value):
    """Set the drag. The config needs this setter because the drone stores only a value derived from the drag."""
    env.unwrapped.set_drag(value)
