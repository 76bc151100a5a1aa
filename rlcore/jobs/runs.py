"""What `rlcore evaluate` and `rlcore report` do for a run: write results into its folder, and then update MLflow."""

import json
import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlcore.curricula import SampledConfig
from rlcore.errors import InputError
from rlcore.evaluation.assessment import assess
from rlcore.evaluation.reports.report import write_evaluation_report
from rlcore.evaluation.reports.withdrawal import withdraw_pass
from rlcore.evaluation.request import Request
from rlcore.runs.code_snapshot import listed
from rlcore.runs.folder import RunFolder
from rlcore.runs.hand_over import change_of_code, code_of
from rlcore.runs.migrate.adoption import adopt
from rlcore.runs.output import require_room
from rlcore.support.written import Note, require_replaceable
from rlcore.tracking.results import add_artifacts, is_from_another_store
from rlcore.training.checks.evidence import require_obeyed_by_run
from rlcore.training.loop import track_finished
from rlcore.training.reports.report import write_report

log = logging.getLogger("rlcore")


def evaluate_run(run: str | Path, request: Request, out: str | Path | None, track: bool = True) -> dict[str, Any]:
    """Evaluate a run's own policy, and return the content of evaluation.json with the paths `folder` and `report`.

    Without `out`, a full evaluation goes to the run's folder `evaluation`, and becomes part of the run's report. A
    search, a test at exact values, a test of the target distribution alone and any test under changed code each go to a
    subfolder of it, with a report of their own. `track=False` leaves MLflow out.
    """
    folder = RunFolder(run)
    with code_of(folder):
        return _evaluate(folder, request, out, track)


def _evaluate(folder: RunFolder, request: Request, out: str | Path | None, track: bool) -> dict[str, Any]:
    own, changed = folder.path / "evaluation", change_of_code(folder, folder.read_config()).files
    place = Path(out).expanduser() if out else own / ("changed-code" if changed else "") / _subfolder(request)
    if changed and place.resolve() in (own / x for x in ("", "search", "at", "target")):
        raise InputError(f"{listed(changed)} changed, and {place} is for the run's own code. Choose another --out.")
    adopt(folder.path)
    # If the user has a report.html of their own there, the numbers are still written, but no report.
    is_users_page = place != own and (place / "report.html").exists() and not Note.of(place / "report.html")
    if place == own:
        require_replaceable(folder.path / "report.html")
    else:
        require_room(place, "evaluation", *(() if is_users_page else ("report.html",)))
    require_obeyed_by_run(folder, folder.read_config())
    assessment = assess(folder, request, place, changed)
    if changed:
        log.warning(
            "%s changed since this run was trained. These results are under the new code, and the run keeps its own. "
            "--saved-code would use the run's copy.",
            listed(changed),
        )
    if track and is_from_another_store(folder) and not folder.is_busy() and os.access(folder.path, os.W_OK):
        track_finished(folder)
    report: Path | None
    if place == own:
        report = refresh_report(folder) if track else write_report(folder)
    elif is_users_page:
        log.warning("%s is yours, so this evaluation has no report.", place / "report.html")
        report = None
    else:
        config, retrain = folder.read_config(), _retraining(folder, place) if request.search else None
        report = write_evaluation_report(assessment, config, place, f"Evaluation of {folder.path.name}", retrain)
        assessment.results["retrain"] = retrain
    if track and not out and place != own:
        add_artifacts(folder, ["evaluation"])
    return assessment.results | {"folder": str(place), "report": report and str(report)}


def _subfolder(request: Request) -> str:
    """Return the subfolder of a run's `evaluation` folder for this kind of request. A full evaluation has none."""
    return "search" if request.search else "at" if request.at else "" if request.points else "target"


@contextmanager
def gating(run: str | Path | None, request: Request, out: str | Path | None, track: bool = True) -> Iterator[None]:
    """Withdraw any earlier pass from the folder that a gate will write to, so that no error or kill leaves it standing.

    A gate is an evaluation with `require_success`. For any other request this does nothing. Enter it before anything
    that can fail. `run` is the run folder whose own policy is tested, or None for another policy.
    """
    if request.require_success is None:
        yield
        return
    folder = RunFolder(run) if run and not out else None
    own = [folder.path / "evaluation" / x / _subfolder(request) for x in ("", "changed-code")] if folder else []
    for place in [Path(out).expanduser()] if out else own:
        withdraw_pass(place)
    try:
        yield
    except Exception:
        if folder and track and any(place.exists() for place in own):
            add_artifacts(folder, ["evaluation"])
        raise


def _retraining(folder: RunFolder, place: Path) -> str | None:
    """Return the command that trains on from the run with the failures found in `place`, or None if there were none."""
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
    """Write the run's report anew, upload it to MLflow with its plots and evaluation, and return its path."""
    report = write_report(folder)
    add_artifacts(folder, ["report.html", "plots", "evaluation"])
    return report
