"""The folder `RLCORE_HOME`, which holds the local Prefect and MLflow databases, and process-wide settings."""

import gc
import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from rlcore.errors import InputError

MLFLOW_PORT = 5000

_NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}


def collect_garbage_rarely() -> None:
    """Make Python's garbage collector run less often. Call this only in processes that rlcore starts.

    At the default rate, collection takes a fifth of the time of importing the large libraries.
    """
    gc.set_threshold(50_000, 10, 10)


def switch_off_telemetry() -> None:
    """Set the environment variables that stop Prefect and MLflow from reporting usage, unless the user has set them.

    Call this before importing either library.
    """
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def home() -> Path:
    """Return the folder that `RLCORE_HOME` names, by default `~/.rlcore`, and create it if it is missing."""
    folder = Path(os.environ.get("RLCORE_HOME") or "~/.rlcore").expanduser().resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {folder} ({error.strerror}). Set RLCORE_HOME to a folder.") from error
    return folder


def database_url(database: Path, driver: str = "sqlite") -> str:
    """Return the SQLAlchemy URL of a SQLite file, with characters such as `?` in its path quoted."""
    from sqlalchemy import URL

    return URL.create(driver, database=str(database)).render_as_string()


@contextmanager
def setting_up(database: Path) -> Iterator[None]:
    """Hold a lock while the `with` block creates or migrates a SQLite database, so that processes take turns.

    Neither Prefect nor MLflow can finish a database whose creation was killed. A marker file shows that case, and the
    half-made database, which holds no runs yet, is deleted first.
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


def mlflow_ui_url() -> str:
    """Return the address at which `rlcore ui` last served MLflow, or the default address if it never has."""
    address = home() / "mlflow.json"
    return json.loads(address.read_text())["url"] if address.exists() else f"http://127.0.0.1:{MLFLOW_PORT}"


def this_process() -> dict[str, str]:
    """Return tags with this host's name and this process's id, which `has_died` can check later."""
    return {"rlcore.host": socket.gethostname(), "rlcore.pid": str(os.getpid())}


def has_died(tags: Mapping[str, Any]) -> bool:
    """Return whether the process in tags from `this_process` has ended. For another machine's process, return False."""
    if tags.get("rlcore.host") != socket.gethostname():
        return False
    try:
        return psutil.Process(int(tags["rlcore.pid"])).status() == psutil.STATUS_ZOMBIE
    except (psutil.Error, KeyError, ValueError) as error:
        return isinstance(error, psutil.NoSuchProcess)
