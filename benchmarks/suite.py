"""Untuned curricula at equal steps, through rlcore's own studies: `python benchmarks/suite.py [TASK]...`.

It finishes what is missing under runs/suite, and rewrites those tasks' rows in README.md and docs/benchmarks.md.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from common import markdown, read_rows, write_figures
from scipy import stats
from suite_tasks import LATER, ROBOT_SEEDS, ROBOTS, SUITE

ROOT = Path(__file__).resolve().parent.parent
RIVALS = {
    "uniform": "Uniform",
    "target": "Target",
    "spdr": "SPDR",
    "doraemon": "DORAEMON",
    "adr": "ADR",
    "currot": "CURROT",
}
MEASURES = {"mean": "mean", "worst_decile": "worst tenth"}
# None of these changes training or the policy that it chooses.
MEASURING = {"evaluation": {"episodes": 512, "maps": False}, "import_from": str(ROOT / "examples" / "own_environment")}
TO_REACH = {
    "pendulum": (-175, -500),
    "pendulum-wide": (-475, -1380),
    "cartpole-wide": (470, 200),
    "gate-wide": (85, 75),
}
TO_REACH_ON_NINE_SEEDS = {"needle": 85, "two-gates": 82}


def study(name: str, task: dict, out: Path, seeds: int) -> None:
    # Where the bounds are the target, `uniform` and `target` draw from one distribution.
    has_room = "target" in task or any("bounds" in parameter for parameter in task["parameters"].values())
    kinds = ["auto", *(kind for kind in RIVALS if has_room or kind != "target")]
    fewer = {"evaluation": MEASURING["evaluation"] | {"episodes": 200}} if name in ROBOTS else {}
    (config := out / f"{name}.yaml").write_text(json.dumps(task | MEASURING | fewer))
    options = "--curricula", ",".join(kinds), "--seeds", str(seeds), "--out", out / name
    subprocess.run([sys.executable, "-m", "rlcore_flows", "compare", config, *options], check=True)


def scores(runs: list[dict]) -> np.ndarray:
    """(seeds, measures)"""
    return np.array([[run[measure] for measure in MEASURES] for run in runs])


def results(folder: Path) -> dict[str, np.ndarray]:
    runs = json.loads((folder / "results.json").read_text())["runs"]
    return {kind: scores([run for run in runs if run["variant"] == kind]) for kind in {run["variant"] for run in runs}}


def cell(seeds: np.ndarray) -> str:
    return " / ".join(f"{x:,.0f}" if abs(x) >= 10 else f"{x:z.1f}" for x in seeds.mean(0))


def lead(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """Welch's 95% interval of the difference between two sets of seeds."""
    if not (np.ptp(ours) or np.ptp(theirs)):
        return (ours[0] - theirs[0],) * 2
    return stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()


def table(by_task: dict[str, dict[str, np.ndarray]], sb3: dict[str, list[dict]]) -> list[dict]:
    rows = []
    for name, kinds in by_task.items():
        row = {"Task": name, "auto": cell(kinds["auto"])}
        for kind, title in RIVALS.items():
            theirs = kinds.get(kind)
            wins = theirs is not None and any(
                lead(*pair)[1] < 0 for pair in zip(kinds["auto"].T, theirs.T, strict=True)
            )
            row[title] = "as Uniform" if theirs is None else f"**{cell(theirs)}**" if wins else cell(theirs)
        rows.append(row | ({"Stable-Baselines3": cell(scores(sb3[name]))} if sb3.get(name) else {}))
    return rows


def details(by_task: dict[str, dict[str, np.ndarray]]) -> list[dict]:
    rows = []
    for name, kinds in by_task.items():
        ours, row = kinds["auto"], {"Task": name, "Seeds": len(kinds["auto"]), "Goal": ""}
        if goal := TO_REACH.get(name):
            row["Goal"] = f"{cell(np.array([goal]))}: {'met' if (ours.mean(0) >= goal).all() else 'missed'}"
        elif least := TO_REACH_ON_NINE_SEEDS.get(name):
            row["Goal"] = f"{least} on 9 seeds: met on {(ours[:, 0] >= least).sum()}"
        for column, label in enumerate(MEASURES.values()):
            leads = {kind: lead(ours[:, column], kinds[kind][:, column]) for kind in RIVALS if kind in kinds}
            closest = min(leads, key=lambda kind: leads[kind][1])
            row[f"Least lead in the {label}"] = "{:+.3g} to {:+.3g} over {}".format(*leads[closest], RIVALS[closest])
        rows.append(row)
    return rows


def rewrite(page: Path, rows: list[dict], order: list[str], missing: dict[str, str]) -> None:
    """Cells that were not measured again stay, since the whole suite takes hours."""
    by_task = {row["Task"]: row for row in read_rows(page, "suite")}
    for row in rows:
        by_task[row["Task"]] = row | missing | by_task.get(row["Task"], {}) | row
    write_figures(page, "suite", text := markdown([by_task[name] for name in order if name in by_task]))
    print(text, end="\n\n")


def main() -> None:
    tasks, parser = SUITE | ROBOTS | LATER, argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(tasks), help=f"any of {', '.join(tasks)}")
    parser.add_argument("--seeds", type=int, help=f"default: 10, and {ROBOT_SEEDS} for a robot")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "suite")
    arguments = parser.parse_args()
    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)
    for name in arguments.tasks:
        study(name, tasks[name], out, arguments.seeds or (ROBOT_SEEDS if name in ROBOTS else 10))
    by_task = {name: results(out / name) for name in tasks if (out / name / "results.json").exists()}
    sb3 = json.loads((out / "sb3.json").read_text()) if (out / "sb3.json").exists() else {}
    rewrite(ROOT / "README.md", table(by_task, sb3), list(tasks), {"Stable-Baselines3": "not run"})
    rewrite(ROOT / "docs" / "benchmarks.md", details(by_task), list(tasks), {})


if __name__ == "__main__":
    main()
