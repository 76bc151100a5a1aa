"""From the `env:` and `parameters:` sections to the fastest batch that serves them."""

from collections.abc import Mapping
from contextlib import closing

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs import classic, point_mass
from rlcore.envs.backends.compiled_batch import CompiledBatch, Dynamics
from rlcore.envs.backends.gym_batch import GymBatch
from rlcore.envs.backends.workers import WorkerBatch
from rlcore.envs.batch import Batch
from rlcore.envs.effects import EffectsBatch, allowed_effect, is_effect
from rlcore.envs.make import EnvConfig
from rlcore.envs.physics.knobs import Allowed
from rlcore.envs.physics.randomized import RandomizedEnv

# Each twin, and the keyword arguments that it understands besides its constants.
_TWINS = {
    "CartPole-v1": (classic.CARTPOLE, set()),
    "Pendulum-v1": (classic.PENDULUM, set()),
    "rlcore/PointMassGate-v0": (point_mass.DYNAMICS, {"observe_context"}),
}


def make_batch(config: EnvConfig, parameters: Mapping[str, ParameterConfig], size: int) -> Batch:
    own = {name: parameter for name, parameter in parameters.items() if not is_effect(name, parameter)}
    batch: Batch
    if dynamics := compiled_twin(config, own):
        batch = CompiledBatch(dynamics, RandomizedEnv(config, own), own, size)
    else:
        batch = (WorkerBatch if config.workers else GymBatch)(config, own, size)
    if len(own) == len(parameters):
        return batch
    try:
        return EffectsBatch(batch, parameters)
    except BaseException:
        batch.close()
        raise


def possible_values(config: EnvConfig, parameters: Mapping[str, ParameterConfig]) -> dict[str, Allowed]:
    """What each parameter can be at all, whatever its range."""
    member = RandomizedEnv(config, {name: p for name, p in parameters.items() if not is_effect(name, p)})
    with closing(member.env):
        effects = {name: allowed_effect(p.path or name, member.env.action_space) for name, p in parameters.items()}
    return effects | {name: knob.allowed.per(knob.unit) for name, knob in member.knobs.items()}


def compiled_twin(config: EnvConfig, parameters: Mapping[str, ParameterConfig]) -> Dynamics | None:
    """None unless the twin would do exactly what Gymnasium's environment does."""
    if config.id not in _TWINS or not config.compiled or config.wrappers or config.workers:
        return None
    dynamics, options = _TWINS[config.id]
    covered = all(
        not (p.setter or p.labels) and (p.path or name) in dynamics.constants for name, p in parameters.items()
    )
    return dynamics if covered and config.kwargs.keys() <= {*options, *dynamics.constants} else None
