import os
from contextlib import ExitStack
from unittest import mock

import pytest

from rlcore.support.home import switch_off_telemetry
from rlcore.support.threads import limited_threads
from rlcore_flows.servers.choice import prefect_server

for name in list(os.environ):
    if name.startswith(("PREFECT_", "MLFLOW_")):
        del os.environ[name]
switch_off_telemetry()
pytest_plugins = ["browsing"]


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One RLCORE_HOME for the session, since making its databases takes a while."""
    folder = tmp_path_factory.mktemp("home")
    os.environ |= {"RLCORE_HOME": str(folder), "PREFECT_PROFILES_PATH": str(folder / "no-profiles.toml")}
    return folder


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with limited_threads(1):
        yield


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    """An empty RLCORE_HOME, for a test that is about starting, stopping or losing the local servers."""
    monkeypatch.setenv("RLCORE_HOME", str(folder := tmp_path / "new home"))
    return folder


@pytest.fixture(scope="session")
def shared_server(home):
    """The API address of the home's Prefect server, which stays up. Commands join it instead of starting one."""
    with ExitStack() as stack:
        with mock.patch.dict(os.environ):  # other tests must not find the address there
            server = stack.enter_context(prefect_server(0))
            server.wait()
        yield f"{server.ui_url}/api"


@pytest.fixture
def prefect_client(shared_server, home):
    """A client of the shared server. Meanwhile flows, and commands run by `helpers.cli`, use it from this process."""
    from prefect import get_client, settings
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    chosen = {
        settings.PREFECT_API_URL: shared_server,
        settings.PREFECT_UI_URL: shared_server.removesuffix("/api"),
        settings.PREFECT_HOME: home / "prefect",
    }
    with (
        mock.patch.dict(os.environ, PREFECT_API_URL=shared_server),
        settings.temporary_settings(chosen),
        get_client(sync_client=True) as client,
    ):
        yield client
        for worker in (EventsWorker, APILogWorker):  # at exit they would wait for a server that has gone
            worker.drain_all()
