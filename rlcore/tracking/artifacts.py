"""Syncs a folder's files to an MLflow run's artifacts, without touching artifacts that the user logged."""

import logging
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rlcore.errors import describe
from rlcore.redaction import redact
from rlcore.runs.migrate.folders import UNMARKED_PLOTS
from rlcore.support.secrets import shareable
from rlcore.support.written import Note, written_files
from rlcore.tracking.store import Store

if TYPE_CHECKING:
    from mlflow.entities import Run
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

UPLOADS_TAG = "rlcore.uploads"
"""The run tag that records which artifacts rlcore uploaded, beyond those that `_OWN` matches. It holds checksums of
their paths, since the paths themselves might not fit in a tag.
"""
_OWN = re.compile(
    r"[^/]+|evaluation/((at|target)/)?(evaluation\.(json|csv)|worst-\d+\.mp4)|reward-validation/(validation\.json|report\.html)"
    f"|(reward-validation/)?plots/{UNMARKED_PLOTS}"
)

log = logging.getLogger("rlcore")


def upload(store: Store, run_id: str, folder: Path, names: Iterable[str]) -> None:
    """Upload the files and subfolders of `folder` listed in `names` as artifacts of an MLflow run.

    Only files that rlcore wrote are uploaded, with secrets removed. Artifacts that rlcore uploaded earlier under those
    names are deleted if the folder no longer has them.
    """
    names, run = set(names), store.client.get_run(run_id)
    files = [path.relative_to(folder) for name in sorted(names) for path in _files(folder / name)]
    present, recorded = {path.as_posix() for path in files}, set(run.data.tags.get(UPLOADS_TAG, "").split())
    if unrecorded := {_mark(path) for path in present if not _OWN.fullmatch(path)} - recorded:
        store.log(run_id, tags={UPLOADS_TAG: " ".join(sorted(recorded | unrecorded))})
    for file in files:
        with shareable(folder / file) as copy:
            store.client.log_artifact(run_id, str(copy), file.parent.as_posix() if file.parent.name else None)

    stored = list(stored_files(store, run, names))
    gone = (path for path in stored if not (folder / path).exists())
    stale = {path for path in gone if _OWN.fullmatch(path) or _mark(path) in recorded}
    kept = {str(parent) for path in stored if path not in stale for parent in Path(path).parents}
    emptied = {str(parent) for path in stale for parent in Path(path).parents[:-1]} - kept
    for path in sorted(stale | emptied, reverse=True):
        try:
            delete(store, run, path)
        except Exception as error:  # a team's server may forbid it
            log.warning("Cannot remove the outdated %s from MLflow (%s).", path, redact(describe(error)[:300]))


def stored_files(store: Store, run: "Run", names: Iterable[str]) -> Iterator[str]:
    """Yield the path of every artifact file of an MLflow run that lies under one of the top-level `names`."""
    files, names = repository(store, run), set(names)
    waiting = [item for item in files.list_artifacts(None) if item.path in names]
    while waiting:
        if (item := waiting.pop()).is_dir:
            waiting += files.list_artifacts(item.path)
        else:
            yield item.path


def delete(store: Store, run: "Run", path: str) -> None:
    """Delete the artifact file or folder `path` of an MLflow run."""
    from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

    files = repository(store, run)
    if not isinstance(files, LocalArtifactRepository):
        files.delete_artifacts(path)
    # MLflow's own deletion decodes a local path twice, and so misses one with `%20` in it.
    elif (local := Path(files.artifact_dir, path)).is_dir():
        shutil.rmtree(local)
    else:
        with suppress(FileNotFoundError):
            local.unlink()


def repository(store: Store, run: "Run") -> "ArtifactRepository":
    """Return the run's artifact repository.

    `MlflowClient` will not do, since it cannot delete artifacts and its listing includes the files of logged models.
    """
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(run.info.artifact_uri, tracking_uri=store.uri)


def _files(path: Path) -> list[Path]:
    """Return the files at or under `path` that rlcore wrote.

    The user's own files are left out, as they may be private.
    """
    if path.is_dir():
        return [file for file in written_files(path) if not file.name.startswith(".")]
    return [path] if path.is_file() and Note.of(path) else []


def _mark(path: str) -> str:
    return f"{zlib.crc32(path.encode()):08x}"
