"""Playing a frozen policy as the `evaluation:` section says."""

import numpy as np

from rlcore.config.run_config import EvaluationConfig, RunConfig
from rlcore.curricula import Curriculum
from rlcore.evaluation import statistics
from rlcore.policies.actors import Actor
from rlcore.rollout.episodes import Episodes
from rlcore.rollout.scoring import LearnedReward
from rlcore.rollout.simulator import Simulator


def evaluate_actor(
    simulator: Simulator,
    settings: EvaluationConfig,
    actor: Actor,
    episodes: int,
    rng: np.random.Generator,
    *,
    script: tuple[np.ndarray, np.ndarray] | None = None,
    learned_reward: LearnedReward | None = None,
) -> Episodes:
    """On the target, or at a `script`'s values and seeds. The same `rng` gives every actor the same episodes."""
    world, actions = rng.spawn(2)
    envs, draw = simulator.rows_for(episodes), simulator.context_space.draw_target
    with simulator.collector(
        envs, draw, world, script=script, discount=settings.discount, learned_reward=learned_reward
    ) as collector:
        collector.start(episodes)
        collector.finish(actor, None if settings.greedy else actions)
        return collector.episodes()


def paired_means(ours: Episodes, theirs: Episodes) -> dict[str, dict[str, float]]:
    """The differences in the return and in the user's metrics, of two policies on the same episodes."""
    pairs = {"return": (ours.returns, theirs.returns)}
    pairs |= {name: (values, theirs.info[name]) for name, values in ours.info.items() if name in theirs.info}
    return {name: statistics.estimate(mine - other) for name, (mine, other) in pairs.items()}


def comparable_bound(config: RunConfig, curriculum: Curriculum) -> float | None:
    """The curriculum's bound, if it is about the same return that evaluation measures."""
    learned = config.reward and config.reward.paces == "learned"
    return None if learned or config.curriculum.discount != config.evaluation.discount else curriculum.return_bound()
