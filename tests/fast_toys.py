"""Small tasks for the compiled loop, tensor simulators, memories and image encoders."""

import gymnasium
import numpy as np
import torch
from fast_carts import CompiledCart, TensorCarts
from gymnasium.spaces import Box, Dict, Discrete

from rlcore.envs import SelfResetting


class FragileCart(CompiledCart):
    @staticmethod
    def step(state, action, p, random):
        state[1] += 1 + 0 * random.normal()
        if p.mass > 1.9 and state[1] > 20:
            if p.drag:
                return np.nan, False
            state[5] = 0
        return 1.0, False


class UncompilableCart(CompiledCart):
    @staticmethod
    def step(state, action, p, random):
        return p.weight, False


class FragileCarts(TensorCarts):
    def step(self, actions, random):
        step = super().step(actions, random)
        return step._replace(rewards=torch.where(self.parameters["mass"] > 1.9, torch.nan, step.rewards))


class MisshapenCarts(TensorCarts):
    def step(self, actions, random):
        step = super().step(actions, random)
        return step._replace(rewards=step.rewards[:, None])


class TupleCarts(TensorCarts):
    def step(self, actions, random):
        return tuple(super().step(actions, random))


class Counters:
    """As Isaac Lab's environments: groups of observations in tensors that it reuses, and resets within `step`."""

    def __init__(self, size):
        self.count, self.pay = torch.zeros(size, 1), torch.ones(size)

    def reset(self, seed=None):
        return {"policy": self.count.zero_()}, {}

    def step(self, actions):
        self.count += 1
        terminated, truncated = (actions[:, 0] > 0.9) & (self.count[:, 0] > 1), self.count[:, 0] == 5
        self.count.masked_fill_((terminated | truncated)[:, None], 0)
        return {"policy": self.count}, self.pay.clone(), terminated, truncated, {}

    def close(self):
        pass


class AdaptedCounters(SelfResetting):
    observation_space, action_space = Box(0, 5, (1,)), Box(-1, 1, (1,))
    nominal, max_episode_steps = {"pay": 1.0}, 5

    def make(self, size, device):
        return Counters(size + 3)

    def set_parameters(self, mask):
        self.env.pay[: self.size] = torch.where(mask, self.parameters["pay"], self.env.pay[: self.size])

    def reset_rows(self, rows):
        self.env.count[rows] = 0
        return {"policy": self.env.count}


class Cue(gymnasium.Env):
    """The side shows at the first step alone, and the last action must name it."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)
    side = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 7
        return np.float32([np.sign(self.side), 0]), {}

    def step(self, action):
        self.left -= 1
        if self.left:
            return np.float32([0, self.left == 1]), 0.0, False, False, {}
        return np.zeros(2, np.float32), float(action == (self.side > 0)), True, False, {}


class Spot(gymnasium.Env):
    """Say in which half of the picture the spot lies, or the opposite if `flip` is set."""

    action_space, pay = Discrete(2), 1.0

    def __init__(self, shape=(12, 12, 3)):
        self.observation_space = Dict(flip=Discrete(2), picture=Box(0, 255, tuple(shape), np.uint8))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (row, column), flip = self.np_random.integers(0, 6, 2) * 2, int(self.np_random.integers(2))
        self.seen = {"flip": flip, "picture": np.zeros(self.observation_space["picture"].shape, np.uint8)}
        self.seen["picture"][row : row + 2, column : column + 2] = 255
        self.answer = (column >= 6) != flip
        return self.seen, {}

    def step(self, action):
        return self.seen, self.pay * float(action == self.answer), True, False, {}
