"""Turns a fit's best estimate into samples of all the config's parameters, with an interval for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.fitting.bias import allowing_for_bias
from rlcore.fitting.combinations import find_combinations
from rlcore.fitting.evidence import FEWEST_SEGMENTS, Evidence, plausible_choices, weigh, with_disagreement
from rlcore.fitting.local import Estimate, refined
from rlcore.fitting.problem import IdentificationProblem
from rlcore.fitting.sampling import SAMPLES, Scale, draw_values
from rlcore.support.seeds import stage_rng


class Distribution(NamedTuple):
    """The parameter distribution that a fit found, with the summaries that go into fit.json."""

    samples: np.ndarray
    """Joint draws of the physical values, with shape (samples, the config's parameters)."""
    parameters: dict[str, dict[str, Any]]
    """Each parameter's entry in fit.json, by name: its value, its interval, whether it is identified, and so on."""
    combinations: list[dict[str, Any]]
    """The combinations that the logs determine among parameters that they cannot tell apart."""
    warnings: list[str]
    unsound: list[str]
    """Sentences that give reasons not to use the fit."""


def _amid_the_valley(best: Estimate, rng: np.random.Generator, least_gain: float) -> tuple[Estimate, Evidence]:
    """Move the estimate to the middle of the points that fit equally well, and return it with its uncertainty.

    Otherwise the reported values would depend on where the search happened to stop.
    """
    evidence, free = weigh(best), best.mismatch.free_parameters
    if evidence.determined().all():
        return best, evidence
    scale = Scale(best, evidence, logarithmic=True)
    middle = free.points(scale.values(scale.draw(rng).mean(0, keepdims=True)))[0]
    if (central := refined(best.mismatch, middle, best.starts, least_gain=least_gain)).cost > best.cost + 0.005:
        return best, evidence
    return central, weigh(central)


def distribution(
    config: RunConfig, problem: IdentificationProblem, best: Estimate, log_names: Sequence[str]
) -> Distribution:
    """Estimate the uncertainty around the fit `best`, and draw samples of all the config's parameters.

    Parameters that replays cannot fit, such as noise and pushes, are drawn from the config's own target. `log_names`
    names the fitted logs, in order.
    """
    free, rng = best.mismatch.free_parameters, stage_rng(config.seed, "fit samples")
    best, evidence = _amid_the_valley(best, rng, problem.least_gain)
    smooth, alone = free.smooth, _each_log_alone(best, log_names, problem.least_gain)
    identified, disputed, beyond = np.zeros((3, len(smooth)), bool)
    evidence, disputed[smooth] = with_disagreement(evidence, best, [(x, weigh(x)) for x in alone.values()])
    choices = {column: plausible_choices(best, column) for column in free.choices}
    noise = stage_rng(config.seed, "fit bias")
    best, evidence, beyond[smooth], warnings, unsound = allowing_for_bias(problem, best, evidence, noise)
    values = free.values(best.point)
    drawn, combinations = np.tile(values, (SAMPLES, 1)), []
    if smooth.any():
        drawn, scale, is_straight = draw_values(best, evidence, rng)
        identified[smooth] = evidence.determined()
        combinations = _combinations(best, scale, drawn, ~identified[smooth], is_straight)
    for column, plausible in choices.items():
        drawn[:, column], identified[column] = rng.choice(plausible, len(drawn)), len(plausible) == 1
    identified &= ~beyond

    space = config.model_copy(update={"target": None}).context_space()
    samples = space.values(space.draw_target(len(drawn), rng)).clip(*space.extent())
    samples[:, [space.names.index(name) for name in free.names]] = drawn
    parameters = {}
    for (name, parameter), column in zip(config.parameters.items(), samples.T, strict=True):
        entry: dict[str, Any] = {
            "value": float(np.quantile(column, 0.5, method="nearest")),
            "identified": False,
            "fitted": False,
        }
        entry |= {"on_bound": False, "beyond_range": False, "nominal": parameter.nominal}
        if name in free.names:
            place = free.names.index(name)
            entry = {"value": float(values[place]), "identified": bool(identified[place]), "fitted": True}
            entry["on_bound"] = bool(smooth[place] and abs(best.point[place] - 0.5) > 0.499)
            entry["beyond_range"] = bool(beyond[place])
            entry["nominal"] = float(free.nominal[place])
            if alone:
                entry["by_log"] = {log: float(free.values(x.point)[place]) for log, x in alone.items()}
                entry["logs_disagree"] = bool(disputed[place])
        # For an unidentified parameter the samples' density is only a convention, so its interval cuts no tails.
        tail, entry["range"] = 0.025 if entry["identified"] else 0.0, list(parameter.searched())
        entry["interval"] = _interval(column, entry["value"], tail, *parameter.searched())
        parameters[name] = entry | ({"label": str(parameter.setting(entry["value"]))} if parameter.labels else {})
    return Distribution(samples, parameters, combinations, warnings, unsound)


def _each_log_alone(best: Estimate, names: Sequence[str], least_gain: float) -> dict[str, Estimate]:
    """Refit each sufficiently long log by itself, and return the estimates by log name, or {} if under two qualify."""
    own = {name: best.mismatch.segments.log == number for number, name in enumerate(names)}
    own = {name: chosen for name, chosen in own.items() if chosen.sum() >= FEWEST_SEGMENTS}
    if len(own) < 2:
        return {}
    return {
        name: refined(best.mismatch.only(chosen), best.point, best.starts[chosen], least_gain=least_gain)
        for name, chosen in own.items()
    }


def _interval(
    samples: np.ndarray, value: float, tail: float = 0.025, low: float = -np.inf, high: float = np.inf
) -> list[float]:
    """Return the interval that leaves out the fraction `tail` of the samples on each side and contains `value`.

    An end close to the bound `low` or `high` is extended to it, since samples that crowd against a bound cannot rule it
    out.
    """
    first, last = np.quantile(samples, [tail, 1 - tail], method="nearest")
    near = 0.05 * (last - first)
    return [
        float(low if first - low <= near else min(first, value)),
        float(high if high - last <= near else max(last, value)),
    ]


def _combinations(
    best: Estimate, scale: Scale, drawn: np.ndarray, loose: np.ndarray, is_straight: bool
) -> list[dict[str, Any]]:
    free = best.mismatch.free_parameters
    smooth, values, found = free.smooth, free.values(best.point), []
    names = np.array(free.names)[smooth].tolist()
    widths = np.where(scale.logged, 1 / np.where(scale.logged, values[smooth], 1), 1) * free.slopes(values)[smooth]
    unrelated = np.random.default_rng(0).permuted(drawn[:, smooth], axis=0)
    for combination in find_combinations(scale.sharp, widths, scale.logged, loose):
        # A real combination varies much less in the joint samples than in independently shuffled ones.
        if np.std(combination.of(drawn[:, smooth])) > (0.35 if is_straight else 0.8) * np.std(
            combination.of(unrelated)
        ):
            continue
        entry: dict[str, Any] = {"parameters": [names[column] for column in combination.columns], "expression": None}
        if is_straight:
            value = float(combination.of(values[smooth]))
            entry |= {"expression": combination.expression(names), "value": value}
            entry["interval"] = _interval(combination.of(drawn[:, smooth]), value)
        found.append(entry)
    return found
