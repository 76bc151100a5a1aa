"""Making a run's artifacts equal to a folder's files, without touching those that a user logged."""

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
from rlcore.support.secrets import shareable
from rlcore.support.written import Note, written_files
from rlcore.tracking.store import Store

if TYPE_CHECKING:
    from mlflow.entities import Run
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

UPLOADS_TAG = "rlcore.uploads"
"""Checksums of the paths of uploaded files that `_OWN` does not cover. The paths might not fit in a tag."""
_FIRST_PLOTS = r"(learning-curves?|curriculum-path|constraints|robustness|pairs|held-out-return|agreement)\.png"
"""Those of format 1, which marked neither its pictures nor its uploads."""
_OWN = re.compile(
    r"[^/]+|evaluation/((at|target)/)?(evaluation\.(json|csv)|worst-\d+\.mp4)|reward-validation/(validation\.json|report\.html)"
    f"|(reward-validation/)?plots/{_FIRST_PLOTS}"
)

log = logging.getLogger("rlcore")


def upload(store: Store, run_id: str, folder: Path, names: Iterable[str]) -> None:
    """Upload these files and folders, and remove what rlcore uploaded under them that `folder` no longer has."""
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
    """The paths of the run's artifacts under these top-level names."""
    repository, names = _repository(store, run), set(names)
    waiting = [item for item in repository.list_artifacts(None) if item.path in names]
    while waiting:
        if (item := waiting.pop()).is_dir:
            waiting += repository.list_artifacts(item.path)
        else:
            yield item.path


def delete(store: Store, run: "Run", path: str) -> None:
    from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

    repository = _repository(store, run)
    if not isinstance(repository, LocalArtifactRepository):
        repository.delete_artifacts(path)
    # MLflow's own deletion decodes a local path twice, and so misses one with `%20` in it.
    elif (local := Path(repository.artifact_dir, path)).is_dir():
        shutil.rmtree(local)
    else:
        with suppress(FileNotFoundError):
            local.unlink()


def _repository(store: Store, run: "Run") -> "ArtifactRepository":
    """The client cannot delete, and its listing takes in the files of logged models."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(run.info.artifact_uri, tracking_uri=store.uri)


def _files(path: Path) -> list[Path]:
    """Return what rlcore wrote there. The user's files among them may be private."""
    if path.is_dir():
        return [file for file in written_files(path) if not file.name.startswith(".")]
    return [path] if path.is_file() and Note.of(path) else []


def _mark(path: str) -> str:
    return f"{zlib.crc32(path.encode()):08x}"
