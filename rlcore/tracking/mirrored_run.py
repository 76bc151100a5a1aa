"""Writes a run folder's metrics, model and artifacts to the MLflow run that mirrors it.

MLflow cannot delete a metric, and a registered model version must not change. If an update would need either, the
MLflow run is left as it is and marked as superseded, and the whole folder is mirrored into a new MLflow run.
"""

import logging
import platform
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcore.config.run_config import RunConfig, flatten_keys
from rlcore.redaction import redact
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import is_claimed_at, renew_id
from rlcore.runs.journal import Record
from rlcore.runs.labels import Labels
from rlcore.support.atomic import replace_file
from rlcore.support.files import dated_name, json_text
from rlcore.support.secrets import masked
from rlcore.tracking.artifacts import upload
from rlcore.tracking.logged_history import LoggedHistory, metric_rows
from rlcore.tracking.logged_models import has_another_policy, is_pinned, update_model
from rlcore.tracking.store import Store, legal_name, tag_text

if TYPE_CHECKING:
    from mlflow.entities import Run

HEARTBEAT_SECONDS = 60
RECORDS_A_BATCH = 50
STATUSES = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
ARTIFACTS = (
    *("config.yaml", "run.json", "history.jsonl", "optimizer.csv", "metrics.csv"),
    *("attempts.csv", "report.html", "policy.safetensors", "critic.safetensors"),
    *("plots", "reward-validation", "evaluation"),
)
PACKAGES = ("rlcore", "numpy", "scipy", "numba", "torch", "gymnasium", "mujoco", "mlflow", "prefect")
_INHERITED_TAGS = ("mlflow.parentRunId", "rlcore.variant")
_CODE_TAGS = ("rlcore.code_changes", "rlcore.uncommitted", "mlflow.source.git.commit")
_OTHER_ITERATIONS = "has iterations that the folder no longer has"
_KEPT_MODEL = "has a model that must stay as it is"

log = logging.getLogger("rlcore")


class MirroredRun:
    """The MLflow run of one run folder, which is found or created on construction.

    `history` is the list of iteration records that training appends to, and `will_train` says whether this process is
    going to append any. After any method has raised an error, make a new instance, which finds out how much MLflow has.
    """

    _run: "Run"
    _logged: LoggedHistory
    _sent: int
    _heartbeat: float
    _result_iterations: float
    """The number of iterations that the final result shown in MLflow belongs to. Training further outdates it."""

    def __init__(
        self,
        store: Store,
        folder: RunFolder,
        config: RunConfig,
        history: list[Record],
        tags: Mapping[str, str],
        *,
        will_train: bool,
    ) -> None:
        self._store, self._folder, self._config, self._history = store, folder, config, history
        changed = masked(folder.changed_settings(config))
        self._changed = {legal_name(f"changed.{key}"): tag_text(value) for key, value in changed.items()}
        self._code, labels = _code_tags(folder), masked(Labels.read(folder.path).for_mlflow())
        self._tags = {"rlcore.folder": str(folder.path), **labels, **self._code, **tags}
        kinds = f"{config.curriculum.kind}-{config.learner.kind}-seed{config.seed}"
        self._name = self._tags.pop(
            "mlflow.runName", f"{dated_name(folder.path, folder.manifest.get('created'))} {kinds}"
        )
        found = store.find_run(config.name, folder.manifest["id"])
        if found and is_claimed_at(found.data.tags.get("rlcore.folder"), folder):
            renew_id(folder)
            found = None
        if found and (reason := self._obstacle(found, will_train)):
            self._replace(found, reason)
        else:
            self._open()
        store.close_abandoned_runs()

    @property
    def run_id(self) -> str:
        return self._run.info.run_id

    def identity(self) -> dict[str, Any]:
        """Return the run's `mlflow_run_id` and `mlflow_url`."""
        info = self._run.info
        return {"mlflow_run_id": info.run_id, "mlflow_url": self._store.url(info.experiment_id, info.run_id)}

    def send_news(self) -> None:
        """Send the iterations that MLflow does not have yet and, once a minute, a heartbeat."""
        while records := self._history[self._sent : self._sent + RECORDS_A_BATCH]:
            if not self._logged.agrees_with(records):
                self._replace(self._run, _OTHER_ITERATIONS)
                continue
            if new := [record for record in records if record["iteration"] >= self._logged.iterations]:
                self._store.log(self.run_id, metrics=metric_rows(new))
            self._sent += len(records)
        if self._sent > self._result_iterations:
            self._show_result({})
        if time.time() - self._heartbeat > HEARTBEAT_SECONDS:
            self._heartbeat = time.time()
            self._store.log(self.run_id, tags={"rlcore.heartbeat": self._heartbeat})

    def conclude(self, status: str) -> None:
        """Send the remaining iterations, the policy, the final result and the artifacts, and end the MLflow run.

        `status` is a key of `STATUSES`.
        """
        self.send_news()
        if self._logged.iterations > len(self._history):
            self._replace(self._run, _OTHER_ITERATIONS)
        if not update_model(self._store, self._run, self._folder):
            self._replace(self._run, _KEPT_MODEL)
            update_model(self._store, self._run, self._folder)
        self.send_news()  # sends the whole history if the run was just replaced
        summary = self._folder.read_summary()
        self._show_result(summary)
        upload(self._store, self.run_id, self._folder.path, ARTIFACTS)
        # Upload the summary as it will read once this sync has succeeded.
        with tempfile.TemporaryDirectory() as scratch:
            final = summary | self.identity() | {"mlflow_behind": False}
            replace_file(Path(scratch, "summary.json"), redact(json_text(final)))
            self._store.client.log_artifact(self.run_id, str(Path(scratch, "summary.json")))
        self._store.client.set_terminated(self.run_id, STATUSES[status])

    def _obstacle(self, run: "Run", will_train: bool) -> str | None:
        """Return why the existing MLflow `run` must be superseded, or None if no reason is known yet."""
        logged = LoggedHistory(self._store, run.info.run_id)
        # Iterations that only MLflow has will come out the same if they are redone with the same settings and code.
        repeats = will_train and _changes(run) == self._changed and self._has_our_code(run)
        if not logged.agrees_with(self._history) or (logged.iterations > len(self._history) and not repeats):
            return _OTHER_ITERATIONS
        if is_pinned(self._store, run) and (will_train or has_another_policy(self._store, run, self._folder)):
            return _KEPT_MODEL
        return None

    def _has_our_code(self, run: "Run") -> bool:
        return run.data.tags.get("rlcore.code") in (None, self._code.get("rlcore.code"))

    def _replace(self, old: "Run", reason: str) -> None:
        self._tags = {key: old.data.tags[key] for key in _INHERITED_TAGS if key in old.data.tags} | self._tags
        self._tags["rlcore.supersedes"], self._name = old.info.run_id, old.info.run_name
        self._store.supersede(old)
        self._open()
        self._store.log(old.info.run_id, tags={"rlcore.superseded_by": self.run_id})
        log.warning("MLflow's run %s %s. It is kept, and %s takes its place.", old.info.run_id, reason, self.run_id)

    def _open(self) -> None:
        store, manifest, self._heartbeat = self._store, self._folder.manifest, time.time()
        tags = {**self._changed, **self._tags, "rlcore.heartbeat": self._heartbeat}
        self._run = run = store.open_run(self._config.name, manifest["id"], self._name, tags)
        if "version.python" not in run.data.params:
            store.log(self.run_id, parameters=flatten_keys(masked(manifest["config"])))
            store.log(self.run_id, parameters=_versions())
        for key in (_changes(run).keys() | (run.data.tags.keys() & _CODE_TAGS)) - tags.keys():
            store.client.delete_tag(self.run_id, key)
        self._logged, self._sent = LoggedHistory(store, self.run_id), 0
        if self._logged.iterations <= len(self._history):
            self._show_result(self._folder.read_summary())
        else:  # the MLflow run is ahead and may yet be superseded, so it keeps its result
            self._result_iterations = self._logged.iterations

    def _show_result(self, summary: Mapping[str, Any]) -> None:
        """Log the final metrics and the verdict in `summary`. An empty summary withdraws those shown before."""
        results = {f"final/{name}": x for name, x in summary.items() if name.startswith("target_") and x is not None}
        self._store.show_results(self.run_id, results, ("final/target_",), max(len(self._history) - 1, 0))
        self._store.log(self.run_id, tags={"rlcore.verdict": summary.get("error") or summary.get("verdict") or ""})
        self._result_iterations = summary["iterations"] if results else float("inf")


def _changes(run: "Run") -> dict[str, str]:
    return {key: value for key, value in run.data.tags.items() if key.startswith("changed.")}


def _code_tags(folder: RunFolder) -> dict[str, str]:
    if (newest := folder.code.newest()) is None:
        return {}
    values = " ".join(folder.code.story()), "true" * newest.uncommitted, newest.commit
    return {"rlcore.code": newest.fingerprint} | {key: x for key, x in zip(_CODE_TAGS, values, strict=True) if x}


def _versions() -> dict[str, str]:
    versions = {"version.python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[f"version.{package}"] = version(package)
    return versions
