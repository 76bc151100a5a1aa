"""What runs share: RLCORE_HOME with its embedded databases, and the settings of third-party code."""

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
    """For processes of our own. At Python's default rate, a fifth of the time of large imports goes to that."""
    gc.set_threshold(50_000, 10, 10)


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


def database_file(name: str, *, sign_of_use: str) -> Path:
    """The home's SQLite database of this name.

    The first release left the path unquoted in its URL, so a home with `?` or `%20` in its path got its database
    elsewhere. That one stays in use if `sign_of_use`, a name in the home, shows that this home did use it.
    """
    from sqlalchemy import make_url

    own = home() / name
    misplaced = Path(make_url(f"sqlite:///{own}").database or own)
    return misplaced if not own.exists() and misplaced.is_file() and (home() / sign_of_use).exists() else own


def database_url(database: Path, driver: str = "sqlite") -> str:
    """With whatever in the path would be read as part of a URL quoted."""
    from sqlalchemy import URL

    return URL.create(driver, database=str(database)).render_as_string()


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


def mlflow_ui_url() -> str:
    """Where `rlcore ui` last served the embedded store, or else where it will."""
    address = home() / "mlflow.json"
    return json.loads(address.read_text())["url"] if address.exists() else f"http://127.0.0.1:{MLFLOW_PORT}"


def this_process() -> dict[str, str]:
    """Tags that let a later command see whether a run's process still exists."""
    return {"rlcore.host": socket.gethostname(), "rlcore.pid": str(os.getpid())}


def has_died(tags: Mapping[str, Any]) -> bool:
    """False where that cannot be told, as for another machine's process."""
    if tags.get("rlcore.host") != socket.gethostname():
        return False
    try:
        return psutil.Process(int(tags["rlcore.pid"])).status() == psutil.STATUS_ZOMBIE
    except (psutil.Error, KeyError, ValueError) as error:
        return isinstance(error, psutil.NoSuchProcess)
