"""The job behind `rlcore fit`: it estimates parameters from logs, writes the fit's folder and records it in MLflow."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcore.config.run_config import ConfigSource, Overrides, RunConfig, flatten_keys, load_config
from rlcore.fitting.fit import fit_logs, require_logs_section
from rlcore.fitting.logs.files import log_files
from rlcore.jobs.fit_folder import FILES, write_fit
from rlcore.runs.labels import Labels, own_tags
from rlcore.runs.output import require_room
from rlcore.support.files import dated_name

Paths = str | Path | Sequence[str | Path]


def fit(
    config: ConfigSource,
    logs: Paths,
    out: str | Path,
    overrides: Overrides = (),
    *,
    holdout: Paths = (),
    track: bool = True,
    note: str | None = None,
    tags: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Estimate a config's simulator parameters from a real machine's logs, and write the results to the folder `out`.

    Return the content of fit.json. The folder also gets a report, samples of the parameters, and a config.yaml that
    trains on those samples.

    `config` is a file, preset or mapping with a `logs:` section, and `overrides` changes its dotted keys. `logs` and
    `holdout` are log files or folders of them. The `holdout` logs only test the fit. `track=False` leaves MLflow out.
    `note` and `tags` are labels that are stored with the folder.

    ```python
    result = rlcore.fit("robot.yaml", ["log1.csv", "log2.csv"], "fitted", holdout="log3.csv")
    print(result["parameters"]["inertia"]["interval"], result["warnings"])
    ```
    """
    out = Path(out).expanduser()
    loaded, fitted, held_out = prepare(config, logs, holdout, out, overrides)
    result = write_fit(fit_logs(loaded, fitted, held_out), out, Labels(note, own_tags(tags)))
    return result | (track_fit(loaded, result, out, {}) if track else {})


def prepare(
    config: ConfigSource, logs: Paths, holdout: Paths, out: Path | None, overrides: Overrides
) -> tuple[RunConfig, list[Path], list[Path]]:
    """Check a fit's arguments without simulating, and return the config, the files to fit and the files to hold out.

    A held-out file that lies in one of the folders in `logs` is not fitted.
    """
    loaded = load_config(config, overrides)
    require_logs_section(loaded)
    if out:
        require_room(out.expanduser(), "fit")
    logs, holdout = ([paths] if isinstance(paths, str | os.PathLike) else paths for paths in (logs, holdout))
    held_out = log_files(holdout)
    taken = {path.resolve() for path in held_out} - {Path(path).expanduser().resolve() for path in logs}
    return loaded, [path for path in log_files(logs) if path.resolve() not in taken], held_out


def track_fit(config: RunConfig, result: Mapping[str, Any], folder: Path, tags: Mapping[str, str]) -> dict[str, Any]:
    """Record the fit in `folder`, whose fit.json holds `result`, as an MLflow run.

    Return its `mlflow_run_id` and `mlflow_url`, which are None if MLflow cannot be reached.
    """
    from rlcore.tracking.results import new_key, publish

    assert config.logs
    metrics: dict[str, float] = {}
    for name, entry in result["parameters"].items():
        numbers = entry["value"], *entry["interval"], float(entry["identified"])
        metrics |= {f"{x}/{name}": y for x, y in zip(("value", "low", "high", "identified"), numbers, strict=True)}
    for group in ("fitted_logs", "holdout"):
        metrics |= {f"{group}/{key}/{name}": x for key, by in (result[group] or {}).items() for name, x in by.items()}
    settings = {key: config.data()[key] for key in ("env", "parameters")} | {
        "logs": config.logs.model_dump(mode="json")
    }
    files = {
        key: [x["name"] for x in result["logs"] if x["held_out"] == (key == "holdout")] for key in ("files", "holdout")
    }
    verdict = " ".join([result["summary"], *result["warnings"]])
    return publish(
        f"{config.name} fits",
        new_key(folder),
        dated_name(folder.resolve()),
        parameters=flatten_keys(settings) | files,
        metrics=metrics,
        tags={**Labels.read(folder).for_mlflow(), **tags, "rlcore.verdict": verdict},
        folder=folder,
        artifacts=(*FILES, "plots"),
        view=(
            "fit",
            [("metrics", name) for name in metrics if name.startswith(("value/", "holdout/rmse/"))][:16],
            False,
        ),
    )
