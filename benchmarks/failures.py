"""The search for failures beside uniform sampling and CMA-ES, and what training on its failures gains."""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
from common import markdown

import rlcore
from rlcore.evaluation.robustness import Evaluator
from rlcore.runs.folder import RunFolder

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
import planted

EPISODES, SEEDS, NOISE = 2000, 20, 2.0
REGIONS = {
    "A ball in all eight": {"shape": "ball"},
    "A corner in four": {},
    "That, with a decoy": {"decoy": True},
}


def by_rlcore(task: dict, seed: int) -> bool:
    with tempfile.TemporaryDirectory() as out, mock.patch("rlcore.jobs.policies.write_evaluation_report"):
        found = rlcore.evaluate(planted.config(**task), planted.idle, out, search=True, bound=0, seed=seed, track=False)
    worst = np.array(list(found["worst_case"]["parameters"].values()))
    return bool(found["worst_case"]["fails"] and planted.Planted(**task).clearance(worst) < 0)


def by_uniform(task: dict, seed: int) -> bool:
    return bool(planted.Planted(**task).clearance(np.random.default_rng(seed).random((EPISODES, 8))).min() < 0)


def by_cma(task: dict, seed: int) -> bool:
    """Hansen's own package, at its defaults, begun again whenever it stops."""
    import cma

    env, rng, played = planted.Planted(**task), np.random.default_rng(seed), 0
    while played < EPISODES:
        strategy = cma.CMAEvolutionStrategy(rng.random(8), 0.3, {"bounds": [0, 1], "seed": seed + 1, "verbose": -9})
        while played < EPISODES and not strategy.stop():
            clearances = env.clearance(np.array(points := strategy.ask()))
            if clearances.min() < 0:
                return True
            strategy.tell(points, list(100 * clearances + NOISE * rng.standard_normal(len(points))))
            played += len(points)
    return False


def measure_search() -> str:
    rows = []
    for title, region in REGIONS.items():
        for share in (1e-3, 1e-4):
            tasks = [region | {"share": share, "noise": NOISE, "layout": 100 + seed} for seed in range(SEEDS)]
            ways = {"rlcore": by_rlcore, "Uniform": by_uniform, "CMA-ES": by_cma}
            counts = {name: sum(way(task, seed) for seed, task in enumerate(tasks)) for name, way in ways.items()}
            rows.append({"Region": title, "Share of the box": f"{100 * share:g}%"} | counts)
            print(rows[-1], flush=True)
    return markdown(rows)


CARTPOLE = {
    "env": "CartPole-v1",
    "parameters": {
        "masscart": {"range": [0.3, 4]},
        "masspole": {"range": [0.05, 1]},
        "length": {"range": [0.08, 1.5]},
        "force_mag": {"range": [6, 30]},
        "action_delay": {"range": [0, 1]},
    },
    "observation": {"history": 3},
    "evaluation": {"maps": False},
}
FIRST_STEPS, MORE_STEPS, BOUND, TESTS = 400_000, 300_000, 500, 4000


def failure_rate(run: str, bound: float) -> float:
    """On draws that no search or choice of a policy has seen."""
    with Evaluator.of_run(RunFolder(run), bound=bound) as evaluator:
        evaluator.seed, evaluator.simulator.width = 1, 512
        return float(evaluator.failed(evaluator.play(evaluator.target_values(TESTS), evaluator.seeds(TESTS))).mean())


def one_round(seed: int, task: dict = CARTPOLE, bound: float = BOUND) -> dict[str, float]:
    rlcore.run(task | {"max_steps": FIRST_STEPS, "seed": seed}, "first", track=False)
    rlcore.evaluate("first", out="search", search=True, bound=bound, track=False)
    more = task | {"max_steps": MORE_STEPS, "seed": seed, "warm_start": "first"}
    failures = {"failures": "search/failures.csv"} if Path("search/failures.csv").exists() else {}
    rlcore.run(more, "plain", track=False)
    rlcore.run(more | failures, "failures", track=False)
    return {run: failure_rate(run, bound) for run in ("first", "plain", "failures")}


def measure_retraining(seeds: range = range(10)) -> str:
    rates = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            rates.append(one_round(seed))
        print(rates[-1], flush=True)
    titles = {"first": "Before", "plain": "After plain training", "failures": "After training with the failures"}
    columns = {run: 100 * np.array([each[run] for each in rates]) for run in titles}
    return markdown(
        [
            {"Policy": title, "Mean failure rate": f"{columns[run].mean():.2f}%"}
            | {"By seed, %": ", ".join(f"{x:.1f}" for x in columns[run])}
            for run, title in titles.items()
        ]
    )
