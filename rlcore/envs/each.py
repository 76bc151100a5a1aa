"""Expand a parameter with `each: true` into one independent parameter for every element or channel that it matches."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.backends.choice import has_single_env
from rlcore.envs.build import make_batch, own_parameters
from rlcore.envs.effects.kinds import channels_of
from rlcore.envs.make import EnvConfig
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.envs.physics.setters import items_at
from rlcore.errors import InputError, ParameterProblems


def expanded(config: EnvConfig, parameters: Mapping[str, ParameterConfig]) -> dict[str, ParameterConfig]:
    """Return `parameters` with every `each: true` parameter replaced by one parameter for each of its matches.

    For example, `body.*.mass` becomes `body.torso.mass`, `body.thigh.mass` and so on. A match is left out if the config
    already has a parameter for it.
    """
    if not any(parameter.each for parameter in parameters.values()):
        return dict(parameters)
    own, result, problems = own_parameters(config, parameters), {}, {}
    taken = {(p.path or name, p.channels) for name, p in {**parameters, **config.constants}.items() if not p.each}
    for name, parameter in parameters.items():
        if not parameter.each:
            result[name] = parameter
            continue
        path = parameter.path or name
        try:
            matches = _paths(config, path, parameter) if name in own else _channels(config, path, parameter)
        except InputError as error:
            problems[name] = str(error)
            continue
        for label, changes in matches.items():
            member = changes["path"] if name == path != changes["path"] else f"{name}.{label}"
            if (
                member not in {**parameters, **config.constants}
                and (changes["path"], changes.get("channels")) not in taken
            ):
                changes |= {"each": False, "match_of": name} | ({"path": None} if member == changes["path"] else {})
                result[member] = parameter.model_copy(update=changes)
    ParameterProblems.raise_any(problems)
    return result


def _channels(config: EnvConfig, effect: str, parameter: ParameterConfig) -> dict[str, dict[str, Any]]:
    with closing(make_batch(config, {}, 1)) as batch:
        places = channels_of(effect, parameter, batch).nonzero()[0].tolist()
    return {str(place): {"path": effect, "channels": (place,)} for place in places}


def _paths(config: EnvConfig, path: str, parameter: ParameterConfig) -> dict[str, dict[str, Any]]:
    if not has_single_env(config):
        raise InputError("this backend has no wildcards for `each`. List the parameters one by one.")
    member = RandomizedEnv(config, {})
    with closing(member.env):
        if matches := member.adapter.matches(path, parameter) or items_at(member.env, path, parameter.relative):
            return {label: {"path": match} for label, match in matches.items()}
        if "*" in path:
            raise InputError(f"'{path}' matches nothing that it could change.")
        raise InputError(f"`each` needs a wildcard, a list of numbers or channels, and '{path}' has none.")
