"""Bring a cart of unknown mass to rest at the origin. The task is written once for Numba and once for torch."""

import numpy as np
import torch
from gymnasium.spaces import Box

from rlcore.envs import CompiledTask, TensorSimulator, TensorStep


class CompiledCart(CompiledTask):
    nominal = {"mass": 1.0, "drag": 0.1}
    state_size, max_episode_steps = 2, 50
    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))

    @staticmethod
    def reset(state, p, random):
        state[0] = random.uniform(-1, 1)

    @staticmethod
    def step(state, action, p, random):
        state[1] += 0.1 * (action[0] - p.drag * state[1]) / p.mass
        state[0] += 0.1 * state[1]
        return -abs(state[0]), False


class TensorCarts(TensorSimulator):
    nominal = {"mass": 1.0, "drag": 0.1}
    max_episode_steps, capturable = 50, True
    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))

    def __init__(self, size, device):
        super().__init__(size, device)
        self.state = torch.zeros(size, 2, device=device)

    def reset(self, mask, random):
        first = torch.nn.functional.pad(random.uniform(1, -1, 1), (0, 1))
        return self.state.copy_(torch.where(mask[:, None], first, self.state))

    def step(self, actions, random):
        place, speed = self.state.unbind(1)
        speed += 0.1 * (actions[:, 0] - self.parameters["drag"] * speed) / self.parameters["mass"]
        place += 0.1 * speed
        return TensorStep(self.state, -place.abs())
