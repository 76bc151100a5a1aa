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
from rlcore.evaluation.reports.report import search_sections, write_evaluation_report
from rlcore.evaluation.reports.withdrawal import withdraw_pass
from rlcore.evaluation.request import Request
from rlcore.runs.code_snapshot import listed
from rlcore.runs.findings import read_findings
from rlcore.runs.folder import RunFolder
from rlcore.runs.hand_over import change_of_code, code_of
from rlcore.runs.migrate.adoption import adopt
from rlcore.runs.output import require_room
from rlcore.support.written import Note, require_replaceable
from rlcore.tracking.catching_up import catch_up
from rlcore.tracking.results import add_artifacts, is_from_another_store
from rlcore.training.checks.evidence import require_obeyed_by_run
from rlcore.training.loop import track_finished
from rlcore.training.reports.findings import keep_earlier_findings, keep_findings, withdraw_passes
from rlcore.training.reports.report import write_report

SHOWN = ("report.html", "plots", "evaluation", "findings")
"""The files and folders of a run that an evaluation changes, and that MLflow has copies of."""

log = logging.getLogger("rlcore")


def evaluate_run(run: str | Path, request: Request, out: str | Path | None, track: bool = True) -> dict[str, Any]:
    """Evaluate a run's own policy, and return the content of evaluation.json with the paths `folder` and `report`.

    Without `out`, a full evaluation goes to the run's folder `evaluation`, and becomes part of the run's report. A
    search, a test at exact values, a test of the target distribution alone and any test under changed code each go to a
    subfolder of it, with a report of their own. Wherever the results go, the run keeps the outcome of a gate or a
    search and shows it in its report, unless its folder is read-only. `track=False` leaves MLflow out.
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
    is_writable = os.access(folder.path, os.W_OK)
    if is_writable:
        keep_earlier_findings(folder)  # before this evaluation replaces one of them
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
    if track and is_from_another_store(folder) and not folder.is_busy() and is_writable:
        track_finished(folder)
    retrain = _retraining(folder, place) if request.search and not is_users_page else None
    if is_writable:
        sections = list(search_sections(assessment, retrain)) if assessment.searched and not changed else []
        keep_findings(folder, assessment.results, place, sections)
    report: Path | None
    if place == own:
        report = refresh_report(folder) if track else write_report(folder)
    elif is_users_page:
        log.warning("%s is yours, so this evaluation has no report.", place / "report.html")
        report = None
    else:
        title = f"Evaluation of {folder.path.name}"
        report = write_evaluation_report(assessment, folder.read_config(), place, title, retrain)
        assessment.results["retrain"] = retrain
    if place != own and is_writable:
        _show_in_run(folder, track)
    elif not is_writable and (request.search or request.require_success):
        log.warning("%s is read-only, so its report and MLflow's page do not show this evaluation.", folder.path)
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
    folder = RunFolder(run) if run else None
    own = [folder.path / "evaluation" / x / _subfolder(request) for x in ("", "changed-code")] if folder else []
    places = [Path(out).expanduser()] if out else own
    for place in places:
        withdraw_pass(place)
    if folder and folder.exists and os.access(folder.path, os.W_OK) and withdraw_passes(folder, places):
        _show_in_run(folder, track)
    try:
        yield
    except Exception:
        if folder and track and not out and any(place.exists() for place in own):
            add_artifacts(folder, ["evaluation", "findings"])
        raise


def _show_in_run(folder: RunFolder, track: bool) -> None:
    """Bring a run's report and MLflow's copy up to date with its findings, for an evaluation that has its own report.

    A run that is training writes its report when it ends. A report that cannot be written fails no evaluation.
    """
    if not folder.is_busy() and ((folder.path / "report.html").exists() or read_findings(folder)):
        try:
            write_report(folder)
        except (InputError, OSError) as error:
            log.warning("The run's report is out of date, and `rlcore report` writes it again. %s", error)
    if track:
        add_artifacts(folder, SHOWN)


def _retraining(folder: RunFolder, place: Path) -> str | None:
    """Return the command that trains on from the run with the failures found in `place`, or None if there were none."""
    if not (place / "failures.csv").exists():
        return None
    config = folder.read_config()
    changes: dict[str, Any] = {"warm_start": folder.path, "failures.samples": (place / "failures.csv").resolve()}
    changes |= {"import_from": Path(config.folder)} if config.folder else {}
    changes |= {"target.samples": folder.target_samples} if config.target else {}
    # A curriculum that moves would begin again at its start.
    changes |= {"curriculum": "auto"} if isinstance(config.curriculum, SampledConfig) else {}
    settings = [word for key, value in changes.items() for word in ("--set", f"{key}={json.dumps(str(value))}")]
    return shlex.join(["rlcore", "train", str(folder.path / "config.yaml"), *settings])


def refresh_report(folder: RunFolder) -> Path:
    """Write the run's report anew, upload it to MLflow with its plots and evaluation, and return its path."""
    report = write_report(folder)
    add_artifacts(folder, SHOWN)
    return report


def catch_up_run(run: Path) -> None:
    """Bring MLflow in step with a run, including any gate or search that an earlier release stored in it."""
    with (folder := RunFolder(run)).writing():
        keep_earlier_findings(folder)
    catch_up(run)
