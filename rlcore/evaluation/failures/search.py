"""A search from beginning to end, within its budget of episodes. docs/evaluating.md has the method."""

from typing import Any

import numpy as np

from rlcore.evaluation.failures.descent import confirm_worst, descend
from rlcore.evaluation.failures.explanation import extent, rules, sensitivities
from rlcore.evaluation.failures.history import SearchHistory
from rlcore.evaluation.failures.region import nearest_failure, spread

ENOUGH_TO_EXPLAIN = 8


def search(ledger: SearchHistory) -> dict[str, Any]:
    """`ledger` already holds the draws from the target."""
    space, budget = ledger.space, ledger.left
    confirming = max(budget // 13, 12)
    if (np.ptp(ledger.places, axis=0) < 0.9).any():  # the target is narrower than the bounds
        ledger.play(ledger.rng.random((budget // 8, ledger.box.dimensions)))
    ledger.unbiased = len(ledger.returns)
    descend(ledger, ledger.left - budget * 6 // 10)
    descend(ledger, ledger.left - 2 * confirming, greed=0.1, until_failures=ENOUGH_TO_EXPLAIN)
    worst = confirm_worst(ledger, confirming)
    if not ledger.failed[worst].any() and ledger.left > 2 * confirming:  # those were flukes
        descend(ledger, ledger.left - confirming, greed=0.1)
        worst = confirm_worst(ledger, confirming)

    def case(episodes: np.ndarray) -> dict[str, Any]:
        share = float(ledger.failed[episodes].mean())
        return {
            "parameters": dict(zip(space.names, ledger.values[episodes[0]].tolist(), strict=True)),
            "return": float(ledger.returns[episodes].mean()),
            "episodes": len(episodes),
            "failures": int(ledger.failed[episodes].sum()),
            "fails": share >= 0.5,
        }

    result: dict[str, Any] = {"worst_case": case(worst), "margin": None, "explanation": None}
    if ledger.failed[worst].any():
        testing = min(max(ledger.left // 5, 16), ledger.left)
        spread(ledger, (ledger.left - testing) // (2 if result["worst_case"]["fails"] else 1))
        if result["worst_case"]["fails"]:
            nominal, room = ledger.places_of(space.base()), ledger.left - testing
            nearest = nearest_failure(ledger, nominal, ledger.places[worst[0]], room) if room >= 24 else None
            nearest = worst if nearest is None else nearest
            result["margin"] = case(nearest) | {"distance": float(np.linalg.norm(ledger.places[nearest[0]] - nominal))}
            result["margin"]["nominal"] = dict(zip(space.names, space.base().tolist(), strict=True))
        if ledger.failed.sum() >= ENOUGH_TO_EXPLAIN and ledger.left >= 16:
            found: dict[str, Any] = {"rules": rules(ledger, ledger.left), **sensitivities(ledger)}
            leading = [name for name, x in found["parameters"].items() if x["total"] > 0.05]
            result["explanation"] = found | {"extent": extent(ledger, leading)}
    lowest = np.lexsort((ledger.safety, ~ledger.failed))[0]
    return result | {
        "worst_episode": {
            "parameters": dict(zip(space.names, ledger.values[lowest].tolist(), strict=True)),
            "return": float(ledger.returns[lowest]),
            "seed": int(ledger.seeds[lowest]),
        },
        "search": {
            "episodes": len(ledger.returns),
            "failures": int(ledger.failed.sum()),
            "ranges": dict(zip(space.names, np.transpose(space.extent()).tolist(), strict=True)),
        },
    }


def failure_samples(ledger: SearchHistory) -> np.ndarray:
    """The values that failed: those within the target's ranges, if there are enough, since training is for that."""
    low, high = ledger.space.target_band()
    values, slack = np.unique(ledger.values[ledger.failed], axis=0), 1e-9 * (high - low)
    within = ((values >= low - slack) & (values <= high + slack)).all(1)
    return np.asarray(values[within] if within.sum() >= ENOUGH_TO_EXPLAIN else values)
