"""Mirrors a run folder into MLflow from a background thread, so that training never waits for MLflow."""

import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

from rlcore.config.run_config import RunConfig
from rlcore.errors import describe
from rlcore.redaction import redact
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Record
from rlcore.tracking.mirrored_run import MirroredRun
from rlcore.tracking.store import PATIENCE_SECONDS, Store, import_mlflow, is_silent, tracking_uri

SYNC_SECONDS = 3
CLOSING_SECONDS = 90
CONNECTING_SECONDS = 10
"""The longest wait for a remote store to open the MLflow run."""
STRANGER_SECONDS = 2
"""How long a server that has never answered may take over its health check before rlcore stops waiting for it."""

log = logging.getLogger("rlcore")


class Mirror:
    """A background thread that sends MLflow the iteration records that training appends to `history`.

    Call `open` before training and `close` after it. If MLflow fails, the mirror logs a warning and later continues
    from the last iteration that MLflow has.
    """

    def __init__(self, folder: RunFolder, config: RunConfig, history: list[Record], tags: Mapping[str, str]) -> None:
        self._folder, self._config, self._history, self._tags = folder, config, history, tags
        self._uri = ""
        self._run: MirroredRun | None = None
        self._identity: dict[str, Any] = {}
        self._will_train = self._failing = self._abandoned = False
        self._final_status: str | None = None
        self._tried, self._closing, self._ended = threading.Event(), threading.Event(), threading.Event()
        self._owes_conclusion = False
        self._thread = threading.Thread(target=self._keep_up, name="mlflow-mirror", daemon=True)

    def identity(self) -> dict[str, Any]:
        """Return the summary's `mlflow_run_id`, `mlflow_url` and `mlflow_behind`, omitting those not yet known."""
        behind = self._failing or self._owes_conclusion
        return self._identity | ({"mlflow_behind": behind} if behind or self._identity else {})

    def open(self, *, will_train: bool) -> None:
        """Start the thread, and wait until the MLflow run is open, unless the server does not answer.

        `will_train` says whether this process is going to add iterations.
        """
        import_mlflow()
        self._will_train = will_train
        self._thread.start()
        if not self._wait_for(self._tried):
            self._warn("it does not answer")

    def expect_closing(self) -> None:
        """Make `identity` report `mlflow_behind` as true until `close` has sent everything."""
        self._owes_conclusion = True

    def close(self, status: str) -> None:
        """Send the remaining iterations, the model and the artifacts, and end the MLflow run.

        `status` is `finished`, `failed` or `interrupted`. If this fails or takes too long, a warning says how to catch
        up.
        """
        if not self._thread.is_alive():
            return
        self._final_status, self._will_train = status, False
        self._closing.set()
        try:
            self._owes_conclusion = not self._wait_for(self._ended) or self._failing
        finally:
            self._abandoned = True  # the caller is about to unlock the folder, so the thread must not sync again
        if self._owes_conclusion:
            log.warning("MLflow is behind, and nothing is lost: `rlcore resume %s` catches it up.", self._folder.path)

    def _wait_for(self, event: threading.Event) -> bool:
        started = time.monotonic()
        while not event.wait(0.5):
            reached = bool(self._identity) or not self._uri or self._uri.startswith("sqlite")
            overdue = time.monotonic() - started > (CLOSING_SECONDS if reached else CONNECTING_SECONDS)
            if overdue or is_silent(self._uri, PATIENCE_SECONDS if reached else STRANGER_SECONDS):
                break
        return event.is_set()

    def _keep_up(self) -> None:
        self._try_to_sync(None)
        self._tried.set()
        while not self._closing.wait(SYNC_SECONDS):
            self._try_to_sync(None)
        self._try_to_sync(self._final_status)
        self._ended.set()

    def _try_to_sync(self, final_status: str | None) -> None:
        try:
            if not self._abandoned:
                self._sync(final_status)
        except Exception as error:
            self._run = None
            self._warn(describe(error)[:300])
        else:
            self._failing = False

    def _sync(self, final_status: str | None) -> None:
        if self._run is None:
            self._uri = self._uri or tracking_uri()
            arguments = self._folder, self._config, self._history, self._tags
            self._run = MirroredRun(Store(self._uri), *arguments, will_train=self._will_train)
            self._identity = self._run.identity()
            self._tried.set()  # a long history is caught up while training goes on
        try:
            if final_status:
                self._run.conclude(final_status)
            else:
                self._run.send_news()
        finally:
            self._identity = self._run.identity()

    def _warn(self, reason: str) -> None:
        if not (self._failing or self._abandoned):
            problem = f"Cannot log to MLflow at {self._uri or 'its store'} ({reason})"
            log.warning("%s. Training goes on, and MLflow will be caught up.", redact(problem))
        self._failing = True
