"""A task of one step whose return depends on known parameters, and on luck."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Sloped(gymnasium.Env):
    """Pays `slope` times `steep`, less `pit` where `steep` is just 0.5, and nothing for `idle` or `spare`.

    Its noise is new for every seed and every value of the parameters, as that of a chaotic system is.
    """

    action_space, observation_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))

    def __init__(self, slope=10.0, noise=1.0, pit=0.0):
        self._slope, self._noise, self._pit = slope, noise, pit
        self.steep = self.idle = self.spare = 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        place = np.array([self.steep, self.idle, self.spare], float).view(np.uint64).tolist()
        luck = np.random.default_rng([*place, self.np_random.integers(2**31)]).normal()
        pay = self._slope * self.steep - self._pit * (self.steep == 0.5) + self._noise * luck
        return np.zeros(1, np.float32), pay, True, False, {"effort": self.idle + 0.1 * luck}


def config(names=("steep", "idle", "spare"), **kwargs):
    env = {"id": "sloped:Sloped", "kwargs": kwargs, "max_episode_steps": 1}
    return {"env": env, "parameters": {name: {"range": [0, 1], "check": False} for name in names}}
