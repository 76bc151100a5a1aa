"""Follow a commanded velocity. Each array has one row for each environment."""

import numpy as np

from rlcore.envs import Robot

BASE = "base"  # the free joint
JOINTS = [
    "front_left_hip",
    "front_left_thigh",
    "front_left_knee",
    "front_right_hip",
    "front_right_thigh",
    "front_right_knee",
    "rear_left_hip",
    "rear_left_thigh",
    "rear_left_knee",
    "rear_right_hip",
    "rear_right_thigh",
    "rear_right_knee",
]
COMMAND_LOW, COMMAND_HIGH = (-0.5, -0.3, -0.8), (1.0, 0.3, 0.8)  # forward and left in m/s, and turning in rad/s


def in_frame(quaternions, vectors):
    """World vectors as the base sees them."""
    w, axis = quaternions[:, :1], quaternions[:, 1:]
    twice = 2 * np.cross(vectors, axis)
    return vectors + w * twice + np.cross(twice, axis)


class Task(Robot):
    xml = "quadruped.xml"
    substeps = 4
    max_episode_steps = 500
    servo_reach = 0.6

    def prepare(self):
        place, speed = self.model.joint(BASE).qposadr[0], self.model.joint(BASE).dofadr[0]
        self.height, self.standing = self.sim.qpos[:, place + 2], self.home[place + 2]
        self.orientation = self.sim.qpos[:, place + 3 : place + 7]
        self.velocity, self.spin = self.sim.qvel[:, speed : speed + 3], self.sim.qvel[:, speed + 3 : speed + 6]
        self.angles = [self.model.joint(joint).qposadr[0] for joint in JOINTS]
        self.speeds = [self.model.joint(joint).dofadr[0] for joint in JOINTS]
        actions = self.action_space()
        self.rest, self.reach = (actions.high + actions.low) / 2, (actions.high - actions.low) / 2
        self.command = np.zeros((self.size, 3))
        self.last_actions = np.zeros((self.size, self.model.nu))

    def reset(self, row, rng):
        self.sim.qpos[row, self.angles] += rng.uniform(-0.1, 0.1, len(JOINTS))
        self.command[row] = rng.uniform(COMMAND_LOW, COMMAND_HIGH)
        self.last_actions[row] = self.rest

    def steer(self, stick):
        self.command[:] = np.abs(stick) * np.where(stick < 0, COMMAND_LOW, COMMAND_HIGH)

    def down(self):
        w, x, y, z = self.orientation.T
        return np.stack([2 * (w * y - x * z), -2 * (w * x + y * z), 2 * (x * x + y * y) - 1], axis=1)

    def bend(self):
        return self.sim.qpos[:, self.angles] - self.home[self.angles]

    def terminated(self):
        return (self.down()[:, 2] > -0.5) | (self.height < 0.5 * self.standing)

    def reward(self, actions):
        velocity = in_frame(self.orientation, self.velocity)
        off_course = np.square(velocity[:, :2] - self.command[:, :2]).sum(1)
        off_turn = np.square(self.spin[:, 2] - self.command[:, 2])
        following = np.exp(-off_course / 0.25) + 0.5 * np.exp(-off_turn / 0.25)
        wobble = velocity[:, 2] ** 2 + 0.03 * np.square(self.spin[:, :2]).sum(1)
        tilt = np.square(self.down()[:, :2]).sum(1)
        jerk = np.square((actions - self.last_actions) / self.reach).sum(1) / self.model.nu
        self.last_actions[:] = actions
        # Never negative, or falling over would pay.
        return following * np.exp(-wobble - 3 * tilt - 0.3 * jerk - 0.1 * np.square(self.bend()).sum(1))

    def observe(self):
        velocity = in_frame(self.orientation, self.velocity)
        return np.hstack([velocity, self.spin, self.down(), self.bend(), self.sim.qvel[:, self.speeds], self.command])
