"""One environment together with the knobs that its parameters turn."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import gymnasium

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.allowed import Allowed
from rlcore.envs.effects.kinds import EFFECTS
from rlcore.envs.make import EnvConfig, layers, make_env
from rlcore.envs.physics.adapters import adapter_for
from rlcore.envs.physics.setters import (
    ParameterSetter,
    UnknownPath,
    attribute_knob,
    bind_all,
    described,
    numeric_paths,
    setter_knob,
)
from rlcore.envs.watchdog import Hung, watchdog
from rlcore.errors import InputError, RunError, describe, suggest
from rlcore.support.plugins import import_object


class RandomizedEnv:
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
        if config.unchecked_wrappers:
            self.env: gymnasium.Env = make_env(config)
            adapter_for(self.env).make_room(self.env.unwrapped, by_path)
        else:
            self.env = make_env(config, lambda env: make_room(env, by_path))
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
        self.knobs = bind_all(parameters, self._bind)
        self._constants = [(self.knobs[name], p.choices[0]) for name, p in parameters.items() if p.value is not None]
        self.adapter.ready([None if p.setter else p.path or name for name, p in parameters.items()], self._required_dt)

    @cached_property
    def dt(self) -> float | None:
        """Seconds in one step, which a constant may have changed."""
        if self._config.dt:
            return self._config.dt
        for knob, value in self._constants:
            knob.before_reset(value)
        seconds = self.adapter.step_seconds()
        for knob, _ in self._constants:
            if knob.nominal is not None:
                knob.before_reset(knob.nominal)
        return seconds

    def described(self) -> tuple[dict[str, float | None], dict[str, Allowed]]:
        """A batch's `nominal` and `allowed`."""
        return described(self.knobs)

    def _required_dt(self) -> float:
        if self.dt is None:
            raise InputError("env.dt: pushes need the seconds in one step, which the environment does not tell.")
        return self.dt

    def reset(self, values: Sequence[float], seed: int) -> tuple[Any, dict]:
        self.turn_knobs(values)
        result = self.env.reset(seed=seed)
        self.adapter.begin(seed)
        for knob, value in zip(self.knobs.values(), values, strict=True):
            knob.after_reset(value)
        return result

    def step(self, action: Any) -> Any:
        return self.adapter.step(self.env, action)

    def turn_knobs(self, values: Sequence[float]) -> None:
        self.adapter.restore()
        for knob, value in zip(self.knobs.values(), values, strict=True):
            knob.before_reset(value)
        self.adapter.derive()

    def knob(self, path: str, parameter: ParameterConfig) -> ParameterSetter:
        if (special := self.adapter.knob(path, parameter)) and parameter.labels:
            raise InputError(f"'{path}' takes numbers, so all of its `values` must be numbers.")
        if parameter.channels or parameter.unit:
            raise InputError("`channels` and `unit` are for noise, bias, gain and delay. Remove them.")
        if (parameter.period or parameter.duration) and not (special and path.rpartition(".")[2] == "push"):
            raise InputError("`period` and `duration` are for a MuJoCo body's push. Remove them.")
        return special or attribute_knob(self.env, path, parameter, self.adapter.allowed.get(path))

    def attributes(self) -> dict[str, float]:
        return {path: value for layer in layers(self.env) for path, value in numeric_paths(layer).items()}

    def unknown(self, path: str) -> InputError:
        known = [*self.adapter.known_paths(), *self.attributes(), *EFFECTS]
        return InputError(f"the environment has no '{path}'. {suggest(path, known)}")

    def _bind(self, path: str, parameter: ParameterConfig) -> ParameterSetter:
        try:
            if parameter.setter:
                return setter_knob(self.env, import_object(parameter.setter), parameter)
            return self.knob(path, parameter)
        except UnknownPath:
            raise self.unknown(path) from None
        except InputError as error:
            raise InputError(self.adapter.objection(path) or str(error)) from error


def make_room(env: gymnasium.Env, parameters: Mapping[str, ParameterConfig]) -> None:
    """Before the config's wrappers copy the spaces. Those that came with the environment have done so already."""
    before = env.unwrapped.action_space
    adapter_for(env).make_room(env.unwrapped, parameters)
    stale = [name for layer in layers(env) if (name := type(layer).__name__) in ("RescaleAction", "DiscretizeAction")]
    if stale and env.unwrapped.action_space != before:
        raise InputError(
            f"env: the parameters widen its actions to {env.unwrapped.action_space}, but its {stale[0]} has kept the "
            "old bounds. Move that wrapper into env.wrappers, or apply it after rlcore.Randomized."
        )
