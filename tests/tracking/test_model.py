import numpy as np
from helpers import config

import rlcore


def test_the_policy_is_an_mlflow_model_that_can_be_registered(home, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    run_id, batch = rlcore.run(config(), "run")["mlflow_run_id"], np.ones((3, 2), np.float32)
    version = mlflow.register_model(f"runs:/{run_id}/model", "slider").version
    for uri in (f"runs:/{run_id}/model", f"models:/slider/{version}"):
        assert np.array_equal(mlflow.pyfunc.load_model(uri).predict(batch), rlcore.load_policy("run").act(batch))
