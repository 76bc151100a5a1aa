"""Access to the MLflow tracking store: the one that MLFLOW_TRACKING_URI names, or else rlcore's embedded database."""

import itertools
import json
import logging
import math
import os
import re
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from rlcore.redaction import redact
from rlcore.support.home import has_died, mlflow_ui_url, switch_off_telemetry, this_process
from rlcore.tracking.database import artifact_root, embedded_uri, open_client

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

PARENT_TAG = "mlflow.parentRunId"
VIEW_PREFIX = "mlflow.sharedViewState."
SILENT_SECONDS = 30 * 60
EXPERIMENTS_A_SEARCH = 100
PATIENCE_SECONDS = 5
"""How long a server may take over its health check before rlcore stops waiting for it."""

# By default one call to a server that is down blocks for four minutes.
_IMPATIENCE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
}


def tracking_uri() -> str:
    """Return MLFLOW_TRACKING_URI if it is set, and otherwise the URI of rlcore's embedded database."""
    return os.environ.get("MLFLOW_TRACKING_URI") or embedded_uri()


def is_served(uri: str) -> bool:
    """Return whether the tracking `uri` is an HTTP server, and not a database or a folder."""
    return uri.startswith(("http://", "https://"))


def is_silent(uri: str, seconds: float) -> bool:
    """Return whether the MLflow server at `uri` leaves a health check unanswered for `seconds`.

    A refused connection or an error does not count as silence, since it does not block the caller.
    """
    if not is_served(uri):
        return False
    import httpx

    try:
        httpx.get(f"{redact(uri).rstrip('/')}/health", timeout=seconds)
    except Exception as error:
        return isinstance(error, httpx.TimeoutException)
    return False


def import_mlflow() -> None:
    """Import MLflow with telemetry off, short HTTP timeouts and quiet logging.

    The import takes seconds, so callers may start it while they wait for something else.
    """
    switch_off_telemetry()
    # MLflow's own messages would print the store's URI, including any credentials in it.
    quiet = {
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    }
    for name, value in (_IMPATIENCE | quiet).items():
        os.environ.setdefault(name, value)
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

    for name in ("mlflow.store", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)


def all_pages(search: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Call a search method of the MLflow client with `arguments`, and return the results of all its pages."""
    found = list(page := search(*arguments))
    while page.token:
        found += (page := search(*arguments, page_token=page.token))
    return found


class Store:
    """An MLflow client with the operations that rlcore needs.

    `uri` defaults to `tracking_uri()`. rlcore identifies each of its MLflow runs by a hexadecimal *key* in the tag
    `rlcore.id`.
    """

    def __init__(self, uri: str | None = None) -> None:
        import_mlflow()
        self.uri = uri or tracking_uri()
        self.client: MlflowClient = open_client(self.uri)

    def experiment(self, name: str) -> str:
        """Return the id of the experiment `name`, creating it if needed.

        A deleted experiment still blocks its name, so `name (2)`, `name (3)` and so on are tried next.
        """
        from mlflow.exceptions import MlflowException

        for number in itertools.count(1):
            free_name = redact(name) if number == 1 else f"{redact(name)} ({number})"
            if (found := self.client.get_experiment_by_name(free_name)) is None:
                # Without a server, a default location would follow the working directory.
                location = None if is_served(self.uri) else artifact_root()
                try:
                    kind = {"mlflow.experimentKind": "custom_model_development"}
                    return self.client.create_experiment(free_name, location, kind)
                except MlflowException:
                    if (found := self.client.get_experiment_by_name(free_name)) is None:
                        raise
            if found.lifecycle_stage == "active":
                break
        assert found
        return str(found.experiment_id)

    def find_run(self, experiment: str, key: str) -> "Run | None":
        """Return the run in `experiment` whose `rlcore.id` tag is the hexadecimal `key`, or None.

        Searching by a tag finds the run even if rlcore was killed before it could store MLflow's own id.
        """
        if not re.fullmatch("[0-9a-f]+", key):
            raise ValueError(f"the run's id {key!r} is not hexadecimal")
        found = self.client.search_runs([self.experiment(experiment)], f"tags.`rlcore.id` = '{key}'", max_results=1)
        return found[0] if found else None

    def runs_anywhere(self, query: str) -> "list[Run]":
        """Return the runs of all experiments that match the MLflow filter string `query`."""
        return [run for some in self._experiments() for run in all_pages(self.client.search_runs, some, query)]

    def _experiments(self) -> list[list[str]]:
        """Return the ids of all experiments, in groups that one search can take."""
        ids = [experiment.experiment_id for experiment in all_pages(self.client.search_experiments)]
        return [ids[start : start + EXPERIMENTS_A_SEARCH] for start in range(0, len(ids), EXPERIMENTS_A_SEARCH)]

    def open_run(self, experiment: str, key: str, name: str, tags: Mapping[str, Any]) -> "Run":
        """Find or create the run with this `key`, mark it as running, and set its `tags`.

        `name` names a new run. The returned object shows the run as it was before these changes.
        """
        if run := self.find_run(experiment, key):
            self.client.update_run(run.info.run_id, status="RUNNING")
        else:
            run = self.client.create_run(self.experiment(experiment), tags={"rlcore.id": key}, run_name=redact(name))
        self.log(run.info.run_id, tags={**tags, **this_process()})
        return run

    def close_abandoned_runs(self) -> None:
        """Mark running runs as killed if their process on this machine has died, or their heartbeat has stopped."""
        for run in self.runs_anywhere("attributes.status = 'RUNNING' and tags.`rlcore.id` != ''"):
            tags = run.data.tags
            if has_died(tags) or time.time() - float(tags.get("rlcore.heartbeat", "inf")) > SILENT_SECONDS:
                with suppress(Exception):  # on a team's server it may be someone else's to close
                    self.client.set_terminated(run.info.run_id, "KILLED")

    def log(
        self,
        run_id: str,
        *,
        metrics: Iterable[tuple[str, float, int, int]] = (),
        parameters: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        """Log metrics, parameters and tags to a run, with legal names and with secrets removed from the values.

        Each metric is a tuple (name, value, timestamp in ms, step), and they are logged in order.
        """
        from mlflow.entities import Metric, Param, RunTag

        self.client.log_batch(
            run_id,
            [Metric(legal_name(name), float(value), time, step) for name, value, time, step in metrics],
            [Param(legal_name(name), tag_text(value)) for name, value in (parameters or {}).items()],
            [RunTag(legal_name(name), tag_text(value)) for name, value in (tags or {}).items()],
            synchronous=True,
        )

    def log_verbatim(self, run_id: str, tags: Mapping[str, str]) -> None:
        """Set tags exactly as they are given, as is right for text that users have written in MLflow themselves."""
        from mlflow.entities import RunTag

        self.client.log_batch(run_id, tags=[RunTag(key, text) for key, text in tags.items()], synchronous=True)

    def show_results(self, run_id: str, results: Mapping[str, float], groups: tuple[str, ...], step: int = 0) -> None:
        """Log `results` so that they are the latest values that MLflow shows for those metrics, at `step`.

        MLflow cannot delete a metric, so any other metric whose name begins with a prefix in `groups` is set to NaN.
        """
        shown = self.client.get_run(run_id).data.metrics
        wanted = {name: math.nan for name in shown if name.startswith(groups)}
        wanted |= {legal_name(name): float(value) for name, value in results.items()}
        rows = []
        for name, value in wanted.items():
            if name in shown and math.isnan(shown[name]) and math.isnan(value):
                continue
            earlier = self.client.get_metric_history(run_id, name) if name in shown else []
            if shown.get(name) == value and any(metric.step >= step for metric in earlier):
                continue
            # MLflow shows the largest (step, timestamp, value), and an earlier writer's clock may have been ahead.
            timestamp = max([int(time.time() * 1000), *(metric.timestamp + 1 for metric in earlier)])
            rows.append((name, value, timestamp, max([step, *(metric.step for metric in earlier)])))
        self.log(run_id, metrics=rows)

    def latest_url(self) -> str:
        """Return a link to the table of runs of the experiment that has the newest run."""
        newest = [run for some in self._experiments() for run in self.client.search_runs(some, max_results=1)]
        experiment_id = max(newest, key=lambda run: run.info.start_time).info.experiment_id if newest else "0"
        return self.url(page_of(experiment_id))

    def save_view(self, experiment_id: str, name: str, columns: Iterable[tuple[str, str]], query: str) -> str:
        """Save a view called `name` of an experiment's table of runs, and return its address relative to MLflow's UI.

        `columns` holds (kind, key) pairs such as `("metrics", "iqm/spdr")`, since MLflow's default table shows no
        metrics. If the filter `query` is not empty, the view lists only the runs that match it, sorted by the first
        column. An earlier view of the same name is replaced.
        """
        from mlflow.exceptions import MlflowException

        widths = {f"{kind}.`{legal_name(key)}`": 40 + 7 * len(key) for kind, key in columns}
        state: dict[str, Any] = {"selectedColumns": [*widths], "columnOrder": [*widths], "columnWidths": widths}
        if query:  # sorting also unfolds the children from under their parent
            state |= {"searchFilter": query, "orderByKey": next(iter(widths)), "orderByAsc": False}
        name = "rlcore-" + re.sub(r"[^\w-]", "-", redact(name), flags=re.ASCII)[-100:]
        try:
            self.client.set_experiment_tag(experiment_id, VIEW_PREFIX + name, json.dumps(state))
        except MlflowException:  # on a team's server, the experiment may be someone else's
            return page_of(experiment_id) + f"&searchFilter={quote(query)}" * bool(query)
        return f"{page_of(experiment_id)}&viewStateShareKey={name}"

    def url(self, page: str) -> str:
        """Return the link to a `page` of MLflow's UI, which is given relative to the UI as `page_of` gives it."""
        return f"{redact(self.uri).rstrip('/') if is_served(self.uri) else mlflow_ui_url()}/{page}"


def page_of(experiment_id: str, run: str | None = None) -> str:
    """Return the address, relative to MLflow's UI, of an experiment's table of runs, or of a run if its id is given.

    The id may be followed by the path of one of the run's tabs.
    """
    return f"#/experiments/{experiment_id}/{f'runs/{run}' if run else 'runs'}?workflowType=machine_learning"


def legal_name(name: str) -> str:
    """Return `name` as a name that MLflow accepts for a metric, parameter or tag.

    One illegal name would make MLflow reject a whole batch. An altered name gets a checksum as its suffix, so that
    different names stay different.
    """
    legal = "/".join(part.strip(".") or "_" for part in re.sub(r"[^\w\-./ ]", "_", name).split("/"))[:240]
    return name if legal == name else f"{legal}-{zlib.crc32(name.encode()):08x}"


def tag_text(value: Any) -> str:
    """Return `value` as the text of an MLflow tag or parameter: JSON unless it is a string, without secrets."""
    return redact(value if isinstance(value, str) else json.dumps(value))[:6000]
