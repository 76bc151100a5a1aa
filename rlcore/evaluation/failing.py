"""Failures in an evaluation: their rate on the target distribution, and the search for them."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rlcore.contexts.samples_file import samples_text
from rlcore.evaluation import statistics
from rlcore.evaluation.robustness import Evaluator, Row
from rlcore.rollout.episodes import Episodes
from rlcore.support.seeds import stage_rng

if TYPE_CHECKING:
    from rlcore.evaluation.failures.history import SearchHistory


def failure_rate(evaluator: Evaluator, on_target: Episodes, required_success: float | None) -> dict[str, Any]:
    """Return the entries of evaluation.json that give the failure rate, with its 95% upper confidence bound.

    `on_target` must be independent draws from the target distribution, and never episodes that a search chose. With
    `required_success`, the entry `passed` says whether the bound shows that success rate. The result is empty if
    nothing says what a failure is.
    """
    if (failed := evaluator.failed(on_target)) is None:
        return {}
    failures, count = int(failed.sum()), len(failed)
    upper = statistics.rate_upper_bound(failures, count)
    result: dict[str, Any] = {"value": failures / count, "upper": upper, "failures": failures, "episodes": count}
    unmeasured = {x.metric: int(x.unmeasured(on_target).sum()) for x in evaluator.conditions}
    result |= {"unmeasured": {name: n for name, n in unmeasured.items() if n}} if any(unmeasured.values()) else {}
    gate = (
        {}
        if required_success is None
        else {"require_success": required_success, "passed": 1 - upper >= required_success}
    )
    return {"failure_rate": result | {"criterion": evaluator.criterion()}} | gate


def search_failures(
    evaluator: Evaluator, on_target: Episodes, mapped: Sequence[Row], arguments: Sequence[str]
) -> tuple[dict[str, Any], "SearchHistory", str | None]:
    """Search the parameters for failures, within the request's budget of episodes, which includes those in `on_target`.

    Return the search's entries of evaluation.json, all its episodes, and the text of failures.csv, which is None if no
    episode failed. The search also tries the worst place among the `mapped` rows of curves and maps. `arguments` go
    into the command that replays the worst episode.
    """
    from rlcore.evaluation.failures.history import SearchHistory
    from rlcore.evaluation.failures.search import failure_samples, search

    def judged(episodes: Episodes) -> tuple[np.ndarray, ...]:
        """Return the returns, which episodes failed and, if there are conditions, each episode's smallest margin.

        Margins have different units, so each is divided by its standard deviation on the target distribution.
        """
        failed = evaluator.failed(episodes)
        assert failed is not None
        if not evaluator.conditions:
            return episodes.returns, failed
        usual = np.ma.masked_invalid(evaluator.margins(on_target))
        spread = usual.std(1).filled(0)[:, None]
        margins = np.ma.masked_invalid(evaluator.margins(episodes)) / np.where(spread > 0, spread, 1)
        return episodes.returns, failed, margins.min(0).filled(0)

    parameters, rng = evaluator.config.parameters, stage_rng(evaluator.seed, "search")
    budget, videos = evaluator.request.budget(0), evaluator.request.videos
    history = SearchHistory(
        lambda values, seeds: judged(evaluator.play(values, seeds)), evaluator.tested_space, budget, rng
    )
    history.add(on_target.contexts, evaluator.seeds(len(on_target)), *judged(on_target))
    found = search(history, _lowest_within_bounds(evaluator, mapped))
    found["search"]["ranked_by"] = "margin to the limits" if evaluator.conditions else "mean return"
    # Rounding can leave a range: a delay of at most 2.6 steps is tested at 3.
    samples = failure_samples(history).clip(*evaluator.context_space.extent())
    worst = found["worst_episode"]
    at = ",".join(f"{name}={parameters[name].setting(value)}" for name, value in worst["parameters"].items())
    replay = ["--at", at, "--episode-seed", str(worst["seed"]), "--episodes", "1", *["--video", "1"] * bool(videos)]
    replay += [word for x in evaluator.conditions for word in ("--fail-if", f"{x.metric} {x.relation} {x.limit!r}")]
    replay += ["--bound", repr(evaluator.bound)] * evaluator.bound_was_given
    worst["replay"] = shlex.join(["rlcore", "evaluate", *arguments, *replay])
    return found, history, samples_text(parameters, samples) if len(samples) else None


def _lowest_within_bounds(evaluator: Evaluator, rows: Sequence[Row]) -> dict[str, float]:
    """Return the fixed values of the point of a curve or a map that did worst within the parameters' bounds, if any."""
    space = evaluator.tested_space
    ends = dict(zip(space.names, np.transpose(space.extent()), strict=True))
    within = [
        row
        for row in rows
        if row["at"] and "mean" in row and all(ends[name][0] <= x <= ends[name][1] for name, x in row["at"].items())
    ]
    return min(within, key=lambda row: row["mean"])["at"] if within else {}
