"""The four stages of a training iteration: `train`, `score_attempt`, `solve` and `evaluate`.

A stage gets its inputs from the run folder, and writes only files that a second call would replace. So after a crash
any stage can be run again, directly or as a Prefect task, with the same result. A learner that is still in memory is
used in place of its file, which gives the same result too.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.contexts.screening import MANY
from rlcore.curricula import Outlook, Particles, SampledConfig, Update
from rlcore.curricula.base import Reason
from rlcore.evaluation import statistics
from rlcore.evaluation.assessment import affordable_request, assess, read_assessment
from rlcore.evaluation.episodes import evaluate_actor, paired_means
from rlcore.evaluation.target import play_on_target
from rlcore.learners import Budget
from rlcore.policies.actors import as_actor
from rlcore.rollout.carry import PartialEpisodes
from rlcore.rollout.episodes import Episodes
from rlcore.runs.identity import standing_result
from rlcore.runs.journal import EPISODES
from rlcore.runs.records import stored_cov, update_columns
from rlcore.runs.replay_files import ReplayFiles
from rlcore.support.seeds import stage_rng
from rlcore.support.tensor_file import read_tensors, under_prefix, with_prefix, write_tensors
from rlcore.training.job import Job
from rlcore.training.playing import helpers_for, particle_source, practise, sample
from rlcore.training.selection import select_checkpoint
from rlcore.training.untrained import against_untrained

SHOWN_DRAWS = 32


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
    config, saved = job.config, read_tensors(start)[0] if start else {}
    resident = job.resident.take(config, start)
    learner = resident or job.folder.learner(config, start, job.rng("initialise"))
    buffer = learner.replay_blocks()
    replay_files = ReplayFiles(buffer, job.folder, config, saved) if buffer else None
    if replay_files and not resident:
        replay_files.load()
    # Episodes that began under other code would add its rewards to these.
    is_same_code = job.iteration not in (version.iteration for version in job.folder.code.versions())
    left = under_prefix(EPISODES, saved) if is_same_code else {}
    played = practise(job, learner, budget, PartialEpisodes(**left) if left else None)
    if played.fault:
        return Attempt(None, played.steps, fault=played.fault)
    arrays = learner.save()
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            fault = f"The learner's {name} became non-finite. Lower its learning rate or the rewards' scale."
            return Attempt(None, played.steps, fault=fault)
    if played.under_way:
        arrays |= with_prefix(EPISODES, played.under_way._asdict())
    if replay_files:
        arrays |= replay_files.extend(job.iteration, job.attempt)
    write_tensors(job.file("learner"), arrays, durable=False)
    job.resident.keep(learner, config, job.file("learner"))
    is_watched = particle_source(config) not in (None, "fresh") or job.curriculum().watches_training
    files = (_write_episodes(job.file("training"), played.episodes),) if is_watched else ()
    metrics = played.metrics | _summarise(config, "train", played.episodes) | played.episodes.info_means()
    return Attempt(job.file("learner"), played.steps, files, metrics, out_of_steps=played.out_of_steps)


def score_attempt(job: Job, attempt: Attempt) -> Attempt:
    """Play the attempt's policy in contexts from the curriculum, and return the attempt with its score.

    The `score` is the mean return. The `fault` is set if the median return is below the curriculum's retry threshold.
    If the curriculum does not update on episodes, or none has ended, the attempt is returned unchanged.
    """
    settings = job.config.curriculum
    if not isinstance(settings, SampledConfig) or attempt.out_of_steps:
        return attempt
    if settings.particles in ("fresh", "both") or not attempt.episodes:
        played = sample(job, job.learner(attempt.weights), settings.episodes)
        if played.fault:
            return Attempt(None, attempt.steps + played.steps, fault=played.fault)
        if played.out_of_steps:
            return replace(attempt, steps=attempt.steps + played.steps, out_of_steps=True)
        episodes = played.episodes
        attempt = replace(
            attempt,
            steps=attempt.steps + played.steps,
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
        learner = job.learner(weights)
        actor = as_actor(learner.policy())
        return play_on_target(job.simulator, config, actor, job.learned_reward(), helpers_for(job, learner))

    chosen = None
    if config.evaluation.keep == "best":
        chosen = select_checkpoint(
            journal, lambda path, count: _play(job, path, count, "choose").returns, job.simulator.is_costly
        )
    journal.choose(chosen)
    kept = last if chosen is None else journal.candidate(chosen)
    episodes = on_target(kept)
    request = affordable_request(len(config.parameters), episodes.lengths.mean(), job.position.train_steps)
    if config.evaluation.maps and request and not read_assessment(folder, job.iteration):
        shared = None if config.evaluation.seed is None else episodes
        helpers = helpers_for(job, job.learner(kept)) if job.ranks else None
        assess(folder, request, folder.path / "evaluation", on_target=shared, helpers=helpers)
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
    learner, rng = job.learner(weights), stage_rng(job.config.seed, stage)
    actor, reward, helpers = as_actor(learner.policy()), job.learned_reward(), helpers_for(job, learner)
    return evaluate_actor(
        job.simulator, job.config.evaluation, actor, count, rng, learned_reward=reward, helpers=helpers
    )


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
