"""Keeping a policy's one return on the target apart from other samples of the target that an evaluation plays."""

import math
from collections.abc import Mapping
from typing import Any

from rlcore.config.run_config import EvaluationConfig
from rlcore.evaluation.request import Request
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import standing_result

FOR_THE_RATE = "for the failure rate"
_IN_A_ROW = {"return": "mean", "worst_tenth": "worst_decile"}


def other_episodes(request: Request, settings: EvaluationConfig) -> str | None:
    """Return in words why a request plays other episodes on the target than those that `settings` ask for, or None."""
    is_other_count = request.target_episodes(settings.episodes) != settings.episodes
    flags = {
        f"--episodes {request.episodes}": is_other_count and request.episodes,
        f"--seed {request.seed}": request.seed not in (None, settings.seed or 0),
        f"--episode-seed {request.episode_seed}": request.episode_seed is not None,
    }
    if request.at:
        return None
    if (given := [flag for flag, is_given in flags.items() if is_given]) and not request.search:
        return f"with {' '.join(given)}"
    return FOR_THE_RATE if given or is_other_count else None


def beside_run_result(results: Mapping[str, Any], folder: RunFolder, reason: str | None = None) -> dict[str, Any]:
    """Return an evaluation's `results`, with the run's own return as `run_result` if their target's row is another one.

    `other_episodes` then says why the two differ. It is `reason` unless the results already have one.
    """
    config, row = folder.read_config(), results["rows"][0]
    if not (final := standing_result(folder, config)) or row["kind"] != "target":
        return dict(results)
    own = {"episodes": int(final["target/episodes"])} | {
        f"{name}{end}": final[f"target/{metric}{end}"]
        for metric, name in _IN_A_ROW.items()
        for end in ("", "_low", "_high")
        if f"target/{metric}{end}" in final
    }
    if own["episodes"] == row["episodes"] and math.isclose(own["mean"], row["mean"], rel_tol=1e-6):
        return dict(results)
    usual = "drawn anew" if config.evaluation.seed is None else "played again, with other outcomes"
    return {**results, "run_result": own, "other_episodes": results.get("other_episodes") or reason or usual}
