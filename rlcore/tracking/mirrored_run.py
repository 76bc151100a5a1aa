"""Writes a run folder's metrics, model and artifacts to the MLflow run that mirrors it.

MLflow cannot delete or move a metric, and a registered model version must not change. If an update would need that,
the MLflow run is kept and marked as superseded, and the whole folder is mirrored into a new MLflow run.
"""

import logging
import math
import platform
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcore.config.run_config import RunConfig, flatten_keys
from rlcore.errors import InputError
from rlcore.redaction import redact
from rlcore.runs.crashes import read_crashes
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import is_claimed_at, renew_id
from rlcore.runs.journal import Record
from rlcore.runs.labels import Labels
from rlcore.support.atomic import replace_file
from rlcore.support.files import dated_name, json_text
from rlcore.support.secrets import masked
from rlcore.tracking.artifacts import upload
from rlcore.tracking.logged_history import STEPS, LoggedHistory, metric_rows
from rlcore.tracking.logged_models import has_another_policy, is_pinned, update_model
from rlcore.tracking.optimizer_page import upload_optimizer_page
from rlcore.tracking.run_page import show_overview, show_result
from rlcore.tracking.store import Store, legal_name, page_of, tag_text
from rlcore.tracking.succession import SUFFIX, Reason, awaiting_successor, hand_over, retire

if TYPE_CHECKING:
    from mlflow.entities import Run

HEARTBEAT_SECONDS = 60
RECORDS_A_BATCH = 50
STATUSES = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
ARTIFACTS = (
    *("config.yaml", "run.json", "history.jsonl", "optimizer.csv", "metrics.csv"),
    *("attempts.csv", "crashes.json", "report.html", "policy.safetensors", "critic.safetensors"),
    *("plots", "reward-validation", "evaluation", "findings"),
)
PACKAGES = ("rlcore", "numpy", "scipy", "numba", "torch", "gymnasium", "mujoco", "mlflow", "prefect")
_CODE_TAGS = ("rlcore.code_changes", "rlcore.uncommitted", "mlflow.source.git.commit")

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
    """The number of iterations that the result and the gate shown in MLflow belong to. Training further outdates them.
    """
    _crashes: int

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
        self._code, labels = _code_tags(folder), masked(Labels.read(folder.path).tags)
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
        return {"mlflow_run_id": info.run_id, "mlflow_url": self._store.url(page_of(info.experiment_id, info.run_id))}

    def send_news(self) -> None:
        """Send the iterations that MLflow does not have yet.

        A heartbeat and the run's overview follow once a minute, after a crash, and when training outdates the result.
        """
        while records := self._history[self._sent : self._sent + RECORDS_A_BATCH]:
            if not self._logged.agrees_with(records):
                self._replace(self._run, Reason.OTHER_ITERATIONS)
                continue
            rows = []
            for record in records[max(self._logged.iterations - self._sent, 0) :]:
                rows += self._interim_rows(record["iteration"] - 1) + metric_rows(record, interim=False)
            self._store.log(self.run_id, metrics=rows)
            self._sent += len(records)
        if self._sent > self._result_iterations:
            self._result_iterations = math.inf
            show_result(self._store, self.run_id, {}, self._history[: self._sent])
        elif time.time() - self._heartbeat < HEARTBEAT_SECONDS and len(read_crashes(self._folder)) == self._crashes:
            return
        self._heartbeat, self._crashes = time.time(), len(read_crashes(self._folder))
        self._store.log(self.run_id, tags={"rlcore.heartbeat": self._heartbeat})
        if self._logged.iterations <= self._sent:
            self._show_progress()

    def conclude(self, status: str) -> None:
        """Send the remaining iterations, the policy, the final result and the artifacts, and end the MLflow run.

        `status` is a key of `STATUSES`.
        """
        self.send_news()
        if self._logged.iterations > len(self._history):
            self._replace(self._run, Reason.OTHER_ITERATIONS)
        if not update_model(self._store, self._run, self._folder):
            self._replace(self._run, Reason.KEPT_MODEL)
            update_model(self._store, self._run, self._folder)
        self.send_news()  # sends the whole history if the run was just replaced
        summary = self._folder.read_summary()
        if summary.get("target_return") is None:
            self._store.log(self.run_id, metrics=self._interim_rows(len(self._history) - 1))
        show_result(self._store, self.run_id, summary, self._history)
        upload(self._store, self.run_id, self._folder.path, ARTIFACTS)
        upload_optimizer_page(self._store, self.run_id, self._history, list(self._config.parameters))
        show_overview(self._store, self.run_id, self._folder)
        # Upload the summary as it will read once this sync has succeeded.
        with tempfile.TemporaryDirectory() as scratch:
            final = summary | self.identity() | {"mlflow_behind": False}
            replace_file(Path(scratch, "summary.json"), redact(json_text(final)))
            self._store.client.log_artifact(self.run_id, str(Path(scratch, "summary.json")))
        self._store.client.set_terminated(self.run_id, STATUSES[status])

    def _interim_rows(self, iteration: int) -> list[tuple[str, float, int, int]]:
        """Return the metrics of an iteration's interim evaluation, unless a result stands at that step.

        They are sent only once the run has gone past that iteration, or has stopped without a result. Sent sooner, they
        would give the last policy two returns, and the curve would end in a jump from one to the other.
        """
        if iteration < 0 or (record := self._history[iteration])["metrics"][STEPS] in self._logged.result_steps:
            return []
        return metric_rows(record, interim=True)

    def _show_progress(self) -> None:
        # Training may drop a checkpoint while the overview reads it, and the user may be editing config.yaml.
        with suppress(FileNotFoundError, InputError):
            show_overview(self._store, self.run_id, self._folder)

    def _obstacle(self, run: "Run", will_train: bool) -> Reason | None:
        """Return why the existing MLflow `run` must be superseded, or None if no reason is known yet."""
        logged = LoggedHistory(self._store, run.info.run_id)
        # Iterations that only MLflow has will come out the same if they are redone with the same settings and code.
        repeats = will_train and _changes(run) == self._changed and self._has_our_code(run)
        if not logged.agrees_with(self._history) or (logged.iterations > len(self._history) and not repeats):
            return Reason.OTHER_ITERATIONS
        if logged.is_by_iteration:
            return Reason.BY_ITERATION
        if is_pinned(self._store, run) and (will_train or has_another_policy(self._store, run, self._folder)):
            return Reason.KEPT_MODEL
        return None

    def _has_our_code(self, run: "Run") -> bool:
        return run.data.tags.get("rlcore.code") in (None, self._code.get("rlcore.code"))

    def _replace(self, old: "Run", reason: Reason) -> None:
        retire(self._store, old, reason)
        self._open()
        log.warning("MLflow's run %s %s. It is kept, and %s takes its place.", old.info.run_id, reason, self.run_id)

    def _open(self) -> None:
        store, manifest, self._heartbeat = self._store, self._folder.manifest, time.time()
        tags = {**self._changed, **self._tags, "rlcore.heartbeat": self._heartbeat}
        old = awaiting_successor(store, self._config.name, manifest["id"])
        name = old.info.run_name.removesuffix(SUFFIX) if old else self._name
        self._run = run = store.open_run(self._config.name, manifest["id"], name, tags)
        if "version.python" not in run.data.params:
            store.log(self.run_id, parameters=flatten_keys(masked(manifest["config"])))
            store.log(self.run_id, parameters=_versions())
        if old:
            hand_over(store, old, self.run_id, self._history)
        for key in (_changes(run).keys() | (run.data.tags.keys() & _CODE_TAGS)) - tags.keys():
            store.client.delete_tag(self.run_id, key)
        self._logged, self._sent = LoggedHistory(store, self.run_id), 0
        self._crashes, self._result_iterations = len(read_crashes(self._folder)), self._logged.iterations
        if self._logged.iterations <= len(self._history):  # one that is ahead may yet be superseded, and keeps all
            if self._folder.read_summary().get("target_return") is None:
                show_result(store, self.run_id, {}, self._history)
            self._show_progress()
            self._result_iterations = len(self._history)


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
