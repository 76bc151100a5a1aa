"""The backend that runs a `Robot` on `mujoco.batch`, which steps many simulations on a pool of threads."""

from collections.abc import Callable
from typing import Any

import mujoco
import mujoco.batch
import numpy as np
from gymnasium.spaces import flatdim

from rlcore.envs.backends.mujoco_outcome import conclude
from rlcore.envs.backends.simulations import Simulations
from rlcore.envs.batch import Batch, EnvironmentFault, RawObservation, StepResult
from rlcore.envs.make import EnvConfig, time_limit
from rlcore.envs.physics.mjcf.adapter import Mujoco
from rlcore.envs.physics.mjcf.drives import WRITTEN, Drives
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.envs.robots.fields import ReadOnlyModel, explain_refused_write
from rlcore.envs.robots.reimplementations import Reimplementation
from rlcore.envs.robots.robot import Robot, attach, checked_array, first_key, flat_observations, info_of
from rlcore.envs.spaces import unflatten
from rlcore.errors import InputError, describe
from rlcore.support.plugins import import_extra
from rlcore.support.settings import canonical
from rlcore.support.threads import cores

_NO_STAGE, _VELOCITIES = int(mujoco.mjtStage.mjSTAGE_NONE), int(mujoco.mjtStage.mjSTAGE_VEL)


class MujocoBatch(Batch):
    """A batch of MuJoCo simulations of one `Robot`, each with its own values of the model's parameters.

    With `env.backend: warp`, the physics steps run on MuJoCo Warp instead.
    """

    preferred_size = 256

    def __init__(self, config: EnvConfig, original: RandomizedEnv, robot: Robot, size: int) -> None:
        """`original` is the task's Gymnasium form, which gives the model, spaces, time limit and parameters."""
        adapter = original.adapter
        assert isinstance(adapter, Mujoco)
        self.size, self.max_episode_steps, self._dt = size, time_limit(original.env), original.dt
        self.observation_space, self.action_space = original.env.observation_space, original.env.action_space
        self.nominal, self.allowed = original.described()
        self.robot, self._editor, self.pushes = robot, adapter.editor, adapter.pushes
        self._set_task_values = adapter.set_task_values
        threads = min(config.threads or cores(), size)
        # Gymnasium's own tasks see only what `mj_step` computes and what the actuators get, so ours must match that.
        self._legacy = config.legacy_mujoco or isinstance(robot, Reimplementation)
        if canonical(config.backend) == "warp":
            worlds = import_extra("rlcore.envs.backends.warp_worlds", "warp").WarpWorlds
            self.sim: Simulations = worlds(adapter.model, size, threads, self._legacy, config.device_in_use())
        else:
            self.sim = Simulations(adapter.model, size, threads, self._legacy)
        self._own, self._key = self._editor.read(adapter.model), first_key(robot, adapter.model)
        self._fields = [(self.sim.vary(name), *where) for name, where in self._editor.fields.items()]
        self._fields = [(array.reshape(size, -1, copy=False), at, span) for array, at, span in self._fields]
        self._drives = Drives(adapter.model, size) if adapter.drives else None
        self.has_drives = self._drives is not None
        self._driven = [self.sim.vary(name) for name in WRITTEN if self._drives]
        self.stage = _VELOCITIES if robot.fresh_kinematics else _NO_STAGE
        self._health, self._applied = (self.sim.status, self.sim.warning, self.sim.qvel), self.sim.xfrc_applied
        self.sim.reset(None, self._key, _NO_STAGE)
        self.sim.forward()
        self._shared = None if self._legacy else ReadOnlyModel(adapter.model)
        attach(robot, self._shared.model if self._shared else adapter.model, self.sim, size)
        self._policy_actions = robot.policy_actions = np.zeros((size, *(self.action_space.shape or ())))
        self._values = np.zeros((size, len(self.nominal)))
        self._seeds, self._elapsed = np.zeros((2, size), np.int64)
        self._running, self._unreported = np.zeros(size, bool), np.full(size, np.nan)
        self._shown = np.zeros((size, flatdim(self.observation_space)))

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        envs = mask.nonzero()[0]
        if len(envs):
            self._blaming(envs, "reset", self._reset, envs, values[envs], seeds[envs])
        return self._seen(self._shown.copy())

    def _seen(self, features: np.ndarray) -> RawObservation:
        space = self.observation_space
        return RawObservation(features if space.shape else unflatten(space, features))

    def _reset(self, envs: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> None:
        sim, robot, slots = self.sim, self.robot, self._editor.edited(self._own, values)
        for name, array in zip(WRITTEN, self._driven, strict=False):
            array[envs] = getattr(sim.model, name)
        for array, places, span in self._fields:
            array[envs[:, None], places] = slots[:, span]
        if self._drives:
            self._drives.begin(envs, self._editor.drive_levels(slots), self._driven)
        if self._editor.moves_constants:
            sim.set_const(envs)
        sim.reset(envs, self._key, _NO_STAGE)
        self._policy_actions[envs] = 0
        self._set_task_values(envs, values)
        if sim.computed and not self._legacy:  # the task may hold views of the computed fields
            sim.forward(envs)
        for index, seed in zip(envs.tolist(), seeds.tolist(), strict=True):
            sim.resetting = None if self._legacy else index
            robot.reset(index, np.random.default_rng(seed))
        sim.resetting = None
        sim.forward(envs)
        if self.pushes:
            self._values[envs], self._seeds[envs] = values, seeds
        self._running[envs], self._elapsed[envs] = True, 0
        self._shown[envs] = flat_observations(robot, self.observation_space)[envs]

    def step(self, actions: np.ndarray) -> StepResult:
        return self.step_altered(actions, actions)

    def step_altered(self, actions: np.ndarray, policy_actions: np.ndarray) -> StepResult:
        envs = self._running.nonzero()[0]
        return self._blaming(envs, "step", self._step, envs, actions, actions if self._legacy else policy_actions)

    def _step(self, envs: np.ndarray, actions: np.ndarray, chosen: np.ndarray) -> StepResult:
        robot, pushes = self.robot, self.pushes
        self._policy_actions[:] = chosen
        if self._shared:  # the task may change its arguments in place
            actions, chosen = actions.copy(), chosen.copy()
        robot.control(actions)
        if pushes:
            own = self._applied[:, pushes.bodies, :3]
            pushed = own + pushes.forces(self._values, self._seeds, self._elapsed)
            self._applied[:, pushes.bodies, :3] = pushed
        self._step_physics(None if len(envs) == self.size else envs, self.stage)
        terminated = checked_array(robot, "terminated", robot.terminated(), bool)
        rewards, flags = checked_array(robot, "reward", robot.reward(chosen), float), robot.success()
        observations, success = flat_observations(robot, self.observation_space), self._unreported.copy()
        info = info_of(robot)
        if pushes:  # take the pushes off again, but keep any force that the task has set since
            now = self._applied[:, pushes.bodies, :3]
            self._applied[:, pushes.bodies, :3] = np.where(now == pushed, own, now)
        if self._shared:
            self._shared.require_same_options()
        limit = self.max_episode_steps or -1
        truncated, diverged = conclude(
            self._running, self._elapsed, limit, self._health, observations, self._shown, rewards, terminated
        )
        if flags is not None:
            success[envs] = (checked_array(robot, "success", flags, bool) & ~diverged)[envs]
        return StepResult(self._seen(observations), rewards, terminated, truncated, success, diverged, info)

    @property
    def _acting_drives(self) -> Drives | None:
        return self._drives if self._drives and self._drives.act else None

    def _step_physics(self, envs: np.ndarray | None, stage: int) -> None:
        sim, calls = self.sim, [(self.robot.substeps, stage)]
        if drives := self._acting_drives:
            calls = [(1, _NO_STAGE)] * (self.robot.substeps - 1) + [(1, stage)]
        for steps, last_stage in calls:
            if drives:
                drives.update(self._driven, sim.bind)
                sim.note_new_parameters()
            try:  # noqa: SIM105  (a context manager costs too much here)
                sim.step(envs, steps, last_stage)
            except mujoco.batch.SimulationError:
                pass  # the others have stepped, and `status` tells which did not

    def halt(self) -> None:
        self._running[:] = False

    def get_state(self) -> np.ndarray:
        return np.hstack([self.sim.qpos, self.sim.qvel])

    def set_state(self, mask: np.ndarray, states: np.ndarray) -> None:
        self.sim.qpos[mask], self.sim.qvel[mask] = np.split(states[mask], [self.sim.model.nq], axis=1)
        self.sim.forward(mask.nonzero()[0])

    @property
    def is_bare(self) -> bool:
        """Whether the actions are the model's controls, and nothing else acts on it. `replay` needs that."""
        return type(self.robot).control is Robot.control and not self.pushes and type(self.sim) is Simulations

    def replay(self, starts: np.ndarray, controls: np.ndarray, flags: np.ndarray, lead: int) -> np.ndarray:
        """Play `controls`, of shape (envs, lead + steps, controls), in the first envs without calling the task.

        The first `lead` steps only fill the actuators' own states. `flags` are added to MuJoCo's `disableflags`, with
        shape (envs, lead + steps). Return the state after each later step, which is NaN in an env that diverged.
        """
        sim, envs, steps = self.sim, np.arange(len(starts)), range(lead, controls.shape[1])
        disabled, drives = sim.vary("opt.disableflags"), self._acting_drives
        own, (qpos, qvel) = sim.model.opt.disableflags, np.split(starts, [sim.model.nq], axis=1)
        sim.demand(bool(drives and drives.feel_torques))
        for step in range(0 if sim.act.size or sim.history.size else lead, lead + 1):
            sim.qpos[envs], sim.qvel[envs] = qpos, qvel
            sim.ctrl[envs], disabled[envs] = controls[:, step], own | flags[:, step]
            if step < lead:
                self._step_physics(envs, _NO_STAGE)
        try:
            if drives or np.ptp(flags, axis=1).any():
                sim.forward(envs)
                states = np.empty((len(envs), len(steps), starts.shape[1]))
                for step in steps:
                    sim.ctrl[envs], disabled[envs] = controls[:, step], own | flags[:, step]
                    self._step_physics(envs, _NO_STAGE)
                    states[:, step - lead] = np.hstack([sim.qpos[envs], sim.qvel[envs]])
            else:
                count = self.robot.substeps
                record = sim.rollout(
                    len(steps) * count, controls[:, lead:].repeat(count, 1), record=("qpos", "qvel"), ids=envs
                )
                states = np.concatenate([record["qpos"], record["qvel"]], axis=2)[:, count - 1 :: count]
        except mujoco.batch.SimulationError as error:
            raise EnvironmentFault(f"MuJoCo raised {describe(error)!r}", int(error.ids[0])) from ValueError(error)
        states[sim.warning[envs, :, 1].any(1) | (sim.status[envs] != 0)] = np.nan
        return states

    def go_on(self, mask: np.ndarray) -> bool:
        self._running |= mask
        return True

    def step_seconds(self) -> float | None:
        return self._dt

    @staticmethod
    def _blaming(envs: np.ndarray, method: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except InputError:
            raise
        except Exception as error:
            explain_refused_write(error)
            index = int([*getattr(error, "ids", envs), 0][0])
            raise EnvironmentFault(f"The environment raised {describe(error)!r} in {method}", index) from error
