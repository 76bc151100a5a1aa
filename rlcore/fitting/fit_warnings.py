"""Words a fit's summary and warnings for the user. The functions take the content of fit.json as `result`."""

import re
from collections.abc import Iterator, Mapping
from statistics import geometric_mean
from typing import Any

from rlcore.support.text import in_words

WORSE, WORSE_IN_ONE_COLUMN = 1.02, 1.2  # RMSE ratios to the nominal model; smaller ones can be chance
WORSE_ON_FITTED_LOGS = 1.1  # looser, because fitted logs are scored on fewer segments
POOR_TRANSFER = 1.75


def _ratio(errors: Mapping[str, float], others: Mapping[str, float]) -> float:
    return geometric_mean([errors[name] / others[name] for name in errors if errors[name] and others[name]] or [1])


def _compared(errors: Mapping[str, float], others: Mapping[str, float]) -> str:
    name = max(errors, key=lambda name: errors[name] / (others[name] or 1))
    return f"an RMSE of {errors[name]:.3g} in '{name}' against {others[name]:.3g}"


def _amount(result: Mapping[str, Any], column: str, error: float) -> str:
    return f"{error:.3g} {result['units'].get(column, '')}".rstrip()


def summary(result: Mapping[str, Any]) -> list[str]:
    """Return the paragraphs that say how well a fit predicts the logs and how many parameters it determined.

    They begin with what is wrong, if the fit misses a log or is unsound.
    """
    parameters = [x for name, x in result["parameters"].items() if name not in result["given_by_logs"]]
    scores = result["holdout"] or result["fitted_logs"]
    column, error = next(iter(scores["rmse"].items()))
    tested_on = "a held-out fifth of the logs" if result["holdout"] else "the fitted logs"
    tested_on = "the held-out logs" if any(log["held_out"] for log in result["logs"]) else tested_on
    return [
        *_about_misses(result),
        *["This fit is unsound, so do not train on it."] * bool(result["unsound"]),
        *["It predicts worse than the nominal model, so no config is written."] * result["worse_than_nominal"],
        f"The logs determine {sum(x['identified'] for x in parameters)} of {len(parameters)} parameters. "
        f"{result['horizon']:g} s ahead, '{column}' is predicted with an RMSE of {_amount(result, column, error)} on "
        f"{tested_on}; the nominal model has {_amount(result, column, scores['nominal_rmse'][column])}.",
        *(
            "Replayed whole from the first row, the held-out positions have an RMSE of {rmse:.3g}; the nominal model "
            "has {nominal_rmse:.3g}.".format(**whole)
            for whole in filter(None, [scores.get("whole_log")])
        ),
        *(
            f"The simplest model that predicts as well as any has {in_words(x['effects'] or ['no optional effect'])}."
            for x in result["models"]
            if x["kept"]
        ),
    ]


def _about_misses(result: Mapping[str, Any]) -> Iterator[str]:
    if not result["missed"]:
        return
    worst, count, total = result["missed"][0], len({x["log"] for x in result["missed"]}), len(result["logs"])
    which = "its log" if total == 1 else "its logs" if count == total else f"{count} of its {total} logs"
    yield (
        f"This fit misses {which}. In {worst['log']}, '{worst['column']}' is off by "
        f"{_amount(result, worst['column'], worst['rmse'])} after {result['horizon']:g} s, which is "
        f"{worst['share']:.0%} of how far it moves in that time. The model may lack an effect, a range may be too "
        "narrow, or the logged actions or readings may be off, so the values may be wrong."
    )


def all_warnings(result: Mapping[str, Any]) -> list[str]:
    """Return every warning that a fit's numbers call for, beginning with the reasons not to use the fit at all."""
    return [*reasons_to_distrust(result), *_about_transfer(result), *_about_parameters(result)]


def reasons_to_distrust(result: Mapping[str, Any]) -> list[str]:
    """Return sentences that say why no policy should be trained or evaluated on this fit.

    A sound fit has none. `result` is the content of fit.json. If it has no `unsound` key, as when an earlier release
    stored it, the reasons are derived from its numbers.
    """
    return list(result["unsound"] if "unsound" in result else [*_about_predictions(result), *_about_ranges(result)])


def _is_worse_than_nominal(log: Mapping[str, Any]) -> bool:
    ratio = _ratio(log["rmse"], log["nominal_rmse"])
    in_one_column = any(x > WORSE_IN_ONE_COLUMN * log["nominal_rmse"][name] for name, x in log["rmse"].items())
    return in_one_column or ratio > WORSE


def _about_predictions(result: Mapping[str, Any]) -> Iterator[str]:
    own = result["fitted_logs"]
    lively = {name: x for name, x in own["rmse"].items() if own["rms_motion"][name] > 20 * own["noise"][name] > 0}
    unexplained = {name: x for name, x in lively.items() if x > 0.6 * own["rms_motion"][name]}
    if unexplained or _ratio(own["rmse"], own["rms_motion"]) > 0.6:
        yield (
            f"The fit predicts its own logs little better than standing still would: "
            f"{_compared(unexplained or own['rmse'], own['rms_motion'])}. Check the ranges, and the columns' order, "
            "signs, zeros and units. If the logs are just noisy, lengthen logs.horizon."
        )
    yield from worse_than_nominal(result)


def worse_than_nominal(result: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each test in which the fit predicts clearly worse than the nominal model."""
    own, fifths = result["fitted_logs"], not any(log["held_out"] for log in result["logs"]) and result["holdout"]
    if fifths and _ratio(fifths["rmse"], fifths["nominal_rmse"]) > WORSE_ON_FITTED_LOGS:
        yield (
            "Fitted to the rest, the model predicts the last fifth of the logs worse than the nominal model does: "
            f"{_compared(fifths['rmse'], fifths['nominal_rmse'])}. It may lack an effect, or the machine has changed."
        )
    if _ratio(own["rmse"], own["nominal_rmse"]) > WORSE_ON_FITTED_LOGS:
        yield (
            f"The fit predicts its own logs worse than the nominal model does: "
            f"{_compared(own['rmse'], own['nominal_rmse'])}. Check that the ranges hold the nominal values."
        )
    for log in result["logs"]:
        if log["held_out"] and _is_worse_than_nominal(log):
            yield (
                f"The fit predicts the held-out {log['name']} worse than the nominal model does: "
                f"{_compared(log['rmse'], log['nominal_rmse'])}. The model may lack an effect, "
                "or the fitted logs that kind of motion."
            )


def _bound(entry: Mapping[str, Any]) -> str:
    is_upper = entry["value"] >= sum(entry["range"]) / 2
    return f"{'upper' if is_upper else 'lower'} bound, {entry['range'][is_upper]:g}"


def _about_ranges(result: Mapping[str, Any]) -> Iterator[str]:
    for name, x in result["parameters"].items():
        if x.get("beyond_range"):
            yield f"{name} ends on its {_bound(x)}, and the logs put it beyond. Widen its range."


def _about_transfer(result: Mapping[str, Any]) -> Iterator[str]:
    own = result["fitted_logs"]
    for log in result["logs"]:
        if log["held_out"] and not _is_worse_than_nominal(log) and _ratio(log["rmse"], own["rmse"]) > POOR_TRANSFER:
            yield (
                f"The fit transfers poorly to the held-out {log['name']}: "
                f"{_compared(log['rmse'], own['rmse'])} on the fitted logs."
            )


def _is_as_low_as_possible(name: str, entry: Mapping[str, Any]) -> bool:
    is_at_zero = entry["range"][0] == 0 and entry["value"] < entry["range"][1] / 2
    return is_at_zero and bool(re.fullmatch(r"(joint|actuator)\..*(?<!offset)(?<!bias)|action_delay", name))


def _about_parameters(result: Mapping[str, Any]) -> Iterator[str]:
    parameters, tied = result["parameters"], {name for x in result["combinations"] for name in x["parameters"]}
    for x in result["combinations"]:
        apart = f"The logs cannot tell {in_words(x['parameters'])} apart."
        if x["expression"]:
            what = "the ratio " * (x["expression"].count(" ") == 2 and " / " in x["expression"]) + x["expression"]
            yield "{} They determine only {}: {:.4g} ({:.4g} to {:.4g}).".format(
                apart, what, x["value"], *x["interval"]
            )
        else:
            yield f"{apart} They determine only a combination of them, along which the samples lie."
    explained = tied | {name for name, x in parameters.items() if x["identified"] or x.get("beyond_range")}
    if loose := [name for name, x in parameters.items() if x["fitted"] and name not in explained]:
        yield f"The logs do not determine {in_words(loose)}, so the samples stay wide there."
    if unfitted := [name for name, x in parameters.items() if not (x["fitted"] or name in result["given_by_logs"])]:
        yield f"Noise, pushes and sensors' faults are not fitted, and keep their ranges: {in_words(unfitted)}."
    for name, x in parameters.items():
        if x["on_bound"] and not x.get("beyond_range") and not _is_as_low_as_possible(name, x):
            yield f"{name} ends on its {_bound(x)}. Widen its range if you can."
    if disputed := [name for name, x in parameters.items() if x.get("logs_disagree")]:
        names = in_words(disputed)
        yield f"The logs disagree about {names} by more than their noise. The samples cover the difference."
