"""The MLflow store: the embedded one, or the one that MLFLOW_TRACKING_URI names."""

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

from rlcore.redaction import redact
from rlcore.support.home import has_died, mlflow_ui_url, switch_off_telemetry, this_process
from rlcore.tracking.database import artifact_root, embedded_uri, open_client

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

SILENT_SECONDS = 30 * 60
EXPERIMENTS_A_SEARCH = 100
PATIENCE_SECONDS = 5
"""How long a server may take over its health check before nobody waits for it."""

# By default one call to a server that is down blocks for four minutes.
_IMPATIENCE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or embedded_uri()


def is_served(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def is_silent(uri: str, seconds: float) -> bool:
    """Whether a server lets a request wait this long. A refusal or an error is an answer: it costs no time."""
    if not is_served(uri):
        return False
    import httpx

    try:
        httpx.get(f"{redact(uri).rstrip('/')}/health", timeout=seconds)
    except Exception as error:
        return isinstance(error, httpx.TimeoutException)
    return False


def import_mlflow() -> None:
    """Takes seconds, so callers may want it done while they wait for something else."""
    switch_off_telemetry()
    # MLflow's own lines include the store's address, credentials and all.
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
    """Return all that one of the client's searches finds. A single call gives only the first page."""
    found = list(page := search(*arguments))
    while page.token:
        found += (page := search(*arguments, page_token=page.token))
    return found


class Store:
    def __init__(self, uri: str | None = None) -> None:
        import_mlflow()
        self.uri = uri or tracking_uri()
        self.client: MlflowClient = open_client(self.uri)

    def experiment(self, name: str) -> str:
        """The id of the experiment of this name, made if need be. A deleted one blocks its name."""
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
        """The run for `key`, a hex string. Finding it by a tag survives a kill at any point."""
        if not re.fullmatch("[0-9a-f]+", key):
            raise ValueError(f"the run's id {key!r} is not hexadecimal")
        found = self.client.search_runs([self.experiment(experiment)], f"tags.`rlcore.id` = '{key}'", max_results=1)
        return found[0] if found else None

    def runs_anywhere(self, query: str) -> "list[Run]":
        """Return the runs of all experiments that match a filter."""
        return [run for some in self._experiments() for run in all_pages(self.client.search_runs, some, query)]

    def _experiments(self) -> list[list[str]]:
        """Return the ids of all experiments, in groups that one search can take."""
        ids = [experiment.experiment_id for experiment in all_pages(self.client.search_experiments)]
        return [ids[start : start + EXPERIMENTS_A_SEARCH] for start in range(0, len(ids), EXPERIMENTS_A_SEARCH)]

    def open_run(self, experiment: str, key: str, name: str, tags: Mapping[str, Any]) -> "Run":
        """The run for `key`, made if need be and set running. It is returned as it was before."""
        if run := self.find_run(experiment, key):
            self.client.update_run(run.info.run_id, status="RUNNING")
        else:
            run = self.client.create_run(self.experiment(experiment), tags={"rlcore.id": key}, run_name=redact(name))
        self.log(run.info.run_id, tags={**tags, **this_process()})
        return run

    def supersede(self, run: "Run") -> None:
        """Free the key of `run` for a new one. Deleting it would let `mlflow gc` take a registered model's files."""
        info = run.info
        ended = info.status if info.status in ("FINISHED", "FAILED") else "KILLED"
        self.client.set_terminated(info.run_id, ended, info.end_time)
        self.client.update_run(info.run_id, name=f"{info.run_name} (superseded)")
        self.log(info.run_id, tags={"rlcore.id": f"{run.data.tags['rlcore.id']}-superseded"})

    def close_abandoned_runs(self) -> None:
        """Mark as killed the runs whose process is gone from this machine, or has long been silent elsewhere."""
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
        """Metrics are (name, value, timestamp in ms, step). MLflow splits a long batch, in order."""
        from mlflow.entities import Metric, Param, RunTag

        self.client.log_batch(
            run_id,
            [Metric(legal_name(name), float(value), time, step) for name, value, time, step in metrics],
            [Param(legal_name(name), tag_text(value)) for name, value in (parameters or {}).items()],
            [RunTag(legal_name(name), tag_text(value)) for name, value in (tags or {}).items()],
            synchronous=True,
        )

    def show_results(self, run_id: str, results: Mapping[str, float], groups: tuple[str, ...], step: int = 0) -> None:
        """Make these the values that MLflow shows. It cannot delete a metric, so the rest of `groups` become NaN."""
        shown = self.client.get_run(run_id).data.metrics
        wanted = {name: math.nan for name in shown if name.startswith(groups)}
        wanted |= {legal_name(name): float(value) for name, value in results.items()}
        rows = []
        for name, value in wanted.items():
            if name in shown and (shown[name] == value or (math.isnan(shown[name]) and math.isnan(value))):
                continue
            # MLflow shows the largest (step, timestamp, value), and an earlier writer's clock may have been ahead.
            earlier = self.client.get_metric_history(run_id, name) if name in shown else []
            timestamp = max([int(time.time() * 1000), *(metric.timestamp + 1 for metric in earlier)])
            rows.append((name, value, timestamp, max([step, *(metric.step for metric in earlier)])))
        self.log(run_id, metrics=rows)

    def latest_url(self) -> str:
        """A link to the table of runs that holds the newest one."""
        newest = [run for some in self._experiments() for run in self.client.search_runs(some, max_results=1)]
        return self.url(max(newest, key=lambda run: run.info.start_time).info.experiment_id if newest else "0")

    def save_view(self, run: "Run", name: str, columns: Iterable[tuple[str, str]], of_children: bool) -> str:
        """A link to the table of runs with these (kind, key) columns. MLflow's own shows no metric."""
        from mlflow.exceptions import MlflowException

        experiment = run.info.experiment_id
        widths = {f"{kind}.`{legal_name(key)}`": 40 + 7 * len(key) for kind, key in columns}
        state: dict[str, Any] = {"selectedColumns": [*widths], "columnOrder": [*widths], "columnWidths": widths}
        if of_children:  # sorting also takes them out of their folded parent
            children = f"tags.`mlflow.parentRunId` = '{run.info.run_id}'"
            state |= {"searchFilter": children, "orderByKey": next(iter(widths)), "orderByAsc": False}
        name = "rlcore-" + re.sub(r"[^\w-]", "-", name, flags=re.ASCII)[:100]
        try:
            self.client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{name}", json.dumps(state))
        except MlflowException:  # on a team's server, the experiment may be someone else's
            return self.url(experiment)
        return f"{self.url(experiment)}&viewStateShareKey={name}"

    def url(self, experiment_id: str, run_id: str | None = None) -> str:
        """A link to the table of runs, or to one run."""
        base = redact(self.uri).rstrip("/") if is_served(self.uri) else mlflow_ui_url()
        page = f"runs/{run_id}" if run_id else "runs"
        return f"{base}/#/experiments/{experiment_id}/{page}?workflowType=machine_learning"


def legal_name(name: str) -> str:
    """One bad name would lose the whole batch. A checksum keeps altered names apart."""
    legal = "/".join(part.strip(".") or "_" for part in re.sub(r"[^\w\-./ ]", "_", name).split("/"))[:240]
    return name if legal == name else f"{legal}-{zlib.crc32(name.encode()):08x}"


def tag_text(value: Any) -> str:
    return redact(value if isinstance(value, str) else json.dumps(value))[:6000]
