"""The failure search from beginning to end, within its budget of episodes. docs/results.md describes the method."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore.evaluation.failures.cases import Cases
from rlcore.evaluation.failures.descent import confirm_worst, descend
from rlcore.evaluation.failures.explanation import extent, rules, sensitivities
from rlcore.evaluation.failures.history import SearchHistory
from rlcore.evaluation.failures.region import REPLAYS, nearest_failure, spread

ENOUGH_TO_EXPLAIN = 8


def search(history: SearchHistory, suspect: Mapping[str, float]) -> dict[str, Any]:
    """Spend the rest of the history's budget on looking for failures, and return the search's entries of
    evaluation.json.

    `history` must already hold the episodes that were drawn from the target distribution. `suspect` has the values of
    some parameters at which the policy is known to do badly, and may be empty. The entries are:

    - `worst_case`: the worst of all parameter values that were confirmed on new seeds, with their results there.
    - `margin`: the failing values nearest to the nominal ones, or None.
    - `explanation`: rules and Sobol indices that describe the failures, or None if there were too few.
    - `worst_episode`: the single worst episode, with its seed, and what its parameter values give on new seeds.
    - `search`: the numbers of episodes and failures, and the ranges searched.
    """
    space, budget = history.space, history.left
    confirming = max(budget // 13, 12)
    if (np.ptp(history.points, axis=0) < 0.9).any():  # the target is narrower than the bounds
        history.play(history.rng.random((budget // 8, history.box.dimensions)))
    history.unbiased = len(history.returns)
    descend(history, history.left - budget * 6 // 10)
    cases, replays = Cases(history), confirming // 3
    with history.keeping(replays):  # for the place of the worst episode, which only the last phase can name
        with history.keeping(replays * bool(suspect)):
            descend(history, history.left - 2 * confirming, greed=0.1, until_failures=ENOUGH_TO_EXPLAIN)
            cases.add(confirm_worst(history, confirming))
            if not history.failed[cases.worst()].any() and history.left > 2 * confirming:  # the failures were chance
                descend(history, history.left - confirming, greed=0.1)
                cases.add(confirm_worst(history, confirming))
        if suspect:
            values = dict(zip(space.names, history.values[cases.worst()[0]], strict=True)) | dict(suspect)
            cases.confirm(np.array([*values.values()]), replays)
        explanation = None
        if history.failed[cases.worst()].any():
            # Exploring the failing region may come upon worse places, which then compete in a second round.
            with history.keeping(second_round := confirming * (history.left >= 4 * confirming)):
                explanation = _explore(history, cases)
            if second_round:
                cases.add(confirm_worst(history, second_round))
    lowest = cases.confirm(history.values[history.worst_episode()], replays)
    episode = history.worst_episode()
    return {
        "worst_case": cases.describe(cases.worst()),
        "margin": cases.margin(),
        "explanation": explanation,
        "worst_episode": {
            "parameters": dict(zip(space.names, history.values[episode].tolist(), strict=True)),
            "return": float(history.returns[episode]),
            "seed": int(history.seeds[episode]),
            "confirmed": cases.describe(lowest),
        },
        "search": {
            "episodes": len(history.returns),
            "failures": int(history.failed.sum()),
            "ranges": dict(zip(space.names, np.transpose(space.extent()).tolist(), strict=True)),
        },
    }


def _explore(history: SearchHistory, cases: Cases) -> dict[str, Any] | None:
    """Map the region around the worst case, add its point nearest to the nominal values to `cases`, and explain it.

    Return None if there are too few failures, or too few episodes left, for an explanation.
    """
    worst, testing = cases.worst(), min(max(history.left // 5, 16), history.left)
    spread(history, (history.left - testing) // (2 if cases.fails(worst) else 1))
    spare = (history.left - testing) * cases.fails(worst)
    if spare >= 24:
        nominal = history.points_of(history.space.base())
        if (nearest := nearest_failure(history, nominal, history.points[worst[0]], spare)) is not None:
            cases.add(nearest)
    elif spare >= REPLAYS:
        cases.confirm(history.space.base(), spare)
    if history.failed.sum() < ENOUGH_TO_EXPLAIN or history.left < 16:
        return None
    found: dict[str, Any] = {"rules": rules(history, history.left), **sensitivities(history)}
    return found | {"extent": extent(history, [name for name, x in found["parameters"].items() if x["total"] > 0.05])}


def failure_samples(history: SearchHistory) -> np.ndarray:
    """Return the distinct physical values at which episodes failed, with shape (failures, parameters), to train on.

    If enough of them lie within the target distribution's ranges, only those are returned, since training aims at that
    distribution.
    """
    low, high = history.space.target_band()
    values, slack = np.unique(history.values[history.failed], axis=0), 1e-9 * (high - low)
    within = ((values >= low - slack) & (values <= high + slack)).all(1)
    return np.asarray(values[within] if within.sum() >= ENOUGH_TO_EXPLAIN else values)
