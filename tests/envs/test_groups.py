"""The critic's parts of an observation reach the critic alone, and effects address the actor's parts by name."""

import numpy as np
import onnxruntime
import pytest
from batches import batch_of, start
from grouped import SPACE, STEPS, Single, shown
from gymnasium.spaces import Box, Dict
from helpers import collector_for, config, train

import rlcore
from rlcore.envs.groups import Groups
from rlcore.envs.spaces import flatten
from rlcore.jobs.export import export_run
from rlcore.runs.folder import RunFolder
from rlcore.support.tensor_file import read_tensors

SINGLE, TENSORS = {"id": "grouped:Single"}, {"id": "grouped_simulators:Tensors"}
BACKENDS = {
    "single": SINGLE,
    "workers": SINGLE | {"workers": 1},
    "vector": {"id": "grouped:vector", "backend": "vector"},
    "batch": {"id": "unused", "backend": "grouped:Backend"},
    "robot": {"id": "grouped_simulators:Quadruped", "backend": "mujoco"},
    "single robot": {"id": "grouped_simulators:Quadruped", "backend": "gymnasium"},
    "tensors": TENSORS,
    "self-resetting": {"id": "grouped_simulators:Adapted"},
}
SHORT = {"parameters": {"pay": {"range": [1, 2]}}, "curriculum": "target", "iterations": 1, "steps_per_iteration": 200}
SHORT["evaluation"] = {"episodes": 2, "interim_episodes": 2, "maps": False}


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_shows_the_critics_part_to_the_critic_alone_and_without_effects(backend):
    bias = {"sensor_bias": {"range": [0, 1], "channels": ["imu", "speed"]}}
    settings = config(env=BACKENDS[backend], parameters=bias, observation={"parameters": "critic"})
    with collector_for(settings, 2, [0.25]) as collector:
        collector.start()
        for step in range(1, STEPS + 1):
            reached = collector.step(np.zeros((2, *collector.spaces.action.shape), np.float32)).reached
            assert reached.inputs.tolist() == [[step + 0.25, 2 * step + 0.25, 3 * step + 0.25]] * 2
            assert reached.critic_inputs.tolist() == [[*reached.inputs[0], -0.5, 100 + step]] * 2
        assert collector.view.critic_inputs.tolist() == [[0.25, 0.25, 0.25, -0.5, 100]] * 2
        assert list(collector.seen.observations) == list(collector.spaces.observation) == ["imu", "speed"]


def test_the_observer_names_its_columns_and_keeps_the_critics_part_out_of_the_history():
    settings = config(env=SINGLE, parameters=SHORT["parameters"], observation={"history": 1, "parameters": "both"})
    with collector_for(settings, 1, [2]) as collector:
        collector.start()
        for action in (0.25, 0.5):
            collector.step(np.float32([[action]]))
        view, groups = collector.view, collector.observer.groups
    expected = {"observation": [2, 4, 6], "history": [1, 2, 3, 0.5], "parameters": [1]}
    assert {name: view.inputs[0, at].tolist() for name, at in groups["actor"].items()} == expected
    assert {name: view.critic_inputs[0, at].tolist() for name, at in groups["critic"].items()} == expected | {
        "critic": [102]
    }


@pytest.mark.parametrize("env", [SINGLE, TENSORS])
@pytest.mark.parametrize(
    ("critic_only", "actor", "critic"), [(["imu.gyro"], [3], [3, 1, 2, 101]), (None, [1, 2, 101, 3], [1, 2, 101, 3])]
)
def test_a_config_can_hide_further_parts_or_none(env, critic_only, actor, critic):
    section = env | {"critic_only": critic_only}
    settings = config(env=section, parameters=SHORT["parameters"], observation={"parameters": "hidden"})
    with collector_for(settings) as collector:
        collector.start()
        reached = collector.step(np.zeros((1, 1), np.float32)).reached
    assert (reached.inputs[0].tolist(), reached.critic_inputs[0].tolist()) == (actor, critic)


@pytest.mark.parametrize(
    ("space", "critic_only", "message"),
    [
        (SPACE, ["gyro"], "no part 'gyro'.*The parts are imu, imu.gyro, critic, critic.height, speed"),
        (SPACE, ["imu", "speed"], "the actor would see nothing"),
        (Dict(critic=Box(0, 1)), [], "the actor would see nothing"),
        (Box(0, 1), ["speed"], "only a Dict observation has named parts"),
    ],
)
def test_a_division_that_cannot_be_made_is_refused(space, critic_only, message):
    with pytest.raises(rlcore.InputError, match=message):
        Groups.of(space, critic_only)


@pytest.mark.parametrize("env", [SINGLE, TENSORS])
def test_effects_address_parts_and_their_entries_by_name(env):
    parameters = {
        "late": {"path": "observation_delay", "range": [0, 2], "channels": "imu.gyro"},
        "drift": {"path": "sensor_bias", "range": [0, 1], "channels": ["imu.gyro[-1]", "speed[0:1]"]},
        "shaky": {"path": "sensor_noise", "range": [0, 1], "channels": "imu[0]"},
    }
    batch = batch_of(env, parameters, 2)
    start(batch, [[2, 0.5, 0], [2, 0.5, 0.01]])
    for _ in range(3):
        quiet, noisy = flatten(batch.observation_space, batch.step(np.zeros((2, 1), np.float32)).seen.observations)
    assert quiet.tolist() == [1, 2.5, 9.5]
    assert (quiet != noisy).tolist() == [True, False, False]


@pytest.mark.parametrize("env", [SINGLE, TENSORS])
@pytest.mark.parametrize(
    ("channel", "message"),
    [
        ("imu.giro", r"no channel 'imu.giro'. Did you mean 'imu.gyro'\? The parts are imu, imu.gyro, speed\."),
        ("imu.gyro[2]", r"no channel imu.gyro\[2\]; they are numbered from 0 to 1"),
        ("speed[x]", r"no channel 'speed\[x\]'"),
        ("critic.height", "only the critic sees 'critic.height'"),
    ],
)
def test_an_effect_on_a_part_that_the_actor_lacks_is_refused(env, channel, message):
    with pytest.raises(rlcore.InputError, match=f"parameters.sensor_noise: .*{message}"):
        batch_of(env, {"sensor_noise": {"range": [0, 1], "channels": channel}})


def saved(run, name):
    return read_tensors(RunFolder(run).journal.policy())[0][name]


@pytest.mark.parametrize(("env", "compiled"), [(SINGLE, True), (TENSORS, False)], ids=["host loop", "device loop"])
def test_ppos_critic_learns_from_its_part_and_the_policy_runs_without_it(env, compiled, tmp_path):
    train({"learner.compiled": compiled}, env=env, **SHORT)
    assert (saved("run", "policy.net.0.weight").shape[1], saved("run", "critic.0.weight").shape[1]) == (3, 5)
    assert saved("run", "policy.input_moments")[1, [0, 4]] == pytest.approx([1.5, 101.5], abs=0.1)

    whole, policy = shown(np.float32([[1], [2]])), rlcore.load_policy("run")
    actions = policy.act({key: whole[key] for key in ("imu", "speed")})
    assert np.array_equal(policy.act(whole | {"critic": None}), actions)
    if compiled:
        export_run("run", "onnx", tmp_path / "policy.onnx")
        inputs = onnxruntime.InferenceSession(tmp_path / "policy.onnx").get_inputs()
        assert sum(np.prod(given.shape[1:]) for given in inputs) == 3


def test_a_warm_start_with_a_new_parameter_keeps_the_critics_part_in_its_column():
    train(env=SINGLE, out="first", **SHORT)
    more = SHORT | {"parameters": SHORT["parameters"] | {"fee": {"range": [0, 1]}}}
    train({"learner.learning_rate": 1e-9}, env=SINGLE, warm_start="first", **more)
    before, after = (saved(run, "critic.0.weight") for run in ("first", "run"))
    assert after == pytest.approx(np.insert(before, 4, 0, axis=1), abs=1e-6)


def test_a_learner_without_such_a_critic_trains_on_the_actors_parts():
    train(env=SINGLE, learner={"kind": "reinforce", "hidden": [4]}, **SHORT)
    assert list(rlcore.load_policy("run").observation_space) == ["imu", "speed"]


def test_the_gymnasium_wrapper_passes_the_whole_observation_on():
    env = rlcore.Randomized(Single(), SHORT["parameters"])
    assert env.observation_space == SPACE
    assert env.reset(seed=0)[0]["critic"]["height"] == 100


def test_sacs_critics_get_the_critics_part_and_its_policy_does_not():
    learner = {"kind": "sac", "random_steps": 150, "minibatch": 8, "hidden": [4], "critic_hidden": [5]}
    train(env=SINGLE, learner=learner, **SHORT)
    arrays = read_tensors(RunFolder("run").journal.policy())[0]
    assert arrays["updates"] > 0
    assert arrays["policy.net.0.weight"].shape == (4, 3)
    assert arrays["critic.weights.0"].shape == (2, 3 + 1 + 1 + 1, 5)  # with the parameter, the part and the action
