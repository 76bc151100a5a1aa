"""Keeping an MLflow run in step with a run folder, from a thread, so that training never waits for it."""

import logging
import platform
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from rlcore.config import RunConfig, flatten_keys
from rlcore.errors import describe
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Record
from rlcore.support.home import redact
from rlcore.tracking.model import write_model
from rlcore.tracking.store import Store, import_mlflow, tracking_uri

SYNC_SECONDS = 3
HEARTBEAT_SECONDS = 60
CLOSING_SECONDS = 90
STATUSES = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
ARTIFACTS = (
    *("config.yaml", "run.json", "history.jsonl", "summary.json", "optimizer.csv", "metrics.csv"),
    *("attempts.csv", "report.html", "policy.safetensors", "critic.safetensors"),
    *("plots", "reward-validation", "evaluation"),
)
PACKAGES = ("rlcore", "numpy", "scipy", "numba", "torch", "gymnasium", "mujoco", "mlflow", "prefect")
LAST_METRIC = "train_steps"
"""Sent last in each iteration, so its newest step tells how far MLflow has got."""

log = logging.getLogger("rlcore")


class Mirror:
    """Sends what is appended to `history`. After an outage or a kill it picks up where MLflow stands."""

    def __init__(self, folder: RunFolder, config: RunConfig, history: list[Record], tags: Mapping[str, str]) -> None:
        self._folder, self._config, self._history, self._tags = folder, config, history, tags
        self._store: Store | None = None
        self._run_id: str | None = None
        self._url: str | None = None
        self._sent = 0
        self._heartbeat = 0.0
        self._behind = False
        self._final_status: str | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name="mlflow-mirror", daemon=True)

    def identity(self) -> dict[str, Any]:
        """For the summary; None where nothing is known."""
        return {"mlflow_run_id": self._run_id, "mlflow_url": self._url, "mlflow_behind": self._behind}

    def open(self) -> None:
        import_mlflow()
        self._try_to_sync(None)
        self._thread.start()

    def close(self, status: str) -> None:
        if not self._thread.is_alive():
            return
        self._final_status = status
        self._closing.set()
        self._thread.join(CLOSING_SECONDS)
        self._behind |= self._thread.is_alive()
        if self._behind:
            log.warning("MLflow is behind, and nothing is lost: `rlcore resume %s` catches it up.", self._folder.path)

    def _keep_up(self) -> None:
        while not self._closing.wait(SYNC_SECONDS):
            self._try_to_sync(None)
        self._try_to_sync(self._final_status)

    def _try_to_sync(self, final_status: str | None) -> None:
        try:
            self._sync(final_status)
        except Exception as error:
            if not self._behind:
                problem = f"Cannot log to MLflow at {tracking_uri()} ({describe(error)[:300]})"
                log.warning("%s. Training goes on, and MLflow will be caught up.", redact(problem))
            self._store, self._behind = None, True
        else:
            self._behind = False

    def _sync(self, final_status: str | None) -> None:
        store = self._store = self._store or self._connect()
        assert self._run_id
        while records := self._history[self._sent : self._sent + 50]:
            # Timestamps come from the records, so MLflow recognises a row that is sent twice.
            rows = [
                (name, value, record["timestamp"], record["iteration"])
                for record in records
                for name, value in sorted(record["metrics"].items(), key=lambda item: item[0] == LAST_METRIC)
            ]
            store.log(self._run_id, metrics=rows)
            self._sent += len(records)
        if time.time() - self._heartbeat > HEARTBEAT_SECONDS:
            self._heartbeat = time.time()
            store.log(self._run_id, tags={"rlcore.heartbeat": self._heartbeat})
        if final_status:
            self._conclude(store, self._run_id, final_status)

    def _connect(self) -> Store:
        store, folder, config = Store(), self._folder, self._config
        self._heartbeat = time.time()
        tags = {f"changed.{key}": value for key, value in folder.changed_settings(config).items()}
        tags |= {"rlcore.folder": str(folder.path), "rlcore.heartbeat": self._heartbeat, **self._tags}
        name = f"{config.curriculum.kind}-{config.learner.kind}-seed{config.seed}"
        run = store.open_run(config.name, folder.manifest["id"], tags.pop("mlflow.runName", name), tags)
        self._run_id, self._url = run.info.run_id, store.url(run.info.experiment_id, run.info.run_id)
        if "version.python" not in run.data.params:
            store.log(run.info.run_id, parameters=flatten_keys(folder.manifest["config"]))
            store.log(run.info.run_id, parameters=_versions())
        for key in run.data.tags.keys() - tags.keys():
            if key.startswith("changed."):
                store.client.delete_tag(run.info.run_id, key)
        store.close_abandoned_runs()
        logged = store.client.get_metric_history(run.info.run_id, LAST_METRIC)
        self._sent = max((metric.step + 1 for metric in logged), default=0)
        return store

    def _conclude(self, store: Store, run_id: str, status: str) -> None:
        path, summary = self._folder.path, self._folder.read_summary()
        if status == "finished":
            last = self._history[-1]
            results = [
                (f"final/{name}", value, last["timestamp"], last["iteration"])
                for name, value in summary.items()
                if name.startswith("target_") and value is not None
            ]
            store.log(run_id, metrics=results)
            with tempfile.TemporaryDirectory() as scratch:
                write_model(self._folder, run_id, Path(scratch, "model"))
                store.upload(run_id, Path(scratch), ["model"])
        note = summary.get("verdict") or summary.get("error") or ""
        store.log(run_id, tags={"rlcore.verdict": note})
        store.upload(run_id, path, ARTIFACTS)
        store.client.set_terminated(run_id, STATUSES[status])


def _versions() -> dict[str, str]:
    versions = {"version.python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[f"version.{package}"] = version(package)
    return versions
