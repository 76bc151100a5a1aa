"""`ComposedRobot`, a `Robot` whose task is a list of terms."""

import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import mujoco
import numpy as np

from rlcore.envs.allowed import NOT_NEGATIVE
from rlcore.envs.groups import CRITIC
from rlcore.envs.robots.robot import Robot, first_key
from rlcore.envs.spaces import ActionMap
from rlcore.envs.terms import terrain
from rlcore.envs.terms.anatomy import Anatomy
from rlcore.envs.terms.commands import Command
from rlcore.envs.terms.gait import Feet, Gait
from rlcore.envs.terms.parts import Base, Joints
from rlcore.envs.terms.runner import Runner
from rlcore.errors import InputError, suggest

Term = Callable[[Any], np.ndarray]
"""A function of the robot that returns one row for each simulation. It goes by the function's name."""
SomeCommand = TypeVar("SomeCommand", bound=Command)


class ComposedRobot(Robot):
    """A `Robot` that observes, rewards and ends its episodes by the terms that its class lists.

    ```python
    def height(robot):
        return robot.base.height


    class Hopper(ComposedRobot):
        xml, substeps = "hopper.xml", 4
        command = Joystick(forward=1.0, sideways=0.5, turn=1.0)
        actor_sees = [observations.gyro, observations.joint_position, observations.command]
        reward_weights = {rewards.speed_tracking: 1.0, height: 0.5, rewards.power: -0.3}
        ends_when = [endings.tipped_over]
    ```

    The argument `weights`, which is `env.kwargs.weights` in a config, changes weights by the terms' names. The task's
    parameter `penalties` multiplies all negative weights.
    """

    command: Command
    """What the robot is told to do."""
    gait: Gait | None = None
    """The robot's feet and their rhythm, which the terms about feet need."""
    actor_sees: Sequence[Term] = ()
    """The observation terms that the policy gets. Each is a named part of the observation."""
    critic_sees: Sequence[Term] = ()
    """The observation terms that only the critic gets, free of noise and latency."""
    reward_weights: Mapping[Term, float] = {}
    """The reward terms with their weights."""
    ends_when: Sequence[Term] = ()
    """The endings. If there are any, only a step that ends an episode can earn less than 0, so ending never pays."""
    start_noise = 0.1
    """How far from the first pose each joint may begin an episode, in rad. A slide moves by that share of the size."""
    runner: Runner | None = None
    """How an ONNX file from another trainer is wired to this task's sensors and servos, if one is to be tested."""

    anatomy: Anatomy
    """The robot's size, weight and parts in its first pose."""
    joints: Joints
    """The state of the driven joints."""
    terrain: "terrain.Floor"
    """The ground, whose `height_at` follows any slope, roughness or steps."""
    steps: np.ndarray
    """The steps that each episode had taken before this one, with shape (size,)."""
    earlier_actions: np.ndarray
    """The two actions before `policy_actions`, newest first, with shape (2, size, actions)."""
    ended: np.ndarray
    """Whether an ending holds after this step, as (size,) bool."""
    xp: Any = np
    """The module of the robot's arrays, which is torch on Warp. A term that calls it in place of NumPy runs on both."""
    episode_arrays: list[np.ndarray]
    """All that `reset` writes outside `sim`, each with the simulation index first."""

    _changed_weights: Mapping[str, float] = {}
    _has_terrain = False

    def __init__(self, weights: Mapping[str, float] | None = None, terrain: bool = False) -> None:
        """With `terrain`, tiles replace the floor. rlcore passes that if the config has a terrain parameter."""
        self._changed_weights, self._has_terrain = weights or {}, terrain

    @classmethod
    def arguments_for(cls, paths: Collection[str]) -> dict[str, Any]:
        """Return the constructor's arguments without which the task would lack some of the parameters at `paths`."""
        return {"terrain": True} if terrain.LIMITS.keys() & set(paths) else {}

    def _finish_model(self, spec: mujoco.MjSpec) -> None:
        self.task_parameters = {"penalties": 1.0, **self.task_parameters}
        self.task_limits = {"penalties": NOT_NEGATIVE, **self.task_limits}
        self._tiling = None
        if self._has_terrain:
            model = spec.compile()
            key = first_key(self, model)
            self._tiling = terrain.lay_tiles(spec, Anatomy(model, model.qpos0 if key < 0 else model.key_qpos[key]))
            self.task_parameters |= dict.fromkeys(terrain.LIMITS, 0.0)
            self.task_limits |= terrain.LIMITS

    def prepare(self) -> None:
        if not (self.actor_sees and self.reward_weights and hasattr(self, "command")):
            raise InputError(f"env: {type(self).__name__} must set `command`, `actor_sees` and `reward_weights`.")
        self._seen, self._known = _named(self.actor_sees), _named(self.critic_sees)
        self._endings, self._rewards = _named(self.ends_when), self._weighted_terms()
        vars(self).pop("base", None)  # a backend attaches the robot anew
        self.episode_arrays = []
        self.task_values = {name: self.episode_array(values) for name, values in self.task_values.items()}
        self.anatomy = Anatomy(self.model, self.home)
        self.joints = Joints(self)
        self.terrain = terrain.Terrain(self, self._tiling) if self._tiling else terrain.Floor(self)
        actions = ActionMap(self.action_space())
        self.action_scale, self._rest = self.constant(np.maximum(actions.scale, 1e-9)), actions.centre
        self.steps = self.episode_array(np.zeros(self.size, int))
        self.ended = self.xp.zeros_like(self.steps, dtype=bool)
        self.earlier_actions = self.episode_array(np.zeros((self.size, 2, actions.size))).swapaxes(0, 1)
        self.command = copy.copy(self.command)
        self.command.prepare(self)
        if self.gait:
            self.feet = Feet(self, self.gait)
        self._metrics: dict[str, np.ndarray] = {}

    def terms(self) -> list[Term]:
        """Return all terms that a step calls."""
        rewards = [term for term, _ in self._rewards.values()]
        return [*self.ends_when, *rewards, *self.actor_sees, *self.critic_sees]

    def constant(self, values: np.ndarray) -> np.ndarray:
        """Return `values` as an array of `xp`, which nothing may change."""
        return values if self.xp is np else self.sim.constant(values)

    def episode_array(self, values: np.ndarray) -> np.ndarray:
        """Return `values` as a new one of `episode_arrays`."""
        self.episode_arrays.append(values if self.xp is np else self.sim.constant(values).clone())
        return self.episode_arrays[-1]

    @cached_property
    def _start_noise(self) -> np.ndarray:
        is_hinge = self.model.jnt_type[self.anatomy.joints] == int(mujoco.mjtJoint.mjJNT_HINGE)
        widest = (self.joints.highest - self.joints.lowest) / 4  # a gripper's whole travel may be a centimetre
        return np.minimum(self.start_noise * np.where(is_hinge, 1, self.anatomy.length), widest)

    def _weighted_terms(self) -> dict[str, tuple[Term, float]]:
        """Return the reward terms that count, with their weights, by name. A config may add any of rlcore's own."""
        from rlcore.envs.terms import rewards

        shipped = {name: x for name, x in vars(rewards).items() if getattr(x, "__module__", "") == rewards.__name__}
        terms = {name: x for name, x in shipped.items() if name[0] != "_"} | _named(list(self.reward_weights))
        if not isinstance(self._changed_weights, Mapping):
            raise InputError("env.kwargs.weights: give each weight by its term's name, as in {power: -0.5}.")
        weights = {term.__name__: x for term, x in self.reward_weights.items()} | dict(self._changed_weights)
        for name, weight in weights.items():
            if name not in terms:
                raise InputError(f"env.kwargs.weights: there is no reward term '{name}'. {suggest(str(name), terms)}")
            if isinstance(weight, bool) or not isinstance(weight, int | float) or not math.isfinite(weight):
                raise InputError(f"env: the weight of {name} must be a number, but is {weight!r}.")
        return {name: (terms[name], weight) for name, weight in weights.items() if weight}

    @cached_property
    def base(self) -> Base:
        """The state of the floating base."""
        if self.anatomy.free_joint is None:
            raise InputError("env: one of the task's terms needs a base with a free joint, and this robot is mounted.")
        return Base(self, self.anatomy.free_joint)

    @cached_property
    def feet(self) -> Feet:
        """The state of the feet and of the gait's clock, which `prepare` sets if there is a gait."""
        raise InputError("env: one of the task's terms is about feet, so the task must set `gait`.")

    def command_as(self, kind: type[SomeCommand]) -> SomeCommand:
        """Return the command, or raise `InputError` if it is not of the `kind` that a term needs."""
        if not isinstance(self.command, kind):
            raise InputError(f"env: one of the task's terms needs its `command` to be a {kind.__name__}.")
        return self.command

    def contact_forces(self) -> np.ndarray:
        """Return the contact force on every body in the world's axes, in N, with shape (size, bodies, 3)."""
        return self.sim.cfrc_ext[..., 3:] - self.sim.xfrc_applied[..., :3]

    def reset(self, row: int, rng: np.random.Generator) -> None:
        joints = self.joints
        pose = joints.home + rng.uniform(-1, 1, len(joints.home)) * self._start_noise
        self.sim.qpos[row, joints.places] = pose.clip(joints.lowest, joints.highest)
        self.steps[row], joints.earlier_velocity[row], self.earlier_actions[:, row] = 0, 0, self._rest
        self.command.reset(row, rng)
        if self.gait:
            self.feet.reset(row)
        self.terrain.reset(row, rng)

    def steer(self, stick: np.ndarray) -> None:
        self.command.steer(stick)

    def _value(self, name: str, term: Term, dimensions: int) -> np.ndarray:
        value = np.asarray(term(self)) if self.xp is np else term(self)
        if value.ndim != dimensions or len(value) != self.size:
            wanted = f"({self.size}, entries)" if dimensions > 1 else f"({self.size},)"
            raise InputError(f"env: the term {name} must give the shape {wanted}, but gave {value.shape}.")
        return value

    def terminated(self) -> np.ndarray:
        self._metrics = {f"ending.{name}": self._value(name, term, 1) for name, term in self._endings.items()}
        self.ended = self.xp.zeros_like(self.ended)
        for holds in self._metrics.values():
            self.ended |= holds != 0
        return self.ended

    def reward(self, actions: np.ndarray) -> np.ndarray:
        penalties = self.task_values["penalties"]
        total = self.xp.zeros_like(penalties)
        for name, (term, weight) in self._rewards.items():
            self._metrics[f"reward.{name}"] = share = self._value(name, term, 1) * weight * (weight > 0 or penalties)
            total += share
        self._advance()
        if not self._endings:
            return total
        return self.xp.where(self.ended, total.clip(max=0), total.clip(min=0))

    def _advance(self) -> None:
        self.earlier_actions[1] = self.earlier_actions[0]
        self.earlier_actions[0] = self.policy_actions
        self.joints.earlier_velocity[:] = self.joints.velocity
        self.steps += 1
        if self.gait:
            self.feet.advance()
        self.terrain.follow()
        self.command.advance()

    def success(self) -> np.ndarray | None:
        obeyed = self.command.success()
        return None if obeyed is None else obeyed & ~self.ended

    def observe(self) -> dict[str, Any]:
        seen: dict[str, Any] = {name: self._value(name, term, 2) for name, term in self._seen.items()}
        known = {name: self._value(name, term, 2) for name, term in self._known.items()}
        return seen | ({CRITIC: known} if known else {})

    def info(self) -> dict[str, np.ndarray]:
        return self.command.info() | self._metrics


def _named(terms: Sequence[Term]) -> dict[str, Term]:
    """Return `terms` by name, or raise `InputError` if one has no name of its own."""
    named: dict[str, Term] = {}
    for term in terms:
        name = getattr(term, "__name__", "")
        if not (callable(term) and name.isidentifier()):
            raise InputError(f"env: a term must be a function with a name, written with `def`, and {term!r} is none.")
        if name in (*named, CRITIC):
            raise InputError(f"env: the name '{name}' is taken, so another term cannot have it. Rename that.")
        named[name] = term
    return named
