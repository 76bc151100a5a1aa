"""Episodes run on from one iteration into the next, and a resumed run finds them where they were."""

import pytest
from helpers import bits, table, train
from toys import Slider

import rlcore

LONG = {"env.kwargs.steps": 70, "steps_per_iteration": 120, "iterations": 5, "max_steps": 9000}  # 30 steps of each row


@pytest.mark.parametrize(("carry", "lengths"), [(True, ["", "", "70.0", "", "70.0"]), (False, [None] * 5)])
def test_episodes_longer_than_an_iteration_reach_their_end(carry, lengths):
    train(LONG | {"carry_episodes": carry}, curriculum="target")
    assert [row.get("train/episode_length") for row in table("run/metrics.csv")] == lengths


@pytest.mark.slow
@pytest.mark.parametrize(
    "task",
    [
        {
            "env": {"id": "toys:Slider", "kwargs": {"steps": 70}},
            "curriculum": {"performance_bound": -99, "episodes": 12},
        },
        {
            "env": "CartPole-v1",
            "parameters": {
                "length": {"range": [0.3, 2]},
                "action_delay": {"range": [0, 2]},
                "sensor_noise": {"range": [0, 0.01]},
            },
        },
        {"env": "Hopper-v5", "parameters": {"body.*.mass": {"range": [0.5, 1.5], "relative": True}}},
    ],
)
def test_replayed_episodes_give_the_bits_of_unbroken_ones(task):
    settings = {
        "curriculum": "auto",
        "observation": {"history": 2},
        "steps_per_iteration": 100,
        "max_steps": 9000,
    } | task
    train(out="whole", iterations=4, **settings)
    train(iterations=1, **settings)
    for iterations in (2, 4):
        rlcore.resume("run", {"iterations": iterations}, track=False)
    assert bits("run") == bits("whole")


def test_an_unbroken_run_replays_nothing(monkeypatch):
    taken, step = [], Slider.step

    def counted(_, record):
        if record is None:  # the check is over
            monkeypatch.setattr(Slider, "step", lambda *given: taken.append(1) or step(*given))

    result = train(LONG | {"evaluation": {"every": 99, "episodes": 1}}, curriculum="target", watch=counted)
    assert len(taken) == result["train_steps"] + 70


def test_other_numbers_of_environments_begin_new_episodes():
    train(LONG | {"iterations": 1}, curriculum="target")
    assert rlcore.resume("run", {"iterations": 3, "learner.envs": 2}, track=False)["train_steps"] == 360
    assert [row.get("train/episodes") for row in table("run/metrics.csv")] == ["0.0", "0.0", "2.0"]
