"""Connects a study to an existing Dask cluster, after checking that every worker can run its trials."""

import os
import socket
import tempfile
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from prefect.settings import get_current_settings

from rlcore.config.run_config import RunConfig
from rlcore.errors import InputError, describe
from rlcore.redaction import is_named_secret, redact
from rlcore.support.plugins import import_extra
from rlcore.support.secrets import variables_in
from rlcore.tracking.store import is_served, tracking_uri

CONNECT_SECONDS = 15


def without_credentials(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables that hold no secret, and so may be sent to a Dask worker.

    Other people may be able to read Dask's connections and its scheduler's state.
    """
    return {name: x for name, x in variables.items() if not is_named_secret(name, x) and redact(x) == x}


def dask_runner(address: str, out: Path, config: RunConfig, tracking: Mapping[str, str]) -> Any:
    """Return a Prefect task runner for the Dask scheduler at `address`, or raise InputError if a worker is unfit.

    Every worker must have this version of rlcore, see the config's folder, be able to write to the study's folder
    `out`, and reach Prefect. `tracking` holds the environment variables that say how to reach MLflow. The secret ones
    are never sent, so each worker must have them set itself.
    """
    runner = import_extra("prefect_dask", "dask").DaskTaskRunner
    from distributed import Client

    withheld = {name: redact(tracking[name]) for name in tracking.keys() - without_credentials(tracking).keys()}
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--dask: no scheduler answers at {address} ({describe(error)}).") from error
    with client, tempfile.NamedTemporaryFile(dir=out, prefix=".probe") as probe:
        _require_private_connections([client.scheduler.address, *client.nthreads()])
        expected = {
            "probe": probe.name,
            "config_folder": config.folder,
            "variables": sorted({*withheld, *variables_in(config.given())}),
            "mlflow": withheld.get("MLFLOW_TRACKING_URI"),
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


def _require_private_connections(addresses: Iterable[str]) -> None:
    """Raise InputError if Prefect has credentials and any address is both remote and unencrypted.

    Prefect sends all of its settings, credentials included, along with every task.
    """
    settings = get_current_settings()
    url = settings.api.url or ""
    if settings.api.key or settings.api.auth_string or settings.client.custom_headers or redact(url) != url:
        for address in addresses:
            parts = urlsplit(address)
            if parts.scheme not in ("tls", "wss", "inproc") and parts.hostname not in ("127.0.0.1", "::1", "localhost"):
                raise InputError(
                    f"--dask: Prefect's credentials would travel to {address} unencrypted. "
                    "Start the cluster with TLS, and give its tls:// address."
                )


def find_obstacle(expected: dict[str, Any]) -> str | None:
    """Return why this Dask worker cannot run the study's trials, or None if it can.

    `dask_runner` runs this function on each worker, with the facts in `expected` taken from the submitting machine.
    """
    probe = Path(expected["probe"])
    if version("rlcore") != expected["version"]:
        return f"has rlcore {version('rlcore')}, not {expected['version']}"
    if not probe.exists() or not os.access(probe.parent, os.W_OK):
        return f"cannot write to {probe.parent}. Put --out on storage that every worker mounts at the same path"
    if not Path(expected["config_folder"]).is_dir():
        return f"cannot see {expected['config_folder']}. Put the config on storage that every worker mounts"
    if expected["host"] not in (None, socket.gethostname()):
        return "is on another machine, so it needs an MLflow server. Set MLFLOW_TRACKING_URI to one"
    if missing := [name for name in expected["variables"] if name not in os.environ]:
        return f"lacks {', '.join(missing)}. rlcore sends no secret to a worker, so set that where the worker starts"
    if expected["mlflow"] and redact(os.environ["MLFLOW_TRACKING_URI"]) != expected["mlflow"]:
        return f"has another MLFLOW_TRACKING_URI than {expected['mlflow']}. Set that, with its credentials"
    try:
        httpx.get(f"{expected['prefect']}/health", timeout=CONNECT_SECONDS)
    except httpx.HTTPError:
        return f"cannot reach Prefect at {expected['prefect']}. Set PREFECT_API_URL to a server that it can"
    return None
