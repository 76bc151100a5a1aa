"""One task with a critic group, written for every backend. At step t it shows t, 2t, 3t and, to the critic, 100 + t."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector import SyncVectorEnv
from helpers import ROOT

from rlcore.envs import Batch, RawObservation, Robot, SelfResetting, StepResult, TensorSimulator, TensorStep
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


class Quadruped(Robot):
    xml, max_episode_steps = ROOT / "examples/quadruped/quadruped.xml", STEPS

    def reward(self, actions):
        return np.zeros(self.size)

    def observe(self):
        return shown(np.rint(self.sim.time[:, None] / self.dt))


class Tensors(TensorSimulator):
    observation_space, action_space, max_episode_steps = SPACE, Box(-1, 1, (1,)), STEPS
    nominal = {"pay": 1.0}  # noqa: RUF012

    def __init__(self, size, device):
        super().__init__(size, device)
        self.steps = torch.zeros(size, 1)

    def reset(self, mask, random):
        return shown(self.steps.masked_fill_(mask[:, None], 0), torch.hstack)

    def step(self, actions, random):
        return TensorStep(shown(self.steps.add_(1), torch.hstack), self.parameters["pay"] * actions[:, 0])


class _ResetsItself:
    def __init__(self, size):
        self.steps = torch.zeros(size, 1)

    def reset(self):
        return shown(self.steps.zero_(), torch.hstack), {}

    def step(self, actions):
        final, timed_out = shown(self.steps.add_(1), torch.hstack), self.steps[:, 0] == STEPS
        self.steps[timed_out] = 0
        ends = torch.zeros_like(timed_out), timed_out
        return shown(self.steps, torch.hstack), actions[:, 0], *ends, {"final_obs": final}


class Adapted(SelfResetting):
    observation_space, action_space, max_episode_steps = SPACE, Box(-1, 1, (1,)), STEPS
    nominal = {}  # noqa: RUF012

    def make(self, size, device):
        return _ResetsItself(size)

    def set_parameters(self, mask):
        pass

    def reset_rows(self, rows):
        self.env.steps[rows] = 0
        return shown(self.env.steps, torch.hstack)
