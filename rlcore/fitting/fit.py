"""Runs system identification from log files to parameter samples. `jobs/fit_folder.py` writes the result to disk."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.errors import InputError
from rlcore.fitting.distribution import distribution
from rlcore.fitting.fit_warnings import all_warnings, reasons_to_distrust, summary, worse_than_nominal
from rlcore.fitting.logs.log import Log
from rlcore.fitting.mjcf import replayable
from rlcore.fitting.models import chosen_model, comparison, optional_effects, simplest_good
from rlcore.fitting.prediction import Prediction, missed_columns, predict, scores
from rlcore.fitting.problem import IdentificationProblem
from rlcore.fitting.progress import Progress
from rlcore.fitting.replay import Replayer
from rlcore.fitting.search import best_fit
from rlcore.fitting.units import parameter_unit
from rlcore.fitting.whole_log import whole_log_errors
from rlcore.support.own_modules import make_importable
from rlcore.support.threads import limited_threads

MAX_LOGS = 200


class Fit(NamedTuple):
    """The result of fitting a simulator's parameters to logs, held in memory."""

    config: RunConfig
    """The config that was fitted, with `each` expanded and with delays in the units in which they were fitted."""
    result: dict[str, Any]
    """The content of fit.json."""
    samples: np.ndarray
    """Joint draws of the physical values, with shape (samples, the config's parameters)."""
    predictions: list[Prediction]
    """The nominal and the fitted model's predictions for each log, with the held-out logs last."""


def checksum(path: Path) -> str:
    """Return the SHA-256 of a file or a folder in hexadecimal, or raise `InputError` if it cannot be read."""
    if path.is_dir():
        files = sorted(x for x in path.rglob("*") if x.is_file() and x.relative_to(path).parts[0] != "videos")
        return hashlib.sha256("".join(map(checksum, files)).encode()).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}).") from error


def require_logs_section(config: RunConfig) -> None:
    """Raise `InputError` if the config has no `logs:` section."""
    if config.logs is None:
        raise InputError("logs: a fit needs this section, as in `logs: {state: [angle, speed], actions: [torque]}`.")


def fit_logs(config: RunConfig, fitted: Sequence[Path], held_out: Sequence[Path] = ()) -> Fit:
    """Estimate the config's parameters from the log files `fitted`, and test the estimate on the files `held_out`.

    No files are written. Raises `InputError` for logs that are unreadable or inconsistent with the simulator.
    """
    require_logs_section(config)
    assert config.logs
    paths = [*fitted, *held_out]
    if not fitted or len(paths) > MAX_LOGS:
        raise InputError(
            f"A fit takes from 1 to {MAX_LOGS} logs, but got {len(fitted):,} to fit and {len(held_out):,} to hold out."
        )
    make_importable(config.folder)
    replayed = replayable(config).with_each_expanded()
    with limited_threads(config.threads), Replayer(replayed.env, replayed.parameters, config.logs) as replayer:
        problem = IdentificationProblem(replayer, config.logs, fitted, held_out)
        names, checksums = _names(paths), _distinct_checksums(paths)
        effects = optional_effects(replayer.free_parameters, config.logs)
        progress = Progress(len(effects) + 9)
        problem, values, models = chosen_model(problem, effects, progress, tests_itself=not held_out)
        free = problem.replayer.free_parameters
        left_out = set(replayer.free_parameters.names) - set(free.names)
        replayed = replayed.with_parameters({x: p for x, p in replayed.parameters.items() if x not in left_out})
        progress.begin("Fitting all the data", 2)
        best = best_fit(problem.mismatch(problem.fitted), free.point_near(values), problem.least_gain)
        problem.require_right_signs(best)
        progress.begin("Measuring the uncertainty", 2)
        drawn = distribution(replayed, problem, best, names[: len(fitted)])
        progress.begin("Testing the predictions")
        found = np.array([drawn.parameters[name]["value"] for name in free.names])
        predictions = [
            predict(problem, log, names[number], found, number >= len(fitted))
            for number, log in enumerate(problem.logs)
        ]
        holdout = None
        if held_out:
            holdout = _tested(problem, problem.logs[len(fitted) :], found, predictions[len(fitted) :])
        elif models:
            found = np.array([*simplest_good(models).values.values()])
            fifths = [predict(problem, log, log.path.name, found, False) for log in problem.last_fifths]
            holdout = _tested(problem, problem.last_fifths, found, fifths)
    result: dict[str, Any] = {
        "parameters": {
            name: entry | {"unit": parameter_unit(name, replayed.parameters[name], replayer.names)}
            for name, entry in drawn.parameters.items()
        },
        "combinations": drawn.combinations,
        "models": comparison(models) if effects else [],
        "given_by_logs": list(config.logs.values),
        "horizon": problem.cutter.horizon,
        "dt": replayer.dt,
        "units": problem.units,
        # Stored fits call the segments "pieces".
        "pieces": {"fitted": len(best.starts), "available": problem.available},
        "fitted_logs": scores(predictions[: len(fitted)]),
        "holdout": holdout,
        "logs": [
            {"name": x.name, "held_out": x.held_out, "sha256": digest, "seconds": float(x.log_time[-1])} | scores([x])
            for x, digest in zip(predictions, checksums, strict=True)
        ],
    }
    notes = list(dict.fromkeys(note for log in problem.logs for note in log.notes))
    if guessed := free.without_nominal:
        notes.append(f"The nominal model has {', '.join(guessed)} in mid-range, since no `nominal` is given.")
    result["unsound"] = [*problem.unsound, *drawn.unsound, *reasons_to_distrust(result)]
    result["worse_than_nominal"] = any(worse_than_nominal(result))
    result["missed"] = missed_columns(predictions)
    warnings = [*all_warnings(result), *problem.warnings, *drawn.warnings]
    result = {"summary": " ".join(summary(result)), "warnings": warnings, "notes": notes} | result
    parameters = {
        name: p.model_copy(update={"unit": "fractional_steps"}) if name in replayer.blended else p
        for name, p in replayed.parameters.items()
    }
    return Fit(config.with_parameters(parameters), result, drawn.samples, predictions)


def _tested(
    problem: IdentificationProblem, logs: list[Log], values: np.ndarray, predictions: list[Prediction]
) -> dict[str, Any]:
    return scores(predictions) | {"whole_log": whole_log_errors(problem, logs, values)}


def _names(paths: Sequence[Path]) -> list[str]:
    counts = Counter(path.name for path in paths)
    return [path.name if counts[path.name] == 1 else str(path) for path in paths]


def _distinct_checksums(paths: Sequence[Path]) -> list[str]:
    """Return each log's checksum, and refuse logs with the same content.

    A duplicate would look like agreement between logs or, if one copy is held out, like a good prediction.
    """
    seen: dict[str, Path] = {}
    for path in paths:
        if (digest := checksum(path)) in seen:
            what = "is given twice" if seen[digest] == path else f"is a copy of {seen[digest]}"
            raise InputError(f"{path} {what}. Give each log once, either to fit or to hold out.")
        seen[digest] = path
    return list(seen)
