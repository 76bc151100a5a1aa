"""One environment together with the knobs that its parameters turn."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.effects import EFFECTS
from rlcore.envs.make import EnvConfig, layers, make_env
from rlcore.envs.physics.adapters import adapter_for
from rlcore.envs.physics.knobs import Knob, UnknownPath, attribute_knob, numeric_paths, setter_knob
from rlcore.errors import InputError, RunError, describe, suggest
from rlcore.support.plugins import import_object


class RandomizedEnv:
    def __init__(self, config: EnvConfig, parameters: Mapping[str, ParameterConfig]) -> None:
        self.env: gymnasium.Env = make_env(config)
        try:
            self.env.reset(seed=0)  # some attributes only exist afterwards
        except Exception as error:
            raise RunError(f"{config.id} raised {describe(error)} in its first reset, with nothing changed.") from error
        paths = [parameter.path or name for name, parameter in parameters.items() if not parameter.setter]
        if repeated := [path for path in paths if paths.count(path) > 1]:
            raise InputError(f"parameters: two of them set '{repeated[0]}'. Remove one.")
        self.adapter = adapter_for(self.env)(self.env, paths)
        self.knobs = {name: self._bind(name, parameter) for name, parameter in parameters.items()}
        highest = {
            parameter.path or name: parameter.reach()[1] * self.knobs[name].unit
            for name, parameter in parameters.items()
        }
        self.adapter.make_room(highest)

    def reset(self, values: Sequence[float], seed: int) -> tuple[Any, dict]:
        self.adapter.restore()
        for knob, value in zip(self.knobs.values(), values, strict=True):
            knob.before_reset(value)
        self.adapter.derive()
        result = self.env.reset(seed=seed)
        for knob, value in zip(self.knobs.values(), values, strict=True):
            knob.after_reset(value)
        return result

    def knob(self, path: str, relative: bool) -> Knob:
        special = self.adapter.knob(path, relative)
        return special or attribute_knob(self.env, path, relative, self.adapter.allowed.get(path))

    def attributes(self) -> dict[str, float]:
        return {path: value for layer in layers(self.env) for path, value in numeric_paths(layer).items()}

    def _bind(self, name: str, parameter: ParameterConfig) -> Knob:
        path = parameter.path or name
        try:
            if parameter.setter:
                return setter_knob(self.env, import_object(parameter.setter), parameter)
            knob = self.knob(path, parameter.relative)
        except UnknownPath:
            known = [*self.adapter.known_paths(), *self.attributes(), *EFFECTS]
            raise InputError(f"parameters.{name}: the environment has no '{path}'. {suggest(path, known)}") from None
        except InputError as error:
            raise InputError(f"parameters.{name}: {error}") from error
        knob.allowed.per(knob.unit).require(name, parameter)
        return knob
