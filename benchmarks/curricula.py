"""Five curricula at equal steps with hidden parameters, each tuned over three settings on separate seeds."""

import numpy as np
from common import column, markdown, run

from rlcore.evaluation import statistics
from rlcore.evaluation.robustness import Evaluator

TUNING_SEEDS, SEEDS = (100, 101), range(5)
TASKS = {
    "Pendulum": ("pendulum", {"max_steps": 400_000}, (-250, -400, -600)),
    "Hidden gate": ("point-mass", {"max_steps": 500_000, "env.kwargs.observe_context": False}, (2.5, 3.5, 5)),
}
RATES = (7e-4, 1.5e-3, 3e-3)


def held_out(folder) -> dict:
    with Evaluator(folder) as evaluator:
        everywhere = np.random.default_rng(0).uniform(
            *evaluator.context_space.extent(), (300, len(evaluator.context_space.names))
        )
        return {
            "target": evaluator.measure(evaluator.target_values(300))["mean"],
            "range": evaluator.measure(everywhere)["mean"],
        }


def iqm(scores: np.ndarray) -> str:
    low, high = statistics.interval(statistics.interquartile_mean, scores)
    return f"{statistics.interquartile_mean(scores):.3g} ({low:.3g} to {high:.3g})"


def row(task: str, kind: str) -> dict:
    preset, changes, bounds = TASKS[task]
    # The baselines have no bound, so their three tries go to the learning rate.
    key, values = (
        ("learner.learning_rate", RATES) if kind in ("uniform", "nominal") else ("curriculum.performance_bound", bounds)
    )

    def runs(value: float, seeds) -> list[dict]:
        settings = changes | {"iterations": 1000, "curriculum.kind": kind, key: value}
        return [run(preset, seed, settings, held_out) for seed in seeds]

    best = max(values, key=lambda value: column(runs(value, TUNING_SEEDS), "target").mean())
    results = runs(best, SEEDS)
    scores = {"On the target": iqm(column(results, "target")), "Over the whole range": iqm(column(results, "range"))}
    return {"Task": task, "Curriculum": f"`{kind}`", "Chosen": f"{key.partition('.')[2]} {best:g}"} | scores


def measure() -> str:
    return markdown([row(task, kind) for task in TASKS for kind in ("spdr", "doraemon", "adr", "uniform", "nominal")])
