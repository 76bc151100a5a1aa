import pytest
from helpers import train

import rlcore
from rlcore.runs.folder import RunFolder
from rlcore.support.tensor_file import read_tensors


def test_a_warm_start_begins_from_the_earlier_policy():
    train(out="earlier")
    train({"warm_start": "earlier", "learner.learning_rate": 1e-9, "curriculum.retry_below": 0, "iterations": 1})
    before, after = (
        read_tensors(RunFolder(name).journal.checkpoints()[-1])[0]["policy.net.0.weight"] for name in ("earlier", "run")
    )
    assert after == pytest.approx(before, abs=1e-6)
    with pytest.raises(rlcore.InputError, match=r"warm_start: .*another learner\.hidden"):
        train({"warm_start": "earlier", "learner.hidden": [3]}, "other")


@pytest.mark.parametrize(
    ("kind", "key", "value"), [("ppo", "learner.activation", "relu"), ("reinforce", "learner.optimiser", "rmsprop")]
)
def test_weights_are_not_reused_under_settings_that_change_their_meaning(kind, key, value):
    train(learner=kind, iterations=1)
    with pytest.raises(rlcore.InputError, match=f"trained with another {key}"):
        train({"warm_start": "run", key: value}, "other", learner=kind)
    with pytest.raises(rlcore.InputError, match=f"{key} cannot change"):
        rlcore.resume("run", {key: value}, track=False)
