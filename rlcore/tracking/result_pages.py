"""The description of a study, a fit or an evaluation in MLflow: what was done, its verdict and its main figures."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcore.runs.manifests import kind_of, read_manifest
from rlcore.runs.overview import markdown_links, markdown_text
from rlcore.support.files import read_object
from rlcore.support.page import cell_text

MOST_ROWS = 12
STUDIES = {"compare": "A comparison", "sweep": "A sweep", "tune": "A tuning"}

Table = list[dict[str, Any]]


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return the first `MOST_ROWS` rows as a Markdown table."""
    if not rows:
        return ""
    cells = [rows[0], ["---"] * len(rows[0]), *(map(cell_text, row.values()) for row in rows[:MOST_ROWS])]
    return "\n".join(f"| {' | '.join(map(markdown_text, line))} |" for line in cells) + _rest(rows)


def markdown_list(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return a table as a list with an item for each row, since MLflow draws tables without any space between cells."""
    items = []
    for row in rows[:MOST_ROWS]:
        (_, subject), *cells = row.items()
        figures = "; ".join(f"{title} {cell_text(value)}" for title, value in cells if value is not None)
        items.append(f"- **{markdown_text(subject)}:** {markdown_text(figures)}")
    return "\n".join(items) + _rest(rows)


def _rest(rows: Sequence[Mapping[str, Any]]) -> str:
    return f"\n\nThe report has {len(rows) - MOST_ROWS} more." * (len(rows) > MOST_ROWS)


def result_markdown(
    folder: Path | None,
    settings: Mapping[str, Any],
    verdict: str,
    links: Mapping[str, str],
    draw: Callable[[Table], str] = markdown_table,
) -> str:
    """Return the description of the output in `folder`, whose MLflow parameters are `settings`, as Markdown.

    `draw` turns its table of figures into Markdown.
    """
    read = _READERS.get(kind_of(folder) or "") if folder else None
    subject, table = read(folder, settings.get("env.id", "its environment")) if read and folder else ("", [])
    lines = {"Result": verdict, "What was done": subject}
    paragraphs = [f"**{label}:** {markdown_text(text)}" for label, text in lines.items() if text]
    return "\n\n".join(filter(None, [*paragraphs, draw(table), markdown_links(links)]))


def _study(folder: Path, env: str) -> tuple[str, Table]:
    results, kind = read_object(folder / "results.json"), read_manifest(folder, "study")["kind"]
    trials = f"{len(results['trials'])} trials and then " if "trials" in results else ""
    subject = (
        f"{STUDIES[kind]} on {env}, with {trials}{len(results['runs'])} runs. "
        "Below is each variant's interquartile mean over seeds, on held-out episodes from the target."
    )
    return subject, [
        {
            "variant": x["variant"],
            "seeds": x["seeds"],
            "IQM": x["iqm"],
            "95% interval": _span(x["iqm_low"], x["iqm_high"]),
        }
        for x in results["ranking"]
    ]


def _fit(folder: Path, env: str) -> tuple[str, Table]:
    fit = read_manifest(folder, "fit")
    held_out = sum(log["held_out"] for log in fit["logs"])
    subject = f"A fit of {env} to {len(fit['logs']) - held_out} of {len(fit['logs'])} logs, with {held_out} held out."
    return subject, [
        {
            "parameter": name + f" ({x.get('unit')})" * bool(x.get("unit")),
            "value": x["value"],
            "95% interval": _span(*x["interval"]),
            "determined": x["identified"],
        }
        for name, x in fit["parameters"].items()
    ]


def _evaluation(folder: Path, env: str) -> tuple[str, Table]:
    results = read_manifest(folder, "evaluation")
    table = [
        {
            "where": ", ".join(f"{name}={_value(results, name, x)}" for name, x in row["at"].items())
            or "On the target",
            "episodes": row["episodes"],
            "mean return": row["mean"],
            "95% interval": _span(row["mean_low"], row["mean_high"]),
            "worst tenth": row["worst_decile"],
        }
        for row in results["rows"]
        if row["kind"] in ("target", "at")
    ]
    return f"An evaluation of {results['policy']} on {env}.", table


def _value(results: Mapping[str, Any], name: str, value: float) -> str:
    labels = results["labels"].get(name)
    return str(labels[round(value)]) if labels else cell_text(value)


_READERS: dict[str, Callable[[Path, str], tuple[str, Table]]] = {
    "study": _study,
    "fit": _fit,
    "evaluation": _evaluation,
}


def _span(low: float | None, high: float | None) -> str | None:
    return None if low is None or high is None else f"{cell_text(low)} to {cell_text(high)}"
