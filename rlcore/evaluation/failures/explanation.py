"""Explaining a search's failures: which parameters and pairs cause them, and which ranges of values hold them."""

import itertools
from typing import Any

import numpy as np
from scipy import stats

from rlcore.contexts.parameters import ParameterConfig
from rlcore.contexts.screening import SHOWN
from rlcore.evaluation.failures.history import SearchHistory
from rlcore.evaluation.units import unit_of

SOBOL_SAMPLES = 4096
MOST_IN_A_RULE = 8
REVISIONS = 3
COST_OF_AN_END = 0.015  # in F1 score


def sensitivities(history: SearchHistory) -> dict[str, Any]:
    """Return how much each parameter and each pair contributes to failure, as Sobol indices over the parameters'
    bounds.

    Under `parameters`, each name has its `total` index and its first-order index, `alone`. Under `pairs` are the
    strongest interactions. The indices are those of a model that is fitted to the search's episodes. Failures alone can
    be too rare to fit it, so episodes in the worst tenth count as partial failures.
    """
    calm, failing = (
        np.quantile(history.safety[: history.unbiased], 0.1),
        np.quantile(history.safety[history.failed], 0.9),
    )
    nearness = 0.5 * np.clip((calm - history.safety) / (calm - failing), 0, 1) if calm > failing else 0
    outcomes = np.where(history.failed, 1.0, nearness)
    columns = np.sort(np.argsort(-history.model(outcomes).feature_importances_, kind="stable")[:SHOWN])
    model, names, count = history.model(outcomes, columns), [history.space.names[x] for x in columns], len(columns)
    if count == 1:
        return {"parameters": {names[0]: {"total": 1.0, "alone": 1.0}}, "pairs": []}
    first, second = np.hsplit(stats.qmc.Sobol(2 * count, rng=history.rng).random(SOBOL_SAMPLES), 2)
    pairs = list(itertools.combinations(range(count), 2))
    groups = [[column] for column in range(count)] + [list(pair) for pair in pairs]
    mixed = [np.where(np.isin(np.arange(count), group), second, first) for group in groups]
    at_first, at_second, *at_mixed = (model.predict(points)[None] for points in (first, second, *mixed))
    indices = stats.sobol_indices(func={"f_A": at_first, "f_B": at_second, "f_AB": np.array(at_mixed)}, n=SOBOL_SAMPLES)
    alone, total = (np.ravel(x).clip(0, 1) for x in (indices.first_order, indices.total_order))
    # The two total indices count the pair's interactions twice, and the pair's own total index counts them once.
    shared = {pair: total[pair[0]] + total[pair[1]] - total[count + place] for place, pair in enumerate(pairs)}
    return {
        "parameters": {
            names[x]: {"total": float(total[x]), "alone": float(min(alone[x], total[x]))}
            for x in np.argsort(-total[:count], kind="stable")
        },
        "pairs": [
            {"parameters": [names[x] for x in pair], "together": float(shared[pair])}
            for pair in sorted(shared, key=lambda pair: -shared[pair])[:6]
            if shared[pair] > 0.01
        ],
    }


def _inside(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return whether each coordinate of each point lies within `box`, as (points, parameters) bool."""
    return np.asarray((points >= box[0]) & (points <= box[1]))


def _f_score(hits: np.ndarray | int, held: np.ndarray | int, failures: int) -> np.ndarray:
    """Return the F1 score of a box that contains `held` points, of which `hits` are among the `failures` in all."""
    return np.asarray(2 * hits / (held + failures))


def failure_box(points: np.ndarray, failed: np.ndarray) -> np.ndarray:
    """Return an axis-aligned box that holds most of the failures and few other points, with shape (2, parameters).

    `points` has shape (points, parameters) in the unit cube, and `failed` is (points,) bool. The box's low and high
    ends are moved one at a time to raise its F1 score. Each end that is used costs a little, which keeps its
    description short.
    """
    box, failures = np.array([[0.0], [1.0]]).repeat(points.shape[1], 1), int(failed.sum())
    score = float(_f_score(failures, len(failed), failures))
    for _ in range(8 * MOST_IN_A_RULE):
        inside, used, best = _inside(points, box), (box != [[0], [1]]), (0.0, 0.0, 0, 0, 0.0)
        misses = (~inside).sum(1)
        columns = np.flatnonzero(used.any(0) | (used.any(0).sum() < MOST_IN_A_RULE)).tolist()
        for column, side in itertools.product(columns, range(2)):
            sign = 1 if side else -1
            rows = (misses == ~inside[:, column]) & (sign * points[:, column] >= sign * box[1 - side, column])
            order = np.argsort(sign * points[rows, column], kind="stable")
            ends = points[rows, column][order]
            scores = _f_score(failed[rows][order].cumsum(), np.arange(1, len(ends) + 1), failures)
            scores[:-1][ends[:-1] == ends[1:]] = 0
            # Each end that the rule would have to name costs a little of the score.
            priced = scores - COST_OF_AN_END * (np.arange(len(ends)) < len(ends) - 1)
            cut = int(priced.argmax())
            end = (ends[cut] + ends[cut + 1]) / 2 if cut < len(ends) - 1 else float(side)
            gain = float(priced[cut] - (score - COST_OF_AN_END * used[side, column]))
            best = max(best, (gain, float(scores[cut]), side, int(column), float(end)))
        gain, new_score, side, column, end = best
        if gain < 1e-9:
            break
        box[side, column], score = end, new_score
    return box


def rules(history: SearchHistory, episodes: int) -> list[dict[str, Any]]:
    """Return up to two rules such as "fails when mass is above 1.7", using at most `episodes` new episodes.

    Each rule is a box of parameter values, which is tested on episodes drawn uniformly from it. It has its text `when`,
    its `conditions`, and its test's `episodes` and `failures`. A box in which under a quarter of those fail is left
    out.
    """
    points, rows = np.unique(history.points, axis=0, return_inverse=True)
    failed = np.bincount(rows, history.failed) / np.bincount(rows) >= 0.5
    found: list[dict[str, Any]] = []
    open_rows, end = np.ones(len(points), bool), history.left - episodes
    for _ in range(2):
        if failed[open_rows].sum() < max(0.25 * failed.sum(), 5) or history.left - end < 8:
            break
        box, played = _tested_box(history, points[open_rows], failed[open_rows], history.left - end)
        open_rows &= ~_inside(points, box).all(1)
        if history.failed[played].mean() >= 0.25:
            counts = {"episodes": len(played), "failures": int(history.failed[played].sum())}
            found.append(_described(history, box) | counts)
    return found


def _tested_box(
    history: SearchHistory, points: np.ndarray, failed: np.ndarray, episodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a box around the failures, and the indices of new episodes that were drawn uniformly from it.

    The search's own episodes crowd into the failing region, so a box fitted to them alone is too wide. Draws from the
    box correct it over a few revisions.
    """
    size = episodes // (REVISIONS + 2)
    for revision in range(REVISIONS + 1):
        box = failure_box(points, failed)
        count = size * (1 + (revision == REVISIONS))
        (played,) = history.play(history.rng.uniform(box[0], box[1], (count, points.shape[1]))).T
        last_size = size * min(REVISIONS + 1 - revision, 2)
        if history.failed[played].mean() >= 0.8 and revision < REVISIONS:  # test anew, as these draws chose the box
            return box, history.play(history.rng.uniform(box[0], box[1], (last_size, points.shape[1])))[:, 0]
        weighty = played.repeat(max(int(failed.sum()) // size, 1))
        points, failed = np.vstack([points, history.points[weighty]]), np.r_[failed, history.failed[weighty]]
    return box, played


def _described(history: SearchHistory, box: np.ndarray) -> dict[str, Any]:
    """Return a box as the text `when`, and as `conditions`: each limited parameter's physical ends, with None for an
    open end.
    """
    space, ends, conditions, clauses = history.space, history.values_at(box), {}, []
    for column in np.flatnonzero((box != [[0], [1]]).any(0)):
        name, parameter = space.names[column], space.parameters[column]
        low, high = (
            float(end) if share % 1 else None for share, end in zip(box[:, column], ends[:, column], strict=True)
        )
        if parameter.values or parameter.integer:  # the ends lie between two of its values
            held = history.values[_inside(history.points, box)[:, column], column]
            low, high = (None if x is None else float(f(held)) for x, f in ((low, np.min), (high, np.max)))
            if (low is None or low <= parameter.reach()[0]) and (high is None or high >= parameter.reach()[1]):
                continue
        conditions[name] = [low, high]
        clauses.append(f"{name} is {_clause(name, parameter, low, high)}")
    listed = ", ".join(clauses[:-1]) + " and " * (len(clauses) > 1) + "".join(clauses[-1:])
    return {"when": f"when {listed}" if clauses else "all over the ranges", "conditions": conditions}


def _clause(name: str, parameter: ParameterConfig, low: float | None, high: float | None) -> str:
    """Return a parameter's interval in words, such as "above 1.7" or "between 2 and 4 steps"."""
    first, last = parameter.reach()
    if parameter.labels:
        indices = range(round(first if low is None else low), round(last if high is None else high) + 1)
        return " or ".join(str(parameter.labels[index]) for index in indices)
    is_exact, unit = parameter.integer or parameter.values, f" {unit_of(name, parameter)}".rstrip()

    def shown(value: float) -> str:
        reach = min(last - first, 3 * value) if parameter.space == "log" else last - first
        return f"{value if is_exact else round(value, 2 - int(np.floor(np.log10(reach)))):g}"

    if low is not None and high is not None:
        return f"{shown(low)}{unit}" if low == high else f"between {shown(low)} and {shown(high)}{unit}"
    if low is not None:
        return f"{'at least' if is_exact else 'above'} {shown(low)}{unit}"
    return f"{'at most' if is_exact else 'below'} {shown(last if high is None else high)}{unit}"


def extent(history: SearchHistory, names: list[str]) -> dict[str, Any]:
    """Describe the box that holds nearly all the failures, along the parameters in `names`, in the form of a rule.

    Unlike a rule, the box is not tested, so many episodes inside it may succeed.
    """
    box = np.quantile(history.points[history.failed], [0.02, 0.98], axis=0)
    named = np.isin(history.space.names, names) & np.array([box[0] > 0.05, box[1] < 0.95])
    box = np.where(named, box + np.array([[-1e-9], [1e-9]]), [[0], [1]])
    # Failures that lie all over the ranges depend on none of them.
    return _described(history, box if np.ptp(box, axis=0).prod() < 0.3 else np.indices(box.shape)[0] * 1.0)
