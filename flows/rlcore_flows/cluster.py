"""An existing Dask cluster as a task runner, once its workers are known to be able to do the work."""

import os
import socket
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx

from rlcore.errors import InputError, describe
from rlcore.support.plugins import import_extra
from rlcore.tracking.store import is_served, tracking_uri

CONNECT_SECONDS = 15


def dask_runner(address: str, out: Path, config_folder: str) -> Any:
    runner = import_extra("prefect_dask", "dask").DaskTaskRunner
    from distributed import Client
    from prefect.settings import get_current_settings

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--dask: no scheduler answers at {address} ({describe(error)}).") from error
    with client, tempfile.NamedTemporaryFile(dir=out, prefix=".probe") as probe:
        expected = {
            "probe": probe.name,
            "config_folder": config_folder,
            "version": version("rlcore"),
            "prefect": get_current_settings().api.url,
            # SQLite cannot be shared safely over a network file system.
            "host": socket.gethostname() if not is_served(tracking_uri()) else None,
        }
        answers = client.run(find_obstacle, expected, on_error="return")
    if not answers:
        raise InputError(f"--dask: the scheduler at {address} has no workers.")
    for worker, answer in answers.items():
        if isinstance(answer, Exception):
            answer = f"cannot run rlcore ({describe(answer)}). Install the same rlcore there"
        if answer:
            raise InputError(f"--dask: the worker {worker} {answer}.")
    return runner(address=address)


def find_obstacle(expected: dict[str, Any]) -> str | None:
    """Runs on each worker."""
    probe = Path(expected["probe"])
    if version("rlcore") != expected["version"]:
        return f"has rlcore {version('rlcore')}, not {expected['version']}"
    if not probe.exists() or not os.access(probe.parent, os.W_OK):
        return f"cannot write to {probe.parent}. Put --out on storage that every worker mounts at the same path"
    if not Path(expected["config_folder"]).is_dir():
        return f"cannot see {expected['config_folder']}. Put the config on storage that every worker mounts"
    if expected["host"] not in (None, socket.gethostname()):
        return "is on another machine, so it needs an MLflow server. Set MLFLOW_TRACKING_URI to one"
    try:
        httpx.get(f"{expected['prefect']}/health", timeout=CONNECT_SECONDS)
    except httpx.HTTPError:
        return f"cannot reach Prefect at {expected['prefect']}. Set PREFECT_API_URL to a server that it can"
    return None
