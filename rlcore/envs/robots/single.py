"""A robot on one MjData: for wrappers, setters, videos and MuJoCo before 3.17. It gives the batch's results."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box

from rlcore.envs.robots.robot import Robot, attach, compile_model, first_key, info_of, rows_of

WIDTH, HEIGHT = 480, 360


class _OneRow:
    """An MjData or one of its named views, with a leading axis on every field."""

    def __init__(self, inner: Any) -> None:
        vars(self)["_inner"] = inner

    def __getattr__(self, name: str) -> Any:
        found = getattr(vars(self).get("_inner"), name)
        if callable(found):
            return lambda key: _OneRow(found(key))
        return found if name in ("id", "name") else np.asarray(found)[None]

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)[...] = value


class RobotEnv(gymnasium.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"]}  # type: ignore[misc]

    def __init__(self, robot: Robot, render_mode: str | None = None) -> None:
        self.render_mode, self.model = render_mode, compile_model(robot)
        self.data, self.robot = mujoco.MjData(self.model), robot
        attach(robot, copy.copy(self.model), _OneRow(self.data), 1)
        self.dt, self.action_space = robot.dt, robot.action_space()
        self._key = first_key(robot, self.model)
        self._renderer: Any = None
        self.after_control: Callable[[], None] | None = None
        """Where pushes are added, since `control` may assign forces of its own."""
        self.observation_space = Box(-np.inf, np.inf, self.reset(seed=0)[0].shape, np.float64)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        mujoco.mj_resetDataKeyframe(self.model, self.data, self._key)
        self.robot.reset(0, self.np_random)
        mujoco.mj_forward(self.model, self.data)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        robot, actions = self.robot, np.asarray(action)[None]
        robot.control(actions)
        if self.after_control:
            self.after_control()
        mujoco.mj_step(self.model, self.data, robot.substeps)
        if robot.fresh_kinematics:
            mujoco.mj_step1(self.model, self.data)
        terminated = rows_of(robot, "terminated", robot.terminated(), bool)[0]
        reward, success = rows_of(robot, "reward", robot.reward(actions), float)[0], robot.success()
        info = {name: values[0] for name, values in info_of(robot).items()}
        info |= {} if success is None else {"is_success": rows_of(robot, "success", success, bool)[0]}
        return self._observation(), float(reward), bool(terminated), False, info

    def _observation(self) -> np.ndarray:
        return rows_of(self.robot, "observe", self.robot.observe(), float, 2)[0]

    def render(self) -> Any:
        """From the model's first camera, or else from one that follows the robot."""
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

        model = self.model
        if self._renderer is None:
            model.vis.global_.offwidth, model.vis.global_.offheight = WIDTH, HEIGHT
            chase = {"distance": 2 * model.stat.extent, "elevation": -20, "lookat": model.stat.center}
            self._renderer = MujocoRenderer(model, self.data, chase, WIDTH, HEIGHT, camera_id=min(model.ncam - 1, 0))
        if self._renderer.viewer:
            self._renderer.viewer.cam.lookat[:] = self.data.subtree_com[0]
        return self._renderer.render("rgb_array")

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
