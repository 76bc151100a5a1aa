"""Chooses between a Prefect server that the user has configured and rlcore's local one.

Enter `prefect_server` before importing Prefect, which reads its settings from the environment on import.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rlcore.errors import InputError
from rlcore.redaction import redact
from rlcore.support.home import MLFLOW_PORT, home
from rlcore_flows.servers.former_ports import kept_port
from rlcore_flows.servers.local_server import HOST, LocalServer

PREFECT_PORT = 4200

_CLIENT_SETTINGS = {
    # Prefect's lines go to its UI; the terminal shows rlcore's progress.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
    # By default a server that has gone away holds every call for a minute.
    "PREFECT_CLIENT_MAX_RETRIES": "2",
    "PREFECT_API_REQUEST_TIMEOUT": "20",
}


class PrefectServer:
    """The Prefect server that this process and its child processes talk to. `prefect_server` makes it."""

    def __init__(self, api: str, local: LocalServer | None, settings: ExitStack) -> None:
        os.environ["PREFECT_API_URL"] = self._api = api
        self._local, self._settings = local, settings

    @property
    def local(self) -> bool:
        """Whether this is rlcore's local server, and not one that the user has configured."""
        return self._local is not None

    @property
    def ui_url(self) -> str:
        return self._api.rstrip("/").removesuffix("/api")

    def wait(self) -> None:
        """Return once the server answers.

        A local server that has died is restarted, on another port if its own is taken. A configured server that does
        not answer raises InputError.
        """
        if self._local is None:
            _require_answer(self._api)
            return
        self._local.wait()
        if (api := f"{self._local.url}/api") != self._api:
            from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL, temporary_settings

            os.environ["PREFECT_API_URL"] = self._api = api
            self._settings.enter_context(temporary_settings({PREFECT_API_URL: api, PREFECT_UI_URL: self.ui_url}))


@contextmanager
def prefect_server(port: int | None = None) -> Iterator[PrefectServer]:
    """Point Prefect at the user's configured server or, if there is none, at the local one, and yield that server.

    The local server starts in the background, on `port` if that is free. The default is the port that it had last
    time. Call `wait` before using it:

    ```python
    with prefect_server() as server:
        from rlcore_flows.training import train

        server.wait()
        train("point-mass")
    ```
    """
    for name, value in _CLIENT_SETTINGS.items():
        os.environ.setdefault(name, value)
    if configured := configured_prefect_api():
        address = urlsplit(configured)
        if address.username:  # out of the address, where Prefect would log them
            os.environ["PREFECT_API_AUTH_STRING"] = unquote(f"{address.username}:{address.password or ''}")
        yield PrefectServer(redact(configured), None, ExitStack())
        return
    (home() / "prefect").mkdir(exist_ok=True)
    os.environ["PREFECT_HOME"] = str(home() / "prefect")
    for name in ("NO_PROXY", "no_proxy"):
        os.environ[name] = ",".join(filter(None, [os.environ.get(name), HOST]))
    port = kept_port("prefect", PREFECT_PORT) if port is None else port
    local = LocalServer("prefect", "rlcore_flows.servers.prefect_process", port, "/api/health")
    with local, ExitStack() as settings:
        yield PrefectServer(f"{local.url}/api", local, settings)


def mlflow_ui(port: int = MLFLOW_PORT) -> LocalServer:
    """Return the local server for MLflow's UI, which starts when it is entered as a context manager."""
    return LocalServer("mlflow", "rlcore_flows.servers.mlflow_process", port, "/health")


def configured_prefect_api() -> str | None:
    """Return the API address that the user has configured for Prefect, or None if there is none.

    The address may be in `PREFECT_API_URL`, a Prefect profile, .env, prefect.toml or pyproject.toml. A child process
    reads those files, because importing Prefect here would freeze its settings before rlcore has chosen them.
    """
    if url := os.environ.get("PREFECT_API_URL"):
        return url
    profiles = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser() / "profiles.toml"
    clues = {
        Path(os.environ.get("PREFECT_PROFILES_PATH") or profiles): b"PREFECT_API_URL",
        Path(".env"): b"PREFECT_",
        Path("prefect.toml"): b"",
        Path("pyproject.toml"): b"tool.prefect",
    }
    if not any(path.is_file() and clue in path.read_bytes() for path, clue in clues.items()):
        return None
    question = "from prefect.settings import Settings; print(Settings().api.url or '')"
    answer = subprocess.run([sys.executable, "-P", "-c", question], capture_output=True, text=True, check=False)
    if answer.returncode:
        raise InputError(f"Prefect cannot read its settings: {answer.stderr.strip().splitlines()[-1]}")
    return answer.stdout.strip() or None


def _require_answer(api: str) -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if problem := client.api_healthcheck():
            raise InputError(
                f"The Prefect server at {api} does not answer ({problem}). Start it, or unset "
                "PREFECT_API_URL (or switch profile) to use the local one."
            )
