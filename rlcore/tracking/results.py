"""Publishes results other than training runs to MLflow: fits, validations, evaluations, comparisons and sweeps."""

import logging
import re
import socket
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcore.errors import InputError, describe
from rlcore.redaction import redact
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import is_claimed_at, is_unclaimed_copy
from rlcore.runs.labels import Labels
from rlcore.runs.manifests import kind_of, read_manifest, run_around
from rlcore.tracking import description
from rlcore.tracking.artifacts import upload
from rlcore.tracking.catching_up import catch_up_children
from rlcore.tracking.logged_history import LoggedHistory
from rlcore.tracking.result_pages import markdown_list, result_markdown
from rlcore.tracking.run_page import GATE_FAILED, show_overview, show_result
from rlcore.tracking.store import PARENT_TAG, PATIENCE_SECONDS, Store, is_silent, page_of, tracking_uri

if TYPE_CHECKING:
    from mlflow.entities import Run

RESULT_GROUPS = ("held_out/", "iqm/", "iqm_low/", "iqm_high/", "probability_of_improvement/")
"""The prefixes of metrics that a later `publish` replaces as a group, since a study may lose variants."""
COMPARISON_TAG = "rlcore.comparison"
"""The tag with an id that the policies of one evaluation share."""

View = tuple[str, Sequence[tuple[str, str]], bool]
"""A table of runs: its name, its columns as for `Store.save_view`, and whether it lists only the runs that belong to
the published one. Those are a study's runs, or the policies of one evaluation. Otherwise it lists the whole experiment.
"""

log = logging.getLogger("rlcore")


def folder_key(folder: Path) -> str:
    """Return the 16 hex digits that begin the MLflow key of every fit or evaluation in `folder` on this host."""
    return uuid.uuid5(uuid.NAMESPACE_URL, f"{socket.gethostname()}:{folder.resolve().as_uri()}").hex[:16]


def new_key(folder: Path) -> str:
    """Return a unique key for the MLflow run of a fit or evaluation in `folder`. It begins with `folder_key`."""
    return folder_key(folder) + uuid.uuid4().hex[:16]


def publish(
    experiment: str,
    key: str,
    name: str,
    *,
    status: str = "FINISHED",
    parameters: Mapping[str, Any] | None = None,
    metrics: Mapping[str, float] | None = None,
    tags: Mapping[str, Any] | None = None,
    folder: Path | None = None,
    artifacts: Sequence[str] = (),
    view: View | None = None,
) -> dict[str, str | None]:
    """Create or update the MLflow run with the hexadecimal `key`, and return its `mlflow_run_id` and `mlflow_url`.

    `name` names a new run, and `artifacts` lists the files and subfolders of `folder` to upload. The URL opens the
    run's page or, if it lists only the run's own, the `view`. The page's description is made from the tag
    `rlcore.verdict` and from `folder`.

    The files on disk are the primary record. If MLflow fails, this only logs a warning, and both values are None.
    """
    try:
        store = _answering_store()
        tags = {**(tags or {}), **({"rlcore.folder": str(folder.resolve())} if folder else {})}
        note = tags.pop(description.TAG, None) or (Labels.read(folder).note if folder else None)
        run = store.open_run(experiment, key, name, tags)
        run_id = run.info.run_id
        if metrics is not None:
            store.show_results(run_id, metrics, RESULT_GROUPS)
        if parameters and not run.data.params:  # they cannot be changed once set
            store.log(run_id, parameters=parameters)
        if folder:
            upload(store, run_id, folder, artifacts)
        if status == "RUNNING":
            catch_up_children(store, run)
        else:
            store.client.set_terminated(run_id, status)
        run = store.client.get_run(run_id)
        table = _save_view(store, run, view) if view else None
        _show_page(store, run, folder, note, table, tags.get("rlcore.verdict"))
        url = store.url(table if table and view and view[2] else page_of(run.info.experiment_id, run_id))
    except Exception as error:
        _warn(error)
        return {"mlflow_run_id": None, "mlflow_url": None}
    return {"mlflow_run_id": run_id, "mlflow_url": url}


def _save_view(store: Store, run: "Run", view: View) -> str:
    (name, columns, only_own), experiment_id = view, run.info.experiment_id
    if not only_own:
        return store.save_view(experiment_id, name, columns, "")
    tag = COMPARISON_TAG if COMPARISON_TAG in run.data.tags else PARENT_TAG
    owner = run.data.tags.get(COMPARISON_TAG, run.info.run_id)
    return store.save_view(experiment_id, f"{name}-{owner}", columns, f"tags.`{tag}` = '{owner}'")


def _show_page(
    store: Store, run: "Run", folder: Path | None, note: str | None, table: str | None, verdict: str | None
) -> None:
    """Write the description of a run that has just been published, and mark it if it is a gate that has failed."""
    run_id, place = run.info.run_id, run.data.tags.get("rlcore.folder")
    if not folder and place and kind_of(Path(place)) == "run":  # a study adds something to one of its runs
        show_overview(store, run_id, RunFolder(place))
        return
    if folder and (passed := read_manifest(folder, "evaluation").get("passed")) is not None:
        store.log(run_id, tags={"rlcore.gate": "passed" if passed else "failed"})
        store.client.update_run(run_id, name=GATE_FAILED * (not passed) + run.info.run_name)
    links = {"Table of runs": table or page_of(run.info.experiment_id)}
    has_report = folder is not None and (folder / "report.html").exists()
    links |= description.usual_links(run, {"Report": "report.html"} if has_report else {})
    verdict = "There is none until this work has finished." if run.info.status == "RUNNING" else verdict or ""
    description.describe_run(store, run, note, result_markdown(folder, run.data.params, verdict, links, markdown_list))


def live_links(folder: Path, kind: str) -> dict[str, str]:
    """Return links to the pages of the output in `folder`, as `MLflow` and, if it ran in a flow, `Prefect`.

    `kind` is the folder's key in `manifests.KINDS`. Raises InputError if MLflow has no run for the folder.
    """
    store, key = _answering_store(), str(read_manifest(folder, kind).get("id", ""))
    if kind in ("run", "study"):
        found = store.runs_anywhere(f"tags.`rlcore.id` = '{key}'") if re.fullmatch("[0-9a-f]+", key) else []
    else:
        own, place = folder_key(folder), str(folder.resolve())
        runs = store.runs_anywhere("tags.`rlcore.id` != ''")
        found = [
            x for x in runs if x.data.tags["rlcore.id"].startswith(own) or x.data.tags.get("rlcore.folder") == place
        ]
    if not found:
        if kind == "evaluation" and (around := run_around(folder)):
            return live_links(around, "run")
        cure = f" `rlcore runs {folder} --catch-up` logs it." if kind == "run" else ""
        raise InputError(f"MLflow has no run for {folder}.{cure}")
    run = max(found, key=lambda run: run.info.start_time)
    flow = {"Prefect": url} if (url := run.data.tags.get("prefect.url")) else {}
    return {"MLflow": store.url(page_of(run.info.experiment_id, run.info.run_id))} | flow


def add_artifacts(folder: RunFolder, names: Sequence[str]) -> None:
    """Upload the files and subfolders `names` of a run folder to its MLflow run, and renew the run's page there.

    Nothing is changed if the folder has no MLflow run, or if that run holds other iterations than the folder.
    """
    if not folder.read_summary().get("mlflow_run_id") or is_unclaimed_copy(folder):
        return
    try:
        store = _answering_store()
        run = store.find_run(folder.first_config.name, folder.manifest["id"])
        if run and not is_claimed_at(run.data.tags.get("rlcore.folder"), folder):
            logged = LoggedHistory(store, run.info.run_id)  # read first: training may be going on
            history = folder.journal.history()
            in_step = logged.iterations == len(history) or (logged.iterations < len(history) and folder.is_busy())
            if in_step and logged.agrees_with(history):
                upload(store, run.info.run_id, folder.path, names)
                if not logged.is_by_iteration and not folder.is_busy():
                    show_result(store, run.info.run_id, folder.read_summary(), history)
                show_overview(store, run.info.run_id, folder)
                return
        log.warning("MLflow differs from this folder. `rlcore resume %s` catches it up.", folder.path)
    except Exception as error:
        _warn(error)


def is_from_another_store(folder: RunFolder) -> bool:
    """Return whether the run folder names an MLflow run that the current tracking store does not have."""
    if run_id := folder.read_summary().get("mlflow_run_id"):
        try:
            _answering_store().client.get_run(run_id)
        except Exception as error:  # the upload will warn of any other error
            return getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"
    return False


def note_move(folder: RunFolder, suffix: str, has_suffix: bool) -> None:
    """Record a study's run folder's new path in its MLflow run.

    The run's name is made to end with `suffix` if `has_suffix`, and otherwise loses that suffix.
    """
    if folder.read_summary().get("mlflow_run_id") and not is_unclaimed_copy(folder):
        try:
            store = _answering_store()
            if run := store.find_run(folder.first_config.name, folder.manifest["id"]):
                name = run.info.run_name
                store.client.update_run(run.info.run_id, name=name.removesuffix(suffix) + suffix * has_suffix)
                store.log(run.info.run_id, tags={"rlcore.folder": str(folder.path)})
        except Exception as error:
            _warn(error)


def _answering_store() -> Store:
    if is_silent(uri := tracking_uri(), PATIENCE_SECONDS):
        raise TimeoutError(f"{uri} does not answer")
    return Store(uri)


def _warn(error: Exception) -> None:
    log.warning("Cannot log to MLflow (%s). The results are on disk.", redact(describe(error)[:300]))
