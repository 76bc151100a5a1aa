"""Measure, and write the figures between their markers in docs/benchmarks.md: `python benchmarks/run.py [NAME]...`."""

import os
import sys
from importlib import import_module
from pathlib import Path

from common import write_figures

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"

SPEED = {
    "sb3": ("ppo_speed", "measure_cheap"),
    "rejax": ("ppo_speed", "measure_rejax", os.environ.get("REJAX_PYTHON", ".venv-rejax/bin/python")),
    "hopper": ("robot_speed", "measure", os.environ.get("ENVPOOL_PYTHON", ".venv-envpool/bin/python")),
    "metrics": ("robot_speed", "measure_metrics"),
    "recurrent": ("memory", "measure_speed"),
    "solver": ("solver", "measure"),
    "overhead": ("commands", "measure_overhead"),
    "growth": ("commands", "measure_growth"),
    "sac-rivals": ("sac", "measure_rivals"),
    "sac-checkpoints": ("sac", "measure_checkpoints"),
    "ranks": ("ranks", "measure_speed"),
    "messages": ("ranks", "measure_messages"),
}
LEARNING = {
    "point-mass": ("point_mass", "measure"),
    "presets": ("learners", "measure_ppo"),
    "learners": ("learners", "measure_others"),
    "memory": ("memory", "measure_learning"),
    "rank-returns": ("ranks", "measure_returns"),
    "tuning": ("tuning", "measure"),
    "textworld": ("text_games", "measure"),
    "reward": ("learned_reward", "measure"),
    "coverage": ("fit_generated", "measure_coverage"),
    "fit-policies": ("fit_generated", "measure_policies"),
    "retraining": ("failures", "measure_retraining"),
}
WITH_MORE_TO_FETCH = {
    "real-logs": ("fit_real", "measure", os.environ.get("ROBOT_LOGS", "robot_logs")),
    "search": ("failures", "measure_search"),
    "gpu": ("gpu", "measure", os.environ.get("REJAX_PYTHON", ".venv-rejax-cuda/bin/python")),
    "shipping": ("shipping", "measure"),
}


def main(names: list[str]) -> None:
    for name in (each for group in names for each in {"speed": SPEED, "learning": LEARNING}.get(group, [group])):
        module, function, *arguments = (SPEED | LEARNING | WITH_MORE_TO_FETCH)[name]
        text = getattr(import_module(module), function)(*arguments)
        print(f"{name}:\n{text}\n", flush=True)
        write_figures(PAGE, name, text)


if __name__ == "__main__":
    main(sys.argv[1:] or ["speed"])
