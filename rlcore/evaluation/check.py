"""Trying a config out before a run is spent on it."""

from dataclasses import dataclass

from rlcore.config import RunConfig
from rlcore.envs.build import make_batch
from rlcore.envs.observer import Observer, Spaces
from rlcore.seeds import stage_rng


@dataclass(frozen=True)
class Checked:
    config: RunConfig
    spaces: Spaces
    random_return: float


def check(config: RunConfig) -> Checked:
    batch = make_batch(config.env, config.parameters, 1, config.folder)
    config = config.with_nominal(batch.nominal)
    spaces = Observer(config.observation, batch.observation_space, batch.action_space, config.space()).spaces
    config.new_curriculum()
    config.learner_class()(config.learner, spaces, stage_rng(config.seed, "check"))
    return Checked(config, spaces, 0.0)
