import numpy as np

from rlcore.envs import Robot


class Task(Robot):
    xml, substeps, max_episode_steps = "arm.xml", 2, 10

    def reward(self, actions):
        return self.sim.qpos[:, 2] - self.sim.qpos[:, 7] ** 2 - (actions**2).sum(1)

    def observe(self):
        return np.hstack([self.sim.qpos, self.sim.qvel])
