"""The class that users extend to give their MJCF model a task. docs/robots.md is the guide."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TimeLimit

from rlcore.envs.physics.mjcf import actuators, bodies
from rlcore.envs.robots.fields import add_demanding_sensors, explaining_refused_writes
from rlcore.errors import InputError


class Robot(ABC):
    """A task for `size` simulations at once. `sim` has MjData's fields, each with one row for a simulation."""

    xml: str | Path
    """The MJCF file, relative to the module that names it."""
    substeps = 1
    """Physics steps for each action."""
    max_episode_steps = 1000
    keyframe: int | str | None = 0
    """The pose in which episodes begin. With None, or in a model without keyframes, it is `qpos0`."""
    servo_reach: float | None = None
    """How far a position servo's set point may lie from that pose. By default, anywhere in its range."""
    fresh_kinematics = True
    """Whether positions and velocities, such as `xpos`, are recomputed after a step, or lag it by one substep."""

    model: mujoco.MjModel
    """It has the nominal values, and is read-only."""
    sim: Any
    policy_actions: np.ndarray
    """(size, actions): what the policy last chose, before any delay, gain or noise. It is zero after a reset."""
    size: int
    dt: float
    """Seconds for each action."""
    home: np.ndarray
    """`qpos` in the first pose."""

    def edit(self, spec: mujoco.MjSpec) -> None:  # noqa: B027
        """Change the model before it is compiled, as by adding a floor."""

    def prepare(self) -> None:  # noqa: B027
        """Look up indices, and make the arrays in which each row keeps its own state."""

    def reset(self, row: int, rng: np.random.Generator) -> None:  # noqa: B027
        """Begin one row's episode from the first pose. Draw only from `rng`."""

    def control(self, actions: np.ndarray) -> None:
        """Called before the physics, with the actions that reach the actuators, after any delay, gain or noise."""
        self.sim.ctrl[:] = actions

    def terminated(self) -> np.ndarray:
        """(size,) bool. Called first after the physics."""
        return np.zeros(self.size, bool)

    @abstractmethod
    def reward(self, actions: np.ndarray) -> np.ndarray:
        """(size,). Called once for each step, with the actions that the policy chose."""

    @abstractmethod
    def observe(self) -> np.ndarray | Mapping[str, Any]:
        """(size, features). It must change nothing, since it is also called whenever any row is reset."""

    def success(self) -> np.ndarray | None:
        """(size,) bool, if the task has a goal."""
        return None

    def info(self) -> dict[str, np.ndarray]:
        """Your own metrics by name, each (size,). Called once for each step, after `reward`."""
        return {}

    def action_space(self) -> Box:
        """The controls' ranges. Those without one get ±1 or, for a servo, its joint's range."""
        model = self.model
        limited = model.actuator_ctrllimited.astype(bool)
        ends = np.where(limited[:, None], model.actuator_ctrlrange, [-1.0, 1.0])
        for actuator in range(actuators.count(model)):
            joint = actuators.driven_joint(model, actuator)
            if joint is None or model.jnt_type[joint] not in bodies.ONE_AXIS or not _takes_a_position(model, actuator):
                continue
            place = model.actuator_ctrladr[actuator] if hasattr(model, "actuator_ctrladr") else actuator
            gear = actuators.gear(model, actuator).own or 0
            home = gear * self.home[model.jnt_qposadr[joint]]
            if not limited[place]:
                span = model.jnt_range[joint] if model.jnt_limited[joint] else home / gear + np.array([-np.pi, np.pi])
                ends[place] = np.sort(gear * span)
            if self.servo_reach is not None:
                ends[place] = np.clip([home - self.servo_reach, home + self.servo_reach], *ends[place])
        return Box(ends[:, 0].astype(np.float32), ends[:, 1].astype(np.float32))

    @classmethod
    def as_env(cls, render_mode: str | None = None, **kwargs: Any) -> gymnasium.Env:
        """One simulation as an ordinary Gymnasium environment."""
        from rlcore.envs.robots.single import RobotEnv

        robot = cls(**kwargs)
        return TimeLimit(RobotEnv(robot, render_mode), robot.max_episode_steps)


def _takes_a_position(model: mujoco.MjModel, actuator: int) -> bool:
    integrates = model.actuator_dyntype[actuator] == int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
    gain, stiffness = model.actuator_gainprm[actuator, 0], -model.actuator_biasprm[actuator, 1]
    rescales = model.actuator_gaintype[actuator] == int(mujoco.mjtGain.mjGAIN_FIXED) and gain != stiffness
    return bool(actuators.kp(model, actuator)) and not (integrates or rescales)


def read_spec(path: Path) -> mujoco.MjSpec:
    try:
        return mujoco.MjSpec.from_file(str(path))
    except ValueError as error:
        raise InputError(f"Cannot read {path} as MJCF: {str(error).strip()}") from error


def compile_model(robot: Robot, legacy: bool = False) -> mujoco.MjModel:
    owner = next((kind for kind in type(robot).__mro__ if "xml" in vars(kind)), type(robot))
    source = getattr(sys.modules.get(owner.__module__), "__file__", None)  # a notebook has none
    spec = read_spec((Path(source).parent if source else Path()) / robot.xml)
    robot.edit(spec)
    for body in spec.bodies[1:] if hasattr(spec.worldbody, "simple") else ():
        body.simple = False  # or its centre of mass could not move
    if not legacy:
        add_demanding_sensors(spec)
    return spec.compile()


def first_key(robot: Robot, model: mujoco.MjModel) -> int:
    """-1 stands for `qpos0`."""
    return -1 if robot.keyframe is None or (robot.keyframe == 0 and not model.nkey) else model.key(robot.keyframe).id


def attach(robot: Robot, model: mujoco.MjModel, sim: Any, size: int) -> None:
    key = first_key(robot, model)
    robot.model, robot.sim, robot.size, robot.dt = model, sim, size, model.opt.timestep * robot.substeps
    robot.home = (model.qpos0 if key < 0 else model.key_qpos[key]).copy()
    with explaining_refused_writes():
        robot.prepare()


def checked_array(robot: Robot, method: str, result: Any, dtype: type, dimensions: int = 1) -> np.ndarray:
    """What one of the robot's methods gave, as a new array."""
    array: np.ndarray = np.array(result, dtype)
    if array.ndim != dimensions or len(array) != robot.size:
        wanted = f"({robot.size}, features)" if dimensions > 1 else f"({robot.size},)"
        raise InputError(f"env: {type(robot).__name__}.{method} must give the shape {wanted}, but gave {array.shape}.")
    return array


def observation_space_of(robot: Robot) -> gymnasium.Space:
    """Return the space of what `robot.observe` gives now: a Box, or a Dict with its keys in the same order."""

    def space_of(given: Any, name: str) -> gymnasium.Space:
        if not isinstance(given, Mapping):
            return Box(-np.inf, np.inf, checked_array(robot, name, given, float, 2).shape[1:], np.float64)
        if not given or not all(isinstance(key, str) for key in given):
            raise InputError(f"env: {type(robot).__name__}.{name} must give at least one part, each named by a string.")
        return Dict([(key, space_of(part, f"{name}[{key!r}]")) for key, part in given.items()])

    return space_of(robot.observe(), "observe")


def flat_observations(robot: Robot, space: gymnasium.Space) -> np.ndarray:
    """Return what `robot.observe` gives as a new (size, features) float64 array, in the order of `space`."""

    def flat(given: Any, part: Any, name: str) -> np.ndarray:
        is_dict = isinstance(given, Mapping)
        if is_dict and isinstance(part, Dict) and given.keys() == part.spaces.keys():
            return np.hstack([flat(given[key], inner, f"{name}[{key!r}]") for key, inner in part.items()])
        if not is_dict and (array := checked_array(robot, name, given, float, 2)).shape[1:] == part.shape:
            return array
        raise InputError(f"env: {type(robot).__name__}.{name} must give the same parts and shapes at every call.")

    return flat(robot.observe(), space, "observe")


def info_of(robot: Robot) -> dict[str, np.ndarray]:
    return {name: checked_array(robot, f"info()[{name!r}]", values, float) for name, values in robot.info().items()}
