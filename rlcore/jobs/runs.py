"""What `rlcore evaluate` and `rlcore report` do to a run: its folder first, and then MLflow."""

import json
import shlex
from pathlib import Path
from typing import Any

from rlcore.curricula import SampledConfig
from rlcore.evaluation.assessment import assess
from rlcore.evaluation.request import Request
from rlcore.reports.evaluation_report import write_evaluation_report
from rlcore.reports.report import write_report
from rlcore.runs.folder import RunFolder
from rlcore.tracking.results import add_artifacts


def evaluate_run(run: str | Path, request: Request, out: str | Path | None, track: bool = True) -> dict[str, Any]:
    """A full evaluation in the run's own folder goes into its report. Other ones lie in folders below, with theirs."""
    folder = RunFolder(run)
    own = folder.path / "evaluation"
    below = "search" if request.search else "at" if request.at else "" if request.points else "target"
    place = Path(out).expanduser() if out else own / below
    has_room, report = has_room_for_a_report(place), None
    assessment = assess(folder, request, place)
    if place == own:
        report = refresh_report(folder) if track else write_report(folder)
    elif has_room:
        config, retrain = folder.read_config(), _retraining(folder, place) if request.search else None
        report = write_evaluation_report(assessment, config, place, f"Evaluation of {folder.path.name}", retrain)
        assessment.results["retrain"] = retrain
    if track and not out and place != own:
        add_artifacts(folder, ["evaluation"])
    return assessment.results | {"folder": str(place), "report": report and str(report)}


def has_room_for_a_report(place: Path) -> bool:
    """Any report.html there is an earlier evaluation's."""
    others = ("run.json", "fit.json", "study.json")
    is_ours = (place / "evaluation.json").exists() or not (place / "report.html").exists()
    return is_ours and not any((place / name).exists() for name in others)


def _retraining(folder: RunFolder, place: Path) -> str | None:
    if not (place / "failures.csv").exists():
        return None
    config = folder.read_config()
    changes: dict[str, Any] = {"warm_start": folder.path, "failures.samples": (place / "failures.csv").resolve()}
    changes |= {"import_from": Path(config.folder)} if config.folder else {}
    changes |= {"target.samples": folder.target_samples} if config.target else {}
    # A curriculum that moves would begin again at the nominal values.
    changes |= {"curriculum": "auto"} if isinstance(config.curriculum, SampledConfig) else {}
    settings = [word for key, value in changes.items() for word in ("--set", f"{key}={json.dumps(str(value))}")]
    return shlex.join(["rlcore", "train", str(folder.path / "config.yaml"), *settings])


def refresh_report(folder: RunFolder) -> Path:
    report = write_report(folder)
    add_artifacts(folder, ["report.html", "plots", "evaluation"])
    return report
