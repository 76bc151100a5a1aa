"""Keeps stored links alive when the local UIs of MLflow and Prefect come up on other ports.

A link is moved only if it leads to a run that these UIs have. A link to a server of the user's own stays as it is, even
if that server is on this machine too.
"""

import re
import socket
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from rlcore.errors import InputError
from rlcore.runs.migrate.adoption import adopt
from rlcore.support.files import write_atomically
from rlcore.support.folder_lock import locked
from rlcore.support.home import mlflow_ui_url
from rlcore.support.written import is_replaceable
from rlcore.tracking import description
from rlcore.tracking.artifacts import repository
from rlcore.tracking.results import COMPARISON_TAG
from rlcore.tracking.store import Store, is_served

if TYPE_CHECKING:
    from mlflow.entities import Run

FILES = ("summary.json", "results.json", "fit.json", "evaluation.json", "refit.json", "report.html")
_MLFLOW_LINK = re.compile(r"http://127\.0\.0\.1:\d+(?=/#/experiments/)")
_PREFECT_LINK = re.compile(r"http://127\.0\.0\.1:\d+(?=[\w/-]*/flow-run/([0-9a-f-]{36}))")


class Links:
    """Moves links to where the local UIs are now.

    `prefect` is the address of the local Prefect UI, or None if the user has a server of their own. `has_flow_run`
    tells whether the local one has the flow run with a given id.
    """

    def __init__(self, store: Store, prefect: str | None, has_flow_run: Callable[[str], bool]) -> None:
        self._store, self._prefect, self._has_flow_run = store, prefect, cache(has_flow_run)
        self._mlflow = None if is_served(store.uri) else mlflow_ui_url()
        query = "tags.`rlcore.id` != ''" if self._mlflow else f"tags.`rlcore.host` = '{socket.gethostname()}'"
        self._runs = store.runs_anywhere(query) if self._mlflow or prefect else []
        self._ids = {key for run in self._runs for key in (run.info.run_id, run.data.tags.get(COMPARISON_TAG))}
        self.left: dict[str, str] = {}
        """Each address that a link has been moved away from, with the name of its UI: `mlflow` or `prefect`."""

    def moved(self, text: str) -> str:
        """Return `text` with its links leading to the UIs' present addresses."""
        if self._mlflow and _MLFLOW_LINK.search(text) and self._ids.intersection(re.findall("[0-9a-f]{32}", text)):
            self.left |= dict.fromkeys(set(_MLFLOW_LINK.findall(text)) - {self._mlflow}, "mlflow")
            text = _MLFLOW_LINK.sub(self._mlflow, text)
        return _PREFECT_LINK.sub(self._to_prefect, text)

    def _to_prefect(self, link: re.Match[str]) -> str:
        if not self._prefect or link[0] == self._prefect or not self._has_flow_run(link[1]):
            return link[0]
        self.left[link[0]] = "prefect"
        return self._prefect

    def mend_all(self, folders: Iterable[Path] = ()) -> None:
        """Move the links in all MLflow runs, in the folders that those came from, and in `folders`."""
        for run in self._runs:
            tags = {key: run.data.tags.get(key, "") for key in ("prefect.url", description.TAG)}
            if moved := {key: new for key, text in tags.items() if (new := self.moved(text)) != text}:
                self._store.log_verbatim(run.info.run_id, moved)
            place = Path(run.data.tags.get("rlcore.folder", ""))
            if (place.is_absolute() and self._mend_folder(place)) or moved:
                self._mend_artifacts(run)
        for folder in folders:
            self._mend_folder(folder)

    def _mend_folder(self, folder: Path) -> bool:
        """Return whether any file had a link to move. Edited files are left alone, as is a folder that is in use."""
        stale = []
        with suppress(InputError, OSError, UnicodeError):
            texts = {path: path.read_bytes().decode() for name in FILES if (path := folder / name).is_file()}
            if stale := [path for path, text in texts.items() if self.moved(text) != text]:
                adopt(folder)
                with locked(folder):
                    for path in filter(is_replaceable, stale):
                        write_atomically(path, self.moved(path.read_bytes().decode()))
        return bool(stale)

    def _mend_artifacts(self, run: "Run") -> None:
        files = repository(self._store, run)
        with suppress(OSError, UnicodeError), tempfile.TemporaryDirectory() as scratch:
            for name in {item.path for item in files.list_artifacts(None)}.intersection(FILES):
                copy = Path(files.download_artifacts(name, scratch))
                if (moved := self.moved(text := copy.read_bytes().decode())) != text:
                    copy.write_bytes(moved.encode())
                    files.log_artifact(str(copy))
