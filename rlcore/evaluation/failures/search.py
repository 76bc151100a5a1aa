"""The failure search from beginning to end, within its budget of episodes. docs/results.md describes the method."""

from typing import Any

import numpy as np

from rlcore.evaluation.failures.descent import confirm_worst, descend
from rlcore.evaluation.failures.explanation import extent, rules, sensitivities
from rlcore.evaluation.failures.history import SearchHistory
from rlcore.evaluation.failures.region import nearest_failure, spread

ENOUGH_TO_EXPLAIN = 8


def search(history: SearchHistory) -> dict[str, Any]:
    """Spend the rest of the history's budget on looking for failures, and return the search's entries of
    evaluation.json.

    `history` must already hold the episodes that were drawn from the target distribution. The entries are:

    - `worst_case`: the worst parameter values found, with their results on new seeds.
    - `margin`: the failing values nearest to the nominal ones, or None.
    - `explanation`: rules and Sobol indices that describe the failures, or None if there were too few.
    - `worst_episode`: the single worst episode, with its seed.
    - `search`: the numbers of episodes and failures, and the ranges searched.
    """
    space, budget = history.space, history.left
    confirming = max(budget // 13, 12)
    if (np.ptp(history.points, axis=0) < 0.9).any():  # the target is narrower than the bounds
        history.play(history.rng.random((budget // 8, history.box.dimensions)))
    history.unbiased = len(history.returns)
    descend(history, history.left - budget * 6 // 10)
    descend(history, history.left - 2 * confirming, greed=0.1, until_failures=ENOUGH_TO_EXPLAIN)
    worst = confirm_worst(history, confirming)
    if not history.failed[worst].any() and history.left > 2 * confirming:  # the earlier failures were chance
        descend(history, history.left - confirming, greed=0.1)
        worst = confirm_worst(history, confirming)

    def case(episodes: np.ndarray) -> dict[str, Any]:
        """Return the summary of the episodes with these indices, which were all played at one point."""
        share = float(history.failed[episodes].mean())
        return {
            "parameters": dict(zip(space.names, history.values[episodes[0]].tolist(), strict=True)),
            "return": float(history.returns[episodes].mean()),
            "episodes": len(episodes),
            "failures": int(history.failed[episodes].sum()),
            "fails": share >= 0.5,
        }

    result: dict[str, Any] = {"worst_case": case(worst), "margin": None, "explanation": None}
    if history.failed[worst].any():
        testing = min(max(history.left // 5, 16), history.left)
        spread(history, (history.left - testing) // (2 if result["worst_case"]["fails"] else 1))
        if result["worst_case"]["fails"]:
            nominal, spare = history.points_of(space.base()), history.left - testing
            nearest = nearest_failure(history, nominal, history.points[worst[0]], spare) if spare >= 24 else None
            nearest = worst if nearest is None else nearest
            result["margin"] = case(nearest) | {"distance": float(np.linalg.norm(history.points[nearest[0]] - nominal))}
            result["margin"]["nominal"] = dict(zip(space.names, space.base().tolist(), strict=True))
        if history.failed.sum() >= ENOUGH_TO_EXPLAIN and history.left >= 16:
            found: dict[str, Any] = {"rules": rules(history, history.left), **sensitivities(history)}
            leading = [name for name, x in found["parameters"].items() if x["total"] > 0.05]
            result["explanation"] = found | {"extent": extent(history, leading)}
    lowest = np.lexsort((history.safety, ~history.failed))[0]
    return result | {
        "worst_episode": {
            "parameters": dict(zip(space.names, history.values[lowest].tolist(), strict=True)),
            "return": float(history.returns[lowest]),
            "seed": int(history.seeds[lowest]),
        },
        "search": {
            "episodes": len(history.returns),
            "failures": int(history.failed.sum()),
            "ranges": dict(zip(space.names, np.transpose(space.extent()).tolist(), strict=True)),
        },
    }


def failure_samples(history: SearchHistory) -> np.ndarray:
    """Return the distinct physical values at which episodes failed, with shape (failures, parameters), to train on.

    If enough of them lie within the target distribution's ranges, only those are returned, since training aims at that
    distribution.
    """
    low, high = history.space.target_band()
    values, slack = np.unique(history.values[history.failed], axis=0), 1e-9 * (high - low)
    within = ((values >= low - slack) & (values <= high + slack)).all(1)
    return np.asarray(values[within] if within.sum() >= ENOUGH_TO_EXPLAIN else values)
