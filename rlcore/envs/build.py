"""Build a batch of environments from a config's `env:` and `parameters:` sections.

A batch has up to three layers. The backend steps the physics, the next layer sets the critic's parts of the observation
aside, and the outermost layer applies the effects.
"""

from collections.abc import Mapping
from contextlib import closing, suppress

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.allowed import Allowed
from rlcore.envs.backends.choice import has_single_env, make_backend
from rlcore.envs.backends.held import HeldBatch
from rlcore.envs.batch import Batch
from rlcore.envs.effects.batch import EffectsBatch
from rlcore.envs.effects.kinds import EFFECTS, YIELDING
from rlcore.envs.groups import with_groups
from rlcore.envs.make import EnvConfig, layers, make_env


def make_batch(config: EnvConfig, parameters: Mapping[str, ParameterConfig], size: int) -> Batch:
    """Return a batch of `size` environments, whose `reset` takes one value for each of `parameters`, in their order.

    The config's constants, which are the parameters with a single `value`, are applied inside the batch. The caller
    must close the batch.
    """
    constants = {name: constant for name, constant in config.constants.items() if name not in parameters}
    batch = _with_effects(config, {**parameters, **constants}, size)
    values = np.array([constant.choices[0] for constant in constants.values()])
    return batch if not constants or batch.hold_constants(values) else HeldBatch(batch, values)


def _with_effects(config: EnvConfig, parameters: Mapping[str, ParameterConfig], size: int) -> Batch:
    own = own_parameters(config, parameters)
    batch = make_backend(config, own, size)
    try:
        batch = with_groups(batch, config.critic_only)
        if len(own) == len(parameters):
            return batch
        if batch.on_device:
            return batch.with_effects(parameters, config.delay_padding == "zero")  # type: ignore[attr-defined]
        return EffectsBatch(batch, parameters, config.delay_padding == "zero")
    except BaseException:
        batch.close()
        raise


def own_parameters(config: EnvConfig, parameters: Mapping[str, ParameterConfig]) -> dict[str, ParameterConfig]:
    """Return the parameters that are set in the environment itself, which are all but the effects.

    This may make one environment, to see whether it has an attribute with the name of an effect.
    """
    effects = {name: p for name, p in parameters.items() if not p.setter and (p.path or name) in EFFECTS}
    doubtful = [name for name, p in effects.items() if (p.path or name) in YIELDING and not (p.channels or p.unit)]
    if doubtful and has_single_env(config):
        with closing(make_env(config)) as env:
            with suppress(Exception):  # the backend says what is wrong with it
                env.reset(seed=0)
            for name in doubtful:
                if any(hasattr(layer, effects[name].path or name) for layer in layers(env)):
                    del effects[name]
    return {name: parameter for name, parameter in parameters.items() if name not in effects}


def possible_values(config: EnvConfig, parameters: Mapping[str, ParameterConfig]) -> dict[str, Allowed]:
    """Return the values that each parameter can physically have, whatever range the config gives it."""
    with closing(make_batch(config, parameters, 1)) as batch:
        return {name: batch.allowed.get(name, Allowed()) for name in parameters}
