"""The example quadruped on steps, under SPDR and under uniform randomization: `python benchmarks/steps.py`."""

import argparse
import time
from pathlib import Path

import yaml
from common import markdown

import rlcore

CONFIG = Path(__file__).parents[1] / "examples" / "quadruped" / "quadruped.yaml"
HEIGHT, HEIGHTS = "terrain.step_height", (0, 0.025, 0.05, 0.075, 0.1)
CURRICULA = {"SPDR": {}, "Uniform": {"curriculum": "target"}}  # the example's own is SPDR
EPISODES = 48


def train(name: str, steps: int, seed: int, run: Path) -> None:
    parameters = yaml.safe_load(CONFIG.read_text())["parameters"] | {HEIGHT: {"range": [0, HEIGHTS[-1]]}}
    changes = CURRICULA[name] | {"evaluation.episodes": EPISODES}
    rlcore.run(CONFIG, run, changes, parameters=parameters, seed=seed, max_steps=steps, track=False)


def row_of(run: Path) -> dict[str, str]:
    """Return the mean speed error at each height."""
    rows = rlcore.evaluate(run, at=[{HEIGHT: x} for x in HEIGHTS], episodes=EPISODES, track=False)["rows"]
    cells = {f"{100 * row['at'][HEIGHT]:g}": f"{row['info/error.speed/mean']:.2f}" for row in rows}
    return {"Steps' height, cm": run.name} | cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curricula", nargs="+", choices=CURRICULA, default=list(CURRICULA))
    parser.add_argument("--steps", type=int, default=3_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs", time.strftime("steps-%Y%m%d-%H%M%S")))
    given = parser.parse_args()
    for name in given.curricula:
        train(name, given.steps, given.seed, given.out / name)
    print(markdown([row_of(given.out / name) for name in given.curricula]))


if __name__ == "__main__":
    main()
