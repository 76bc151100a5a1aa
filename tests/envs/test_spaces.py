import shutil
from contextlib import closing
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
from batches import batch_of
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import PROBE, SEEDED, train
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Probe

import rlcore
from rlcore.envs.spaces import ActionMap, space_from_json, space_to_json, stack
from rlcore.jobs.export import export_run


@pytest.mark.parametrize("observations", ["box", "discrete", "multi", "dict"])
def test_spaces_survive_json(observations):
    with closing(batch_of({"id": "toys:Match", "kwargs": {"observations": observations}}, {"pay": [1, 2]})) as batch:
        assert space_from_json(space_to_json(batch.observation_space)) == batch.observation_space


def test_integer_actions_are_rounded():
    layout = ActionMap(gymnasium.spaces.Box(-1, 1, (1,), np.int32))
    assert layout(np.array([[-0.6], [-0.4], [0.4], [0.6], [9]])).tolist() == [[-1], [0], [0], [1], [1]]


@pytest.mark.parametrize(("low", "high", "dtype"), [(-np.inf, np.inf, np.int64), (0, 2**64 - 1, np.uint64)])
def test_the_widest_integer_bounds_survive_json(low, high, dtype):
    space = gymnasium.spaces.Box(low, high, (2,), dtype)
    restored = space_from_json(space_to_json(space))
    assert restored.contains(np.array([0, 10**18], dtype))
    assert restored.contains(restored.sample())


@pytest.mark.parametrize(
    ("low", "high", "actions"),
    [
        (5, np.inf, [5, 5, 10, 15]),
        (0, np.inf, [0, 0, 1, 2]),
        (-np.inf, -3, [-12, -9, -6, -3]),
        (-3e38, 0, [-3, -2, -1, 0]),
    ],
)
def test_actions_bounded_on_one_side_lie_near_their_bound(low, high, actions):
    assert ActionMap(Box(low, high, (1,)))(np.array([[-2.0], [-1], [0], [1]])).ravel().tolist() == actions


def test_a_policy_of_format_1_keeps_its_scale_of_such_actions(monkeypatch):
    monkeypatch.setitem(Probe.spaces, "action", Box(0, np.inf, (1,)))
    train({"learner.learning_rate": 1e-12}, env="toys:Probe", **PROBE)
    now, manifest = rlcore.load_policy("run").act([[0.0]]), Path("run/run.json")
    manifest.write_text(manifest.read_text().replace('"format": 3', '"format": 1'))
    assert (now.item(), rlcore.load_policy("run").act([[0.0]]).item()) == pytest.approx((1, 0), abs=0.05)


@st.composite
def boxes(draw, least_size):
    dtype = draw(st.sampled_from([np.float32, np.float64, np.int8, np.int64, np.uint8]))
    shape = draw(st.sampled_from([(), (1,), (2, 2), (least_size,)]))
    low = draw(st.integers(0 if dtype is np.uint8 else -9, 9)) + 0.1 * (dtype in (np.float32, np.float64))
    high = low + draw(st.integers(0, 9))
    if dtype is not np.uint8:
        low, high = draw(st.sampled_from([low, -np.inf])), draw(st.sampled_from([high, np.inf]))
    return Box(low, high, shape, dtype)


WHOLE = st.sampled_from([np.int64, np.int32, np.int8])
DISCRETE = st.builds(Discrete, st.integers(1, 4), start=st.integers(-2, 2), dtype=WHOLE) | st.builds(
    lambda counts, start, dtype: MultiDiscrete(counts, dtype, start=np.full(np.shape(counts), start)),
    st.sampled_from([[2], [1, 3], [[2, 3], [4, 2]]]),
    st.integers(-2, 2),
    WHOLE,
)
PART = boxes(0) | DISCRETE | st.just(MultiBinary(2))
OBSERVATIONS = (
    boxes(1) | DISCRETE | st.builds(lambda a, b: Dict([("z", a), ("a", Tuple([b, Discrete(2)]))]), PART, PART)
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(SEEDED, max_examples=40)
@given(OBSERVATIONS, boxes(1) | DISCRETE, st.sampled_from(["ppo", "reinforce", "zero-order", "dqn"]), st.integers(0, 1))
def test_every_action_sent_or_returned_is_in_its_space(observations, actions, kind, history):
    shutil.rmtree("run", ignore_errors=True)
    continuous = isinstance(actions, Box)
    learner = {"kind": "ppo" if continuous and kind in ("dqn", "zero-order") else kind, "envs": 2, "hidden": [4]}
    effects = {name: {"range": [0, 1], "check": False} for name in ("action_delay", "action_noise")}
    with mock.patch.dict(Probe.spaces, observation=observations, action=actions):  # Probe refuses other actions
        task = PROBE | {"parameters": PROBE["parameters"] | effects, "observation": {"history": history}}
        train(env="toys:Probe", learner=learner | ({"memory": 50} if learner["kind"] == "dqn" else {}), **task)
    policy = rlcore.load_policy("run", seed=0)
    observations.seed(0)
    batch = stack(observations, [observations.sample() for _ in range(8)])
    for chosen in (policy.act(batch), policy.act(batch, greedy=False)):
        assert chosen.dtype == actions.dtype
        assert all(actions.contains(np.asarray(action)) for action in chosen)
    if learner["kind"] != "dqn":
        assert export_run("run", "onnx", Path("run/policy.onnx")).figures["difference"] < 1e-4
