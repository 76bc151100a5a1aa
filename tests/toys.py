"""Small environments and plug-ins whose right answers are known."""

import copy
import os
import random
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text

from rlcore.learners import Learner, LearnerConfig


class Slider(gymnasium.Env):
    """Push a mass to the origin.

    While the file `trigger` exists, a step at a mass above `above` goes wrong as `fault` says.
    With `once`, the fault removes the file.
    """

    def __init__(self, fault=None, trigger="trigger", above=0.0, once=False, steps=20, pause=0.0):
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = Box(-1, 1, (1,), np.float32)
        self.mass, self.drag, self.paint = 1.0, 0.5, 3.0
        self._fault, self._trigger, self._above, self._once = fault, Path(trigger), above, once
        self._steps, self._pause = steps, pause

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self._t = np.array([self.np_random.uniform(-1, 1), 0.0]), 0
        return self.state.astype(np.float32), {}

    def step(self, action):
        x, v = self.state
        v += 0.2 * (float(action[0]) / self.mass - self.drag * v)
        self.state, self._t = np.array([x + 0.2 * v, v]), self._t + 1
        observation, reward = self.state.astype(np.float32), -abs(self.state[0])
        if self._pause:
            time.sleep(self._pause)
        if self._fault and self.mass > self._above and self._trigger.exists():
            if self._once:
                self._trigger.unlink()
            match self._fault:
                case "raise":
                    raise OSError("the licence server is away")
                case "hang":
                    time.sleep(600)
                case "die":
                    os._exit(7)
                case "reward":
                    reward = np.nan
                case "observation":
                    observation[0] = np.inf
        return observation, reward, False, self._t >= self._steps, {"is_success": abs(self.state[0]) < 0.3}


def set_half_mass(env, value):
    env.unwrapped.mass = 2 * value


class Steady(gymnasium.Env):
    """Pays `pay` at every step, and ends after `length` steps by termination or by a time limit."""

    def __init__(self, terminates=False):
        self.observation_space, self.action_space = Box(0, 1, (1,), np.float32), Discrete(2)
        self.pay, self.length, self._terminates = 1.0, 5.0, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self._t += 1
        over = self._t >= round(self.length)
        return np.ones(1, np.float32), self.pay, over and self._terminates, over and not self._terminates, {}


WAGES = {"pay": 1.0}


class Sharing(Steady):
    """Pays what a global says: as it is at each step, or as it was at the reset."""

    def __init__(self, copies=False):
        super().__init__()
        self.wages, self._copies = WAGES, copies

    def reset(self, **options):
        self.pay = self.wages["pay"]
        return super().reset(**options)

    def step(self, action):
        self.pay = self.pay if self._copies else self.wages["pay"]
        return super().step(action)


class Legacy(Steady):
    """Its rewards have noise from Python's global generator, which its reset may seed."""

    def __init__(self, seeds=True):
        super().__init__()
        self._seeds = seeds

    def reset(self, *, seed=None, options=None):
        if self._seeds:
            random.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *ending, info = super().step(action)
        return observation, reward + random.random(), *ending, info


def set_wages(_, value):
    WAGES["pay"] = value


class Match(gymnasium.Env):
    """Four steps, each paying `pay` for answering a cue of 0 or 1 with the same action."""

    def __init__(self, observations="box", actions="discrete"):
        self._observations, self._actions, self.pay = observations, actions, 1.0
        self.observation_space = {
            "box": Box(0, 1, (2,), np.float32),
            "discrete": Discrete(2, start=3),
            "multi": MultiDiscrete([2, 3]),
            "count": Box(0, np.inf, (1,), np.int64),
            "dict": Dict({"cue": Discrete(2), "filler": Box(-1, 1, (2, 2), np.float64)}),
        }[observations]
        self.action_space = {
            "discrete": Discrete(2, start=-1),
            "multi": MultiDiscrete([2, 3]),
            "box": Box(2, 6, (1,), np.float32),
            "whole": Box(4, 5, (1,), np.int32),
        }[actions]

    def _observe(self):
        cue = self._cue = int(self.np_random.integers(2))
        return {
            "box": np.eye(2, dtype=np.float32)[cue],
            "discrete": cue + 3,
            "multi": np.array([cue, 2]),
            "count": np.array([cue]),
            "dict": {"cue": cue, "filler": np.zeros((2, 2))},
        }[self._observations]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._t = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self._actions == "multi":
            right = np.mean(action == [self._cue, 2 - self._cue])
        else:
            right = action + 1 == self._cue if self._actions == "discrete" else (action[0] > 4) == self._cue
        self._t += 1
        return self._observe(), self.pay * float(right), self._t == 4, False, {}


class Aim(gymnasium.Env):
    """One step, which pays `wage` less the distance of the action from the unseen `mark`."""

    def __init__(self, terminates=True, wage=0.0, strictness=1.0):
        self.observation_space, self.action_space = Box(0, 1, (1,), np.float32), Box(-1, 1, (1,), np.float32)
        self.mark, self._terminates, self._wage, self._strictness = 0.0, terminates, wage, strictness

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward = self._wage - self._strictness * abs(float(action[0] - self.mark))
        return np.ones(1, np.float32), reward, self._terminates, not self._terminates, {}


class Echo(gymnasium.Env):
    """Shows the action that it was given, and never ends."""

    def __init__(self, discrete=False):
        self.observation_space = Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = Discrete(4) if discrete else Box(-10, 10, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.array(action, np.float32).reshape(1), float(np.sum(action)), False, False, {}


class ScriptedConfig(LearnerConfig):
    gains: tuple[float, ...] = ()


class Scripted(Learner):
    """On Echo, its return per step is its skill. Each call of `train` adds the next of `gains` to that."""

    Config = ScriptedConfig

    def __init__(self, config, spaces, rng):
        self.config, self.skill = config, 0.0

    def train(self, collector, budget, rng):
        log = Path("scripted.log")
        starts = log.read_text().split() if log.exists() else []
        log.write_text(" ".join([*starts, str(self.skill)]))
        self.skill += self.config.gains[len(starts)]
        collector.start()
        for _ in range(budget.steps):
            collector.step(np.zeros((1, 1), np.float32))
        return {"seed": rng.random()}

    def policy(self):
        return lambda view, rng: np.full((len(view.first), 1), self.skill, np.float32)

    def save(self):
        return {"policy.skill": np.array(self.skill)}

    def load(self, arrays):
        self.skill = float(arrays["policy.skill"])


def narrow_net(inputs, outputs):
    from torch import nn

    return nn.Sequential(nn.Linear(inputs, 16), nn.LayerNorm(16), nn.ELU(), nn.Linear(16, outputs))


class Capped(gymnasium.ActionWrapper):
    cap = 10.0

    def action(self, action):
        return np.minimum(action, self.cap)


class Vault(gymnasium.Env):
    """One step: the text names a colour, and (1, that colour) pays. Object 0 would pay more, but is masked."""

    def __init__(self, text=True, empty=False):
        self.observation_space = Text(30, charset="abcdefghijklmnopqrstuvwxyz ") if text else Box(0, 1, (2,))
        self.action_space, self.pay, self._text, self._empty = MultiDiscrete([2, 3]), 1.0, text, empty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._colour = int(self.np_random.integers(2))
        self._shown = (
            f"it is {('red', 'blue')[self._colour]}" if self._text else np.eye(2, dtype=np.float32)[self._colour]
        )
        return self._shown, {"action_mask": (np.ones(2, np.int8), np.int8([0, 1, 1]) * (not self._empty))}

    def step(self, action):
        reward = 100.0 if action[1] == 0 else self.pay * (action[0] == 1 and action[1] == 1 + self._colour)
        return self._shown, float(reward), True, False, {"action_mask": np.zeros(5, bool)}


def shared_scorer(inputs, choices):
    """A zero-order model whose decisions share one weight vector, and so one noise."""
    import torch

    from rlcore.learners.zero_order import Decision

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.weights = torch.nn.Linear(inputs, 3 * sum(choices)), torch.nn.Parameter(torch.randn(3))

        def forward(self, x):
            parts = self.embed(x).reshape(len(x), -1, 3).split(choices, 1)
            return [Decision(part, self.weights, 0, part.mean((1, 2))) for part in parts]

    return Model()


def slider_reward(path, env, kind="true"):
    """Reward types for Slider. Its action and change of speed reveal its mass."""
    calls = []

    def reward(state, action, next_state, done):
        calls.append(None)
        true = -np.abs(next_state[:, 0])
        heavy = np.abs(next_state[:, 1] - 0.9 * state[:, 1]) < 0.2 * np.abs(action[:, 0]) / 1.5
        potential = lambda x: 5 * np.sin(x[:, 0]) + 3 * x[:, 1]  # noqa: E731
        return {
            "true": true,
            "shaped": 3 * true + 0.99 * potential(next_state) * ~done - potential(state),
            "light only": np.where(heavy, -1 - true, true),
            "drifting": true + len(calls),
            "away": -true,
            "done": done + 1e-9 * true,
        }[kind]

    return reward


class Probe(gymnasium.Env):
    """Keeps the arguments that each instance was made with, and has whatever spaces `spaces` holds."""

    made: ClassVar = []
    spaces: ClassVar = {"observation": Box(-1, 1, (1,)), "action": Box(-1, 1, (1,))}

    def __init__(self, **arguments):
        self.made.append(arguments)
        self.observation_space, self.action_space = (copy.deepcopy(space) for space in self.spaces.values())
        self.pay = 1.0

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self._t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action)), action
        self._t += 1
        return self.observation_space.sample(), self.pay, self._t == 3, False, {}


class Gauge(Slider):
    """Shows its position as `gain` * x + `offset`, then its speed likewise, and then a constant 0.25."""

    def __init__(self, gain=1.0, offset=0.0, pay=1.0):
        super().__init__()
        self.observation_space = Box(-np.inf, np.inf, (3,), np.float64)
        self.gain, self._offset, self._pay = gain, offset, pay

    def _shown(self):
        return np.append(self.gain * self.state + self._offset, 0.25)

    def reset(self, **options):
        super().reset(**options)
        return self._shown(), {}

    def step(self, action):
        _, reward, *rest = super().step(action)
        return self._shown(), self._pay * reward, *rest


class Stuck(Slider):
    def reset(self, **options):
        time.sleep(600)


class Mirror(gymnasium.Env):
    """Shows its last three-part action."""

    action_space = observation_space = Box(-1000, 1000, (3,))
    dt = 0.02

    def __init__(self, split=False, **attributes):
        self.split = split
        vars(self).update(attributes)
        if split:
            parts = {"count": Discrete(9), "echo": self.action_space, "twice": self.action_space}
            self.observation_space = gymnasium.spaces.Dict(parts)

    def show(self, action):
        action = action + np.array([getattr(self, "sensor_bias", 0), 0, 0], np.float32)
        return {"count": self.count % 9, "echo": action, "twice": 2 * action} if self.split else action

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.show(np.zeros(3, np.float32)), {}

    def step(self, action):
        self.count += 1
        return self.show(action), 0.0, False, False, {}


class Weighted(gymnasium.Env):
    """Many parameters, of which two matter."""

    action_space = observation_space = Box(-1, 1, (1,))

    def __init__(self, count):
        self.weights, self.pay = np.ones(count), 1.0

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        reward = self.weights[7] - 10 * (self.weights[42] - 1) ** 2 + self.weights.mean()
        return np.zeros(1, np.float32), self.pay * reward, self.steps == 10, False, {}
