"""The four stages of an iteration.

Each takes small values, paths and the simulator, loads what it needs and writes nothing that a rerun would not replace.
So any of them can be run again after a crash, here or as a Prefect task, with the same result.
"""

import logging
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.contexts.screening import MANY
from rlcore.curricula import Curriculum, Outlook, Particles, SampledConfig, Update
from rlcore.curricula.base import Reason
from rlcore.errors import NonFiniteError
from rlcore.evaluation.assessment import affordable_request, assess, read_assessment
from rlcore.evaluation.episodes import evaluate_actor, paired_means
from rlcore.evaluation.statistics import worst_decile
from rlcore.learners import Budget
from rlcore.policies.actors import as_actor
from rlcore.rollout.carry import PartialEpisodes
from rlcore.rollout.collector import Collector, OutOfSteps
from rlcore.rollout.episodes import DrawContexts, Episodes
from rlcore.rollout.scoring import LearnedReward
from rlcore.rollout.simulator import Simulator
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import EPISODES, Position
from rlcore.runs.records import stored_cov, update_columns
from rlcore.support.seeds import stage_rng
from rlcore.support.tensor_file import read_tensors, under_prefix, with_prefix, write_tensors
from rlcore.training.failures import with_failures
from rlcore.training.selection import select_checkpoint

SHOWN_DRAWS = 32

log = logging.getLogger("rlcore")


@dataclass(frozen=True, eq=False)
class Job:
    """Which attempt at which iteration of which run."""

    folder: RunFolder
    config: RunConfig
    simulator: Simulator
    position: Position
    checkpoint: Path | None
    """The last accepted one; None in a new run."""
    attempt: int = 0
    """From 1; 0 stands for that checkpoint."""
    steps_spent: int = 0
    """In this iteration so far."""

    @property
    def steps_left(self) -> float:
        return (self.config.max_steps or math.inf) - self.position.train_steps - self.steps_spent

    @property
    def iteration(self) -> int:
        return self.position.iterations

    def progress(self, iterations_ahead: int = 0) -> float:
        """How much of the run is done, by whichever of its two limits is nearer."""
        steps = self.position.train_steps + self.steps_spent
        by_iterations = (self.iteration + iterations_ahead) / self.config.iterations
        return max(by_iterations, steps / (self.config.max_steps or math.inf))

    def rng(self, stage: str) -> np.random.Generator:
        return stage_rng(self.config.seed, stage, self.iteration, self.attempt)

    def file(self, content: str) -> Path:
        return self.folder.journal.attempts / f"{self.attempt}-{content}.safetensors"

    def learned_reward(self) -> LearnedReward | None:
        """The net is read anew, so that one which updates its statistics carries none from stage to stage."""
        reward = self.config.reward
        return reward.load(self.folder.reward_net, self.folder.observer(self.config).spaces) if reward else None

    def curriculum(self) -> Curriculum:
        return self.folder.curriculum(self.config, self.position)


@dataclass(frozen=True)
class Attempt:
    """What training and then sampling found out."""

    weights: Path | None
    """None if something was not finite."""
    steps: int = 0
    episodes: tuple[Path, ...] = ()
    """The files that hold its particles."""
    metrics: dict[str, float] = field(default_factory=dict)
    score: float | None = None
    """The mean return, which ranks attempts; None if nothing was sampled."""
    fault: str | None = None
    """Why it does not pass."""
    out_of_steps: bool = False


@dataclass(frozen=True)
class Solution:
    curriculum: dict[str, Any]
    row: dict[str, Any]
    """For optimizer.csv."""
    metrics: dict[str, float] = field(default_factory=dict)
    draws: list[list[float]] = field(default_factory=list)
    """Physical values from the new distribution, for the report, where its moments would mislead."""


def train(job: Job, start: Path | None, budget: Budget) -> Attempt:
    """Train from the weights in `start`, or from new ones."""
    learner = job.folder.learner(job.config, start, job.rng("initialise"))
    rng, metrics, out_of_steps = job.rng("train"), {}, False
    finishes = _particle_source(job.config) in ("training", "both")
    carries = job.config.carry_episodes and not finishes
    # Episodes that began under other code would add its rewards to these.
    is_same_code = job.iteration not in (version.iteration for version in job.folder.code.versions())
    left = under_prefix(EPISODES, read_tensors(start)[0]) if carries and start and is_same_code else {}
    with _collecting(
        job, job.config.learner.envs, "train", carries, PartialEpisodes(**left) if left else None
    ) as collector:
        try:
            metrics = {f"learner/{name}": float(x) for name, x in learner.train(collector, budget, rng).items()}
            if (job.iteration, job.attempt) == (0, 1) and not (
                len(collector.episodes()) or (carries and collector.under_way())
            ):
                log.warning(
                    "No training episode ended in the first iteration. Environments reset at each one, so the "
                    "learner never sees an episode's end: raise steps_per_iteration or lower learner.envs."
                )
            if finishes:
                # Dropping the episodes that are still running would favour short ones.
                collector.finish(learner.policy_under_way(), rng)
            collector.require_few_divergences()
        except OutOfSteps:
            out_of_steps = True
        except NonFiniteError as error:
            return Attempt(None, collector.steps, fault=str(error))
    arrays = learner.save()
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            fault = f"The learner's {name} became non-finite. Lower its learning rate or the rewards' scale."
            return Attempt(None, collector.steps, fault=fault)
    if carries and (paused := collector.under_way()):
        arrays |= with_prefix(EPISODES, paused[0]._asdict())
    write_tensors(job.file("learner"), arrays, durable=False)
    episodes = collector.episodes()
    files = (_write_episodes(job.file("training"), episodes),) if finishes or job.curriculum().watches_training else ()
    metrics |= _summarise(job.config, "train", episodes) | episodes.info_means()
    return Attempt(job.file("learner"), collector.steps, files, metrics, out_of_steps=out_of_steps)


def score_attempt(job: Job, attempt: Attempt) -> Attempt:
    """Roll out the trained policy on contexts from the curriculum.

    Sets `score` to the mean return, and `fault` if the median is below the retry threshold.
    """
    settings = job.config.curriculum
    if not isinstance(settings, SampledConfig) or attempt.out_of_steps:
        return attempt
    if settings.particles != "training" or not attempt.episodes:
        actor = job.folder.learner(job.config, attempt.weights).policy()
        with _collecting(job, job.simulator.rows_for(settings.episodes), "sample") as collector:
            try:
                collector.start(settings.episodes)
                collector.finish(actor, job.rng("sample"))
                collector.require_few_divergences()
            except OutOfSteps:
                return replace(attempt, steps=attempt.steps + collector.steps, out_of_steps=True)
            except NonFiniteError as error:
                return Attempt(None, attempt.steps + collector.steps, fault=str(error))
        episodes = collector.episodes()
        attempt = replace(
            attempt,
            steps=attempt.steps + collector.steps,
            episodes=(*attempt.episodes, _write_episodes(job.file("fresh"), episodes)),
            metrics=attempt.metrics | _summarise(job.config, "sample", episodes),
        )
    # Fresh episodes alone, where there are any: those of training would hide a collapse in the last update.
    curriculum = job.curriculum()
    returns = curriculum.own_particles(_particles(job.config, attempt.episodes[-1:])).returns
    median, threshold = np.median(returns), curriculum.retry_threshold()
    if threshold is not None and median < threshold:
        attempt = replace(attempt, fault=f"The median return {median:.4g} is under {threshold:.4g}.")
    return replace(attempt, score=float(returns.mean()))


def solve(job: Job, attempt: Attempt) -> Solution:
    """Let the curriculum move, on the particles of the attempt that was kept."""
    started, curriculum = time.perf_counter(), job.curriculum()
    particles = _particles(job.config, attempt.episodes)
    if attempt.out_of_steps:
        update = Update("held", Reason.OUT_OF_STEPS)
    else:
        update = curriculum.update(particles, Outlook(job.progress(1), job.folder.manifest["random_return"]))
    mean, cov = curriculum.moments()
    count = len(curriculum.own_particles(particles).returns) if len(particles.returns) else 0
    row = update_columns(update) | {"mean": mean.tolist(), "cov": stored_cov(cov), "particles": count}
    metrics = {f"curriculum/{name}": float(value) for name, value in update.metrics.items()}
    shown = (
        curriculum.space.values(curriculum.draw(SHOWN_DRAWS, job.rng("show"))).tolist()
        if curriculum.shows_draws and len(mean) <= MANY
        else []
    )
    return Solution(curriculum.save(), row | {"seconds": time.perf_counter() - started}, metrics, shown)


def evaluate(job: Job, weights: Path, final: bool) -> dict[str, float]:
    """Metrics on the target. Interim evaluations share their episodes, so that the curve is smooth.

    The final one first chooses the run's policy, on episodes of its own.
    """
    config, journal = job.config, job.folder.journal
    keeps_best = config.evaluation.keep == "best"

    def play(path: Path, count: int, stage: str) -> Episodes:
        actor, rng = as_actor(job.folder.learner(config, path).policy()), stage_rng(config.seed, stage)
        return evaluate_actor(job.simulator, config.evaluation, actor, count, rng, learned_reward=job.learned_reward())

    if final:
        chosen = None
        if keeps_best:
            chosen = select_checkpoint(
                journal, lambda path, count: play(path, count, "choose").returns, job.simulator.is_costly
            )
        journal.choose(chosen)
        episodes = play(weights if chosen is None else journal.candidate(chosen), config.evaluation.episodes, "final")
    else:
        episodes = play(weights, config.evaluation.interim_episodes, "interim")
    if final and config.evaluation.maps and not read_assessment(job.folder, job.iteration):
        request = affordable_request(len(config.parameters), episodes.lengths.mean(), job.position.train_steps)
        if request:
            assess(job.folder, request, job.folder.path / "evaluation")
    metrics = _summarise(config, "target", episodes) | {
        f"target/{name}": x for name, x in episodes.info_means().items()
    }
    if final and (before := job.folder.code.policy_before(job.iteration)):
        for name, difference in paired_means(episodes, play(before, len(episodes), "final")).items():
            metrics |= {f"target/change/{name}/{part}": x for part, x in difference.items()}
    if final or keeps_best:
        metrics["target/worst_tenth"] = float(worst_decile(episodes.returns))
    if final and config.env.success is None and episodes.passing_successes.any():
        metrics["target/success_in_passing"] = float(episodes.passing_successes.mean())
    return metrics


@dataclass(frozen=True)
class Stages:
    """What the loop calls. The flow passes the same functions wrapped as tasks."""

    train: Callable[[Job, Path | None, Budget], Attempt] = train
    sample: Callable[[Job, Attempt], Attempt] = score_attempt
    solve: Callable[[Job, Attempt], Solution] = solve
    evaluate: Callable[[Job, Path, bool], dict[str, float]] = evaluate


def _collecting(
    job: Job, rows: int, stage: str, carries: bool = False, under_way: PartialEpisodes | None = None
) -> AbstractContextManager[Collector]:
    draw: DrawContexts = job.curriculum().draw
    return job.simulator.collector(
        rows,
        with_failures(draw, job.config, job.folder.failure_samples)
        if job.config.failures and stage == "train"
        else draw,
        job.rng(f"{stage} world"),
        discount=job.config.curriculum.discount,
        step_limit=job.steps_left,
        learned_reward=job.learned_reward(),
        carries=carries,
        under_way=under_way,
    )


def _particle_source(config: RunConfig) -> str | None:
    return config.curriculum.particles if isinstance(config.curriculum, SampledConfig) else None


def _write_episodes(path: Path, episodes: Episodes) -> Path:
    write_tensors(path, episodes.arrays(), durable=False)
    return path


def _particles(config: RunConfig, files: tuple[Path, ...]) -> Particles:
    if not files:
        return Particles(np.zeros((0, len(config.parameters))), np.zeros(0), np.zeros(0))
    parts = [read_tensors(path)[0] for path in files]
    returns = "learned_returns" if config.reward and config.reward.paces == "learned" else "returns"
    return Particles(*(np.concatenate([part[name] for part in parts]) for name in ("contexts", returns, "successes")))


def _summarise(config: RunConfig, stage: str, episodes: Episodes) -> dict[str, float]:
    metrics: dict[str, Any] = {"episodes": len(episodes)}
    if len(episodes):
        metrics |= {
            "return": episodes.returns.mean(),
            "return_median": np.median(episodes.returns),
            "return_std": episodes.returns.std(),
            "episode_length": episodes.lengths.mean(),
        }
        if episodes.diverged.any():
            metrics["diverged_share"] = episodes.diverged.mean()
        if config.reward:
            metrics["learned_return"] = episodes.learned_returns.mean()
        if not np.isnan(episodes.successes).all() or episodes.passing_successes.any():
            metrics["success_rate"] = np.nan_to_num(episodes.successes).mean()
    return {f"{stage}/{name}": float(value) for name, value in metrics.items()}
