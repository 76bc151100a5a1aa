"""Plays logged actions in the simulator from chosen start states, on any backend."""

import copy
import math
import warnings
from collections.abc import Collection, Mapping
from contextlib import closing
from typing import Any, NamedTuple, Self

import numpy as np

from rlcore.config.logs import LogsConfig
from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.backends.choice import backend_name, has_single_env, make_backend
from rlcore.envs.backends.gym_batch import GymBatch
from rlcore.envs.batch import Batch, EnvironmentFault, RawObservation, StepResult
from rlcore.envs.build import own_parameters
from rlcore.envs.effects.batch import EffectsBatch
from rlcore.envs.effects.kinds import steps_per_unit
from rlcore.envs.make import MAX_EPISODE_STEPS, EnvConfig, WrapperConfig
from rlcore.envs.spaces import ActionMap
from rlcore.errors import InputError, RunError, suggest
from rlcore.fitting.free_parameters import FreeParameters
from rlcore.fitting.limbs import SHARED, Limbs
from rlcore.fitting.model_names import find_names

ENVS, ENVS_PER_PROCESS = 250, 24  # batch sizes for a vectorised backend, and for one that steps its envs in turn


class Replays(NamedTuple):
    """Replays to simulate. The first axis of every array runs over them."""

    values: np.ndarray
    """The physical values of the free parameters."""
    starts: np.ndarray
    actions: np.ndarray
    """With shape (replays, lead + steps, action entries)."""
    seeds: np.ndarray
    logged_values: np.ndarray | None = None
    """The values of the parameters in `logs.values`. Without them, those are nominal."""
    powered: np.ndarray | None = None
    """Whether the motors are on, with shape (replays, lead + steps). Without this they always are."""

    def only(self, rows: np.ndarray | slice) -> "Replays":
        """Return the replays in these `rows`."""
        return Replays(*(x if x is None else x[rows] for x in self))  # type: ignore[arg-type]


class _Unending(Batch):
    """A batch whose episodes never end: an env that terminates continues from the state that it reached.

    The real machine did not stop where an episode would have.
    """

    def __init__(self, inner: Batch) -> None:
        self.inner, self.size, self.nominal, self.allowed = inner, inner.size, inner.nominal, inner.allowed
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.max_episode_steps, self.dt = None, 0.0
        self.avoids_resets = False
        """Whether to step past termination without a reset, where the backend allows it. That is outside Gymnasium's
        contract, but a reset would forget the state of a filter or a motor.
        """

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        self._begun, self._never = (values, seeds), np.zeros(self.size, bool)
        self.diverged = self._never.copy()
        return self.inner.reset(mask, values, seeds)

    def step(self, actions: np.ndarray) -> StepResult:
        outcome = self.inner.step(actions)
        self.states = self.inner.get_state()
        if (ended := outcome.terminated | outcome.truncated).any():
            self.diverged |= self._never if outcome.diverged is None else outcome.diverged
            ended &= ~self.diverged & np.isfinite(self.states).all(1)
            if self.avoids_resets and self.inner.go_on(ended & ~outcome.truncated):
                ended &= outcome.truncated
            if ended.any():
                self.inner.reset(ended, *self._begun)
                self.inner.set_state(ended, self.states)
            return outcome._replace(terminated=self._never, truncated=self._never)
        return outcome

    def halt(self) -> None:
        self.inner.halt()

    def step_seconds(self) -> float | None:
        return self.dt


class Replayer:
    """Simulates many action sequences at once, each from its own start state and with its own parameters.

    Parameters that replays cannot fit, such as noise and pushes, are left out. The others are in `free_parameters`.
    `dt` is the duration of a step in seconds. Use a replayer in a `with` block, which closes its environments.
    """

    def __init__(self, env: EnvConfig, parameters: Mapping[str, ParameterConfig], logs: LogsConfig) -> None:
        if not parameters:
            raise InputError("parameters: there is nothing to fit. Give at least one of them a `range`.")
        env, parameters = _for_replay(env, logs), {**parameters, **env.constants}
        own = own_parameters(env, parameters)
        acting = {
            name: p
            for name, p in parameters.items()
            if (not _is_push(name, p) if name in own else (p.path or name) in ("action_delay", "actuator_gain"))
        }
        own = {name: parameter for name, parameter in own.items() if name in acting}
        with closing(make_backend(env, own, 1, on_host=True)) as single:
            envs = ENVS_PER_PROCESS * max(env.workers, 1) if env.workers or isinstance(single, GymBatch) else ENVS
            self.dt = _step_seconds(single.step_seconds(), logs)
            self.actions = ActionMap(single.action_space)
            single.reset(np.ones(1, bool), np.array([[p.reach()[1] for p in own.values()]]), np.zeros(1, np.int64))
            self.home = np.asarray(single.get_state()[0], float)
            """A state in which episodes begin, with shape (state entries,)."""
        self.names = find_names(env, logs, len(self.home))
        self._backend = _Unending(make_backend(env, own, envs, on_host=True))
        self._backend.dt = self.dt
        inner: Any = self._backend.inner
        self.model = inner.robot.model if getattr(inner, "is_bare", False) else None
        """The MuJoCo model, if the actions are its controls and nothing else acts on it, or else None."""
        self.skips_contacts = False
        """Set this if that model touches nothing in the logs."""
        self.limbs: Limbs | None = None
        """Set this if the machine has limbs that do not affect each other."""
        try:
            self._add_effects(acting, own, env, list(logs.values))
        except BaseException:
            self._backend.inner.close()
            raise

    def _add_effects(
        self, acting: dict[str, ParameterConfig], own: Mapping[str, ParameterConfig], env: EnvConfig, logged: list[str]
    ) -> None:
        for name in set(logged) - acting.keys():
            raise InputError(f"logs.values: '{name}' is no parameter of the motion. {suggest(name, list(acting))}")
        delays = {name: p for name, p in acting.items() if name not in own and (p.path or name) == "action_delay"}
        blends = self.actions.continuous
        free = {name: p for name, p in delays.items() if p.value is None}
        self.blended = [name for name, p in free.items() if blends and not (p.unit or p.integer or p.values)]
        """The names of the delays without a unit, which are fitted in fractions of a step."""
        acting |= {name: delays[name].model_copy(update={"unit": "fractional_steps"}) for name in self.blended}
        self._batch: Batch = self._backend
        if len(own) < len(acting):
            self._batch = EffectsBatch(self._backend, acting, env.delay_padding == "zero")
        self._whole_steps = {
            name: 1 / steps_per_unit(p, self._batch) for name, p in free.items() if not blends or p.unit == "steps"
        }
        self.parameters, self._logged = acting, [list(acting).index(name) for name in logged]
        varying = FreeParameters(
            {name: p for name, p in acting.items() if p.value is None}, self._batch.nominal, self._whole_steps
        )
        nominal = dict(zip(varying.names, varying.nominal, strict=True))
        self._held = np.array([nominal[name] if name in nominal else p.choices[0] for name, p in acting.items()])
        """The value of each of the batch's parameters while it is not fitted."""
        self._set_free([name for name in varying.names if name not in logged])
        self.longest_delay = math.ceil(sum(p.reach()[1] * steps_per_unit(p, self._batch) for p in delays.values()))

    def _set_free(self, names: list[str]) -> None:
        chosen = {name: self.parameters[name] for name in names}
        self.free_parameters = FreeParameters(chosen, self._batch.nominal, self._whole_steps)
        self._free = [list(self.parameters).index(name) for name in names]

    def without(self, names: Collection[str]) -> Self:
        """Return a replayer on the same environments, in which the parameters `names` stay nominal."""
        other = copy.copy(self)
        other._set_free([name for name in self.free_parameters.names if name not in names])
        return other

    def limbs_of_columns(self) -> np.ndarray:
        """Return the limb of each free parameter."""
        known = self.limbs.of_parameters if self.limbs else {}
        return np.array([known.get(name, SHARED) for name in self.free_parameters.names])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._backend.inner.close()

    def run(self, replays: Replays, lead: int) -> np.ndarray:
        """Simulate each replay, and return the states with shape (replays, steps + 1, state entries).

        States are NaN where the simulation diverged. The first `lead` actions only fill delays and filters, while the
        state is held at its start.
        """
        size = self._batch.size
        with warnings.catch_warnings(action="ignore"):  # far from the truth, simulators overflow
            chunks = (replays.only(slice(first, first + size)) for first in range(0, len(replays.values), size))
            states = np.concatenate([self._surviving(chunk, lead) for chunk in chunks])
        return np.where(np.abs(states) < 1e12, states, np.nan)

    def _surviving(self, replays: Replays, lead: int) -> np.ndarray:
        """Play one batch of replays, and repeat it without any replay that raises a numerical error."""
        count, size = len(replays.values), self._batch.size
        mask = np.arange(size) < count
        while True:
            try:
                return self._play(mask, replays, lead)
            except EnvironmentFault as fault:
                blamed = self.blame(fault.what, replays.values[min(fault.row, count - 1)])
                if not (isinstance(fault.__cause__, ArithmeticError | ValueError) and mask[fault.row]):
                    raise RunError(blamed) from fault
                mask[fault.row], self.last_fault = False, blamed

    last_fault = "The simulation diverges."

    def blame(self, what: str, values: np.ndarray) -> str:
        """Return an error message that adds the physical parameter `values` of a failed replay to the clause `what`."""
        settings = ", ".join(
            f"{name}={value:.6g}" for name, value in zip(self.free_parameters.names, values, strict=True)
        )
        return f"{what} while a log was replayed at {settings}."

    def _play(self, mask: np.ndarray, replays: Replays, lead: int) -> np.ndarray:
        batch, backend, count = self._batch, self._backend, len(replays.values)
        padded, actions = np.minimum(np.arange(len(mask)), count - 1), replays.actions
        values, starts = np.tile(self._held, (count, 1)), replays.starts[padded]
        values[:, self._free] = replays.values
        if replays.logged_values is not None:
            values[:, self._logged] = replays.logged_values
        backend.avoids_resets = bool(lead or backend.inner.preferred_size)
        batch.halt()
        batch.reset(mask, values[padded], replays.seeds[padded])
        states = np.empty((count, actions.shape[1] - lead + 1, starts.shape[1]))
        states[:, 0] = replays.starts
        if self.model is not None and mask[:count].all():
            states[:, 1:] = self._play_model(replays, padded, lead)
            return states
        for step in range(actions.shape[1]):
            if step <= lead:
                backend.inner.set_state(mask & ~backend.diverged, starts)
            batch.step(self.actions.cast(actions[padded, step]))
            if step >= lead:
                states[:, step - lead + 1] = backend.states[:count]
        states[(~mask | backend.diverged)[:count], 1:] = np.nan
        return states

    def _play_model(self, replays: Replays, padded: np.ndarray, lead: int) -> np.ndarray:
        """Play the replays in MuJoCo alone, which spares the task's own work in every step."""
        from mujoco import mjtDisableBit

        controls, powered = replays.actions, True if replays.powered is None else replays.powered
        if isinstance(self._batch, EffectsBatch):
            controls = self._batch.arriving(controls[padded])[: len(controls)]
        flags = np.full(controls.shape[:2], int(mjtDisableBit.mjDSBL_CONTACT) * self.skips_contacts)
        flags |= np.where(powered, 0, int(mjtDisableBit.mjDSBL_ACTUATION))
        inner: Any = self._backend.inner
        return np.asarray(inner.replay(replays.starts, controls, flags, lead))


def _is_push(name: str, parameter: ParameterConfig) -> bool:
    path = parameter.path or name
    return (path.startswith("body.") and path.endswith(".push")) or bool(parameter.period or parameter.duration)


def _for_replay(env: EnvConfig, logs: LogsConfig) -> EnvConfig:
    changes: dict = {"max_episode_steps": MAX_EPISODE_STEPS} if has_single_env(env) else {}
    if logs.set_state or logs.get_state:
        if not has_single_env(env):
            raise InputError(f"logs.set_state and get_state are for single environments, not {backend_name(env)}.")
        functions = {"set_state": logs.set_state, "get_state": logs.get_state}
        access = WrapperConfig(id="rlcore.envs.physics.state:StateFunctions", kwargs=functions)
        changes |= {"wrappers": (*env.wrappers, access), "backend": "gymnasium"}
    return env.model_copy(update=changes)


def _step_seconds(own: float | None, logs: LogsConfig) -> float:
    if own and logs.dt and not math.isclose(own, logs.dt, rel_tol=1e-3):
        raise InputError(
            f"logs.dt is {logs.dt:g} s, but one step of the environment takes {own:g} s. A log's own rate is read "
            "from its times, so remove logs.dt or, if the environment is wrong, set env.dt."
        )
    if not (seconds := own or logs.dt):
        raise InputError("logs.dt: the environment does not tell how long a step takes. Give it in seconds.")
    return seconds
