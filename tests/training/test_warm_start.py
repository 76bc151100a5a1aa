import numpy as np
import pytest
from helpers import TESTS, train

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
    ("kind", "key", "value"), [("ppo", "learner.activation", "tanh"), ("reinforce", "learner.optimiser", "rmsprop")]
)
def test_weights_are_not_reused_under_settings_that_change_their_meaning(kind, key, value):
    train(learner=kind, iterations=1)
    with pytest.raises(rlcore.InputError, match=f"trained with another {key}"):
        train({"warm_start": "run", key: value}, "other", learner=kind)
    with pytest.raises(rlcore.InputError, match=f"{key} cannot change"):
        rlcore.resume("run", {key: value}, track=False)


def test_a_warm_start_keeps_the_order_and_scale_of_the_parameters_that_it_sees():
    seen = {"observation": {"parameters": "both"}, "curriculum": "target", "iterations": 1}
    earlier = {"mass": {"range": [0.5, 2]}, "drag": {"range": [0.1, 0.6]}}
    train({"learner.learning_rate": 0.01}, "earlier", parameters=earlier, **seen)
    frozen = {"warm_start": "earlier", "learner.learning_rate": 1e-12, "steps_per_iteration": 4}
    train(frozen, parameters={"drag": {"range": [0.1, 0.7]}, "mass": {"range": [0.5, 2.5]}}, **seen)
    before, after = (
        rlcore.load_policy(run).act([[0.3, 0.1]] * 2, parameters={"mass": [0.6, 1.9], "drag": 0.2})
        for run in ("earlier", "run")
    )
    assert after == pytest.approx(before, abs=0.02)  # four more steps have entered the statistics
    assert rlcore.load_config("run/config.yaml").parameters["mass"].input_range == (0.5, 2)
    for other, message in [
        ({"mass": earlier["mass"], "paint": {"range": [1, 2]}}, "see the parameters mass, drag"),
        (earlier | {"mass": {"range": [0.5, 2], "relative": True}}, "another path, setter, `relative`"),
    ]:
        with pytest.raises(rlcore.InputError, match=message):
            train(frozen, "other", parameters=other, **seen)


def test_a_warm_start_whose_actions_would_be_stretched_is_refused():
    task = {"env": {"id": "Pendulum-v1", "max_episode_steps": 5}, "curriculum": "target", "iterations": 1}
    train(parameters={"max_torque": {"range": [1, 2]}}, **task)
    with pytest.raises(rlcore.InputError, match=r"actions were Box\(-2.0, 2.0.*now Box\(-6.0, 6.0"):
        train({"warm_start": "run"}, "other", parameters={"max_torque": {"range": [1, 6]}}, **task)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_warm_start_may_add_a_parameter_that_only_the_critic_sees(compiled):
    mass, drag = {"mass": {"range": [0.5, 2]}}, {"drag": {"range": [0.1, 0.6]}}
    train({"learner.compiled": compiled}, "earlier", parameters=mass, iterations=1)
    train({"warm_start": "earlier"}, parameters=drag | mass, iterations=1)
    before, start = read_tensors(RunFolder("earlier").journal.policy())[0], read_tensors(RunFolder("run").warm_start)[0]
    assert np.array_equal(start["critic.0.weight"], np.pad(before["critic.0.weight"], [(0, 0), (0, 1)]))
    assert list(rlcore.load_config("run/config.yaml").parameters) == ["mass", "drag"]


def test_a_warm_start_from_the_release_takes_its_network_as_it_was():
    task = {
        "env": {"id": "Pendulum-v1", "max_episode_steps": 10},
        "parameters": {"l": {"range": [0.5, 2]}},
        "iterations": 1,
    }
    train({"warm_start": str(TESTS / "data/format_1/runs/nominal"), "learner.hidden": [8]}, **task)
    written = rlcore.load_config("run/config.yaml")
    assert (written.learner.activation, written.observation.parameters) == ("tanh", "hidden")
