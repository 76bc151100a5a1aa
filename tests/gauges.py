"""One task on every backend. Its `height` is `gain` times 1, 4, 2 and 3, over an episode's four steps."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from vectors import Drift

HEIGHTS = np.array([0.0, 1, 4, 2, 3])
SEEN, ACTIONS = Box(0, 4, (1,)), Box(-1, 1, (1,))


class Gauge(gymnasium.Env):
    observation_space, action_space = SEEN, ACTIONS

    def __init__(self, extra=None):
        self.gain, self.extra = 1.0, extra or (lambda count: {})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(1, np.float32), {"height": 99}

    def step(self, action):
        self.count += 1
        info = {"height": self.gain * HEIGHTS[self.count]} | self.extra(self.count)
        return np.float32([self.count]), self.gain, False, self.count == 4, info


def odd_gauge():
    return Gauge(
        lambda count: (
            {
                "force": {"left": np.float32(count), "success": 1},
                "touching": count > 3,
                "name": "arm",
                "pose": np.ones(3),
                7: 1,
            }
            | {
                "gap": np.inf if count == 2 else 0,
                "q[0]": 1,
                "lost": np.nan if count == 4 else count,
                "Öl, total": np.array([2]),
            }
            | ({"at_the_end": 5} if count == 4 else {})
        )
    )


def crashing_gauge():
    gauge = Gauge(lambda count: {"crash": gauge.gain > 2.5})
    return gauge


def flagging_gauge():
    gauge = Gauge(lambda count: {"is_success": True} if gauge.gain > 1.25 else {})
    return gauge


class Gauges(Drift):
    def __init__(self, num_envs, mode):
        super().__init__(num_envs, mode)
        self.gain = np.ones(num_envs)

    def step(self, actions):
        before = np.where(self.state["done"], 0, self.state["x"])
        seen, _, ended, truncated, info = super().step(np.full_like(actions, 1.5))  # 2.5 a step, up to 10
        height = {"height": self.gain * HEIGHTS[np.rint(before / 2.5).astype(int) + 1]}
        if "final_info" in info:
            info = (
                info | {"final_info": height | {"_height": ended}, "_final_info": ended} | height | {"_height": ~ended}
            )
        return seen, self.gain * np.ones(self.num_envs), ended, truncated, height | info


def unreliable_gauge():
    def readings(count):
        sometimes = {"sometimes": 1} if gauge.gain > 1.5 else {}
        faulty = {"lost": np.nan if count == 4 else 1, "blinking": np.nan if count == 2 else 1}
        return faulty | sometimes | {"unplugged": None if count == 3 else 1} | ({"at_the_end": 5} if count == 4 else {})

    gauge = Gauge(readings)
    return gauge


def docking_gauge():
    """It reports success only when it has it, which is when the action is positive."""

    class Docking(gymnasium.Wrapper):
        def step(self, action):
            *outcome, info = self.env.step(action)
            return *outcome, info | ({"is_success": True} if action[0] > 0 else {})

    return Docking(Gauge())


def idle_policy(seen):
    return np.zeros((len(seen), 1))


def broken_policy(seen):
    return np.full((len(seen), 1), np.nan)


def unpaid_gauge():
    return gymnasium.wrappers.TransformReward(Gauge(), lambda _: 0.0)
