"""Supplies the facts about output folders and databases that earlier releases did not record, or recorded elsewhere."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlcore.support.files import read_object
from rlcore.support.home import home

UNMARKED_PLOTS = r"(learning-curves?|curriculum-path|constraints|robustness|pairs|held-out-return|agreement)\.png"
"""A pattern for the plots that format 1 uploaded to MLflow without recording that they were rlcore's."""


def input_hashes(manifest: Mapping[str, Any]) -> dict[str, str]:
    """Return the SHA-256 of the files in a run's inputs/, by name. Before format 3, only the config held any."""
    sections = {f"{key}.csv": manifest["config"].get(key) or {} for key in ("target", "failures")}
    in_config = {name: section["sha256"] for name, section in sections.items() if section.get("sha256")}
    return in_config | manifest.get("inputs", {})


def belongs_to_a_study(run: Path) -> bool:
    """Return whether a study made this run. A study of format 1 did not mark its runs, but it tested each."""
    return "variant" in read_object(run / "run.json") or (run / "held-out.json").exists()


def has_result_of_its_config(run: Path, iterations: int, settings_differ: bool) -> bool:
    """Return whether the result in a summary.json of format 1, which has no `result_key`, is that of config.yaml.

    `iterations` is how many the run has done. `settings_differ` says whether config.yaml differs from the run's first
    config in a way that bears on the result, which only matters if it was edited after the result was written.
    """
    written, edited = ((run / name).stat().st_mtime for name in ("summary.json", "config.yaml"))
    is_unedited = edited <= written or not settings_differ
    return is_unedited and read_object(run / "summary.json").get("iterations") == iterations


def earlier_folder_name(flow_run_name: str, flow_run_id: str) -> str:
    """Return the name that a flow run gave its folder in format 1, so that a retry of that flow run finds it."""
    return f"{flow_run_name}-{flow_run_id[:8]}"


def database_file(name: str, *, sign_of_use: str) -> Path:
    """Return the path of the SQLite database `name`, which normally lies in `RLCORE_HOME`.

    The first release did not quote the path in the database's URL, so a home with `?` or `%20` in its path got its
    database somewhere else. That file stays in use if the home contains `sign_of_use`, which shows that it was used.
    """
    from sqlalchemy import make_url

    own = home() / name
    misplaced = Path(make_url(f"sqlite:///{own}").database or own)
    return misplaced if not own.exists() and misplaced.is_file() and (home() / sign_of_use).exists() else own
