"""An MLflow model acts as its policy does, or refuses."""

from pathlib import Path

import numpy as np
import pytest
from helpers import train

import rlcore
from rlcore.runs.folder import RunFolder
from rlcore.tracking.model import write_model


def model_of(run):
    import mlflow

    write_model(RunFolder(run), "0", Path("model"))
    return mlflow.pyfunc.load_model("model")


@pytest.mark.parametrize("changes", [{"observation.history": 2}, {"learner.memory": "gru"}])
def test_a_policy_that_remembers_predicts_only_an_episodes_first_step(changes):
    train({"iterations": 1} | changes, curriculum="target")
    model, policy, observations = model_of("run"), rlcore.load_policy("run"), np.full((1, 2), 0.3)
    assert model.predict(observations) == rlcore.load_policy("run").act(observations)
    with pytest.raises(rlcore.InputError, match="get_raw_model"):
        model.predict(observations)
    first, second = (model.get_raw_model().act(observations) for _ in range(2))
    assert first == policy.act(observations) != second == policy.act(observations)
