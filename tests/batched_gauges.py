"""gauges.py for the backends that are slow to import, which its workers are spared."""

import numpy as np
import torch
from gauges import ACTIONS, HEIGHTS, SEEN

from rlcore.envs import CompiledTask, Robot, TensorSimulator, TensorStep


class CompiledGauge(CompiledTask):
    nominal, info_names = {"gain": 1.0}, ("height",)
    state_size, max_episode_steps, observation_space, action_space = 1, 4, SEEN, ACTIONS

    @staticmethod
    def step(state, action, p, random):
        state[0] += 1
        return p.gain, False

    @staticmethod
    def info(state, action, p, metrics):
        metrics[0] = p.gain * HEIGHTS[int(state[0])]


class TensorGauges(TensorSimulator):
    nominal, max_episode_steps = {"gain": 1.0}, 4
    observation_space, action_space = SEEN, ACTIONS

    def __init__(self, size, device, blinks=False):
        super().__init__(size, device)
        self.heights = torch.tensor(HEIGHTS).masked_fill((torch.arange(5) == 2) & blinks, torch.nan)
        self.count = torch.zeros(size, 1)

    def reset(self, mask, random):
        return self.count.masked_fill_(mask[:, None], 0)

    def step(self, actions, random):
        self.count.add_(1).clamp_(max=4)
        gain = self.parameters["gain"]
        return TensorStep(self.count, gain.clone(), info={"height": gain * self.heights[self.count[:, 0].long()]})


class RobotGauge(Robot):
    """Its gain is 1."""

    substeps, max_episode_steps = 1, 4

    def __init__(self, xml):
        self.xml = xml

    def reward(self, actions):
        return self.sim.qpos[:, 0]

    def observe(self):
        return np.hstack([self.sim.qpos, self.sim.qvel])

    def info(self):
        return {"height": HEIGHTS[np.rint(self.sim.time / self.dt).astype(int).reshape(-1).clip(max=4)]}
