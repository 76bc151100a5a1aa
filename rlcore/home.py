"""What runs share: RLCORE_HOME with its embedded databases, and the settings of third-party code."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from rlcore.errors import InputError

_NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}


def switch_off_telemetry() -> None:
    """Call before importing Prefect or MLflow. A variable that the user has set is kept."""
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def home() -> Path:
    folder = Path(os.environ.get("RLCORE_HOME") or "~/.rlcore").expanduser().resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {folder} ({error.strerror}). Set RLCORE_HOME to a folder.") from error
    return folder


@contextmanager
def setting_up(database: Path) -> Iterator[None]:
    """Let one process at a time create or migrate a SQLite database.

    Neither Prefect nor MLflow can finish a database whose creation was killed. A marker
    shows that case, and the half-made file, which holds no runs yet, is started over.
    """
    marker = database.with_name(f"{database.name}.creating")
    with FileLock(database.with_name(f"{database.name}.lock")):
        if marker.exists():
            for suffix in ("", "-wal", "-shm", "-journal"):
                database.with_name(database.name + suffix).unlink(missing_ok=True)
        if not database.exists():
            marker.touch()
        yield
        marker.unlink(missing_ok=True)


def redact(text: str) -> str:
    """Remove the credentials from every address in `text`."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(?i)([?&][\w-]*(?:password|token|secret|key)[\w-]*=)[^&\s'\"]+", r"\1***", text)
