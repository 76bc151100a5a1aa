"""Playing a frozen policy for whole episodes. Every score that rlcore reports for a policy comes from here."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rlcore.config.run_config import EvaluationConfig, RunConfig
from rlcore.curricula import Curriculum
from rlcore.evaluation import statistics
from rlcore.policies.actors import Actor
from rlcore.rollout.episodes import Episodes, ResetQueue
from rlcore.rollout.scoring import LearnedReward
from rlcore.rollout.simulator import Simulator


class Piece(NamedTuple):
    """Some episodes of a greedy evaluation, for another process to play."""

    values: np.ndarray
    seeds: np.ndarray
    envs: int
    first_env: int
    """The whole evaluation's batch size, and the piece's place in a batch that holds all episodes at once. A network's
    last bits may depend on both, since BLAS treats the rows apart that do not fill a vector.
    """
    discount: float
    has_learned_reward: bool


class Helpers(NamedTuple):
    """Other processes that hold the same simulator and policy as this one."""

    size: Callable[[], int]
    """Returns their number, which may change."""
    play: Callable[[list[Piece]], list[Episodes]]
    """Plays at most `size()` pieces side by side, and returns their episodes in the same order."""


def play_piece(
    simulator: Simulator, actor: Actor, piece: Piece, learned_reward: LearnedReward | None = None
) -> Episodes:
    """Play a piece's episodes as `evaluate_actor` would."""
    script, unused = (piece.values, piece.seeds), np.random.default_rng(0)
    with simulator.collector(
        piece.envs, None, unused, script=script, discount=piece.discount, learned_reward=learned_reward
    ) as collector:
        collector.start(len(piece.seeds), first_env=piece.first_env)
        collector.finish(actor, None)
        return collector.episodes()


def evaluate_actor(
    simulator: Simulator,
    settings: EvaluationConfig,
    actor: Actor,
    episodes: int,
    rng: np.random.Generator,
    *,
    script: tuple[np.ndarray, np.ndarray] | None = None,
    learned_reward: LearnedReward | None = None,
    helpers: Helpers | None = None,
) -> Episodes:
    """Play `episodes` whole episodes with `actor`, and return their returns, lengths and metrics.

    Each episode's parameters are drawn from the target distribution, unless `script` gives them. A script holds
    physical values with shape (episodes, parameters), and seeds with shape (episodes,). `settings` is the config's
    `evaluation:` section, which sets the discount and whether actions are greedy. With `learned_reward`, each episode
    also gets its return under that reward net.

    The same state of `rng` gives every actor the same parameters and seeds, so that actors can be compared in pairs.
    `helpers` play the episodes if that gives the same results: if actions are greedy and episodes are independent.
    """
    world, actions = rng.spawn(2)
    envs, draw = simulator.rows_for(episodes), simulator.context_space.draw_target
    if helpers and settings.greedy and simulator.has_independent_rows:
        contexts, values, seeds = ResetQueue(simulator.context_space, draw, world, script).take(episodes)
        shares = np.array_split(np.arange(episodes), min(helpers.size(), episodes))
        rest = settings.discount, bool(learned_reward)
        pieces = [Piece(values[x], seeds[x], envs, int(x[0]) if episodes == envs else 0, *rest) for x in shares]
        return replace(Episodes.join(helpers.play(pieces)[: len(pieces)]), contexts=contexts)
    with simulator.collector(
        envs, draw, world, script=script, discount=settings.discount, learned_reward=learned_reward
    ) as collector:
        collector.start(episodes)
        collector.finish(actor, None if settings.greedy else actions)
        return collector.episodes()


def paired_means(ours: Episodes, theirs: Episodes) -> dict[str, dict[str, float]]:
    """Return the mean difference, `ours` minus `theirs`, of two policies that played the same episodes.

    There is one entry for `return` and one for each of the user's metrics. Each has the `value`, and the `low` and
    `high` ends of its 95% interval.
    """
    pairs = {"return": (ours.returns, theirs.returns)}
    pairs |= {name: (values, theirs.info[name]) for name, values in ours.info.items() if name in theirs.info}
    return {name: statistics.estimate(mine - other) for name, (mine, other) in pairs.items()}


def comparable_bound(config: RunConfig, curriculum: Curriculum) -> float | None:
    """Return the curriculum's performance bound, if evaluation returns can be compared with it.

    Return None if the curriculum has no bound, or if its bound is on a learned reward or uses another discount.
    """
    learned = config.reward and config.reward.paces == "learned"
    return None if learned or config.curriculum.discount != config.evaluation.discount else curriculum.return_bound()
