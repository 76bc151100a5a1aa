"""The example quadruped, trained under its randomization and on the nominal model, and tested on the same episodes."""

import time
from pathlib import Path

from common import markdown

import rlcore
from rlcore.evaluation.robustness import Evaluator
from rlcore.runs.folder import RunFolder

ROOT = Path(__file__).resolve().parent.parent
EPISODES = 512


def measure(out: Path = ROOT / "runs" / "quadruped") -> str:
    rows = []
    for kind in ("auto", "nominal"):
        config = rlcore.load_config(ROOT / "examples" / "quadruped" / "quadruped.yaml", {"curriculum.kind": kind})
        started = time.perf_counter()
        rlcore.run(config, out / f"{kind}-{time.strftime('%Y%m%d-%H%M%S')}", track=False)
        minutes = (time.perf_counter() - started) / 60
        folder = RunFolder(max(out.glob(f"{kind}-*")))
        with Evaluator(folder.read_config(), run=folder) as evaluator:
            result = evaluator.measure(evaluator.target_values(EPISODES))
        scores = {
            title: "{:.0f} ({:.0f} to {:.0f})".format(*(result[key + end] for end in ("", "_low", "_high")))
            for key, title in (("mean", "Mean return"), ("worst_decile", "Worst tenth"))
        }
        rows.append({"Curriculum": f"`{kind}`", **scores, "Minutes": f"{minutes:.1f}"})
    return markdown(rows)
