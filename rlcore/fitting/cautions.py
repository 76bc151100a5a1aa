"""What a user must know before trusting a fit, in sentences, from the content of fit.json."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean
from typing import Any

WORSE, WORSE_IN_ONE_COLUMN = 1.02, 1.2  # less than that is the luck of the noise
POOR_TRANSFER = 1.75


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _ratio(errors: Mapping[str, float], others: Mapping[str, float]) -> float:
    return geometric_mean([errors[name] / others[name] for name in errors if errors[name] and others[name]] or [1])


def _compared(errors: Mapping[str, float], others: Mapping[str, float]) -> str:
    name = max(errors, key=lambda name: errors[name] / (others[name] or 1))
    return f"an RMSE of {errors[name]:.3g} in '{name}' against {others[name]:.3g}"


def summary(result: Mapping[str, Any]) -> str:
    parameters, where = result["parameters"].values(), "holdout" if result["holdout"] else "fitted_logs"
    column, error = next(iter(result[where]["rmse"].items()))
    return (
        f"The logs determine {sum(x['identified'] for x in parameters)} of {len(parameters)} parameters. "
        f"{result['horizon']:g} s ahead, '{column}' is predicted with an RMSE of {error:.3g} on the "
        f"{'held-out' if result['holdout'] else 'fitted'} logs; the nominal model has "
        f"{result[where]['nominal_rmse'][column]:.3g}."
    )


def cautions(result: Mapping[str, Any]) -> list[str]:
    return [*_about_predictions(result), *_about_parameters(result)]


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
    for log in (log for log in result["logs"] if log["held_out"]):
        in_one_column = any(x > WORSE_IN_ONE_COLUMN * log["nominal_rmse"][name] for name, x in log["rmse"].items())
        if in_one_column or _ratio(log["rmse"], log["nominal_rmse"]) > WORSE:
            yield (
                f"The fit predicts the held-out {log['name']} worse than the nominal model does: "
                f"{_compared(log['rmse'], log['nominal_rmse'])}. The model may lack an effect, "
                "or the fitted logs that kind of motion."
            )
        elif _ratio(log["rmse"], own["rmse"]) > POOR_TRANSFER:
            yield (
                f"The fit transfers poorly to the held-out {log['name']}: "
                f"{_compared(log['rmse'], own['rmse'])} on the fitted logs."
            )


def _about_parameters(result: Mapping[str, Any]) -> Iterator[str]:
    parameters, tied = result["parameters"], {name for x in result["combinations"] for name in x["parameters"]}
    for x in result["combinations"]:
        apart = f"The logs cannot tell {_listed(x['parameters'])} apart."
        if x["expression"]:
            what = "the ratio " * (x["expression"].count(" ") == 2 and " / " in x["expression"]) + x["expression"]
            yield "{} They determine only {}: {:.4g} ({:.4g} to {:.4g}).".format(
                apart, what, x["value"], *x["interval"]
            )
        else:
            yield f"{apart} They determine only a combination of them, along which the samples lie."
    if loose := [name for name, x in parameters.items() if x["fitted"] and not (x["identified"] or name in tied)]:
        yield f"The logs do not determine {_listed(loose)}, so the samples stay wide there."
    if unfitted := [name for name, x in parameters.items() if not x["fitted"]]:
        yield f"Noise, pushes and sensors' faults are not fitted, and keep their ranges: {_listed(unfitted)}."
    for name, x in parameters.items():
        if x["on_bound"]:
            end = "lower" if x["value"] < sum(x["range"]) / 2 else "upper"
            yield f"{name} ends on its {end} bound, {x['range'][end == 'upper']:g}. Widen its range if you can."
    if disputed := [name for name, x in parameters.items() if x.get("logs_disagree")]:
        yield f"The logs disagree about {_listed(disputed)} by more than their noise. The samples cover the difference."
