"""Chooses between the simple model and richer ones, by how well each predicts data that it was not fitted to."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError, suggest
from rlcore.fitting.free_parameters import FreeParameters
from rlcore.fitting.local import ROUGH_GAIN, settled
from rlcore.fitting.problem import IdentificationProblem
from rlcore.fitting.progress import Progress
from rlcore.fitting.search import best_fit

AS_WELL = 1.05  # a model predicts as well as another if its error is at most this many times as large
_EFFECTS = {
    "bias": "torque bias",
    "motor_friction": "load-dependent friction",
    "load_friction": "load-dependent friction",
    "torque_drop": "torque drop",
    "stribeck_friction": "Stribeck friction",
    "stribeck_speed": "Stribeck friction",
    "backlash": "backlash",
}
"""The optional effect that each property of an actuator belongs to, in the order in which they are tried."""


class Model(NamedTuple):
    """The simple model with some optional `effects`, fitted to all but the last fifth of each log."""

    effects: tuple[str, ...]
    problem: IdentificationProblem
    values: dict[str, float]
    error: float
    """Its mean error on those last fifths, as a share of the motion."""


def optional_effects(free: FreeParameters, logs: LogsConfig) -> dict[str, list[str]]:
    """Return the names of each optional effect's parameters."""
    parameters = dict(zip(free.names, free.parameters, strict=True))
    known = {*parameters, *(x.match_of for x in parameters.values() if x.match_of)}
    for name in set(logs.optional) - known:
        raise InputError(f"logs.optional: '{name}' is no parameter that is fitted. {suggest(name, sorted(known))}")
    effects: dict[str, list[str]] = {effect: [] for effect in (*_EFFECTS.values(), *logs.optional)}
    for name, parameter in parameters.items():
        path = parameter.path or name
        by_path = _EFFECTS.get(path.rpartition(".")[2]) if path.startswith("actuator.") else None
        if effect := next((x for x in (name, parameter.match_of) if x in logs.optional), by_path):
            effects[effect].append(name)
    effects = {effect: names for effect, names in effects.items() if names}
    return effects if sum(map(len, effects.values())) < len(parameters) else {}


def chosen_model(
    problem: IdentificationProblem, effects: dict[str, list[str]], progress: Progress, tests_itself: bool
) -> tuple[IdentificationProblem, dict[str, float], list[Model]]:
    """Return the problem without the `effects` that it does not need, rough values for it, and the models tried.

    If there are no effects, the simple model is only tried if the fit `tests_itself`.
    """
    if effects and not problem.last_fifths:
        raise InputError(
            f"The logs are too short to tell whether they need {', '.join(effects)}. A fifth of a log must hold a "
            f"segment of {problem.cutter.horizon:g} s. Give longer logs, or shorten logs.horizon."
        )
    progress.begin("Searching the ranges", 2)
    simple = problem.without([name for names in effects.values() for name in names])
    free = simple.replayer.free_parameters
    rough = dict(zip(free.names, free.values(simple.scout().point).tolist(), strict=True))
    models = _compared(problem, effects, rough, progress) if problem.last_fifths and (effects or tests_itself) else []
    if not effects:
        return problem, rough, models
    return (kept := simplest_good(models)).problem, kept.values, models


def _compared(
    problem: IdentificationProblem, effects: dict[str, list[str]], rough: dict[str, float], progress: Progress
) -> list[Model]:
    """Fit the simple model from its `rough` values, and then add each effect in turn, keeping those that help.

    An effect that was kept may only have imitated a later one, so the earlier ones are then left out in turn.
    """
    models: dict[frozenset[str], Model] = {}

    def fitted(chosen: tuple[str, ...], start: Mapping[str, float]) -> Model:
        if frozenset(chosen) not in models:
            progress.begin(f"Trying {name_of(chosen)}", 1 if chosen else 2)
            left_out = [name for effect, names in effects.items() if effect not in chosen for name in names]
            models[frozenset(chosen)] = _fitted(problem.without(left_out), chosen, start)
        return models[frozenset(chosen)]

    best = fitted((), rough)
    for effect in effects:
        richer = fitted((*best.effects, effect), best.values)
        best = richer if richer.error * AS_WELL < best.error else best
    for effect in best.effects[:-1]:
        simpler = fitted(tuple(x for x in best.effects if x != effect), best.values)
        best = simpler if simpler.error < best.error * AS_WELL else best
    return list(models.values())


def _fitted(problem: IdentificationProblem, effects: tuple[str, ...], start: Mapping[str, float]) -> Model:
    free, mismatch = problem.replayer.free_parameters, problem.mismatch(problem.earlier_parts, stride=1)
    point = free.point_near(start)
    estimate = best_fit(mismatch, point, ROUGH_GAIN)
    values = dict(zip(free.names, free.values(estimate.point).tolist(), strict=True))
    return Model(effects, problem, values, _error(problem, estimate.point))


def _error(problem: IdentificationProblem, point: np.ndarray) -> float:
    mismatch = problem.mismatch(problem.last_fifths)
    return math.exp(settled(mismatch, point, mismatch.logged_starts(mismatch.free_parameters.values(point))).cost)


def simplest_good(models: list[Model]) -> Model:
    """Return the model with the fewest parameters among those that predict as well as any."""
    least = min(model.error for model in models)
    return min((x for x in models if x.error <= AS_WELL * least), key=lambda x: (len(x.values), x.error))


def name_of(effects: tuple[str, ...]) -> str:
    """Return a model's name in a sentence."""
    return "the simple model" + (f" with {', '.join(effects)}" if effects else "")


def comparison(models: list[Model]) -> list[dict[str, Any]]:
    """Return the entry `models` of fit.json."""
    kept = simplest_good(models)
    return [
        {"effects": list(x.effects), "parameters": len(x.values), "error": x.error, "kept": x is kept} for x in models
    ]
