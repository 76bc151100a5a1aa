"""What `rlcore diagnose` does: find the policy, read the controller's log, write the page and track the result."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rlcore.diagnosis.findings import diagnose
from rlcore.diagnosis.replay import Replayer
from rlcore.diagnosis.report import sentences, write_report
from rlcore.diagnosis.trace import read_trace
from rlcore.errors import InputError, describe
from rlcore.jobs.export import prepare_export
from rlcore.policies.wiring import METADATA_KEY, Wiring
from rlcore.runs.folder import RunFolder
from rlcore.runs.output import open_output, require_room
from rlcore.support.files import dated_name, new_folder, write_json
from rlcore.support.plugins import import_extra
from rlcore.tracking.results import new_key, publish


def diagnose_log(policy: Path, log: Path, out: Path | None = None, track: bool = True) -> dict[str, Any]:
    """Diagnose a controller's `log` against `policy`, which is a run folder or an export.

    Return the content of diagnosis.json, with the paths `folder` and `report` added.
    """
    if not log.is_file():
        raise InputError(f"There is no file {log}.")
    if out:
        require_room(out, "diagnosis")
    replayer = replayer_of(policy)
    wiring, trace = replayer.wiring, read_trace(log, replayer.wiring)
    found = diagnose(replayer, trace)
    results = {"policy": str(policy), "log": str(log), "run": wiring.run, **found.data()}
    results["verdict"] = sentences(found, wiring)
    with new_folder(f"{log.stem}-diagnosis", out) as folder:
        open_output(folder, "diagnosis")
        report = write_report(folder, f"Diagnosis of {log.name}", found, wiring, trace)
        write_json(folder / "diagnosis.json", results)
    results |= {"folder": str(folder), "report": str(report)}
    if not track:
        return results
    measures = {key: results[key] for key in ("replay_difference", "step_seconds", "latency_seconds")}
    measures |= {"faults": len(found.faults), "inputs_out_of_range": len(found.excursions)}
    return results | publish(
        "diagnoses",
        new_key(folder),
        f"{log.name} in {dated_name(folder)}",
        parameters={"policy": str(policy), "log": str(log), "run": wiring.run.get("name")},
        metrics={name: x for name, x in measures.items() if x is not None},
        tags={
            "rlcore.verdict": " ".join(results["verdict"]),
            "rlcore.fault": found.faults[0].kind if found.faults else "none",
        },
        folder=folder,
        artifacts=("diagnosis.json", "report.html", "plots"),
    )


def replayer_of(policy: Path) -> Replayer:
    """Return the replayer of a run folder, of an exported ONNX file, or of a folder in Unitree's format."""
    onnx = import_extra("onnx", "onnx")
    if (folder := RunFolder(policy)).exists:
        content = prepare_export(folder, "robot", name := Path("robot.onnx")).files[name]
    elif (file := policy / "exported" / "policy.onnx" if policy.is_dir() else policy).is_file():
        content = file.read_bytes()
    else:
        raise InputError(
            f"{policy} is no run folder and no ONNX or Unitree export. For C code, give the run it came from."
        )
    try:
        model = onnx.load_from_string(content)
    except Exception as error:
        raise InputError(f"Cannot read {policy} as ONNX ({describe(error)}). For C code, give its run.") from error
    if not (stored := {entry.key: entry.value for entry in model.metadata_props}.get(METADATA_KEY)):
        raise InputError(f"{policy} holds no wiring. Give the run of a Robot, or a new export of it.")
    try:
        return Replayer(model, Wiring.model_validate_json(stored))
    except ValidationError as error:
        raise InputError(f"The wiring in {policy} is damaged, or is from a later rlcore ({describe(error)}).") from None
