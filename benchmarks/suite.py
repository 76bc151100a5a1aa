"""Untuned curricula at equal steps: `python benchmarks/suite.py [TASK]...`.

The whole suite takes hours, so each run's result is kept in suite_results.csv. This plays the runs that are missing
there, and rewrites the tables in README.md and docs/benchmarks.md. After a change of method, add `--again`.
"""

import argparse
import csv
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from common import markdown, write_figures
from scipy import stats
from suite_tasks import ROBOT_SEEDS, ROBOTS, SEEDS, TASKS

import rlcore

ROOT = Path(__file__).resolve().parent.parent
RESULTS = Path(__file__).with_name("suite_results.csv")
TITLES = {
    "auto": "auto",
    "uniform": "Uniform",
    "target": "Target",
    "spdr": "SPDR",
    "doraemon": "DORAEMON",
    "adr": "ADR",
    "currot": "CURROT",
}
ROBOT_KINDS = ["auto", "uniform", "spdr", "currot"]
MEASURES = ("mean", "worst tenth")


class Run(NamedTuple):
    task: str
    kind: str
    seed: int


Results = dict[Run, tuple[float, float]]


def read_results(path: Path = RESULTS) -> Results:
    with path.open(newline="") as file:
        _, *rows = csv.reader(file)
    return {Run(task, kind, int(seed)): (float(mean), float(worst)) for task, kind, seed, mean, worst in rows}


def write_results(results: Results, path: Path = RESULTS) -> None:
    with path.open("w", newline="") as file:
        rows = ([*run, *(f"{x:.6g}" for x in results[run])] for run in sorted(results))
        csv.writer(file, lineterminator="\n").writerows([[*Run._fields, *MEASURES], *rows])


def has_room(task: dict) -> bool:
    """Where the bounds are the target, `uniform` and `target` draw from one distribution."""
    return "target" in task or any("bounds" in parameter for parameter in task["parameters"].values())


def kinds_of(name: str) -> list[str]:
    if name in ROBOTS:
        return ROBOT_KINDS
    return [kind for kind in TITLES if kind != "target" or has_room(TASKS[name])]


def measure(run: Run) -> tuple[float, float]:
    return train_and_test(TASKS[run.task] | {"curriculum": run.kind}, run.seed, 200 if run.task in ROBOTS else 512)


def train_and_test(settings: dict, seed: int, episodes: int) -> tuple[float, float]:
    # None of these changes training or the policy that it chooses.
    measuring = {
        "evaluation": {"episodes": episodes, "maps": False},
        "import_from": str(ROOT / "examples" / "own_environment"),
    }
    config = rlcore.load_config(settings | measuring, seed=seed)
    # Nobody reads the report, and drawing it takes a quarter of a small run's time.
    with tempfile.TemporaryDirectory() as folder, mock.patch("rlcore.training.loop.write_report"):
        summary = rlcore.run(config, folder, track=False)
    return summary["target_return"], summary["target_worst_tenth"]


def by_kind(results: Results, task: str) -> dict[str, np.ndarray]:
    """Each kind's results on the task, with shape (seeds, measures)."""
    found = {kind: [x for run, x in results.items() if run[:2] == (task, kind)] for kind in TITLES}
    return {kind: np.array(rows) for kind, rows in found.items() if rows}


def lead(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Welch's 95% interval of the difference between two sets of seeds, with shape (measures, 2)."""
    if min(len(ours), len(theirs)) < 2:
        return np.tile([-np.inf, np.inf], (len(MEASURES), 1))
    return np.column_stack(stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval())


def returns_row(task: str, kinds: dict[str, np.ndarray]) -> dict:
    row = {"Task": task, "Seeds": len(kinds["auto"])}
    for kind, title in TITLES.items():
        if kind not in kinds:
            row[title] = "as Uniform" if kind == "target" and not has_room(TASKS[task]) else "not run"
            continue
        cell = " / ".join(f"{x:,.0f}" if abs(x) >= 10 else f"{x:z.1f}" for x in kinds[kind].mean(0))
        row[title] = f"**{cell}**" if (lead(kinds["auto"], kinds[kind])[:, 1] < 0).any() else cell
    return row


def interval_text(interval: np.ndarray) -> str:
    if np.isinf(interval).any():
        return "too few seeds"
    text = " to ".join(f"{x:+,.0f}" if abs(x) >= 100 else f"{x:+.3g}" for x in interval)
    return text + (", ahead" if interval[0] > 0 else ", **behind**" if interval[1] < 0 else "")


def spdr_row(task: str, kinds: dict[str, np.ndarray]) -> dict:
    leads = lead(kinds.get("spdr", kinds["uniform"][:0]), kinds["uniform"])
    return {"Task": task} | {f"In the {label}": interval_text(x) for label, x in zip(MEASURES, leads, strict=True)}


def auto_row(task: str, kinds: dict[str, np.ndarray]) -> dict:
    leads = {kind: lead(kinds["auto"], x) for kind, x in kinds.items() if kind != "auto"}
    row = {"Task": task}
    for column, label in enumerate(MEASURES):
        closest = min(leads, key=lambda kind: leads[kind][column, 1])
        interval = leads[closest][column]
        row[f"In the {label}"] = f"{TITLES[closest]}: " * bool(np.isfinite(interval).all()) + interval_text(interval)
    return row


def write_tables(results: Results) -> None:
    measured = {task: kinds for task in TASKS if (kinds := by_kind(results, task)).keys() >= {"auto", "uniform"}}
    for page, name, row in [
        ("README.md", "suite", returns_row),
        ("docs/benchmarks.md", "suite-spdr", spdr_row),
        ("docs/benchmarks.md", "suite-auto", auto_row),
    ]:
        write_figures(ROOT / page, name, text := markdown([row(task, kinds) for task, kinds in measured.items()]))
        print(text, end="\n\n")


def play(missing: set[Run], measure: Callable[[Run], tuple[float, float]], path: Path, workers: int) -> None:
    with ProcessPoolExecutor(workers) as pool:
        runs = {pool.submit(measure, run): run for run in sorted(missing, key=lambda run: (run.seed, run))}
        for done in as_completed(runs):
            write_results(read_results(path) | {runs[done]: done.result()}, path)
            print(*runs[done], *done.result(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=f"any of {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, help=f"default: {SEEDS}, and {ROBOT_SEEDS} for a robot")
    parser.add_argument("--again", action="store_true", help="discard these tasks' results first")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    results = read_results()
    if arguments.again:
        write_results({run: x for run, x in results.items() if run.task not in arguments.tasks})
    planned = {
        Run(task, kind, seed)
        for task in arguments.tasks
        for kind in kinds_of(task)
        for seed in range((ROBOT_SEEDS if task in ROBOTS else SEEDS) if arguments.seeds is None else arguments.seeds)
    }
    play(planned - read_results().keys(), measure, RESULTS, arguments.workers)
    write_tables(read_results())


if __name__ == "__main__":
    main()
