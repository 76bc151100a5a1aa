"""Retrying the training of an iteration whose policy scores poorly, and choosing which attempt to keep."""

import math
from dataclasses import replace

from rlcore.errors import NonFiniteError
from rlcore.learners import Budget
from rlcore.training.job import Job
from rlcore.training.stages import Attempt, Stages


def train_until_accepted(job: Job, stages: Stages) -> tuple[list[Attempt], Attempt, int]:
    """Train and score up to `config.attempts` times, and stop at the first attempt that passes.

    A retry starts from the better of the failed attempt and the last checkpoint, or from the initial weights in the
    first iteration. Return all attempts, the one to keep, and the environment steps that they took. The one to keep is
    the best attempt, or the last checkpoint if only that reaches the curriculum's retry threshold.
    """
    config, accepted = job.config, job.checkpoint
    attempts: list[Attempt] = []
    start, incumbent, steps = accepted, None, 0
    for number in range(1, config.attempts + 1):
        current = replace(job, attempt=number, steps_spent=steps)
        attempt = stages.train(current, start, _budget(current))
        if attempt.weights:
            attempt = stages.sample(replace(current, steps_spent=steps + attempt.steps), attempt)
        attempts.append(attempt)
        steps += attempt.steps
        if attempt.fault and attempt.weights and accepted:
            # A low score may only mean that the contexts got harder, so compare under the current ones.
            if incumbent is None:
                incumbent = stages.sample(replace(job, steps_spent=steps), Attempt(accepted))
                steps += incumbent.steps
            start = accepted if _rank(incumbent) > _rank(attempt) else attempt.weights
        if not attempt.fault or job.steps_left - steps < config.steps_per_iteration:
            break
    usable = [attempt for attempt in attempts if attempt.weights]
    if not usable:
        raise NonFiniteError(f"No attempt at iteration {job.iteration} stayed finite. {attempts[-1].fault}")
    best = max(usable, key=_rank)
    if best.fault and incumbent and _rank(best) < (job.curriculum().retry_threshold() or 0) <= _rank(incumbent):
        best = incumbent  # a policy that still works is not given up for one that has collapsed
    return attempts, best, steps


def _rank(attempt: Attempt) -> float:
    return -math.inf if attempt.score is None else attempt.score


def _budget(job: Job) -> Budget:
    config = job.config
    steps = int(min(config.steps_per_iteration, job.steps_left))
    if config.max_steps:
        done = config.max_steps - job.steps_left
        return Budget(steps, done / config.max_steps, (done + steps) / config.max_steps)
    return Budget(steps, job.iteration / config.iterations, (job.iteration + 1) / config.iterations)
