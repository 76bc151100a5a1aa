"""One environment together with the knobs that its parameters turn."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.effects import EFFECTS
from rlcore.envs.make import EnvConfig, layers, make_env
from rlcore.envs.physics.adapters import adapter_for
from rlcore.envs.physics.knobs import Knob, UnknownPath, attribute_knob, numeric_paths, setter_knob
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
            self.env = make_env(config, lambda env: _make_room(env, by_path))
        before_first_reset()
        try:
            with watchdog(config.timeout) as start_clock:
                start_clock()
                self.env.reset(seed=0)  # some attributes only exist afterwards
        except Hung:
            raise RunError(
                f"{config.id} hung in its first reset for {config.timeout:g} s. If it needs longer, raise env.timeout."
            ) from None
        except Exception as error:
            raise RunError(f"{config.id} raised {describe(error)} in its first reset, with nothing changed.") from error
        self.adapter = adapter_for(self.env)(self.env, paths)
        self.knobs = {name: self._bind(name, parameter) for name, parameter in parameters.items()}

    def reset(self, values: Sequence[float], seed: int) -> tuple[Any, dict]:
        self.turn_knobs(values)
        result = self.env.reset(seed=seed)
        for knob, value in zip(self.knobs.values(), values, strict=True):
            knob.after_reset(value)
        return result

    def turn_knobs(self, values: Sequence[float]) -> None:
        self.adapter.restore()
        for knob, value in zip(self.knobs.values(), values, strict=True):
            knob.before_reset(value)
        self.adapter.derive()

    def knob(self, path: str, parameter: ParameterConfig) -> Knob:
        if (special := self.adapter.knob(path, parameter.relative)) and parameter.labels:
            raise InputError(f"'{path}' takes numbers, so all of its `values` must be numbers.")
        return special or attribute_knob(self.env, path, parameter, self.adapter.allowed.get(path))

    def attributes(self) -> dict[str, float]:
        return {path: value for layer in layers(self.env) for path, value in numeric_paths(layer).items()}

    def _bind(self, name: str, parameter: ParameterConfig) -> Knob:
        path = parameter.path or name
        try:
            if parameter.setter:
                return setter_knob(self.env, import_object(parameter.setter), parameter)
            knob = self.knob(path, parameter)
        except UnknownPath:
            known = [*self.adapter.known_paths(), *self.attributes(), *EFFECTS]
            raise InputError(f"parameters.{name}: the environment has no '{path}'. {suggest(path, known)}") from None
        except InputError as error:
            raise InputError(f"parameters.{name}: {error}") from error
        knob.allowed.per(knob.unit).require(name, parameter)
        return knob


def _make_room(env: gymnasium.Env, parameters: Mapping[str, ParameterConfig]) -> None:
    """Before the config's wrappers copy the spaces. Those that came with the environment have done so already."""
    before = env.unwrapped.action_space
    adapter_for(env).make_room(env.unwrapped, parameters)
    stale = [name for layer in layers(env) if (name := type(layer).__name__) in ("RescaleAction", "DiscretizeAction")]
    if stale and env.unwrapped.action_space != before:
        raise InputError(
            f"env: the parameters widen its actions to {env.unwrapped.action_space}, but its {stale[0]} has kept the "
            "old bounds. Move that wrapper out of the environment's callable, into env.wrappers."
        )
