"""Stores Optuna's journal in a study's folder, in a way that survives a kill or a full disk."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock
from optuna.storages.journal import JournalFileBackend

from rlcore.support.files import append, write_atomically
from rlcore.support.written import Note, note_lock


class JournalFile(JournalFileBackend):
    """An Optuna journal backend that drops a half-written last line, and whose lock is released if its process dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        note_lock(lock_file := path.with_name(f".{path.name}.lock"))
        self._file_lock = FileLock(lock_file)  # Optuna's own would outlast a process that is killed
        with self._file_lock:
            self._keep_whole_lines()
        super().__init__(str(path))

    def _keep_whole_lines(self) -> None:
        content = self._path.read_bytes() if self._path.exists() else b""
        write_atomically(self._path, content[: content.rfind(b"\n") + 1], is_state=True)

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with self._file_lock:
            note = Note.of(self._path)
            if not (note and note.contents[-1].size == self._path.stat().st_size):  # another trial was killed
                self._keep_whole_lines()
            append(self._path, "".join(json.dumps(log, separators=(",", ":")) + "\n" for log in logs))
