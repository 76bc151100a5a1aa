"""Which parameters and pairs explain the failures, and a box that holds them."""

import itertools
from typing import Any

import numpy as np
from scipy import stats

from rlcore.contexts.parameters import ParameterConfig
from rlcore.contexts.screening import SHOWN
from rlcore.evaluation.failures.history import SearchHistory

SOBOL_SAMPLES = 4096
MOST_IN_A_RULE = 8
REVISIONS = 3
WORTH_A_WORD = 0.015  # of the F-score


def sensitivities(history: SearchHistory) -> dict[str, Any]:
    """Sobol indices, over the bounds, of a model of nearness to failure.

    Failures alone can be too rare for that, so the worst tenth of the returns counts in part.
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
    at_first, at_second, *at_mixed = (model.predict(places)[None] for places in (first, second, *mixed))
    indices = stats.sobol_indices(func={"f_A": at_first, "f_B": at_second, "f_AB": np.array(at_mixed)}, n=SOBOL_SAMPLES)
    alone, total = (np.ravel(x).clip(0, 1) for x in (indices.first_order, indices.total_order))
    # What two parameters' totals count twice is all that they do together, also along with others.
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


def _inside(places: np.ndarray, box: np.ndarray) -> np.ndarray:
    return np.asarray((places >= box[0]) & (places <= box[1]))


def _f_score(hits: np.ndarray | int, held: np.ndarray | int, failures: int) -> np.ndarray:
    return np.asarray(2 * hits / (held + failures))


def failure_box(places: np.ndarray, failed: np.ndarray) -> np.ndarray:
    """(2, parameters): the ends that hold most failures and little else, moved one at a time."""
    box, failures = np.array([[0.0], [1.0]]).repeat(places.shape[1], 1), int(failed.sum())
    score = float(_f_score(failures, len(failed), failures))
    for _ in range(8 * MOST_IN_A_RULE):
        inside, used, best = _inside(places, box), (box != [[0], [1]]), (0.0, 0.0, 0, 0, 0.0)
        misses = (~inside).sum(1)
        columns = np.flatnonzero(used.any(0) | (used.any(0).sum() < MOST_IN_A_RULE)).tolist()
        for column, side in itertools.product(columns, range(2)):
            sign = 1 if side else -1
            rows = (misses == ~inside[:, column]) & (sign * places[:, column] >= sign * box[1 - side, column])
            order = np.argsort(sign * places[rows, column], kind="stable")
            ends = places[rows, column][order]
            scores = _f_score(failed[rows][order].cumsum(), np.arange(1, len(ends) + 1), failures)
            scores[:-1][ends[:-1] == ends[1:]] = 0
            # Every end that the sentence names has a price.
            priced = scores - WORTH_A_WORD * (np.arange(len(ends)) < len(ends) - 1)
            cut = int(priced.argmax())
            end = (ends[cut] + ends[cut + 1]) / 2 if cut < len(ends) - 1 else float(side)
            gain = float(priced[cut] - (score - WORTH_A_WORD * used[side, column]))
            best = max(best, (gain, float(scores[cut]), side, int(column), float(end)))
        gain, new_score, side, column, end = best
        if gain < 1e-9:
            break
        box[side, column], score = end, new_score
    return box


def rules(history: SearchHistory, episodes: int) -> list[dict[str, Any]]:
    """Up to two boxes, each tested with new episodes from all over it. One in which few of those fail is left out."""
    places, rows = np.unique(history.places, axis=0, return_inverse=True)
    failed = np.bincount(rows, history.failed) / np.bincount(rows) >= 0.5
    found: list[dict[str, Any]] = []
    open_rows, end = np.ones(len(places), bool), history.left - episodes
    for _ in range(2):
        if failed[open_rows].sum() < max(0.25 * failed.sum(), 5) or history.left - end < 8:
            break
        box, played = _tested_box(history, places[open_rows], failed[open_rows], history.left - end)
        open_rows &= ~_inside(places, box).all(1)
        if history.failed[played].mean() >= 0.25:
            counts = {"episodes": len(played), "failures": int(history.failed[played].sum())}
            found.append(_described(history, box) | counts)
    return found


def _tested_box(
    history: SearchHistory, places: np.ndarray, failed: np.ndarray, episodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The search's own episodes crowd into the region, and leave a box too wide. Draws from it correct that."""
    size = episodes // (REVISIONS + 2)
    for revision in range(REVISIONS + 1):
        box = failure_box(places, failed)
        count = size * (1 + (revision == REVISIONS))
        (played,) = history.play(history.rng.uniform(box[0], box[1], (count, places.shape[1]))).T
        last_size = size * min(REVISIONS + 1 - revision, 2)
        if history.failed[played].mean() >= 0.8 and revision < REVISIONS:  # once more, since these chose it
            return box, history.play(history.rng.uniform(box[0], box[1], (last_size, places.shape[1])))[:, 0]
        weighty = played.repeat(max(int(failed.sum()) // size, 1))
        places, failed = np.vstack([places, history.places[weighty]]), np.r_[failed, history.failed[weighty]]
    return box, played


def _described(history: SearchHistory, box: np.ndarray) -> dict[str, Any]:
    space, ends, conditions, clauses = history.space, history.values_at(box), {}, []
    for column in np.flatnonzero((box != [[0], [1]]).any(0)):
        name, parameter = space.names[column], space.parameters[column]
        low, high = (
            float(end) if share % 1 else None for share, end in zip(box[:, column], ends[:, column], strict=True)
        )
        if parameter.values or parameter.integer:  # the ends lie between two of its values
            held = history.values[_inside(history.places, box)[:, column], column]
            low, high = (None if x is None else float(f(held)) for x, f in ((low, np.min), (high, np.max)))
            if (low is None or low <= parameter.reach()[0]) and (high is None or high >= parameter.reach()[1]):
                continue
        conditions[name] = [low, high]
        clauses.append(f"{name} is {_clause(name, parameter, low, high)}")
    listed = ", ".join(clauses[:-1]) + " and " * (len(clauses) > 1) + "".join(clauses[-1:])
    return {"when": f"when {listed}" if clauses else "all over the ranges", "conditions": conditions}


def _clause(name: str, parameter: ParameterConfig, low: float | None, high: float | None) -> str:
    first, last = parameter.reach()
    if parameter.labels:
        places = range(round(first if low is None else low), round(last if high is None else high) + 1)
        return " or ".join(str(parameter.labels[place]) for place in places)
    is_delay, is_exact = (parameter.path or name).endswith("_delay"), parameter.integer or parameter.values
    unit = " s" if parameter.unit == "seconds" else " steps" if is_delay else " times nominal" * parameter.relative

    def shown(value: float) -> str:
        reach = min(last - first, 3 * value) if parameter.space == "log" else last - first
        return f"{value if is_exact else round(value, 2 - int(np.floor(np.log10(reach)))):g}"

    if low is not None and high is not None:
        return f"{shown(low)}{unit}" if low == high else f"between {shown(low)} and {shown(high)}{unit}"
    if low is not None:
        return f"{'at least' if is_exact else 'above'} {shown(low)}{unit}"
    return f"{'at most' if is_exact else 'below'} {shown(last if high is None else high)}{unit}"


def extent(history: SearchHistory, names: list[str]) -> dict[str, Any]:
    """Where nearly all the failures lie in these parameters, which need not mean that everything there fails."""
    box = np.quantile(history.places[history.failed], [0.02, 0.98], axis=0)
    named = np.isin(history.space.names, names) & np.array([box[0] > 0.05, box[1] < 0.95])
    box = np.where(named, box + np.array([[-1e-9], [1e-9]]), [[0], [1]])
    # Failures that lie all over the ranges depend on none of them.
    return _described(history, box if np.ptp(box, axis=0).prod() < 0.3 else np.indices(box.shape)[0] * 1.0)
