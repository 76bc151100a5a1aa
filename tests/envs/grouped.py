"""A task with a critic group, for the NumPy backends. At step t it shows t, 2t, 3t and, to the critic, 100 + t."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.vector import SyncVectorEnv

from rlcore.envs import Batch, RawObservation, StepResult
from rlcore.envs.spaces import map_observations

STEPS = 4
ONE, TWO = Box(-np.inf, np.inf, (1,)), Box(-np.inf, np.inf, (2,))
SPACE = Dict([("imu", Dict([("gyro", TWO)])), ("critic", Dict([("height", ONE)])), ("speed", ONE)])


def shown(steps, join=np.hstack):
    """`steps` has shape (envs, 1)."""
    return {"imu": {"gyro": join([steps, 2 * steps])}, "critic": {"height": 100 + steps}, "speed": 3 * steps}


class Single(gymnasium.Env):
    observation_space, action_space, pay, fee = SPACE, Box(-1, 1, (1,)), 1.0, 0.0

    def reset(self, *, seed=None, options=None):
        self._steps = 0
        return self._observe(), {}

    def step(self, action):
        self._steps += 1
        return self._observe(), self.pay * float(action[0]) - self.fee, False, self._steps == STEPS, {}

    def _observe(self):
        return map_observations(lambda batch: batch[0], shown(np.float32([[self._steps]])))


def vector(num_envs):
    return SyncVectorEnv([Single] * num_envs, autoreset_mode="SameStep")


class Backend(Batch):
    observation_space, action_space, max_episode_steps = SPACE, Box(-1, 1, (1,)), STEPS

    def __init__(self, config, parameters, size):
        self.size, self.nominal, self.steps = size, {}, np.zeros((size, 1), np.float32)

    def reset(self, mask, values, seeds):
        self.steps[mask] = 0
        return RawObservation(shown(self.steps))

    def step(self, actions):
        self.steps += 1
        nothing, timed_out = np.zeros(self.size), self.steps[:, 0] == STEPS
        return StepResult(RawObservation(shown(self.steps)), nothing, nothing > 0, timed_out, nothing + np.nan)

    def halt(self):
        pass
