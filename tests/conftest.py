import os

import pytest

from rlcore.support.home import switch_off_telemetry
from rlcore.support.threads import limited_threads

for name in list(os.environ):
    if name.startswith(("PREFECT_", "MLFLOW_")):
        del os.environ[name]
switch_off_telemetry()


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
