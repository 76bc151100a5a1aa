"""Make a native Gymnasium vector environment, set each of its environments' parameters, and reset only some of them."""

import copy
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.make import EnvConfig, factory_of
from rlcore.envs.physics.adapters import adapter_for
from rlcore.envs.physics.setters import (
    ParameterSetter,
    UnknownPath,
    attribute_setter,
    bind_all,
    numeric_paths,
    read_path,
    write_path,
)
from rlcore.envs.spaces import map_observations
from rlcore.errors import InputError, describe, suggest
from rlcore.support.plugins import import_object

TRIAL_STEPS = 3


def make_vector(config: EnvConfig, size: int) -> VectorEnv:
    """Make the config's vector environment with `size` environments and its wrappers, or raise `InputError`."""
    kwargs = config.arguments(config.kwargs)
    try:
        if factory := factory_of(config.id):
            env = factory(num_envs=size, **kwargs)
        else:
            kwargs |= {"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {}
            env = gymnasium.make_vec(config.id, size, "vector_entry_point", **kwargs)
        for wrapper in config.wrappers:
            env = import_object(wrapper.id)(env, **config.arguments(wrapper.kwargs))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"env: cannot make {config.id} with num_envs={size} ({describe(error)}).") from error
    if not isinstance(env, VectorEnv) or env.num_envs != size:
        raise InputError(f"env.id: {config.id} must give a gymnasium.vector.VectorEnv of `num_envs` environments.")
    layer: Any = env
    while layer is not env.unwrapped:
        if type(layer).__name__.startswith("Normalize"):
            raise InputError(f"env: no checkpoint would hold the statistics of {type(layer).__name__}. Remove it.")
        layer = layer.env
    return env


def only_repeats(env: VectorEnv) -> bool:
    """Return whether `env` is one of Gymnasium's own vectorisers, which only hold copies of a single environment."""
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


class RandomizedVector:
    """A vector environment in which each environment has its own parameter values and can be reset alone."""

    def __init__(self, config: EnvConfig, parameters: Mapping[str, ParameterConfig], size: int) -> None:
        self.env, self.size = make_vector(config, size), size
        self._config, self._parameters = config, parameters
        self._bare = cast(Any, self.env.unwrapped)
        self.env.reset(seed=0)
        self.adapter = adapter_for(self.env)(self._bare, [p.path or name for name, p in parameters.items()])
        self._writers: list[Any] = []
        self.setters = bind_all(parameters, self._bind)
        known = [p.reach()[0] if x.nominal is None else x.nominal for p, x in self._pairs()]
        self.values = np.tile(np.array(known, float), (size, 1))
        """The physical values of the parameters, with shape (envs, parameters). `reset` applies them."""
        self._axes: dict[str, int] | None = None
        """The environment axis of each state array, or None if the vector environment obeys `reset_mask`."""

    def _pairs(self) -> Any:
        return zip(self._parameters.values(), self.setters.values(), strict=True)

    def _bind(self, path: str, parameter: ParameterConfig) -> ParameterSetter:
        if parameter.setter:
            self._writers.append(partial(import_object(parameter.setter), self.env))
            return ParameterSetter(None)
        if only_repeats(self.env):
            raise InputError("paths cannot reach through vector wrappers. Give one environment and `env.wrappers`.")
        try:
            setter = attribute_setter(self._bare, path, parameter, self.adapter.allowed.get(path))
        except UnknownPath:
            raise InputError(f"the environment has no '{path}'. {suggest(path, numeric_paths(self._bare))}") from None
        shape = np.shape(read_path(self._bare, path))
        if shape and (shape[0] != self.size or np.prod(shape) != self.size):
            raise InputError(f"'{path}' must be one number, or one for each environment. Use a `setter`.")

        def write(settings: np.ndarray) -> None:
            alone = self.size == 1 and not shape
            write_path(self._bare, path, settings.item() if alone else settings.reshape(shape or -1))

        self._writers.append(write)
        return setter

    def _set_parameters(self) -> None:
        for write, (parameter, setter), column in zip(self._writers, self._pairs(), self.values.T, strict=True):
            write(np.array([parameter.setting(value * setter.unit) for value in column.tolist()]))
        self.adapter.derive()

    def reset(self, mask: np.ndarray, seed: int, whole: bool) -> tuple[Any, dict]:
        """Apply `values`, reset the environments in `mask`, and return the observations and the `info`.

        Only the masked entries of the result are meaningful. With `whole`, the other environments may be reset too.
        """
        self._set_parameters()
        if whole:
            result = self.env.reset(seed=seed)
        elif self._axes is None:
            result = self.env.reset(options={"reset_mask": mask.copy()})
        else:
            result = self._reset_and_put_back(mask, seed)
        result = copy.deepcopy(result)
        self._set_parameters()  # the reset may have overwritten them
        return result

    def _reset_and_put_back(self, mask: np.ndarray, seed: int) -> tuple[Any, dict]:
        """Reset all environments, and then restore the state arrays of those outside `mask`."""
        state, axes = vars(self._bare), self._axes or {}
        kept = {name: state[name].compress(~mask, axis) for name, axis in axes.items()}
        generators = {name: x for name, x in state.items() if isinstance(x, np.random.Generator)}
        result = copy.deepcopy(self.env.reset(seed=seed))
        for name, axis in axes.items():
            state[name][(slice(None),) * axis + (~mask,)] = kept[name]
        state.update(generators)
        return result

    def states(self) -> np.ndarray:
        """Return the vector environment's `state` attribute with shape (envs, entries)."""
        state = getattr(self._bare, "state", None)
        if not isinstance(state, np.ndarray) or state.ndim != 2 or self.size not in state.shape:
            raise InputError("env: to replay logs, its `state` must be an array with a row or a column for each copy.")
        return state if len(state) == self.size else state.T

    def set_states(self, mask: np.ndarray, states: np.ndarray) -> None:
        """Overwrite the states of the environments in `mask` from `states`, of shape (envs, entries)."""
        merged = np.where(mask[:, None], states, self.states())
        self._bare.state = merged if len(self._bare.state) == self.size else merged.T

    def can_reset_one_alone(self) -> bool:
        """Return whether one environment can be reset without disturbing the others, and remember how.

        Two ways are tried: the option `reset_mask`, and resetting all environments and then restoring the others'
        arrays.
        """
        with suppress(Exception):
            before, shown, _ = self._trial(interrupt=True)
            if data_equivalence(before[-1], shown, exact=True) and not data_equivalence(before[0], shown, exact=True):
                return True
        with suppress(Exception):
            self._axes = self._env_axes()
            return self._axes is not None and data_equivalence(self._trial(False)[2], self._trial(True)[2], exact=True)
        return False

    def _trial(self, interrupt: bool) -> tuple[tuple, Any, tuple]:
        """Reset the first environment, and return what the others show before, at and after that moment."""
        first, actions = np.arange(self.size) == 0, copy.deepcopy(self.env.action_space)
        actions.seed(0)

        def others(result: tuple) -> Any:
            return map_observations(lambda x: np.array(x)[1:], result[0])

        before = others(self.reset(first, 0, whole=True)), others(self.env.step(actions.sample()))
        shown = others(self.reset(first, 1, whole=False)) if interrupt else None
        return (
            before,
            shown,
            tuple(others(self.env.step(actions.sample())) for _ in range(TRIAL_STEPS * (self._axes is not None))),
        )

    def _env_axes(self) -> dict[str, int] | None:
        """Return the environment axis of each array attribute, found by comparison with a larger vector environment.

        Return None if a step changes a number that all environments share, since restoring arrays would miss that.
        """
        with closing(make_vector(self._config, self.size + 1)) as larger:
            larger.reset(seed=0)
            shared = numeric_paths(larger.unwrapped) | _private_numbers(larger.unwrapped)
            larger.step(larger.action_space.sample())
            if shared != numeric_paths(larger.unwrapped) | _private_numbers(larger.unwrapped):
                return None
            return {
                name: axis
                for name, theirs in vars(larger.unwrapped).items()
                if isinstance(theirs, np.ndarray) and isinstance(ours := vars(self._bare).get(name), np.ndarray)
                for axis, sizes in enumerate(zip(ours.shape, theirs.shape, strict=True))
                if sizes == (self.size, self.size + 1)
            }


def _private_numbers(env: Any) -> dict[str, Any]:
    return {name: x for name, x in vars(env).items() if isinstance(x, int | float | np.number)}
