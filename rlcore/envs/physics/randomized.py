"""`RandomizedEnv`, which builds a single Gymnasium environment and sets its randomized parameters at every reset."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import gymnasium

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.allowed import Allowed
from rlcore.envs.effects.kinds import EFFECTS
from rlcore.envs.make import EnvConfig, factory_of, layers, make_env
from rlcore.envs.physics.adapters import adapter_for
from rlcore.envs.physics.setters import (
    ParameterSetter,
    UnknownPath,
    attribute_setter,
    bind_all,
    described,
    function_setter,
    numeric_paths,
)
from rlcore.envs.watchdog import Hung, watchdog
from rlcore.errors import InputError, RunError, describe, suggest
from rlcore.support.plugins import import_object


class RandomizedEnv:
    """One Gymnasium environment, `env`, together with a setter for each of its randomized parameters.

    The constructor builds and resets the environment, and raises `ParameterProblems` for parameters that cannot be set.
    The caller must close `env`.
    """

    def __init__(
        self,
        config: EnvConfig,
        parameters: Mapping[str, ParameterConfig],
        before_first_reset: Callable[[], None] = lambda: None,
    ) -> None:
        by_path = {parameter.path or name: parameter for name, parameter in parameters.items() if not parameter.setter}
        paths = [parameter.path or name for name, parameter in parameters.items() if not parameter.setter]
        if repeated := [path for path in paths if paths.count(path) > 1]:
            raise InputError(f"parameters: two of them set '{repeated[0]}'. Remove one.")
        if config.is_composed() and (needed := factory_of(config.id).arguments_for(paths)):
            config = config.with_derived(kwargs=config.kwargs | needed)
        if config.unchecked_wrappers:
            self.env: gymnasium.Env = make_env(config)
            adapter_for(self.env).widen_spaces(self.env.unwrapped, by_path)
        else:
            self.env = make_env(config, lambda env: widen_spaces(env, by_path))
        before_first_reset()
        try:
            with watchdog(config.timeout) as start_clock:
                start_clock()
                self.env.reset(seed=0)  # some attributes only exist afterwards
        except Hung:
            raise RunError(
                f"{config.id} hung in its first reset for {config.timeout:g} s. If it needs longer, raise env.timeout."
            ) from None
        except InputError:
            raise
        except Exception as error:
            raise RunError(f"{config.id} raised {describe(error)} in its first reset, with nothing changed.") from error
        self.adapter, self._config = adapter_for(self.env)(self.env, paths), config
        self.adapter.legacy_mujoco = config.legacy_mujoco
        self.setters = bind_all(parameters, self._bind)
        self._constants = [(self.setters[name], p.choices[0]) for name, p in parameters.items() if p.value is not None]
        self.adapter.ready([None if p.setter else p.path or name for name, p in parameters.items()], self._required_dt)

    @cached_property
    def dt(self) -> float | None:
        """The duration of one step in seconds, with any constant parameters applied, or None if it is unknown."""
        if self._config.dt:
            return self._config.dt
        for setter, value in self._constants:
            setter.before_reset(value)
        seconds = self.adapter.step_seconds()
        for setter, _ in self._constants:
            if setter.nominal is not None:
                setter.before_reset(setter.nominal)
        return seconds

    def described(self) -> tuple[dict[str, float | None], dict[str, Allowed]]:
        """Return two dictionaries by parameter name: the nominal values, and the physically allowed values."""
        return described(self.setters)

    def _required_dt(self) -> float:
        if self.dt is None:
            raise InputError("env.dt: pushes need the seconds in one step, which the environment does not tell.")
        return self.dt

    def reset(self, values: Sequence[float], seed: int) -> tuple[Any, dict]:
        """Start an episode with these parameter `values`, one per parameter, and return Gymnasium's reset result."""
        self.apply_values(values)
        result = self.env.reset(seed=seed)
        self.adapter.begin(seed)
        for setter, value in zip(self.setters.values(), values, strict=True):
            setter.after_reset(value)
        return result

    def step(self, action: Any) -> Any:
        """Take one step, with any pushes applied, and return Gymnasium's step result."""
        return self.adapter.step(self.env, action)

    def apply_values(self, values: Sequence[float]) -> None:
        """Write the parameter `values` into the environment and update what derives from them, without a reset."""
        self.adapter.restore()
        for setter, value in zip(self.setters.values(), values, strict=True):
            setter.before_reset(value)
        self.adapter.derive()

    def setter_for(self, path: str, parameter: ParameterConfig) -> ParameterSetter:
        """Return the setter for the parameter at `path`: the adapter's if it has one, and else a plain attribute's."""
        if (special := self.adapter.setter_for(path, parameter)) and parameter.labels:
            raise InputError(f"'{path}' takes numbers, so all of its `values` must be numbers.")
        if parameter.channels or parameter.unit:
            raise InputError("`channels` and `unit` are for noise, bias, gain and delay. Remove them.")
        if (parameter.period or parameter.duration) and not (special and path.rpartition(".")[2] == "push"):
            raise InputError("`period` and `duration` are for a MuJoCo body's push. Remove them.")
        return special or attribute_setter(self.env, path, parameter, self.adapter.allowed.get(path))

    def attributes(self) -> dict[str, float]:
        """Return the public numeric attributes of the environment and its wrappers, by path."""
        return {path: value for layer in layers(self.env) for path, value in numeric_paths(layer).items()}

    def unknown(self, path: str) -> InputError:
        """Return the error for a `path` that the environment lacks, which suggests the closest known path."""
        known = [*self.adapter.known_paths(), *self.attributes(), *EFFECTS]
        return InputError(f"the environment has no '{path}'. {suggest(path, known)}")

    def _bind(self, path: str, parameter: ParameterConfig) -> ParameterSetter:
        try:
            if parameter.setter:
                return function_setter(self.env, import_object(parameter.setter), parameter)
            return self.setter_for(path, parameter)
        except UnknownPath:
            raise self.unknown(path) from None
        except InputError as error:
            raise InputError(self.adapter.objection(path) or str(error)) from error


def widen_spaces(env: gymnasium.Env, parameters: Mapping[str, ParameterConfig]) -> None:
    """Widen the unwrapped environment's spaces to cover its `parameters`, which are given by path.

    Call this before the config's wrappers are applied, since they copy the spaces. Raises `InputError` if a wrapper
    that came with the environment has already copied action bounds that now change.
    """
    before = env.unwrapped.action_space
    adapter_for(env).widen_spaces(env.unwrapped, parameters)
    stale = [name for layer in layers(env) if (name := type(layer).__name__) in ("RescaleAction", "DiscretizeAction")]
    if stale and env.unwrapped.action_space != before:
        raise InputError(
            f"env: the parameters widen its actions to {env.unwrapped.action_space}, but its {stale[0]} has kept the "
            "old bounds. Move that wrapper into env.wrappers, or apply it after rlcore.Randomized."
        )
