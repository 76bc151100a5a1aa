"""Shows a flow run's results on its page in Prefect, as artifacts that link to its MLflow run.

An artifact replaces the one of the same key that the flow run had before. Nothing here fails if Prefect is down.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from prefect import get_client
from prefect.artifacts import Artifact, MarkdownArtifact, TableArtifact
from prefect.client.schemas import filters
from prefect.runtime import flow_run

from rlcore.errors import InputError
from rlcore.evaluation.reports.report import code_warning, differences_table, findings, policies_table
from rlcore.evaluation.reports.robustness import holds_table, measures_table
from rlcore.fitting.report import parameters_table
from rlcore.redaction import redact
from rlcore.runs.folder import RunFolder
from rlcore.runs.overview import markdown_text, overview
from rlcore.runs.records import optimizer_table
from rlcore.support.page import cell_text
from rlcore_flows.bookkeeping import SERVER_ERRORS

Lines = Sequence[tuple[str, str]]
"""Pairs of a label and a plain text."""
Table = Sequence[Mapping[str, Any]]

MOST_ROWS, MOST_ITERATIONS = 30, 1000


def show_start(key: str, subject: str, folder: Path, tracked: Mapping[str, Any]) -> None:
    """Show what the flow run works on, until its result takes the same `key`.

    Here and below, `tracked` or the results have the `mlflow_run_id` and `mlflow_url` of the work.
    """
    _show(key, [("Started", subject), ("Result", "There is none yet.")], folder, tracked)


def show_run(folder: RunFolder) -> None:
    """Show a run's overview and the log of its curriculum's optimizer. The run need not be finished, or even exist."""
    with suppress(InputError, OSError):  # a damaged folder must not hide the error that it caused
        summary, history = folder.read_summary(), folder.journal.history()
        if any(record["optimizer"]["objective_output"] is not None for record in history):
            note = "The curriculum's update in each iteration."
            note += f" These are the last {MOST_ITERATIONS:,}." * (len(history) > MOST_ITERATIONS)
            rows = optimizer_table(history[-MOST_ITERATIONS:], list(folder.manifest["config"]["parameters"]))
            cells = [{redact(title): redact(cell_text(value)) for title, value in row.items()} for row in rows]
            _replace(TableArtifact(key="optimizer-log", table=cells, description=note))
        _show("run", overview(folder).lines(), folder.path, summary)


def show_evaluation(results: Mapping[str, Any], tracked: Mapping[str, Any]) -> None:
    """Show the results of an evaluation, which may be a gate, a search or a comparison of several policies."""
    lines, several = [], "policies" in results
    for each in results["policies"] if several else [results]:
        label = {True: "Gate passed", False: "Gate failed", None: "Findings"}[each.get("passed")]
        text = " ".join([*findings(each), *code_warning(each)])
        lines += [(label, f"{each['policy']}: {text}" if "policy" in each else text)] if text else []
    lines += [("Promotion", results["promotion"]["verdict"])] if results.get("promotion") else []
    tables = (policies_table, differences_table) if several else (measures_table, holds_table)
    _show("evaluation", lines, results["folder"], tracked, *(table(results) for table in tables))


def show_study(results: Mapping[str, Any], folder: Path) -> None:
    """Show a study's verdict, its ranking and the errors of its runs that failed."""
    ranking = [
        {"variant": x["variant"], "seeds": x["seeds"], "IQM": x["iqm"], "from": x["iqm_low"], "to": x["iqm_high"]}
        for x in results["ranking"]
    ]
    failed = [{"failed run": run["folder"], "error": run["error"]} for run in results["runs"] if "error" in run]
    legend = "The interquartile mean (IQM) over seeds, on held-out episodes, with its 95% interval." * bool(ranking)
    _show("study", [*(("Result", x) for x in results["verdict"]), ("Table", legend)], folder, results, ranking, failed)


def show_fit(result: Mapping[str, Any], folder: Path) -> None:
    """Show a fit's warnings, its summary and its parameters."""
    lines = [*(("Warning", warning) for warning in result["warnings"]), ("Result", result["summary"])]
    _show("fit", lines, folder, result, parameters_table(result))


def show_refit(state: Mapping[str, Any], folder: Path, tracked: Mapping[str, Any]) -> None:
    """Show the outcome of a round of refitting. If it did any work, `tracked` names its MLflow run."""
    lines = [("Outcome", state["outcome"]), *(("Warning", x) for x in state.get("unsound", ()))]
    scores = [{"policy": whose} | by for whose, by in state["scores"].items() if by] if tracked else []
    _show("refit", [*lines, ("Policy in use", state["policy"] or "none")], folder, tracked, scores)


def show_validations(results: Sequence[Mapping[str, Any]], folder: Path) -> None:
    """Show the verdict on each reward net, beginning with those that failed."""
    worst_first = sorted(results, key=lambda result: result["passed"])
    lines = [("Passed" if x["passed"] else "Failed", f"{x['net']}: {' '.join(x['verdict'])}") for x in worst_first]
    _show("reward-nets", lines, folder, worst_first[0])


def _show(key: str, lines: Lines, folder: Path | str, tracked: Mapping[str, Any], *tables: Table) -> None:
    """Make a Markdown artifact, and label the flow run with its MLflow run. The artifact's card has the first line."""
    lines = [(label, text) for label, text in lines if text]
    parts = [_paragraphs(lines), *map(_markdown_table, tables), _paragraphs([("Folder", str(folder))])]
    if url := tracked.get("mlflow_url"):
        parts.append(f"[Open in MLflow]({quote(redact(url), safe=':/?#&=%')})")
    page = MarkdownArtifact(key=key, markdown="\n\n".join(filter(None, parts)), description=_paragraphs(lines[:1]))
    _replace(page, tracked.get("mlflow_run_id"))


def _paragraphs(lines: Lines) -> str:
    return "\n\n".join(f"**{label}:** {markdown_text(text)}" for label, text in lines)


def _markdown_table(rows: Table) -> str:
    if not rows:
        return ""
    header = list(dict.fromkeys(name for row in rows for name in row))
    cells = [header, ["---"] * len(header), *([cell_text(row.get(x)) for x in header] for row in rows[:MOST_ROWS])]
    table = "\n".join(f"| {' | '.join(map(markdown_text, row))} |" for row in cells)
    return table + f"\n\nThe report has {len(rows) - MOST_ROWS} more rows." * (len(rows) > MOST_ROWS)


def _replace(artifact: Artifact, mlflow_run_id: str | None = None) -> None:
    if not flow_run.id:
        return
    same = filters.ArtifactFilter(
        key=filters.ArtifactFilterKey(any_=[artifact.key]),
        flow_run_id=filters.ArtifactFilterFlowRunId(any_=[flow_run.id]),
    )
    with suppress(*SERVER_ERRORS), get_client(sync_client=True) as client:
        earlier = client.read_artifacts(artifact_filter=same)
        artifact.create()
        for each in earlier:
            client.delete_artifact(each.id)
        if mlflow_run_id:
            client.update_flow_run_labels(flow_run.id, {"mlflow.run_id": mlflow_run_id})
            tags = client.read_flow_run(flow_run.id).tags
            client.update_flow_run(flow_run.id, tags={*tags, f"mlflow:{mlflow_run_id}"})
