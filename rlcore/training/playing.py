"""The steps that a run takes in its simulator, in one process or divided among its ranks."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.curricula import SampledConfig
from rlcore.errors import NonFiniteError
from rlcore.evaluation.episodes import Helpers, Piece, play_piece
from rlcore.learners import Budget, Learner
from rlcore.policies.actors import as_actor
from rlcore.rollout.carry import PartialEpisodes
from rlcore.rollout.collector import Collector, OutOfSteps
from rlcore.rollout.episodes import DrawContexts, Episodes
from rlcore.runs.folder import load_learner
from rlcore.support.team import Abandoned
from rlcore.support.tensor_file import Arrays
from rlcore.training.failures import with_failures
from rlcore.training.job import Job

log = logging.getLogger("rlcore")


@dataclass
class Played:
    """What came of playing under the curriculum's distribution."""

    episodes: Episodes
    """The episodes that have ended."""
    steps: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    under_way: PartialEpisodes | None = None
    """The episodes that the next iteration is to continue."""
    out_of_steps: bool = False
    fault: str | None = None
    """A sentence that says what was not finite, if anything."""

    @staticmethod
    def join(parts: Sequence["Played"]) -> "Played":
        """Return what all ranks played. Their learners' metrics are equal."""
        unfinished = [part.under_way for part in parts if part.under_way]
        return Played(
            Episodes.join([part.episodes for part in parts]),
            sum(part.steps for part in parts),
            parts[0].metrics,
            PartialEpisodes.join(unfinished) if len(unfinished) == len(parts) else None,
            any(part.out_of_steps for part in parts),
            next((part.fault for part in parts if part.fault), None),
        )


def particle_source(config: RunConfig) -> str | None:
    """Return which episodes the curriculum updates on, or None if it has no such setting."""
    return config.curriculum.particles if isinstance(config.curriculum, SampledConfig) else None


def practise(job: Job, learner: Learner, budget: Budget, under_way: PartialEpisodes | None) -> Played:
    """Train `learner` for `budget`. The episodes `under_way` are continued if the run's settings allow that."""
    if under_way and len(under_way.seeds) != job.config.learner.envs:
        under_way = None
    if not job.ranks:
        return _practise(job, learner, budget, under_way)
    parts, saved = zip(*job.ranks.everywhere(_practise_share, job, learner.save(), budget, under_way), strict=True)
    played = Played.join(parts)
    if not played.fault:
        by_env = saved[0].keys() & learner.arrays_by_env
        learner.load(saved[0] | {name: np.concatenate([arrays[name] for arrays in saved]) for name in by_env})
    return played


def _practise_share(
    job: Job, arrays: Arrays, budget: Budget, under_way: PartialEpisodes | None
) -> tuple[Played, Arrays]:
    own, by_env = job.team.share(job.config.learner.envs), job.config.learner_class().arrays_by_env
    learner = _learner(job, {name: array[own] if name in by_env else array for name, array in arrays.items()})
    played = _practise(job, learner, budget, under_way and under_way.of(own))
    return played, {name: array for name, array in learner.save().items() if name in by_env or not job.team.rank}


def _practise(job: Job, learner: Learner, budget: Budget, under_way: PartialEpisodes | None) -> Played:
    config, rng, source = job.config, job.rng("train"), particle_source(job.config)
    finishes = source in ("training", "both") or (source == "ended" and not config.carry_episodes)
    carries, envs = config.carry_episodes and not finishes, job.team.count(config.learner.envs)
    # All ranks must run out of steps at the same step of their environments.
    limit = job.steps_left if job.team.size == 1 else _part(job.steps_left, envs, config.learner.envs)
    with _playing(job, "train", envs, limit, carries, under_way) as (collector, played):
        played.metrics = {f"learner/{name}": float(x) for name, x in learner.train(collector, budget, rng).items()}
        if (job.iteration, job.attempt, job.team.rank) == (0, 1, 0) and not (
            len(collector.episodes()) or (carries and collector.under_way())
        ):
            log.warning(
                "No training episode ended in the first iteration. Environments reset at each one, so the "
                "learner never sees an episode's end: raise steps_per_iteration or lower learner.envs."
            )
        if finishes or (source == "ended" and not (collector.batch.independent_rows or collector.batch.on_device)):
            # Dropping the episodes that are still running would favour short ones.
            collector.finish(learner.policy_under_way(), rng)
    return played


def sample(job: Job, learner: Learner, episodes: int) -> Played:
    """Play `episodes` whole episodes with the learner's exploring policy."""
    if job.ranks and episodes >= job.ranks.size:
        return Played.join(job.ranks.everywhere(_sample_share, job, learner.save(), episodes))
    return _sample(job, learner, episodes, job.steps_left)


def _sample_share(job: Job, arrays: Arrays, episodes: int) -> Played:
    own = job.team.count(episodes)
    return _sample(job, _learner(job, arrays), own, _part(job.steps_left, own, episodes))


def _sample(job: Job, learner: Learner, episodes: int, limit: float) -> Played:
    with _playing(job, "sample", job.simulator.rows_for(episodes), limit) as (collector, played):
        collector.start(episodes)
        collector.finish(learner.policy(), job.rng("sample"))
    return played


def helpers_for(job: Job, learner: Learner) -> Helpers | None:
    """Return the run's ranks as the helpers of an evaluation of `learner`, or None if the run has one process."""
    if not (ranks := job.ranks):
        return None
    return Helpers(lambda: ranks.size, lambda pieces: ranks.everywhere(_play_share, job, learner.save(), pieces))


def _play_share(job: Job, arrays: Arrays, pieces: Sequence[Piece]) -> Episodes | None:
    if job.team.rank >= len(pieces):
        return None
    piece, actor = pieces[job.team.rank], as_actor(_learner(job, arrays).policy())
    return play_piece(job.simulator, actor, piece, job.learned_reward() if piece.has_learned_reward else None)


def _learner(job: Job, arrays: Arrays) -> Learner:
    return load_learner(job.config, job.folder.observer(job.config).spaces, arrays)


def _part(steps: float, own: int, total: int) -> float:
    return steps // total * own if math.isfinite(steps) else steps


@contextmanager
def _playing(
    job: Job, stage: str, envs: int, limit: float, carries: bool = False, under_way: PartialEpisodes | None = None
) -> Iterator[tuple[Collector, Played]]:
    """Yield a collector under the curriculum's distribution, and a record that is complete once the block has ended."""
    config = job.config
    draw: DrawContexts = job.curriculum().draw
    with job.simulator.collector(
        envs,
        with_failures(draw, config, job.folder.failure_samples) if config.failures and stage == "train" else draw,
        job.rng(f"{stage} world"),
        discount=config.curriculum.discount,
        step_limit=limit,
        learned_reward=job.learned_reward(),
        carries=carries,
        under_way=under_way,
    ) as collector:
        collector.team, played = job.team, Played(collector.episodes())
        try:
            yield collector, played
            collector.require_few_divergences()
        except OutOfSteps:
            played.out_of_steps = True
        except NonFiniteError as error:
            played.fault = str(error)
        except Abandoned:
            pass  # another rank tells why
        paused = carries and not played.fault and collector.under_way()
        played.steps, played.episodes, played.under_way = (
            collector.steps,
            collector.episodes(),
            paused[0] if paused else None,
        )
