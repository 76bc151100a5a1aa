"""Shows a flow run's results on its page in Prefect, as artifacts that link to its MLflow run.

An artifact replaces the one of the same key that the flow run had before. Nothing here fails if Prefect is down.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.artifacts import Artifact, MarkdownArtifact, TableArtifact
from prefect.client.schemas import filters
from prefect.runtime import flow_run

from rlcore.config.run_config import RunConfig
from rlcore.errors import InputError
from rlcore.evaluation.reports.report import code_warning, differences_table, findings, policies_table
from rlcore.evaluation.reports.robustness import holds_table, measures_table
from rlcore.redaction import redact
from rlcore.runs.folder import RunFolder
from rlcore.runs.overview import markdown_links, markdown_text, overview
from rlcore.runs.records import optimizer_table
from rlcore.support.page import cell_text
from rlcore.tracking.result_pages import markdown_table, result_markdown
from rlcore_flows.bookkeeping import SERVER_ERRORS

Lines = Sequence[tuple[str, str]]
"""Pairs of a label and a plain text."""
Table = Sequence[Mapping[str, Any]]

MOST_ITERATIONS = 1000


def show_start(key: str, subject: str, folder: Path, tracked: Mapping[str, Any]) -> None:
    """Show what the flow run works on, until its result takes the same `key`.

    Here and below, `tracked` has the `mlflow_run_id` and `mlflow_url` of the work.
    """
    _show(key, _markdown([("Started", subject), ("Result", "There is none yet.")]), folder, tracked)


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
        _show("run", overview(folder).markdown({}), folder.path, summary)


def show_evaluation(subject: str, results: Mapping[str, Any], tracked: Mapping[str, Any]) -> None:
    """Show the results of an evaluation of `subject`. It may be a gate, a search or a comparison of policies."""
    lines, several = [], "policies" in results
    for each in results["policies"] if several else [results]:
        label = {True: "Gate passed", False: "Gate failed", None: "Findings"}[each.get("passed")]
        text = " ".join([*findings(each), *code_warning(each)])
        lines += [(label, f"{each['policy']}: {text}" if "policy" in each else text)] if text else []
    lines += [("Promotion", results["promotion"]["verdict"])] if results.get("promotion") else []
    tables = (policies_table, differences_table) if several else (measures_table, holds_table)
    lines.append(("Evaluated", subject))
    _show("evaluation", _markdown(lines, *(table(results) for table in tables)), results["folder"], tracked)


def show_result(key: str, config: RunConfig, verdict: Sequence[str], folder: Path, tracked: Mapping[str, Any]) -> None:
    """Show the finished study or fit in `folder` as MLflow describes it, with its `verdict` and its main table."""
    described = result_markdown(folder, {"env.id": config.env.id}, " ".join(verdict), {})
    _show(key, described, folder, tracked)


def show_refit(state: Mapping[str, Any], folder: Path, tracked: Mapping[str, Any]) -> None:
    """Show the outcome of a round of refitting. If it did any work, `tracked` names its MLflow run."""
    lines = [("Outcome", state["outcome"]), *(("Warning", x) for x in state.get("unsound", ()))]
    scores = [{"policy": whose} | by for whose, by in state["scores"].items() if by] if tracked else []
    _show("refit", _markdown([*lines, ("Policy in use", state["policy"] or "none")], scores), folder, tracked)


def show_validations(results: Sequence[Mapping[str, Any]], folder: Path) -> None:
    """Show the verdict on each reward net, beginning with those that failed."""
    worst_first = sorted(results, key=lambda result: result["passed"])
    lines = [("Passed" if x["passed"] else "Failed", f"{x['net']}: {' '.join(x['verdict'])}") for x in worst_first]
    _show("reward-nets", _markdown(lines), folder, worst_first[0])


def _show(key: str, markdown: str, folder: Path | str, tracked: Mapping[str, Any]) -> None:
    """Make a Markdown artifact, and label the flow run with its MLflow run. Its card has the first paragraph."""
    links = {"Open in MLflow": tracked["mlflow_url"]} if tracked.get("mlflow_url") else {}
    whole = "\n\n".join(filter(None, [markdown, _markdown([("Folder", str(folder))]), markdown_links(links)]))
    page = MarkdownArtifact(key=key, markdown=whole, description=markdown.partition("\n")[0])
    _replace(page, tracked.get("mlflow_run_id"))


def _markdown(lines: Lines, *tables: Table) -> str:
    paragraphs = [f"**{label}:** {markdown_text(text)}" for label, text in lines if text]
    return "\n\n".join(filter(None, [*paragraphs, *map(markdown_table, tables)]))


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
