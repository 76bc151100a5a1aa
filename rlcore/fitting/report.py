"""Writes a fit's report.html."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlcore.fitting.fit import Fit
from rlcore.fitting.fit_warnings import summary
from rlcore.fitting.plots import fit_samples, predictions_over_log
from rlcore.fitting.units import titled
from rlcore.runs.labels import Labels
from rlcore.support.page import Section, write_page

MOST_LOGS_DRAWN = 8
_ABOUT_MODELS = (
    "Each was fitted without the last fifth of every log. Its error is the mean on those fifths, as a share of the "
    "motion. The fit keeps the simplest whose error is within 5% of the least."
)


def models_table(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a table row for each model that a fit compared. `result` is the content of fit.json."""
    return [
        {
            "Optional effects": ", ".join(x["effects"]) or "none",
            "Parameters": x["parameters"],
            "Error": f"{x['error']:.2%}",
            "Kept": x["kept"],
        }
        for x in result["models"]
    ]


def parameters_table(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a table row for each parameter in `result`, the content of fit.json, with its value and interval."""
    return [
        {
            "Parameter": titled(name, x.get("unit")),
            "Value": x.get("label", x["value"]),
            "95% interval": None if "label" in x else "{:.4g} to {:.4g}".format(*x["interval"]),
            "Determined": x["identified"],
            "Nominal": None if "label" in x else x["nominal"],
            "Range": None if "label" in x else "{:g} to {:g}".format(*x["range"]),
        }
        for name, x in result["parameters"].items()
        if name not in result["given_by_logs"]
    ]


def errors_table(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a table row for each log and column in `result`, the content of fit.json, with its prediction RMSEs."""
    return [
        {
            "Log": log["name"],
            "Held out": log["held_out"],
            "Column": titled(column, result["units"].get(column)),
            "Fitted": error,
            "Nominal": log["nominal_rmse"][column],
            "Standing still": log["rms_motion"][column],
        }
        for log in result["logs"]
        for column, error in log["rmse"].items()
    ]


def write_fit_report(fit: Fit, folder: Path) -> Path:
    """Write the fit's report.html into `folder`, and return its path."""
    result, errors = fit.result, errors_table(fit.result)
    values = [
        *([Section("Models", _ABOUT_MODELS, models_table(result))] if result["models"] else []),
        Section("Parameters", table=parameters_table(result)),
        Section(
            "Samples",
            "The target that config.yaml trains on: each parameter within its range, then the pairs that go together.",
            image=fit_samples(result["parameters"], fit.samples),
        ),
    ]
    note = (
        f"The root mean square error {result['horizon']:g} s after a logged state, with the log's noise. Standing "
        "still is the error of predicting no motion at all. A column without a unit is in the simulator's own."
    )
    replays = [Section("Prediction errors", note, errors, folded=len(errors) > 24)]
    missed = {entry["log"] for entry in result["missed"]}
    drawn = sorted(fit.predictions, key=lambda x: (x.name not in missed, not x.held_out))[:MOST_LOGS_DRAWN]
    for number, prediction in enumerate(drawn, 1):
        heading = f"{'Held-out' if prediction.held_out else 'Fitted'} log {number}"
        note = f"The fit misses {prediction.name}." if prediction.name in missed else prediction.name
        replays.append(Section(heading, note, image=predictions_over_log(prediction, result["units"])))
    segments = "{fitted:,} of the logs' {available:,} segments were fitted.".format(**result["pieces"])
    sections = [
        *(Section("", text) for text in Labels.read(folder).lines()),
        *([*replays, *values] if missed else [*values, *replays]),
        Section("How the logs were read", " ".join([segments, *result["notes"]])),
    ]
    good = False if missed or result["unsound"] else None if result["warnings"] or not result["holdout"] else True
    return write_page(folder, f"Fit of {fit.config.name}", [*summary(result), *result["warnings"]], good, sections)
