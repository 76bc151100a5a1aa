"""A task that fails in a known region, and policies for it."""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box

NAMES = [f"p{number}" for number in range(8)]


class Planted(gymnasium.Env):
    """One step, whose pay falls toward a region that is `share` of the box, and is under 0 in it.

    The region is a ball in all eight parameters, or a corner in four of them.
    """

    action_space, observation_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))

    def __init__(self, shape="corner", share=1e-3, noise=0.0, layout=0, decoy=False):
        rng, self.shape, self.noise, self.decoy = np.random.default_rng(layout), shape, noise, decoy
        self.reach = share**0.25 if shape == "corner" else (24 * share / math.pi**4) ** (1 / 8)
        self.centre = rng.uniform(self.reach, 1 - self.reach, 8)
        self.columns, self.ends = np.sort(rng.permutation(8)[:4]), rng.integers(2, size=4)
        vars(self).update(dict.fromkeys(NAMES, 0.05 if shape == "ball" else 0.5))

    def clearance(self, values):
        if self.shape == "ball":
            return np.linalg.norm(values - self.centre, axis=-1) - self.reach
        clearance = np.abs(values[..., self.columns] - self.ends).max(-1) - self.reach
        # A wide valley in the opposite corner, whose floor is safe.
        opposite = 0.03 + 0.6 * np.abs(values[..., self.columns] - 1 + self.ends).mean(-1)
        return np.minimum(clearance, opposite) if self.decoy else clearance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        clearance = self.clearance(np.array([getattr(self, name) for name in NAMES]))
        return np.zeros(1, np.float32), 100 * clearance + self.noise * self.np_random.normal(), True, False, {}


def config(**kwargs):
    env = {"id": "planted:Planted", "kwargs": kwargs, "max_episode_steps": 1}
    # A corner leaves four of the parameters without any effect.
    return {"env": env, "parameters": {name: {"range": [0, 1], "check": False} for name in NAMES}}


def idle(observations):
    return np.zeros((len(observations), 1))
