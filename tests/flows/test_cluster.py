"""What a real Dask cluster on loopback is sent, and what it must have itself."""

import pickle
from pathlib import Path
from unittest import mock

import pytest
from helpers import config
from prefect.settings import PREFECT_API_KEY, temporary_settings

import rlcore
from rlcore.runs.labels import Labels
from rlcore_flows import cluster, trial_runner

CREDENTIALS = {
    "MLFLOW_TRACKING_URI": "http://me:made-up-1@127.0.0.1:9",
    "MLFLOW_TRACKING_PASSWORD": "made-up-2",
    "MLFLOW_TRACKING_TOKEN": "made-up-3",
}


def test_trials_for_dask_carry_no_credentials(monkeypatch):
    for name, value in (CREDENTIALS | {"MLFLOW_TRACKING_USERNAME": "me"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(trial_runner, "dask_runner", mock.MagicMock())
    monkeypatch.setattr(trial_runner, "open_parent_run", lambda *_: {"mlflow_run_id": None, "mlflow_url": None})
    with trial_runner.trial_runner(config(), "0", "sweep", Path(), None, "address", Labels()) as runner:
        assert b"made-up" not in pickle.dumps(runner.surroundings)
        assert runner.surroundings.environment["MLFLOW_TRACKING_USERNAME"] == "me"


def test_a_worker_that_lacks_a_secret_is_refused():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False, "n_workers": 1}
    referring = config({"env.kwargs.api_key": "${env:PLANT_KEY}"})
    with (
        distributed.LocalCluster(**local) as workers,
        pytest.raises(rlcore.InputError, match=r"lacks MLFLOW_TRACKING_PASSWORD, .*MLFLOW_TRACKING_URI, PLANT_KEY"),
    ):
        cluster.dask_runner(workers.scheduler_address, Path.cwd(), referring, CREDENTIALS)


def test_prefects_credentials_do_not_leave_the_machine_unencrypted():
    cluster._require_private_connections(["tcp://node.example:8786"])
    with temporary_settings({PREFECT_API_KEY: "made-up-4"}):
        cluster._require_private_connections(["tls://node.example:8786", "tcp://127.0.0.1:8786"])
        with pytest.raises(rlcore.InputError, match="unencrypted"):
            cluster._require_private_connections(["tcp://127.0.0.1:8786", "tcp://node.example:8786"])
