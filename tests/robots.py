"""MuJoCo models and tasks for tests."""

from types import SimpleNamespace

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box

from rlcore.envs import Robot


class Any(Robot):
    """Any model, whose state is the observation."""

    substeps, max_episode_steps = 5, 60

    def __init__(self, xml):
        self.xml = xml

    def reset(self, row, rng):
        self.sim.qvel[row] = rng.uniform(0.5, 1, self.model.nv)

    def reward(self, actions):
        return self.sim.qpos[:, 0]

    def observe(self):
        return np.hstack([self.sim.qpos, self.sim.qvel])


class Thrusting(Any):
    def control(self, actions):
        self.sim.xfrc_applied[:, 1, :3] = 0 * actions


class Plain(gymnasium.Env):
    """The same without rlcore's class. It keeps its simulation where `place` says."""

    def __init__(self, xml, place="model", weld=False, rebuilds=False):
        self.xml, self.place, self.weld, self.rebuilds = xml, place, weld, rebuilds
        model, _ = self.build()
        self.action_space = Box(-1, 1, (max(model.nu, 1),))
        self.observation_space = Box(-np.inf, np.inf, (model.nq + model.nv,), float)

    def build(self):
        model = mujoco.MjModel.from_xml_path(self.xml)
        data = mujoco.MjData(model)
        if self.weld:
            model.eq_data[0, :7] = 0, 0, 0, 0, 0, 0, 1
        vars(self).update(
            {
                "model": {"model": model, "data": data},
                "short": {"m": model, "d": data},
                "deep": {"_world": SimpleNamespace(parts={"sim": [SimpleNamespace(raw=model, state=data)]})},
            }[self.place]
        )
        self.simulation = lambda: (model, data)
        return model, data

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        model, data = self.build() if self.rebuilds else self.simulation()
        mujoco.mj_resetData(model, data)
        data.qvel[:] = self.np_random.uniform(0.5, 1, model.nv)
        return np.hstack([data.qpos, data.qvel]), {}

    def step(self, action):
        model, data = self.simulation()
        data.ctrl[:] = action[: model.nu]
        mujoco.mj_step(model, data, 5)
        return np.hstack([data.qpos, data.qvel]), float(data.qpos[0]), False, False, {}
