"""The four stages of a training iteration: `train`, `score_attempt`, `solve` and `evaluate`.

A stage gets its inputs from the run folder, and writes only files that a second call would replace. So after a crash
any stage can be run again, directly or as a Prefect task, with the same result. A learner that is still in memory is
used in place of its file, which gives the same result too.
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
from rlcore.evaluation import statistics
from rlcore.evaluation.assessment import affordable_request, assess, read_assessment
from rlcore.evaluation.episodes import evaluate_actor, paired_means
from rlcore.evaluation.target import play_on_target
from rlcore.learners import Budget, Learner
from rlcore.policies.actors import as_actor
from rlcore.rollout.carry import PartialEpisodes
from rlcore.rollout.collector import Collector, OutOfSteps
from rlcore.rollout.episodes import DrawContexts, Episodes
from rlcore.rollout.scoring import LearnedReward
from rlcore.rollout.simulator import Simulator
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import standing_result
from rlcore.runs.journal import EPISODES, Position
from rlcore.runs.records import stored_cov, update_columns
from rlcore.support.seeds import stage_rng
from rlcore.support.tensor_file import read_tensors, under_prefix, with_prefix, write_tensors
from rlcore.training.failures import with_failures
from rlcore.training.resident import ResidentLearner
from rlcore.training.selection import select_checkpoint
from rlcore.training.untrained import against_untrained

SHOWN_DRAWS = 32

log = logging.getLogger("rlcore")


@dataclass(frozen=True, eq=False)
class Job:
    """Tells a stage which run, iteration and attempt to work on, and gives it the run's simulator and generators."""

    folder: RunFolder
    config: RunConfig
    simulator: Simulator
    position: Position
    checkpoint: Path | None
    """The file of the last committed iteration, or None in a new run."""
    attempt: int = 0
    """The attempt's number within the iteration, from 1. It is 0 outside an attempt."""
    steps_spent: int = 0
    """The environment steps that this iteration has taken so far."""
    resident: ResidentLearner = field(default_factory=ResidentLearner)
    """Holds the learner in memory between stages. All jobs of a run share it, until the run is opened again."""

    @property
    def steps_left(self) -> float:
        """The environment steps that remain until `max_steps`, or infinity if there is no such limit."""
        return (self.config.max_steps or math.inf) - self.position.train_steps - self.steps_spent

    @property
    def iteration(self) -> int:
        """The index of the current iteration, from 0."""
        return self.position.iterations

    def progress(self, iterations_ahead: int = 0) -> float:
        """Return the share of the run that is done, from 0 to 1, by whichever of its two limits is nearer."""
        steps = self.position.train_steps + self.steps_spent
        by_iterations = (self.iteration + iterations_ahead) / self.config.iterations
        return max(by_iterations, steps / (self.config.max_steps or math.inf))

    def rng(self, stage: str) -> np.random.Generator:
        """Return a new generator that depends only on the run's seed, the iteration, the attempt and `stage`."""
        return stage_rng(self.config.seed, stage, self.iteration, self.attempt)

    def file(self, content: str) -> Path:
        """Return the path of this attempt's scratch file `content`, which goes when the iteration is committed."""
        return self.folder.journal.attempts / f"{self.attempt}-{content}.safetensors"

    def learner(self, weights: Path | None) -> Learner:
        """Return the learner saved in `weights`, from memory if it is still there. The caller must not train it."""
        return self.resident.get(self.config, weights) or self.folder.learner(self.config, weights)

    def learned_reward(self) -> LearnedReward | None:
        """Return the run's learned reward, or None if it has none.

        The reward net is loaded each time, so that its running statistics never pass from one stage to the next.
        """
        reward = self.config.reward
        return reward.load(self.folder.reward_net, self.folder.observer(self.config).spaces) if reward else None

    def curriculum(self) -> Curriculum:
        """Return a new copy of the curriculum as it stood at the start of this iteration."""
        return self.folder.curriculum(self.config, self.position)


@dataclass(frozen=True)
class Attempt:
    """The result of one attempt at an iteration, which `train` makes and `score_attempt` completes."""

    weights: Path | None
    """The file of the trained learner, or None if a reward, an observation or a weight was not finite."""
    steps: int = 0
    """The environment steps that the attempt has taken."""
    episodes: tuple[Path, ...] = ()
    """The files of the episodes whose contexts and returns, called particles, the curriculum will update on."""
    metrics: dict[str, float] = field(default_factory=dict)
    score: float | None = None
    """The mean return, by which attempts are ranked. It is None if the policy has not been scored."""
    fault: str | None = None
    """A sentence that says why the attempt failed, or None if it passed."""
    out_of_steps: bool = False
    """Whether the run's `max_steps` cut the attempt short."""


@dataclass(frozen=True)
class Solution:
    """The result of one curriculum update."""

    curriculum: dict[str, Any]
    """The curriculum's new state, as JSON data."""
    row: dict[str, Any]
    """The iteration's row of optimizer.csv."""
    metrics: dict[str, float] = field(default_factory=dict)
    draws: list[list[float]] = field(default_factory=list)
    """Physical parameter values drawn from the new distribution, for reports where its mean and covariance would
    mislead.
    """


def train(job: Job, start: Path | None, budget: Budget) -> Attempt:
    """Train the learner saved in `start` for `budget`, and write the result to the attempt's file.

    If `start` is None, training begins from the warm start's weights or from new ones. Non-finite values give a failed
    attempt rather than an error, so that the iteration can be tried again.
    """
    learner = job.resident.take(job.config, start) or job.folder.learner(job.config, start, job.rng("initialise"))
    rng, metrics, out_of_steps = job.rng("train"), {}, False
    source = _particle_source(job.config)
    finishes = source in ("training", "both") or (source == "ended" and not job.config.carry_episodes)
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
            if finishes or (source == "ended" and not (collector.batch.independent_rows or collector.batch.on_device)):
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
    job.resident.keep(learner, job.config, job.file("learner"))
    episodes = collector.episodes()
    is_watched = source not in (None, "fresh") or job.curriculum().watches_training
    files = (_write_episodes(job.file("training"), episodes),) if is_watched else ()
    metrics |= _summarise(job.config, "train", episodes) | episodes.info_means()
    return Attempt(job.file("learner"), collector.steps, files, metrics, out_of_steps=out_of_steps)


def score_attempt(job: Job, attempt: Attempt) -> Attempt:
    """Play the attempt's policy in contexts from the curriculum, and return the attempt with its score.

    The `score` is the mean return. The `fault` is set if the median return is below the curriculum's retry threshold.
    If the curriculum does not update on episodes, or none has ended, the attempt is returned unchanged.
    """
    settings = job.config.curriculum
    if not isinstance(settings, SampledConfig) or attempt.out_of_steps:
        return attempt
    if settings.particles in ("fresh", "both") or not attempt.episodes:
        actor = job.learner(attempt.weights).policy()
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
    # Score only fresh episodes if there are any, since training episodes would hide a collapse in the last update.
    curriculum = job.curriculum()
    returns = curriculum.own_particles(_particles(job.config, attempt.episodes[-1:])).returns
    if not len(returns):
        return attempt
    median, threshold = np.median(returns), curriculum.retry_threshold()
    if threshold is not None and median < threshold:
        attempt = replace(attempt, fault=f"The median return {median:.4g} is under {threshold:.4g}.")
    return replace(attempt, score=float(returns.mean()))


def solve(job: Job, attempt: Attempt) -> Solution:
    """Update the curriculum on the contexts and returns of the kept attempt's episodes, and return its new state."""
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
    """Evaluate the policy in `weights` on the target distribution, and return the metrics.

    All interim evaluations play the same few episodes, so that the learning curve is smooth. The `final` evaluation is
    that of `measure_policy`.
    """
    if final:
        return measure_policy(job, weights)[0]
    episodes = _play(job, weights, job.config.evaluation.interim_episodes, "interim")
    metrics = _target_metrics(job.config, episodes)
    if job.config.evaluation.keep == "best":
        metrics["target/worst_tenth"] = float(statistics.worst_decile(episodes.returns))
    return metrics


def measure_policy(job: Job, last: Path) -> tuple[dict[str, float], Episodes]:
    """Choose the run's policy, measure its return on the target, and return the metrics and the episodes behind them.

    The policy is the one in the file `last`, unless an earlier one does better on episodes that serve only for that
    choice. If the run can afford them, this also writes the policy's curves and maps.
    """
    config, folder, journal = job.config, job.folder, job.folder.journal

    def on_target(weights: Path) -> Episodes:
        return play_on_target(job.simulator, config, as_actor(job.learner(weights).policy()), job.learned_reward())

    chosen = None
    if config.evaluation.keep == "best":
        chosen = select_checkpoint(
            journal, lambda path, count: _play(job, path, count, "choose").returns, job.simulator.is_costly
        )
    journal.choose(chosen)
    episodes = on_target(last if chosen is None else journal.candidate(chosen))
    request = affordable_request(len(config.parameters), episodes.lengths.mean(), job.position.train_steps)
    if config.evaluation.maps and request and not read_assessment(folder, job.iteration):
        shared = None if config.evaluation.seed is None else episodes
        assess(folder, request, folder.path / "evaluation", on_target=shared)
    metrics = _target_metrics(config, episodes)
    metrics["target/worst_tenth"] = float(statistics.worst_decile(episodes.returns))
    if len(episodes) > 1:
        for name, statistic in (("target/return", statistics.mean), ("target/worst_tenth", statistics.worst_decile)):
            metrics[f"{name}_low"], metrics[f"{name}_high"] = statistics.interval(statistic, episodes.returns)
    metrics |= against_untrained(folder, config, job.simulator, episodes)
    if before := folder.code.policy_before(job.iteration):
        for name, difference in paired_means(episodes, on_target(before)).items():
            metrics |= {f"target/change/{name}/{part}": x for part, x in difference.items()}
    if config.env.success is None and episodes.passing_successes.any():
        metrics["target/success_in_passing"] = float(episodes.passing_successes.mean())
    # A study's figures stay in the summary for as long as the run keeps the policy that the study tested.
    metrics |= {name: x for name, x in standing_result(folder, config).items() if name.startswith("held_out/")}
    return metrics, episodes


def _play(job: Job, weights: Path, count: int, stage: str) -> Episodes:
    """Play `count` episodes on the target distribution, which are the same in every call for this `stage` and run."""
    actor, rng = as_actor(job.learner(weights).policy()), stage_rng(job.config.seed, stage)
    return evaluate_actor(job.simulator, job.config.evaluation, actor, count, rng, learned_reward=job.learned_reward())


def _target_metrics(config: RunConfig, episodes: Episodes) -> dict[str, float]:
    return _summarise(config, "target", episodes) | {f"target/{name}": x for name, x in episodes.info_means().items()}


@dataclass(frozen=True)
class Stages:
    """The four functions that each training iteration calls. Replace one to observe or change that stage.

    ```python
    def timed(job, start, budget):
        started = time.perf_counter()
        attempt = rlcore.Stages().train(job, start, budget)
        print(job.iteration, time.perf_counter() - started)
        return attempt


    rlcore.run("pendulum", "runs/timed", stages=rlcore.Stages(train=timed))
    ```

    The Prefect flow passes the same functions, wrapped as tasks.
    """

    train: Callable[[Job, Path | None, Budget], Attempt] = train
    sample: Callable[[Job, Attempt], Attempt] = score_attempt
    solve: Callable[[Job, Attempt], Solution] = solve
    evaluate: Callable[[Job, Path, bool], dict[str, float]] = evaluate


def _collecting(
    job: Job, envs: int, stage: str, carries: bool = False, under_way: PartialEpisodes | None = None
) -> AbstractContextManager[Collector]:
    draw: DrawContexts = job.curriculum().draw
    return job.simulator.collector(
        envs,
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
