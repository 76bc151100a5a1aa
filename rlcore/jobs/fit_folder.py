"""Writes a fit's folder: fit.json, samples.csv, config.yaml and report.html."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.contexts.samples_file import samples_text
from rlcore.errors import InputError
from rlcore.fitting.fit import Fit, checksum
from rlcore.fitting.mjcf import model_file, stated_step
from rlcore.fitting.report import write_fit_report
from rlcore.runs.labels import Labels
from rlcore.runs.manifests import read_manifest
from rlcore.runs.output import open_output
from rlcore.support.files import write_atomically, write_json
from rlcore.support.folder_lock import locked
from rlcore.support.plugins import import_extra
from rlcore.support.written import remove_written
from rlcore.support.yaml_file import dump_yaml

FORMAT = 1
RIG = "rig.yaml"
CONTROLLER_SECONDS = 0.01
FILES = ("fit.json", "samples.csv", "config.yaml", RIG, "report.html")


def write_fit(fit: Fit, folder: Path, labels: Labels | None = None) -> dict[str, Any]:
    """Write the fit's files into `folder`, and return the content of fit.json.

    An earlier fit in the folder is replaced, unless the user has edited its files.
    """
    texts = {"samples.csv": samples_text(fit.config.parameters, fit.samples)}
    texts |= {} if fit.result["worse_than_nominal"] else _training_files(fit, folder)
    open_output(folder, "fit", *texts)
    with locked(folder):
        for name in ("fit.json", *read_manifest(folder, "fit").get("written", ())):
            remove_written(folder / Path(name).name)
        for name, text in texts.items():
            write_atomically(folder / name, text)
        (labels or Labels()).add_to(folder)
        write_fit_report(fit, folder)
        result = {"format": FORMAT, **fit.result, "written": {name: checksum(folder / name) for name in texts}}
        write_json(folder / "fit.json", result)
    return result


def _training_files(fit: Fit, folder: Path) -> dict[str, str]:
    """Return the text of the files needed to train on the fit, by file name. config.yaml is the user's config with the
    samples as its target and the ranges as its bounds.

    `RIG` is the same with the `logs` section, on the machine as it was logged. A bare model also gets a starter task.
    """
    config, files = fit.config, {}
    data = {key: x for key, x in config.given().items() if x != {} and key not in ("target", "import_from")}
    data.get("correlations", {}).pop("target", None)
    for name, parameter in config.parameters.items():
        own = {
            key: x for key, x in data["parameters"][name].items() if x is not None and key not in ("range", "target")
        }
        data["parameters"][name] = own if parameter.values else {"bounds": list(parameter.reach())} | own
    data["target"] = {"samples": "samples.csv"}
    assert config.logs
    logs = {"logs": config.logs.model_dump(mode="json", exclude_defaults=True, exclude={"optional"})}
    if xml := model_file(config):
        reference = os.path.relpath(xml, folder.resolve())
        files[RIG] = dump_yaml(data | logs | {"env": data["env"] | {"id": reference}})
        module = re.sub(r"\W|^(?=\d)", "_", xml.stem) + "_fitted_task"
        starter = import_extra("rlcore.jobs.starter.fitted_task", "mujoco")
        with suppress(InputError):  # a model without actuators can still be fitted
            files[f"{module}.py"], usual = starter.fitted_task(xml, reference, config.env, stated_step(config))
            data["env"] = usual.get("env", {}) | data["env"] | {"id": f"{module}:Task"}
            data["env"].pop("kwargs", None)
            data = _on_top_of(usual, data, fit)
    else:
        data["import_from"] = os.path.relpath(config.folder, folder.resolve())
        data["env"] |= {"dt": step} if (step := stated_step(config)) else {}
        files[RIG] = dump_yaml(data | logs)
    return files | {"config.yaml": dump_yaml(data)}


def _on_top_of(starter: dict[str, Any], fitted: dict[str, Any], fit: Fit) -> dict[str, Any]:
    """Return a `starter` config in which the `fitted` one's settings and parameters replace those of their kind."""
    if not starter:
        return fitted

    def kind_of(name: str, parameter: dict[str, Any]) -> tuple[str, str]:
        path = parameter.get("path") or name
        return path.partition(".")[0], path.rpartition(".")[2]

    parameters, covered = dict(fitted["parameters"]), {kind_of(*item) for item in fitted["parameters"].items()}
    for name, column in zip(fit.config.parameters, fit.samples.T, strict=True):
        if np.ptp(column) and "values" not in parameters[name]:  # no curriculum need find what has been measured
            parameters[name] = {"start": {"range": np.quantile(column, [0.02, 0.98]).tolist()}} | parameters[name]
    guessed = dict(starter["parameters"])
    if ("actuator", "strength") in covered:
        covered.add(("actuator", "kp"))
    if ("action_delay", "action_delay") in covered:  # a log cannot show how long the controller will take to compute
        guessed["controller_delay"] = {"path": "action_delay", "range": [0, CONTROLLER_SECONDS], "unit": "seconds"}
    for name, parameter in guessed.items():
        if name not in parameters and (
            kind_of(name, parameter) not in covered or name.startswith(("body.", "controller_"))
        ):
            parameters[name] = parameter | {"target": {"range": parameter["range"]}}
            parameters[name].setdefault("bounds", parameters[name]["range"])
            del parameters[name]["range"]
    return starter | fitted | {"parameters": parameters}
