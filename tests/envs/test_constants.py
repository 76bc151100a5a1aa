"""`{value: x}`, and configs in which nothing varies."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import rigs
from batches import batch_of, play
from helpers import cli, config, train

import rlcore
from rlcore.envs.backends.compiled_batch import CompiledBatch
from rlcore.runs.folder import RunFolder
from rlcore.training.checks.check import check

PENDULUM = {"m": 1.7, "max_torque": 3, "action_delay": 2, "sensor_bias": 0.1}
HOPPER = {"body.torso.mass": 5, "friction": 0.4, "observation_delay": 1}


@pytest.mark.parametrize(
    ("env", "constants", "varied"),
    [
        ({"id": "Pendulum-v1"}, {"m": 1.7}, "l"),
        ({"id": "Pendulum-v1"}, PENDULUM, "l"),
        ({"id": "Pendulum-v1", "backend": "gymnasium"}, PENDULUM, "actuator_gain"),
        ({"id": "Pendulum-v1", "backend": "torch"}, PENDULUM, "l"),
        ({"id": "Hopper-v5"}, HOPPER, "body.leg.mass"),
    ],
)
def test_a_constant_acts_as_that_draw_of_a_range_does(env, constants, varied):
    held = batch_of(env, {name: {"value": x} for name, x in constants.items()} | {varied: [0.5, 2]})
    drawn = batch_of(env, {name: [x / 2, x] for name, x in constants.items()} | {varied: [0.5, 2]})
    actions = np.random.default_rng(0).uniform(-3, 3, (30, *held.action_space.shape))
    expected = play(drawn, [*constants.values(), 0.8], actions)
    assert np.array_equal(play(held, [0.8], actions), expected)
    assert not np.allclose(play(batch_of(env, {varied: [0.5, 2]}), [0.8], actions), expected)


def test_a_constant_keeps_the_compiled_path():
    assert isinstance(batch_of({"id": "Pendulum-v1"}, {"m": {"value": 2}}), CompiledBatch)


def test_a_constant_may_be_a_label():
    batch = batch_of({"id": "CartPole-v1"}, {"kinematics_integrator": {"value": "semi-implicit"}})
    with closing(batch):
        play(batch, [], [0])
        assert batch.inner.envs[0].env.unwrapped.kinematics_integrator == "semi-implicit"


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"m": {"value": 1, "range": [1, 2]}}, "a `value` is a constant"),
        ({"m": {"range": [1, 1]}}, "write `value: 1`"),
        ({"m": {"value": -1}}, "parameters.m: -1 is impossible.*Change its value"),
        ({"mas": {"value": 1}}, "has no 'mas'"),
        ({"action_delay": {"value": 1.4}}, "would be rounded"),
        ({"screen_dim": {"value": 300}}, "parameters.screen_dim: it has no effect"),
        ({"l": {"range": [1, 2]}, "screen_dim": {"value": 300}}, "parameters.screen_dim: it has no effect"),
    ],
)
def test_a_constant_that_would_not_act_as_written_is_refused(parameters, message):
    with pytest.raises(rlcore.InputError, match=message):
        check(config(env="Pendulum-v1", parameters=parameters))


def test_a_constant_is_stored_with_the_parameters_and_cannot_change_on_resume():
    train({"iterations": 1}, parameters={"action_delay": {"value": 1}, "mass": {"range": [1, 2]}}, curriculum="target")
    stored = RunFolder("run").read_config()
    assert (list(stored.parameters), stored.data()["parameters"]["action_delay"]["value"]) == (["mass"], 1)
    assert rlcore.load_config(stored, {"seed": 1}).env.constants["action_delay"].value == 1
    with pytest.raises(rlcore.InputError, match=r"parameters\.action_delay\.value cannot change"):
        rlcore.resume("run", {"parameters.action_delay.value": 2}, track=False)


@pytest.mark.parametrize("curriculum", ["auto", "target", "nominal", "uniform"])
@pytest.mark.parametrize("env", [{"id": "Pendulum-v1"}, {"id": "Pendulum-v1", "backend": "torch"}])
def test_a_config_without_parameters_trains(env, curriculum):
    result = train({"iterations": 2}, env=env | {"max_episode_steps": 10}, parameters=None, curriculum=curriculum)
    assert -170 < result["target_return"] < 0


@pytest.mark.parametrize("curriculum", ["spdr", "currot", "doraemon", "adr"])
def test_a_curriculum_that_moves_needs_something_to_vary(curriculum):
    with pytest.raises(rlcore.InputError, match=f"{curriculum} has nothing to move"):
        check(config(parameters={"mass": {"value": 2}}, curriculum={"kind": curriculum, "performance_bound": -15}))


def test_a_run_with_only_constants_is_reported_and_evaluated_at_them():
    train({"iterations": 1}, parameters={"mass": {"value": 2}}, curriculum="auto", report=True)
    assert "<html" in Path("run/report.html").read_text()
    held = rlcore.evaluate("run", track=False, episodes=4)["rows"]
    ranged = config(parameters={"mass": {"range": [1, 3]}})
    at = [rlcore.evaluate(ranged, "run", f"at{x}", track=False, episodes=4, at=f"mass={x}")["rows"] for x in (2, 1)]
    assert [row["kind"] for row in held] == ["target"]
    assert at[0][0]["mean"] == held[0]["mean"] != at[1][0]["mean"]


@pytest.mark.parametrize("backend", ["auto", "gymnasium", "torch"])
def test_a_delay_in_seconds_goes_by_a_constant_step_length(backend):
    env, halved = {"id": "Pendulum-v1", "backend": backend}, {"dt": {"value": 0.5, "relative": True}}
    actions = np.linspace(-2, 2, 10)[:, None]
    in_seconds = play(batch_of(env, halved | {"action_delay": {"value": 0.1, "unit": "seconds"}}), [], actions)
    in_steps = play(batch_of(env, {"dt": {"value": 0.025}, "action_delay": {"value": 4}}), [], actions)
    assert in_seconds == pytest.approx(in_steps, abs=1e-6)


def test_a_policy_that_would_see_the_parameters_is_exported_without_any():
    train({"iterations": 1}, parameters=None, curriculum="auto", observation={"parameters": "both"})
    assert cli("export", "run").exit_code == 0
    assert rlcore.load_policy("run").act(np.zeros((3, 2))).shape == (3, 1)


def test_a_fit_replays_with_the_constants_and_leaves_them_alone():
    first, *known = rigs.TRUTH
    parameters = {name: {"value": rigs.TRUTH[name]} for name in known} | {first: rigs.RANGES[first]}
    fit = rigs.fitted(rigs.config(ranges=parameters), rigs.swing(seconds=3))
    assert rigs.values(fit) == pytest.approx({first: rigs.TRUTH[first]}, rel=1e-4)
