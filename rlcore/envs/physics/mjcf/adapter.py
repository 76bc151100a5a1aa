"""Applies MuJoCo model parameters, such as `body.torso.mass`, to a single Gymnasium environment."""

import copy
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import gymnasium
import mujoco
import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.allowed import Allowed
from rlcore.envs.physics.adapters import EnvAdapter
from rlcore.envs.physics.finding import follow, route_to_data
from rlcore.envs.physics.mjcf import actuators
from rlcore.envs.physics.mjcf.catalogue import Binding, Catalogue
from rlcore.envs.physics.mjcf.drives import WRITTEN, Drives, state_limits
from rlcore.envs.physics.mjcf.pushes import Pushes
from rlcore.envs.physics.mjcf.suggestions import suggestions
from rlcore.envs.physics.setters import ParameterSetter, scaled_setter
from rlcore.envs.physics.state import State
from rlcore.envs.robots.robot import Robot
from rlcore.errors import InputError

BLOW_UPS = tuple(int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC"))
TOO_FAST = mujoco.mjMAXVAL  # MuJoCo itself notices a velocity above this only in the next step
# A user's setter may scale these arrays in place, so they are restored to the model's own values before every episode.
_RESTORED_FOR_SETTERS = (
    *("body_mass", "body_inertia", "geom_friction", "pair_friction"),
    *("dof_damping", "dof_armature", "jnt_stiffness", "actuator_gear"),
)
_MISLEADING = {
    "body_mass": "would leave the inertia as it was. Use body.NAME.mass",
    "geom_friction": "is overruled by the other geom of each contact. Use friction or geom.NAME.friction",
    "geom_size": "would leave masses and collision bounds as they were. Use geom.NAME.size",
}


def quieten_mujoco() -> None:
    """Send MuJoCo's warnings to Python's logging, unless a handler is already set."""
    if mujoco.get_mju_user_warning() is None:  # by default MuJoCo writes a log into the working folder
        mujoco.set_mju_user_warning(logging.getLogger("mujoco").info)


def has_diverged(data: mujoco.MjData) -> bool:
    """Return whether the simulation in `data` has diverged.

    The observations do not show this, because MuJoCo resets a diverged simulation and they stay finite.
    """
    counts = data.warning.number
    return any(counts[kind] for kind in BLOW_UPS) or not np.abs(data.qvel).max(initial=0) < TOO_FAST


class Mujoco(EnvAdapter):
    """The adapter for any environment that holds a MuJoCo model.

    Setters only record their values, and `derive` then writes them into the model together.
    """

    def __init__(self, env: gymnasium.Env, paths: list[str]) -> None:
        super().__init__(env, paths)
        self._outer, self._route = env, route_to_data(self.env) or ()
        self._attach()
        self._first_model = self.model
        self._bindings: dict[str, Binding] = {}
        self._values: dict[str, float] = {}
        self.robot = robot if isinstance(robot := getattr(self.env, "robot", None), Robot) else None
        """The task, if the environment runs a `Robot`."""
        quieten_mujoco()

    @cached_property
    def catalogue(self) -> Catalogue:
        """The parameter paths of the model that the environment had when it was built."""
        return Catalogue(self._first_model, self.legacy_mujoco)

    def _attach(self) -> None:
        self.data: mujoco.MjData = follow(self.env, self._route) if self._route else mujoco.MjData(self.env.model)
        self.model: mujoco.MjModel = self.data.model
        self._scratch = mujoco.MjData(self.model)  # mj_setConst overwrites the positions in its data

    def known_paths(self) -> list[str]:
        return [*self.catalogue.paths(), *(self.robot.task_parameters if self.robot else ())]

    def suggestions(self) -> dict[str, tuple[dict[str, Any], str]]:
        return suggestions(self.catalogue)

    def setter_for(self, path: str, parameter: ParameterConfig) -> ParameterSetter | None:
        at_home = getattr(self.env, "model", None) is self.model
        if "." not in path and hasattr(self.env, path) and (path == "push" or not at_home):
            return None  # the environment's own attribute of that name
        if (binding := self._task_binding(path, parameter) or self.catalogue.bind(path, parameter)) is None:
            return None
        self._bindings[path] = binding
        return replace(binding.setter, before_reset=partial(self._values.__setitem__, path))

    def _task_binding(self, path: str, parameter: ParameterConfig) -> Binding | None:
        if self.robot is None or path not in self.robot.task_parameters:
            return None
        nominal, allowed = self.robot.task_parameters[path], self.robot.task_limits.get(path, Allowed())
        return Binding(scaled_setter(nominal, parameter.relative, allowed=allowed), task_parameter=path)

    def set_task_values(self, envs: np.ndarray, values: np.ndarray) -> None:
        """Give the `Robot` its own parameters for `envs`, from all parameters' `values` as (envs, parameters)."""
        for binding, column in zip(self.bindings, values.T, strict=True):
            if self.robot and binding and binding.task_parameter:
                self.robot.task_values[binding.task_parameter][envs] = column * binding.setter.unit

    def matches(self, path: str, parameter: ParameterConfig) -> dict[str, str] | None:
        return self.catalogue.matches(path, parameter)

    def objection(self, path: str) -> str | None:
        field = re.sub(r"\[-?\d+\]", "", path).rpartition(".")[2]
        if "." in path and field in _MISLEADING:
            return f"setting '{path}' {_MISLEADING[field]}."
        if raw := re.search(r"\.actuator_(?:gain|bias)prm(?:\[(-?\d+)\])?", path):
            named = [int(raw[1])] if raw[1] else range(actuators.count(self.model))
            moves_set_point = "gainprm" in path or not path.endswith("[2]")
            if moves_set_point and any(actuators.is_servo(self.model, actuator) for actuator in named):
                return f"setting '{path}' alone would move a servo's set point. Use actuator.NAME.kp or .strength."
        return None

    def warning(self, path: str) -> str | None:
        if path.endswith(".gear") and (servos := self.catalogue.servos(path)):
            return f"a gear divides the set point of the servo '{servos[0]}'. For a stronger motor, use `strength`."
        return None

    def is_physical(self, path: str) -> bool:
        return path in self._bindings

    def is_meant_to_show(self, path: str) -> bool:
        return self.is_physical(path) and path.endswith(".offset")

    def exposure_hint(self) -> str:
        shows_masses = getattr(self.env, "_include_cinert_in_observation", False)
        return "`cinert` holds the masses: set env.kwargs.include_cinert_in_observation: false." * shows_masses

    def step_seconds(self) -> float | None:
        if seconds := super().step_seconds():
            return seconds
        self._outer.reset(seed=0)
        self._follow_the_model()
        before, actions = self.data.time, copy.deepcopy(self._outer.action_space)
        actions.seed(0)
        self._outer.step(actions.sample())
        return float(f"{self.data.time - before:.12g}") or None

    def ready(self, paths: Sequence[str | None], dt: Callable[[], float]) -> None:
        self.bindings = [self._bindings.get(path or "") for path in paths]
        """Each parameter's binding to the model, or None for a user's setter or a plain attribute."""
        self._order, self.editor = [path or "" for path in paths], self.catalogue.editor(self.bindings)
        self.editor.set_switches(self.model)
        self.drives = self._install_drives() if self.editor.has_drives else None
        self._own = self.editor.read(self.model)
        restored = (*_RESTORED_FOR_SETTERS * (None in paths), *WRITTEN * bool(self.drives))
        self._whole = {name: getattr(self.model, name).copy() for name in restored}
        self._first_pose = self.model.qpos0.copy(), np.copy(getattr(self.env, "init_qpos", ()))
        self._recomputes = self.editor.moves_constants or None in self.bindings
        pushes = [binding.push if binding else None for binding in self.bindings]
        self.pushes = Pushes(self.model, pushes, dt()) if any(pushes) else None
        if self._recomputes:
            compiled = copy.copy(self.model)
            mujoco.mj_setConst(compiled, self._scratch)
            self._compiled_welds = compiled.eq_data.copy()
        if "body_ipos" in self.editor.fields:
            self._require_movable_centres()

    def _install_drives(self) -> Drives:
        """Make the environment update its drives before each step of the physics."""
        state_limits(self.model)
        drives, env = Drives(self.model, 1), self.env
        arrays = [getattr(self.model, name)[None] for name in WRITTEN]
        update = partial(drives.update, arrays, lambda name: getattr(self.data, name)[None])
        if self.robot:
            env.before_physics = update
        elif simulate := getattr(env, "do_simulation", None):  # as Gymnasium's MujocoEnv has

            def in_single_steps(controls: np.ndarray, steps: int) -> None:
                for _ in range(steps):
                    self.data.ctrl[:] = controls
                    update()
                    simulate(controls, 1)

            env.do_simulation = in_single_steps
        else:
            raise InputError(
                "parameters: an actuator's friction, backlash and torque drop change between the steps of the physics, "
                "which rlcore can only reach in a Robot or in one of Gymnasium's MuJoCo environments."
            )
        return drives

    def _require_movable_centres(self) -> None:
        for body in set(self.editor.fields["body_ipos"][0] // 3):
            if self.model.body_simple[body] and self.model.body_dofnum[body]:
                name = list(self.catalogue.names["body"])[body]
                raise InputError(
                    f"parameters: MuJoCo compiled the body '{name}' as simple, which fixes its centre of mass. "
                    'Give it simple="false" in the MJCF.'
                )

    def restore(self) -> None:
        self._follow_the_model()
        for name, own in self._whole.items():
            getattr(self.model, name)[:] = own
        self.editor.write(self.model, self._own)

    def derive(self) -> None:
        self._episode_values = np.array([[self._values.get(path, 0.0) for path in self._order]])
        self.set_task_values(np.zeros(1, int), self._episode_values)
        model, editor = self.model, self.editor
        editor.write(model, (slots := editor.edited(editor.read(model), self._episode_values))[0])
        if self.drives:
            self.drives.begin(
                np.zeros(1, int), editor.drive_levels(slots), [getattr(model, name)[None] for name in WRITTEN]
            )
        if self._recomputes:
            # mj_setConst derives every weld's pose anew, and would undo those that the environment has set.
            theirs = (model.eq_data != self._compiled_welds).any(1)
            kept = model.eq_data[theirs]
            mujoco.mj_setConst(model, self._scratch)
            self._compiled_welds[~theirs], model.eq_data[theirs] = model.eq_data[~theirs], kept
        if "qpos0" in editor.fields and self._first_pose[1].shape == model.qpos0.shape:
            self.env.init_qpos[:] = self._first_pose[1] + (model.qpos0 - self._first_pose[0])

    def begin(self, seed: int) -> None:
        self._seed, self._elapsed = np.array([seed]), np.zeros(1, np.int64)
        if self._follow_the_model():
            self.derive()
            mujoco.mj_forward(self.model, self.data)

    def _follow_the_model(self) -> bool:
        """Switch to the environment's current model, and return whether it is a new one that needs the parameters.

        Some environments compile a new model at every reset.
        """
        if not self._route or follow(self.env, self._route) is self.data:
            return False
        earlier = self.model
        self._attach()
        if self.model is earlier or not hasattr(self, "editor"):
            return False
        if any(getattr(self.model, n) != getattr(earlier, n) for n in ("nbody", "ngeom", "njnt", "nu", "neq")):
            if any(self.bindings):
                raise InputError("its model has other elements after a reset, so paths cannot follow. Use a `setter`.")
            self._whole, self._recomputes = {}, False
        self.editor.set_switches(self.model)
        self._own, self._compiled_welds = self.editor.read(self.model), self.model.eq_data.copy()
        return True

    def step(self, env: gymnasium.Env, action: Any) -> Any:
        if self.pushes is None:
            return env.step(action)
        applied, bodies = self.data.xfrc_applied, self.pushes.bodies
        own, pushed = applied[bodies, :3], None

        def withdraw() -> None:
            if pushed is not None:  # keep any force that the environment itself has set since the push
                applied[bodies, :3] = np.where(applied[bodies, :3] == pushed, own, applied[bodies, :3])

        def push() -> None:
            nonlocal own, pushed
            assert self.pushes
            withdraw()  # a wrapper may take several steps
            own = applied[bodies, :3]
            applied[bodies, :3] = pushed = own + self.pushes.forces(self._episode_values, self._seed, self._elapsed)[0]

        if hasattr(self.env, "after_control"):
            self.env.after_control = push
        else:
            push()
        outcome = env.step(action)
        self._elapsed += 1
        withdraw()
        return outcome

    def state(self) -> State:
        def write(state: np.ndarray) -> None:
            self.data.qpos[:], self.data.qvel[:] = np.split(state, [self.model.nq])
            mujoco.mj_forward(self.model, self.data)

        return State(lambda: np.concatenate([self.data.qpos, self.data.qvel]), write)

    def state_under_load(self, steps: int) -> np.ndarray:
        data = copy.copy(self.data)
        data.qfrc_applied[:] = 1e-3
        mujoco.mj_step(self.model, data, steps)
        return np.concatenate([data.qpos, data.qvel])

    def is_unstable(self) -> bool:
        return has_diverged(self.data)
