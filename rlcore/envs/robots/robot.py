"""`Robot`, the class that users extend to give their MJCF model a task, and the helpers with which backends run one."""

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

from rlcore.envs.allowed import Allowed
from rlcore.envs.physics.mjcf import actuators, bodies
from rlcore.envs.robots.fields import add_demanding_sensors, explaining_refused_writes
from rlcore.envs.robots.model_edits import Gain, set_base, set_servos
from rlcore.errors import InputError


class Robot(ABC):
    """A task on a MuJoCo model, written once for `size` simulations that run side by side.

    ```python
    class Walker(Robot):
        xml, substeps = "walker.xml", 4

        def reward(self, actions):
            return self.sim.qvel[:, 0] - 0.01 * (actions**2).sum(1)

        def observe(self):
            return np.hstack([self.sim.qpos[:, 1:], self.sim.qvel])
    ```

    A config names the class as `env: module:Walker`. Each step calls `control`, then steps the physics, and then calls
    `terminated`, `reward`, `success`, `observe` and `info`.
    """

    xml: str | Path
    """The path of the MJCF or URDF file, relative to the module whose class sets it."""
    substeps = 1
    """The number of physics steps for each action."""
    max_episode_steps = 1000
    """The number of actions after which an episode is truncated."""
    keyframe: int | str | None = 0
    """The keyframe in which episodes begin. With None, or in a model without keyframes, they begin at `qpos0`."""
    free_base: bool | None = None
    """True gives the robot's base a free joint, and False fixes it to the world. None leaves the model as it is."""
    servo_gains: tuple[Gain, Gain] | None = None
    """The gains (kp, kv) of position servos that replace the model's motors, or that are added if it has none.

    Each is one number, or one for each actuator.
    """
    servo_reach: float | None = None
    """How far a position servo's set point may lie from the first pose, in the control's units. None sets no limit."""
    fresh_kinematics = True
    """Whether derived positions and velocities, such as `xpos`, are recomputed after a step or lag by one substep."""
    task_parameters: Mapping[str, float] = {}
    """Numbers of the task's own that a config may randomize by name, such as a goal's distance, with nominal values."""
    task_limits: Mapping[str, Allowed] = {}
    """The possible values of those of `task_parameters` that have limits."""

    model: mujoco.MjModel
    """The compiled model with its nominal values. It is read-only."""
    sim: Any
    """The fields of MjData with the simulation index first, such as `sim.qpos` of shape (size, nq)."""
    policy_actions: np.ndarray
    """The policy's last actions before any delay, gain or noise, as (size, actions). A reset sets them to zero."""
    task_values: dict[str, np.ndarray]
    """Each simulation's value of each of `task_parameters`, with shape (size,). They are set before `reset`."""
    size: int
    """The number of simulations."""
    dt: float
    """The seconds that one action lasts, which are `substeps` times the model's timestep."""
    home: np.ndarray
    """The `qpos` in which episodes begin, with shape (nq,)."""

    def edit(self, spec: mujoco.MjSpec) -> None:  # noqa: B027
        """Change the model's specification before it is compiled, for example to add a floor."""

    def _finish_model(self, spec: mujoco.MjSpec) -> None:  # noqa: B027
        """Make the changes that must follow the user's own in `edit`."""

    def prepare(self) -> None:  # noqa: B027
        """Look up indices in `model`, and make any arrays in which each simulation keeps a state of its own.

        This is called once, after `model`, `sim`, `size`, `dt` and `home` have been set.
        """

    def reset(self, row: int, rng: np.random.Generator) -> None:  # noqa: B027
        """Begin an episode in the simulation with index `row`, which has just been put into the first pose.

        Draw all randomness from `rng`, so that the episode depends only on its seed.
        """

    def control(self, actions: np.ndarray) -> None:
        """Apply `actions`, of shape (size, actions), before the physics step. By default they become `sim.ctrl`.

        These are the actions that reach the actuators, after any delay, gain or noise.
        """
        self.sim.ctrl[:] = actions

    def terminated(self) -> np.ndarray:
        """Return which episodes have terminated, as (size,) bool. It is the first method called after the physics."""
        return np.zeros(self.size, bool)

    @abstractmethod
    def reward(self, actions: np.ndarray) -> np.ndarray:
        """Return the rewards of this step, with shape (size,). It is called exactly once for each step.

        `actions` has shape (size, actions), and holds what the policy chose before any delay, gain or noise.
        """

    @abstractmethod
    def observe(self) -> np.ndarray | Mapping[str, Any]:
        """Return the observations, as one array of shape (size, features) or as a dict of such arrays.

        A dict gives the parts names, which effects can address, and may be nested. Only the critic sees the key
        `critic`:

        ```python
        return {"joints": self.sim.qpos[:, 7:], "critic": self.sim.qvel[:, :3]}
        ```

        This method must change nothing, since it is also called whenever any one simulation is reset.
        """

    def success(self) -> np.ndarray | None:
        """Return which simulations have reached the goal, as (size,) bool, or None if the task has no goal."""
        return None

    def info(self) -> dict[str, np.ndarray]:
        """Return your own metrics by name, each with shape (size,). It is called once for each step, after `reward`."""
        return {}

    def steer(self, stick: np.ndarray) -> None:  # noqa: B027
        """Take a command from the keys of `rlcore view`. `stick` is (forward, left, turn left), each within ±1."""

    def action_space(self) -> Box:
        """Return the space of one action, which by default has the ranges of the model's controls.

        A control without a range gets ±1 or, if it is a position servo, the range of its joint.
        """
        model = self.model
        limited = model.actuator_ctrllimited.astype(bool)
        ends = np.where(limited[:, None], model.actuator_ctrlrange, [-1.0, 1.0])
        for actuator in range(actuators.count(model)):
            joint = actuators.driven_joint(model, actuator)
            if joint is None or model.jnt_type[joint] not in bodies.ONE_AXIS or not _takes_a_position(model, actuator):
                continue
            place = actuators.control_of(model, actuator)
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
        """Return one simulation as an ordinary Gymnasium environment. Keyword arguments go to the constructor."""
        from rlcore.envs.robots.single import RobotEnv

        robot = cls(**kwargs)
        return TimeLimit(RobotEnv(robot, render_mode), robot.max_episode_steps)


def _takes_a_position(model: mujoco.MjModel, actuator: int) -> bool:
    """Return whether an actuator is a servo whose control is a position in its joint's own units."""
    integrates = model.actuator_dyntype[actuator] == int(mujoco.mjtDyn.mjDYN_INTEGRATOR)
    gain, stiffness = model.actuator_gainprm[actuator, 0], -model.actuator_biasprm[actuator, 1]
    rescales = model.actuator_gaintype[actuator] == int(mujoco.mjtGain.mjGAIN_FIXED) and gain != stiffness
    return bool(actuators.kp(model, actuator)) and not (integrates or rescales)


def servo_stiffnesses(model: mujoco.MjModel) -> np.ndarray:
    """Return the stiffness, at its joint, of each actuator that takes the position of a hinge or a slide."""
    joints = {actuator: actuators.driven_joint(model, actuator) for actuator in range(actuators.count(model))}
    servos = [x for x, joint in joints.items() if joint is not None and model.jnt_type[joint] in bodies.ONE_AXIS]
    return np.array(
        [
            -model.actuator_biasprm[x, 1] * (actuators.gear(model, x).own or 0) ** 2
            for x in servos
            if _takes_a_position(model, x)
        ]
    )


def read_spec(path: Path) -> mujoco.MjSpec:
    """Return the specification in an MJCF or URDF file, or raise `InputError` with MuJoCo's reason."""
    try:
        return mujoco.MjSpec.from_file(str(path))
    except ValueError as error:
        raise InputError(f"Cannot read {path} as MJCF or URDF: {str(error).strip()}") from error


def edited_spec(path: Path, free_base: bool | None, servo_gains: tuple[Gain, Gain] | None) -> mujoco.MjSpec:
    """Return the specification in a file, as a `Robot` with these two attributes changes it."""
    spec = read_spec(path)
    if free_base is not None:
        set_base(spec, free_base)
    if servo_gains is not None:
        set_servos(spec, *servo_gains)
    return spec


def compile_model(robot: Robot, legacy: bool = False) -> mujoco.MjModel:
    """Return the robot's model, compiled after `robot.edit`. `legacy` is the setting `env.legacy_mujoco`."""
    owner = next((kind for kind in type(robot).__mro__ if "xml" in vars(kind)), type(robot))
    source = getattr(sys.modules.get(owner.__module__), "__file__", None)  # a notebook has none
    spec = edited_spec((Path(source).parent if source else Path()) / robot.xml, robot.free_base, robot.servo_gains)
    robot.edit(spec)
    robot._finish_model(spec)
    for body in spec.bodies[1:] if hasattr(spec.worldbody, "simple") else ():
        body.simple = False  # or its centre of mass could not move
    if not legacy:
        add_demanding_sensors(spec)
    return spec.compile()


def first_key(robot: Robot, model: mujoco.MjModel) -> int:
    """Return the index of the keyframe in which the robot's episodes begin, or -1 for `qpos0`."""
    return -1 if robot.keyframe is None or (robot.keyframe == 0 and not model.nkey) else model.key(robot.keyframe).id


def attach(robot: Robot, model: mujoco.MjModel, sim: Any, size: int) -> None:
    """Give `robot` its model and its `size` simulations, and then call its `prepare`."""
    key = first_key(robot, model)
    robot.model, robot.sim, robot.size, robot.dt = model, sim, size, model.opt.timestep * robot.substeps
    robot.home = (model.qpos0 if key < 0 else model.key_qpos[key]).copy()
    robot.task_values = {name: np.full(size, float(nominal)) for name, nominal in robot.task_parameters.items()}
    with explaining_refused_writes():
        robot.prepare()


def checked_array(robot: Robot, method: str, result: Any, dtype: type, dimensions: int = 1) -> np.ndarray:
    """Return the `result` of a robot's method as a new array, or raise `InputError` if its shape is wrong.

    The shape must be (size,), or (size, features) if `dimensions` is 2.
    """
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
    """Return the robot's own metrics as new arrays, each with shape (size,)."""
    return {name: checked_array(robot, f"info()[{name!r}]", values, float) for name, values in robot.info().items()}
