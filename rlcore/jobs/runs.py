"""What `rlcore evaluate` and `rlcore report` do to a run: its folder first, and then MLflow."""

from pathlib import Path
from typing import Any

from rlcore.evaluation.assessment import Request, assess
from rlcore.reports.report import write_report
from rlcore.runs.folder import RunFolder
from rlcore.tracking.results import add_artifacts


def evaluate_run(run: str | Path, request: Request, out: str | Path | None) -> dict[str, Any]:
    """A full evaluation in the run's own folder also goes into its report. Other ones lie in folders below."""
    folder = RunFolder(run)
    own = folder.path / "evaluation"
    place = Path(out).expanduser() if out else own / "at" if request.at else own if request.points else own / "target"
    results = assess(folder, request, place)
    if place == own:
        refresh_report(folder)
    elif not out:
        add_artifacts(folder, ["evaluation"])
    return results | {"folder": str(place), "report": str(folder.path / "report.html") if place == own else None}


def refresh_report(folder: RunFolder) -> Path:
    report = write_report(folder)
    add_artifacts(folder, ["report.html", "plots", "evaluation"])
    return report
