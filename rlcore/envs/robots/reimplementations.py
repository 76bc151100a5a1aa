"""Gymnasium's v5 MuJoCo tasks, reimplemented as `Robot` classes so that they run on `mujoco.batch`.

Tests compare each with its original from the same seeds.
"""

from typing import Any

import mujoco
import numpy as np

from rlcore.envs.robots.robot import Robot


class Reimplementation(Robot):
    """The base of the reimplemented tasks.

    A task reads its reward weights and limits from the `original` Gymnasium environment, so `env.kwargs` still apply.
    """

    keyframe, fresh_kinematics = None, False
    normal_speeds = False
    """Whether the noise on the first velocities is Gaussian rather than uniform."""

    def __init__(self, original: Any) -> None:
        self.original, self.substeps = original, original.frame_skip

    def prepare(self) -> None:
        self.qpos, self.qvel = self.sim.qpos, self.sim.qvel
        self.terms: dict[str, np.ndarray] = {}
        """The last reward's parts, by Gymnasium's names."""

    def info(self) -> dict[str, np.ndarray]:
        return self.terms

    def reset(self, row: int, rng: np.random.Generator) -> None:
        scale, positions, speeds = self.original._reset_noise_scale, self.qpos[row], self.qvel[row]
        positions += rng.uniform(-scale, scale, len(positions))
        speeds += (
            scale * rng.standard_normal(len(speeds)) if self.normal_speeds else rng.uniform(-scale, scale, len(speeds))
        )


class InvertedPendulum(Reimplementation):
    def terminated(self) -> np.ndarray:
        self._fallen = np.abs(self.qpos[:, 1]) > 0.2
        return self._fallen

    def reward(self, actions: np.ndarray) -> np.ndarray:
        self.terms["reward_survive"] = ~self._fallen
        return ~self._fallen

    def observe(self) -> np.ndarray:
        return np.concatenate([self.qpos, self.qvel], axis=1)


class InvertedDoublePendulum(Reimplementation):
    normal_speeds = True

    def terminated(self) -> np.ndarray:
        return self.sim.site_xpos[:, 0, 2] <= 1

    def reward(self, actions: np.ndarray) -> np.ndarray:
        across, _, height = self.sim.site_xpos[:, 0].T
        off_target = 0.01 * across**2 + (height - 2) ** 2
        swinging = 1e-3 * self.qvel[:, 1] ** 2 + 5e-3 * self.qvel[:, 2] ** 2
        alive = self.original._healthy_reward * (height > 1)
        self.terms = {"reward_survive": alive, "distance_penalty": -off_target, "velocity_penalty": -swinging}
        return alive - off_target - swinging

    def observe(self) -> np.ndarray:
        cart, angles = self.qpos[:, :1], self.qpos[:, 1:]
        clipped = np.hstack([self.qvel, self.sim.qfrc_constraint[:, :1]]).clip(-10, 10)
        return np.hstack([cart, np.sin(angles), np.cos(angles), clipped])


class Reacher(Reimplementation):
    def prepare(self) -> None:
        super().prepare()
        self._tip, self._target = (self.model.body(name).id for name in ("fingertip", "target"))

    def reset(self, row: int, rng: np.random.Generator) -> None:
        self.qpos[row] += rng.uniform(-0.1, 0.1, self.model.nq)
        while np.linalg.norm(goal := rng.uniform(-0.2, 0.2, 2)) >= 0.2:
            pass
        self.qpos[row, -2:] = goal
        self.qvel[row, :-2] = rng.uniform(-0.005, 0.005, self.model.nv)[:-2]

    def _miss(self) -> np.ndarray:
        return self.sim.xpos[:, self._tip] - self.sim.xpos[:, self._target]

    def reward(self, actions: np.ndarray) -> np.ndarray:
        distance, effort = np.linalg.norm(self._miss(), axis=1), np.square(actions).sum(1)
        far, hard = -distance * self.original._reward_dist_weight, -effort * self.original._reward_control_weight
        self.terms = {"reward_dist": far, "reward_ctrl": hard}
        return far + hard

    def observe(self) -> np.ndarray:
        angles = self.qpos[:, :2]
        return np.hstack([np.cos(angles), np.sin(angles), self.qpos[:, 2:], self.qvel[:, :2], self._miss()[:, :2]])


class Runner(Reimplementation):
    """The base of the locomotion tasks, whose reward is the speed along x minus a control cost."""

    unseen = 1
    """The number of leading entries of `qpos` that the observation leaves out: x, or x and y."""

    def prepare(self) -> None:
        super().prepare()
        self._seen = self.qpos[:, self.unseen * self.original._exclude_current_positions_from_observation :]
        self._place = self.qpos[:, : self.unseen]
        """The position along x or, for robots that move in a plane, along x and y."""

    def control(self, actions: np.ndarray) -> None:
        self._before = self._place.copy()
        super().control(actions)

    def _progress(self) -> np.ndarray:
        self._speed = (self._place - self._before) / self.dt
        self.terms["reward_forward"] = progress = self.original._forward_reward_weight * self._speed[:, 0]
        return progress

    def _effort(self, actions: np.ndarray) -> np.ndarray:
        effort = self.original._ctrl_cost_weight * np.square(actions).sum(1)
        self.terms["reward_ctrl"] = -effort
        return effort

    def reward(self, actions: np.ndarray) -> np.ndarray:
        return self._progress() - self._effort(actions)

    def observe(self) -> np.ndarray:
        return np.concatenate([self._seen, self.qvel], axis=1)

    def info(self) -> dict[str, np.ndarray]:
        info = self.terms | {"x_position": self.qpos[:, 0], "x_velocity": self._speed[:, 0]}
        if self.unseen == 1:
            return info
        away = np.hypot(self.qpos[:, 0], self.qpos[:, 1])
        return info | {"y_position": self.qpos[:, 1], "y_velocity": self._speed[:, 1], "distance_from_origin": away}


class Swimmer(Runner):
    unseen = 2


class HalfCheetah(Runner):
    normal_speeds = True


class Walker2d(Runner):
    """A locomotion task that also earns a bonus while the robot is healthy, and terminates when it is not."""

    def prepare(self) -> None:
        super().prepare()
        self._state = self.sim.state[:, 1 : 1 + self.model.nq + self.model.nv]  # after the time: qpos, then qvel
        self._low, self._high = np.tile([[-np.inf], [np.inf]], self._state.shape[1])
        self._limit_health()

    def _limit_health(self) -> None:
        self._narrow(1, self.original._healthy_z_range)
        self._narrow(2, self.original._healthy_angle_range)

    def _narrow(self, places: int | slice, ends: tuple[float, float]) -> None:
        self._low[places] = np.maximum(self._low[places], ends[0])
        self._high[places] = np.minimum(self._high[places], ends[1])

    def terminated(self) -> np.ndarray:
        self._healthy = ((self._low < self._state) & (self._state < self._high)).all(1)
        return ~self._healthy & self.original._terminate_when_unhealthy

    def reward(self, actions: np.ndarray) -> np.ndarray:
        self.terms["reward_survive"] = alive = self._healthy * self.original._healthy_reward
        return self._progress() + alive - self._effort(actions)

    def info(self) -> dict[str, np.ndarray]:
        risen = {"z_distance_from_origin": self.qpos[:, 1] - self.home[1]} if self.unseen == 1 else {}
        return super().info() | risen

    def observe(self) -> np.ndarray:
        return np.concatenate([self._seen, np.minimum(np.maximum(self.qvel, -10), 10)], axis=1)


class Hopper(Walker2d):
    def _limit_health(self) -> None:
        super()._limit_health()
        self._narrow(slice(2, None), self.original._healthy_state_range)


class Ant(Walker2d):
    unseen, normal_speeds = 2, True

    def prepare(self) -> None:
        super().prepare()
        self._place = self.sim.xpos[:, self.model.body(self.original._main_body).id, :2]
        self._forces, self._scratch = np.zeros((self.size, self.model.nbody, 6)), mujoco.MjData(self.model)
        self._times = np.zeros(self.size)
        self._given_forces = None if getattr(self.sim, "persistent", True) else self.sim.cfrc_ext  # by Warp

    def _limit_health(self) -> None:
        self._narrow(2, tuple(np.nextafter(self.original._healthy_z_range, [-np.inf, np.inf])))  # the ends count

    def reset(self, row: int, rng: np.random.Generator) -> None:
        super().reset(row, rng)
        self._forces[row], self._times[row] = np.clip(0, *self.original._contact_force_range), 0

    def _effort(self, actions: np.ndarray) -> np.ndarray:
        # A batch cannot call mj_rnePostConstraint, and the external forces depend on no parameter once it has stepped.
        stepped = np.flatnonzero(self.sim.time != self._times)
        if self._given_forces is not None:
            self._forces[stepped], stepped = self._given_forces[stepped], stepped[:0]
        for row in stepped:
            mujoco.mj_rnePostConstraint(self.model, self.sim.get_data(row, self._scratch))
            self._forces[row] = self._scratch.cfrc_ext
        self._times[:] = self.sim.time
        self._forces.clip(*self.original._contact_force_range, out=self._forces)
        impacts = np.square(self._forces).reshape(self.size, -1).sum(1)
        self.terms["reward_contact"] = -self.original._contact_cost_weight * impacts
        return super()._effort(actions) - self.terms["reward_contact"]

    def observe(self) -> np.ndarray:
        forces = [self._forces[:, 1:].reshape(self.size, -1)] * self.original._include_cfrc_ext_in_observation
        return np.hstack([self._seen, self.qvel, *forces])


REIMPLEMENTATIONS: dict[str, type[Reimplementation]] = {
    f"{task.__name__}-v5": task
    for task in (InvertedPendulum, InvertedDoublePendulum, Reacher, Swimmer, Hopper, Walker2d, HalfCheetah, Ant)
}
"""The reimplemented tasks by their Gymnasium ids."""
