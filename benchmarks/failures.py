"""The search for failures beside uniform sampling and CMA-ES, and what training on its failures gains."""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
from common import markdown

import rlcore
from rlcore.evaluation.request import Request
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


GATE = {
    "env": "rlcore/PointMassGate-v0",
    "parameters": {
        "gate_position": {"range": [-4, 4]},
        "gate_width": {"range": [0.6, 8]},
        "friction": {"range": [0, 4]},
        "actuator_gain": {"range": [0.6, 1.2]},
    },
    "evaluation": {"maps": False},
    "max_steps": 300_000,
}
TESTS = 4000
ROUNDS = {
    "first": "Before",
    "plain": "After plain training under `auto`",
    "failures": "After the same with the failures",
}


def failure_rate(run: str) -> float:
    """On draws that no search or choice of a policy has seen."""
    folder = RunFolder(run)
    with Evaluator(folder.read_config(), Request(seed=1), run=folder) as evaluator:
        evaluator.simulator.width = 512
        return float(evaluator.failed(evaluator.play_target(TESTS)).mean())


def one_round(seed: int) -> dict[str, float]:
    rlcore.run(task := GATE | {"seed": seed}, "first", track=False)
    rlcore.evaluate("first", out="search", search=True, track=False)
    rlcore.run(task | {"warm_start": "first"}, "plain", track=False)
    rlcore.run(task | {"warm_start": "first", "failures": "search/failures.csv"}, "failures", track=False)
    return {run: 100 * failure_rate(run) for run in ROUNDS}


def measure_retraining() -> str:
    rates = []
    for seed in range(10):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            rates.append(one_round(seed))
        print(rates[-1], flush=True)
    return markdown(
        [
            {
                "Policy": title,
                "Mean failure rate": f"{np.mean([each[run] for each in rates]):.1f}%",
                "By seed, %": ", ".join(f"{each[run]:.1f}" for each in rates),
            }
            for run, title in ROUNDS.items()
        ]
    )
