"""The MLflow store: the embedded one, or the one that MLFLOW_TRACKING_URI names."""

import itertools
import json
import logging
import os
import re
import time
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcore.support.home import has_died, home, mlflow_ui_url, redact, setting_up, switch_off_telemetry, this_process

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

SILENT_SECONDS = 30 * 60

# By default one call to a server that is down blocks for four minutes.
_IMPATIENCE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
}


def embedded_uri() -> str:
    return f"sqlite:///{home() / 'mlflow.db'}"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or embedded_uri()


def is_served(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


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


class Store:
    def __init__(self) -> None:
        import_mlflow()
        import mlflow

        self.uri = tracking_uri()
        self.client: MlflowClient
        if self.uri == embedded_uri():
            with setting_up(home() / "mlflow.db"):
                self.client = mlflow.MlflowClient(self.uri)
        else:
            self.client = mlflow.MlflowClient(self.uri)

    def experiment(self, name: str) -> str:
        """The id of the experiment of this name, made if need be. A deleted one blocks its name."""
        from mlflow.exceptions import MlflowException

        for number in itertools.count(1):
            free_name = redact(name) if number == 1 else f"{redact(name)} ({number})"
            if (found := self.client.get_experiment_by_name(free_name)) is None:
                # Without a server, a default location would follow the working directory.
                location = None if is_served(self.uri) else (home() / "artifacts").as_uri()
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

    def open_run(self, experiment: str, key: str, name: str, tags: Mapping[str, Any]) -> "Run":
        """The run for `key`, a hex string, set running. Finding it by a tag survives a kill at any point."""
        if not re.fullmatch("[0-9a-f]+", key):
            raise ValueError(f"the run's id {key!r} is not hexadecimal")
        experiment_id = self.experiment(experiment)
        if found := self.client.search_runs([experiment_id], f"tags.`rlcore.id` = '{key}'", max_results=1):
            run = found[0]
            self.client.update_run(run.info.run_id, status="RUNNING")
        else:
            run = self.client.create_run(experiment_id, tags={"rlcore.id": key}, run_name=redact(name))
        self.log(run.info.run_id, tags={**tags, **this_process()})
        return run

    def close_abandoned_runs(self) -> None:
        """Mark as killed the runs whose process is gone from this machine, or has long been silent elsewhere."""
        experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
        query = "attributes.status = 'RUNNING' and tags.`rlcore.id` != ''"
        for run in self.client.search_runs(experiments, query) if experiments else ():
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
            [Param(legal_name(name), _text(value)) for name, value in (parameters or {}).items()],
            [RunTag(legal_name(name), _text(value)) for name, value in (tags or {}).items()],
            synchronous=True,
        )

    def upload(self, run_id: str, folder: Path, names: Iterable[str]) -> None:
        """Those of these files and folders that exist."""
        for path in (folder / name for name in names):
            if path.is_dir():
                self.client.log_artifacts(run_id, str(path), path.name)
            elif path.exists():
                self.client.log_artifact(run_id, str(path))

    def latest_url(self) -> str:
        """A link to the table of runs that holds the newest one."""
        experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
        runs = self.client.search_runs(experiments, max_results=1) if experiments else []
        return self.url(runs[0].info.experiment_id if runs else "0")

    def url(self, experiment_id: str, run_id: str | None = None) -> str:
        """A link to the table of runs, or to one run."""
        base = redact(self.uri).rstrip("/") if is_served(self.uri) else mlflow_ui_url()
        page = f"runs/{run_id}" if run_id else "runs"
        return f"{base}/#/experiments/{experiment_id}/{page}?workflowType=machine_learning"


def legal_name(name: str) -> str:
    """One bad name would lose the whole batch. A checksum keeps altered names apart."""
    legal = "/".join(part.strip(".") or "_" for part in re.sub(r"[^\w\-./ ]", "_", name).split("/"))[:240]
    return name if legal == name else f"{legal}-{zlib.crc32(name.encode()):08x}"


def _text(value: Any) -> str:
    return redact(value if isinstance(value, str) else json.dumps(value))[:6000]
