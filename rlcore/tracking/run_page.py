"""What MLflow shows of a training run besides its iterations: its result, its marks and its description."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Record
from rlcore.runs.labels import Labels
from rlcore.runs.overview import markdown_text, overview
from rlcore.tracking.artifacts import stored_files
from rlcore.tracking.description import describe_run, usual_links
from rlcore.tracking.logged_history import STEPS
from rlcore.tracking.optimizer_page import OPTIMIZER_PAGE
from rlcore.tracking.store import Store

GATE_FAILED = "[gate failed] "
"""The start of the name of a run whose gate has failed. MLflow's table of runs shows no tags unless asked to."""
PRUNED = "Pruned:"
"""The start of the verdict that a tuning gives a trial when it stops it. The run's folder only says `interrupted`."""
ALWAYS_CURVES = {"target/return", "target/worst_tenth"}
_LINKED = {
    "Report": "report.html",
    "Search for failures": "evaluation/search/report.html",
    "Curriculum's updates": OPTIMIZER_PAGE,
}


def show_result(store: Store, run_id: str, summary: Mapping[str, Any], history: Sequence[Record]) -> None:
    """Log the figures in `summary` as the `final/` metrics, and as the last point of the `target/` curves.

    MLflow must already hold all of `history`. If the summary has no result for that history, the `final/` metrics are
    withdrawn. The curves keep their point, which still says what the run gave after that many steps.
    """
    stands = bool(history) and summary.get("iterations") == len(history)
    figures = {name: x for name, x in summary.items() if stands and name.startswith("target_") and x is not None}
    curves = ALWAYS_CURVES.union(*(record["metrics"] for record in history))
    results = {f"final/{name}": x for name, x in figures.items()}
    results |= {curve: x for name, x in figures.items() if (curve := name.replace("_", "/", 1)) in curves}
    store.show_results(run_id, results, ("final/target_",), history[-1]["metrics"][STEPS] if history else 0)


def show_overview(store: Store, run_id: str, folder: RunFolder) -> None:
    """Bring the run's description, and its marks for the gate and for crashes, in step with its folder."""
    found, summary, run = overview(folder), folder.read_summary(), store.client.get_run(run_id)
    gate, crashes = found.gate.outcome if found.gate else None, found.crashes
    shown = run.data.tags.get("rlcore.verdict", "")
    pruned = shown if shown.startswith(PRUNED) and summary.get("status") == "interrupted" else ""
    marks = {
        "rlcore.gate": gate,
        "rlcore.crashes": len(crashes) or None,
        "rlcore.last_crash": crashes[-1].cause[:300] if crashes else None,
        "rlcore.verdict": pruned or summary.get("error") or summary.get("verdict") or "",
    }
    store.log(run_id, tags={key: x for key, x in marks.items() if x is not None})
    for key in marks.keys() & run.data.tags.keys():
        if marks[key] is None:
            store.client.delete_tag(run_id, key)
    name = GATE_FAILED * (gate == "failed") + run.info.run_name.replace(GATE_FAILED, "", 1)
    if name != run.info.run_name:
        store.client.update_run(run_id, name=name)
    stored = set(stored_files(store, run, {path.partition("/")[0] for path in _LINKED.values()}))
    links = usual_links(run, {title: path for title, path in _LINKED.items() if path in stored})
    paragraphs = markdown_text(pruned), found.markdown(links)
    describe_run(store, run, Labels.read(folder.path).note, "\n\n".join(filter(None, paragraphs)))
