"""The episodes on the target distribution that measure a policy's return, wherever that return is shown.

They depend only on the target, on their number and on one seed. Training never plays them, and nor does the choice of a
checkpoint. A run's final evaluation, `rlcore evaluate` and a study all take them from here, and so get the same figure.
"""

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.contexts.space import ContextSpace
from rlcore.envs.build import own_parameters
from rlcore.envs.effects.kinds import is_rounded
from rlcore.evaluation.episodes import Helpers, evaluate_actor
from rlcore.policies.actors import Actor
from rlcore.rollout.episodes import Episodes
from rlcore.rollout.scoring import LearnedReward
from rlcore.rollout.simulator import Simulator
from rlcore.support.seeds import stage_rng


def target_draws(space: ContextSpace, count: int, seed: int) -> np.ndarray:
    """Return physical values drawn from the target distribution, with shape (count, parameters)."""
    return space.values(space.draw_target(count, stage_rng(seed, "test contexts")))


def episode_seeds(count: int, seed: int) -> np.ndarray:
    """Return the seeds with which the first `count` episodes are reset, with shape (count,)."""
    return stage_rng(seed, "test seeds").integers(2**31, size=count)


def rounded_parameters(config: RunConfig) -> np.ndarray:
    """Return which parameters the simulator rounds, as it does a delay in steps, as (parameters,) bool."""
    own = own_parameters(config.env, config.parameters)
    return np.array([is_rounded(name, p) and name not in own for name, p in config.parameters.items()], bool)


def play_on_target(
    simulator: Simulator,
    config: RunConfig,
    actor: Actor,
    learned_reward: LearnedReward | None = None,
    helpers: Helpers | None = None,
) -> Episodes:
    """Play the episodes that the config's `evaluation:` section asks for. Every actor gets the same ones."""
    settings, count = config.evaluation, config.evaluation.episodes
    if settings.seed is None:
        rng, script = stage_rng(config.seed, "final"), None
    else:
        drawn = target_draws(simulator.context_space, count, settings.seed)
        values = np.where(rounded_parameters(config), np.rint(drawn), drawn)
        rng, script = stage_rng(settings.seed, "test"), (values, episode_seeds(count, settings.seed))
    return evaluate_actor(
        simulator, settings, actor, count, rng, script=script, learned_reward=learned_reward, helpers=helpers
    )
