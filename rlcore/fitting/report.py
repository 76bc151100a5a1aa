"""Writes a fit's report.html."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlcore.fitting.fit import Fit
from rlcore.fitting.plots import fit_samples, predictions_over_log
from rlcore.runs.labels import Labels
from rlcore.support.page import Section, write_page

MOST_LOGS_DRAWN = 8


def parameters_table(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a table row for each parameter in `result`, the content of fit.json, with its value and interval."""
    return [
        {
            "Parameter": name,
            "Value": x.get("label", x["value"]),
            "95% interval": None if "label" in x else "{:.4g} to {:.4g}".format(*x["interval"]),
            "Determined": x["identified"],
            "Nominal": None if "label" in x else x["nominal"],
            "Range": None if "label" in x else "{:g} to {:g}".format(*x["range"]),
        }
        for name, x in result["parameters"].items()
    ]


def errors_table(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a table row for each log and column in `result`, the content of fit.json, with its prediction RMSEs."""
    return [
        {
            "Log": log["name"],
            "Held out": log["held_out"],
            "Column": column,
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
    sections = [
        *(Section("", text) for text in Labels.read(folder).lines()),
        Section("Parameters", table=parameters_table(result)),
        Section(
            "Samples",
            "The target that config.yaml trains on: each parameter within its range, then the pairs that go together.",
            image=fit_samples(result["parameters"], fit.samples),
        ),
        Section(
            "Prediction errors",
            f"RMSE {result['horizon']:g} s after a logged state, in the simulator's units, with the log's noise.",
            errors,
            folded=len(errors) > 24,
        ),
    ]
    drawn = sorted(fit.predictions, key=lambda prediction: not prediction.held_out)[:MOST_LOGS_DRAWN]
    for number, prediction in enumerate(drawn, 1):
        heading = f"{'Held-out' if prediction.held_out else 'Fitted'} log {number}"
        sections.append(Section(heading, prediction.name, image=predictions_over_log(prediction)))
    segments = "{fitted:,} of the logs' {available:,} segments were fitted.".format(**result["pieces"])
    sections.append(Section("How the logs were read", " ".join([segments, *result["notes"]])))
    good = False if result["unsound"] else None if result["warnings"] or not result["holdout"] else True
    return write_page(folder, f"Fit of {fit.config.name}", [result["summary"], *result["warnings"]], good, sections)
