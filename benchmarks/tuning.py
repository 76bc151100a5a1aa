"""`rlcore tune`'s search beside random search, with the same steps in all, in this process."""

import sys
import tempfile
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import numpy as np
import optuna
from common import markdown
from scipy import stats
from suite_tasks import SUITE

from rlcore.jobs.studies.driver import drive
from rlcore.jobs.studies.trial import run_trial
from rlcore.jobs.studies.tuning import DEFAULTS, Search, plan_tuning

TASKS = {name: SUITE[name] for name in ("pendulum", "cartpole-wide", "gate-wide", "heavy-pendulum")}
STEPS, WHOLE_RUNS, REPEATS, FRESH_SEEDS = 60_000, 10, 5, 3


class Here:
    width = 1

    def submit(self, trial):
        future = Future()
        future.set_result(run_trial(trial, None))
        return future

    def first_done(self, futures):
        return futures[0]


class Budgeted(Search):
    def ask(self):
        """No trial begins that could pass the budget."""
        spent = sum(trial.user_attrs.get("result", {}).get("train_steps", 0) for trial in self.journal.trials)
        return super().ask() if spent + STEPS <= WHOLE_RUNS * STEPS else None


class RandomSearch(Budgeted):
    def sampler(self, number):
        return optuna.samplers.RandomSampler(1000 * self.tuning.base.seed + number)

    def varied_axes(self, number):
        return [*self.tuning.space] if number else []

    def winner(self):
        return self.journal.best_trial


def repeat(task: str, seed: int) -> list[float]:
    """On the same fresh seeds: the tuned winner's return, random search's and the defaults'."""
    changes = {"max_steps": STEPS, "seed": 10 * seed, "evaluation.maps": False, "evaluation.every": 3}
    scores = []
    for method in (Budgeted, RandomSearch):
        with tempfile.TemporaryDirectory() as out:
            tuning = plan_tuning(TASKS[task], 100, FRESH_SEEDS, "mean", method is Budgeted, Path(out), changes)
            drive(search := method(tuning), Here(), lambda _: None)
            study = tuning.rerun(search.winner())
            wanted = [next(iter(study.variants)), *[DEFAULTS] * (method is RandomSearch)]
            trials = study.open()[1]
            scores += [np.mean([run_trial(x, None)["mean"] for x in trials if x.variant == name]) for name in wanted]
    print(task, seed, scores, file=sys.stderr, flush=True)
    return scores


def lead(ours: np.ndarray, theirs: np.ndarray) -> str:
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    return f"{theirs.mean():.0f} ({low:+.0f} to {high:+.0f}; behind in {np.sum(ours > theirs)} of {len(ours)})"


def measure() -> str:
    rows = []
    with mock.patch("rlcore.training.loop.write_report"):  # which takes longer than these runs
        for task in TASKS:
            tuned, random, defaults = np.transpose([repeat(task, seed) for seed in range(REPEATS)])
            rivals = {"Random search": lead(tuned, random), "Defaults": lead(tuned, defaults)}
            rows.append({"Task": task, "Tuned": f"{tuned.mean():.0f}", **rivals})
    return markdown(rows)
