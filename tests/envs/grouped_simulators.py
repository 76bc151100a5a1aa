"""The task of `grouped` on MuJoCo and on tensors, kept apart so that worker processes need not import those."""

import numpy as np
import torch
from grouped import SPACE, STEPS, shown
from gymnasium.spaces import Box
from helpers import ROOT

from rlcore.envs import Robot, SelfResetting, TensorSimulator, TensorStep


class Quadruped(Robot):
    xml, max_episode_steps = ROOT / "examples/quadruped/quadruped.xml", STEPS

    def reward(self, actions):
        return np.zeros(self.size)

    def observe(self):
        return shown(np.rint(self.sim.time[:, None] / self.dt))


class Tensors(TensorSimulator):
    observation_space, action_space, max_episode_steps = SPACE, Box(-1, 1, (1,)), STEPS
    nominal = {"pay": 1.0}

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
    nominal = {}

    def make(self, size, device):
        return _ResetsItself(size)

    def set_parameters(self, mask):
        pass

    def reset_rows(self, rows):
        self.env.steps[rows] = 0
        return shown(self.env.steps, torch.hstack)
