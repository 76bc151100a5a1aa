"""Move the joints to a goal. Each array has one row for each simulation."""

import numpy as np

from rlcore.envs import Robot

JOINTS = ["elbow"]
FURTHEST = 0.6  # from the first pose, in rad or m


class Task(Robot):
    xml = "../arm_on_a_stand.xml"
    substeps = 2
    max_episode_steps = 100

    def prepare(self):
        joints = [self.model.joint(joint) for joint in JOINTS]
        self.angles, self.speeds = [joint.qposadr[0] for joint in joints], [joint.dofadr[0] for joint in joints]
        limits = np.array([joint.range if joint.limited[0] else (-np.inf, np.inf) for joint in joints]).T
        self.lowest, self.highest = (np.clip(self.home[self.angles] + x, *limits) for x in (-FURTHEST, FURTHEST))
        self.goal = np.zeros((self.size, len(joints)))

    def reset(self, row, rng):
        self.goal[row] = rng.uniform(self.lowest, self.highest)

    def miss(self):
        """The root mean square of the joints' errors, as shares of the goals' spread."""
        errors = (self.sim.qpos[:, self.angles] - self.goal) / np.maximum(self.highest - self.lowest, 1e-9)
        return np.sqrt(np.square(errors).sum(1) / len(JOINTS))

    def reward(self, actions):
        return np.exp(-5 * self.miss())

    def success(self):
        return self.miss() < 0.05

    def observe(self):
        return np.hstack([self.sim.qpos[:, self.angles], self.sim.qvel[:, self.speeds], self.goal])
