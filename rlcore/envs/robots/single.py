"""Run a `Robot` as one Gymnasium environment, which wrappers, setters, videos and MuJoCo before 3.17 need."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium
import mujoco
import numpy as np

from rlcore.envs.make import legacy_mujoco
from rlcore.envs.robots.fields import ReadOnlyModel, explaining_refused_writes
from rlcore.envs.robots.one_simulation import OneSimulation
from rlcore.envs.robots.robot import (
    Robot,
    attach,
    checked_array,
    compile_model,
    first_key,
    flat_observations,
    info_of,
    observation_space_of,
)
from rlcore.envs.robots.window import Window
from rlcore.envs.spaces import map_observations, unflatten
from rlcore.errors import InputError

WIDTH, HEIGHT = 480, 360


class RobotEnv(gymnasium.Env):
    """A `Robot` on a single MjData. It gives the same results as one simulation of the `mujoco` backend."""

    metadata: ClassVar = {"render_modes": ["human", "rgb_array"]}  # type: ignore[misc]

    def __init__(self, robot: Robot, render_mode: str | None = None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(f"render_mode: a Robot renders as `human` or `rgb_array`, not as {render_mode!r}.")
        self._legacy = legacy_mujoco.get()
        self.render_mode, self.model = render_mode, compile_model(robot, self._legacy)
        self.data, self.robot = mujoco.MjData(self.model), robot
        self._sim, self._key = OneSimulation(self.data, self._legacy), first_key(robot, self.model)
        self._shared = None if self._legacy else ReadOnlyModel(self.model)
        self._first_pose()
        attach(robot, self._shared.model if self._shared else copy.copy(self.model), self._sim, 1)
        self.dt, self.action_space = robot.dt, robot.action_space()
        self._policy_actions = robot.policy_actions = np.zeros((1, *(self.action_space.shape or ())))
        self._renderer: Any = None
        self._window: Window | None = None
        self.after_control: Callable[[], None] | None = None
        """A hook that adds pushes. It runs after the task's `control`, which may overwrite the applied forces."""
        self.before_physics: Callable[[], None] | None = None
        """A hook that runs before each step of the physics."""
        self.announced: tuple[np.ndarray, np.ndarray] | None = None
        """The next step's action after the effects and before them, which a batch with effects sets."""
        super().reset(seed=0)
        with explaining_refused_writes():
            self._begin_episode()
            self.observation_space = observation_space_of(robot)
        self._require_same_options()

    def _first_pose(self) -> None:
        self._sim.call(mujoco.mj_resetDataKeyframe, self._key)
        if not self._legacy:
            self._sim.forward()

    def _begin_episode(self) -> None:
        self._first_pose()
        self._policy_actions[:], self._sim.resetting, self.announced = 0, True, None
        self.robot.reset(0, self.np_random)
        self._sim.resetting = False
        self._sim.forward()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        with explaining_refused_writes():
            self._begin_episode()
            self._show_if_watched()
            return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        robot, actions = self.robot, np.array(action)[None]
        self._policy_actions[:] = chosen = self._policy_action(actions[0])[None].copy()
        with explaining_refused_writes():
            robot.control(actions)
            if self.after_control:
                self.after_control()
            self.step_physics(robot.substeps)
            if robot.fresh_kinematics:
                self._sim.call(mujoco.mj_step1)
            terminated = checked_array(robot, "terminated", robot.terminated(), bool)[0]
            reward, success = checked_array(robot, "reward", robot.reward(chosen), float)[0], robot.success()
            info = {name: values[0] for name, values in info_of(robot).items()}
            info |= {} if success is None else {"is_success": checked_array(robot, "success", success, bool)[0]}
            self._show_if_watched()
            return self._observation(), float(reward), bool(terminated), False, info

    def step_physics(self, steps: int) -> None:
        """Take so many steps of the physics, under the controls that are set."""
        for count in [1] * steps if self.before_physics else [steps]:
            if self.before_physics:
                self.before_physics()
            self._sim.call(mujoco.mj_step, count)

    def _show_if_watched(self) -> None:
        if self.render_mode == "human":
            self._window = self._window or Window(self.model)
            if self._window.is_open:
                self._window.show(self.data, self.dt)

    def _policy_action(self, action: np.ndarray) -> np.ndarray:
        if self.announced is None or self._legacy:
            return action
        expected, chosen = self.announced
        if not np.array_equal(action, expected):
            raise InputError(
                "env.wrappers: one of them changes the actions, so the task cannot be told what the policy chose "
                "before their delay, gain or noise. Do that in the task's `control`, or in an ActionWrapper "
                "that is a plain function of the action."
            )
        return chosen

    def _require_same_options(self) -> None:
        if self._shared:
            self._shared.require_same_options()

    def _observation(self) -> Any:
        self._require_same_options()
        space = self.observation_space
        return map_observations(lambda batch: batch[0], unflatten(space, flat_observations(self.robot, space)))

    def render(self) -> Any:
        """Return an RGB picture from the model's first camera or, if it has none, from one that follows the robot."""
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

        if self.render_mode == "human":  # `reset` and `step` draw
            return None
        model = self.model
        if self._renderer is None:
            model.vis.global_.offwidth, model.vis.global_.offheight = WIDTH, HEIGHT
            if not (model.geom_group[model.body_weldid[model.geom_bodyid] > 0] < 3).any():
                model.geom_group[:] = 0  # a model without its meshes has only the hidden collision shapes
            chase = {"distance": 2 * model.stat.extent, "elevation": -20, "lookat": model.stat.center}
            self._renderer = MujocoRenderer(model, self.data, chase, WIDTH, HEIGHT, camera_id=min(model.ncam - 1, 0))
        if self._renderer.viewer:
            self._renderer.viewer.cam.lookat[:] = self.data.subtree_com[0]
        return self._renderer.render("rgb_array")

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
        if self._window:
            self._window.close()
