"""Policies from elsewhere act here as they do at home, and loading them runs nothing."""

import base64
import json
import pickle
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from helpers import SLIDER, cli, config_file, train
from playing import CARTPOLE, PENDULUM, actions_of, actor_for, evaluate
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toys import Slider

import rlcore
from rlcore.policies.actors import raw_view


@pytest.mark.parametrize(
    ("algorithm", "task", "settings"),
    [
        ("PPO", PENDULUM, {"policy_kwargs": {"activation_fn": torch.nn.ELU, "net_arch": {"pi": [8, 5], "vf": [4]}}}),
        ("PPO", PENDULUM, {"use_sde": True}),
        ("A2C", CARTPOLE, {}),
        ("SAC", PENDULUM, {"buffer_size": 100}),
        ("TD3", PENDULUM, {"buffer_size": 100, "policy_kwargs": {"net_arch": [16]}}),
        ("DQN", CARTPOLE, {"buffer_size": 100}),
    ],
)
def test_a_zip_with_its_statistics_gives_its_own_actions(algorithm, task, settings):
    env = VecNormalize(make_vec_env(task["env"], seed=0), clip_obs=1.5)
    model = getattr(sb3, algorithm)(
        "MlpPolicy", env, seed=0, **settings | ({"n_steps": 64} if algorithm == "PPO" else {})
    )
    model.learn(64).save("model")
    if "buffer_size" not in settings:
        with pytest.raises(rlcore.InputError, match="trained with VecNormalize"):
            actor_for("model.zip", task)
    env.save("statistics.pkl")
    seen = np.random.default_rng(0).normal(0, 0.3, (50, *env.observation_space.shape)).astype(np.float32)
    expected = model.predict(env.normalize_obs(seen), deterministic=True)[0]
    for source in ("model", "model.zip,statistics.pkl"):
        assert actions_of(source, seen, task) == pytest.approx(expected, abs=1e-6)
    with pytest.raises(rlcore.InputError, match=r"shape \([34],\), but the environment of shape \([34],\)"):
        actor_for("model.zip", PENDULUM if task is CARTPOLE else CARTPOLE)


@pytest.mark.parametrize(
    ("algorithm", "policy", "task", "settings"),
    [
        ("RecurrentPPO", "MlpLstmPolicy", PENDULUM, {"policy_kwargs": {"lstm_hidden_size": 8}}),
        ("MaskablePPO", "MlpPolicy", CARTPOLE, {}),
        ("TRPO", "MlpPolicy", PENDULUM, {}),
        ("TQC", "MlpPolicy", PENDULUM, {"buffer_size": 100}),
        ("CrossQ", "MlpPolicy", PENDULUM, {"buffer_size": 100}),
        ("QRDQN", "MlpPolicy", CARTPOLE, {"buffer_size": 100}),
        ("ARS", "LinearPolicy", PENDULUM, {"zero_policy": False}),
        ("ARS", "MlpPolicy", CARTPOLE, {"zero_policy": False}),
    ],
)
def test_a_zip_of_sb3_contrib_gives_its_own_actions_across_an_episodes_end(algorithm, policy, task, settings):
    model = getattr(sb3_contrib, algorithm)(policy, task["env"], seed=0, **settings)
    model.save("model")
    actor, rng = actor_for("model.zip" + ",masks=none" * (algorithm == "MaskablePPO"), task), np.random.default_rng(0)
    ours, theirs = actor.initial_state(5), None
    for step in range(6):
        seen, first = (
            rng.normal(size=(5, *model.observation_space.shape)).astype(np.float32),
            step % np.arange(2, 7) == 0,
        )
        expected, theirs = model.predict(seen, theirs, first, deterministic=True)
        actions, ours = actor.act(raw_view(model.observation_space, seen, first), ours, None)
        assert actions == pytest.approx(expected, abs=1e-6)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("key", ["policy_class", "policy_kwargs", "observation_space", "lr_schedule", None])
def test_nothing_in_a_zip_or_its_statistics_is_run(key):
    sb3.PPO("MlpPolicy", "Pendulum-v1").save("model")
    Path("trap.pkl").write_bytes(pickle.dumps(Trap()))
    with zipfile.ZipFile("model.zip") as clean, zipfile.ZipFile("trap.zip", "w") as trap:
        planted = {key: {":serialized:": base64.b64encode(pickle.dumps(Trap())).decode()}} if key else {}
        trap.writestr("data", json.dumps(json.loads(clean.read("data")) | planted))
        trap.writestr("policy.pth", clean.read("policy.pth"))
    if key == "lr_schedule":
        actor_for("trap.zip")
    else:
        with pytest.raises(rlcore.InputError):
            actor_for("trap.zip" if key else "trap.zip,trap.pkl")
    assert not Path("sprung").exists()


class Recurrent(torch.nn.Module):
    def __init__(self, inputs=3):
        super().__init__()
        torch.manual_seed(0)
        self.lstm, self.head = torch.nn.LSTM(inputs, 6), torch.nn.Linear(6, 1)

    def forward(self, observations, h, c):
        hidden, (h, c) = self.lstm(observations[None], (h, c))
        return 20 * self.head(hidden[0]), h, c

    def export(self, path, inputs, outputs, batched):
        axes = {name: {int(place > 0): "batch"} for names in (inputs, outputs) for place, name in enumerate(names)}
        example = torch.zeros(1, self.lstm.input_size), torch.zeros(1, 1, 6), torch.zeros(1, 1, 6)
        names = {"input_names": inputs, "output_names": outputs, "dynamic_axes": axes if batched else None}
        torch.onnx.export(self, example, path, **names, dynamo=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("inputs", "outputs", "batched", "stated"),
    [
        (["obs", "h_in", "c_in"], ["actions", "h_out", "c_out"], False, ""),
        (["x", "h0", "c0"], ["y", "hn", "cn"], True, ""),
        (["a", "b", "d"], ["e", "f", "g"], True, ",input.b=f,input.d=g"),
    ],
)
def test_recurrent_onnx_carries_its_state_within_an_episode_only(inputs, outputs, batched, stated):
    (net := Recurrent()).export("net.onnx", inputs, outputs, batched)
    task = PENDULUM | {"env": {"id": "Pendulum-v1", "compiled": False, "max_episode_steps": 15}}
    results = evaluate(task, f"net.onnx{stated}", at={"m": 1}, episodes=70, episode_seed=5)
    env, total = gymnasium.make("Pendulum-v1"), 0
    for seed in range(5, 75):
        seen, state = env.reset(seed=seed)[0], (torch.zeros(1, 1, 6),) * 2
        for _ in range(15):
            action, *state = net(torch.tensor(seen)[None], *state)
            seen, reward, *_ = env.step(action.detach().numpy()[0])
            total += reward
    assert results["rows"][0]["mean"] == pytest.approx(total / 70, rel=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_what_does_not_fit_is_named_with_both_shapes():
    Recurrent(5).export("wide.onnx", ["obs", "h_in", "c_in"], ["actions", "h_out", "c_out"], True)
    Path("broken.onnx").write_text("no")
    for policy, message in (
        ("wide.onnx", r"shape \(batch, 5\), but the environment's observations have \(batch, 3\)"),
        (lambda seen: seen, r"shape \(20, 3\), but for 20 observations the environment takes \(20, 1\)"),
        ("broken.onnx", "Cannot read broken.onnx as ONNX"),
        ("missing.onnx", "does not exist"),
    ):
        with pytest.raises(rlcore.InputError, match=message):
            evaluate(PENDULUM, policy)


@pytest.mark.parametrize("observation", [{"history": 2}, {"parameters": "both"}])
def test_a_run_its_export_and_its_loaded_policy_score_the_same(observation):
    train({"evaluation.maps": False}, observation=observation)
    assert cli("export", "run").exit_code == 0
    own = rlcore.evaluate("run", points=0, episodes=100, track=False)["rows"][0]["mean"]
    policies = ["run", "run/policy.onnx", *[rlcore.load_policy("run")] * ("history" in observation)]
    results = evaluate(SLIDER, policies, episodes=100)
    assert [x["rows"][0]["mean"] for x in results["policies"]] == pytest.approx([own] * len(policies), rel=1e-5)


@pytest.mark.slow
def test_policies_are_compared_on_the_same_episodes():
    Path("mine.py").write_text("def still(seen): return 0 * seen[:, :1]\ndef nudged(seen): return -0.05 * seen[:, :1]")
    Path("configs").mkdir()
    path = config_file(name="configs/slider.yaml")
    policies = "--policy", "mine:still", "--policy", "mine:nudged"
    result = cli("evaluate", path, *policies, "--points", 0, "--episodes", 200, "--out", "out", "--no-prefect")
    assert result.exit_code == 0, result.output
    results = json.loads(Path("out/evaluation.json").read_text())
    (first, second), (difference,) = (x["rows"][0] for x in results["policies"]), results["differences"]
    mean = difference["mean"]
    assert mean["value"] == pytest.approx(second["mean"] - first["mean"]) and mean["low"] * mean["high"] > 0
    assert mean["high"] - mean["low"] < (first["mean_high"] - first["mean_low"]) / 3
    assert Path("out/2-mine-nudged/report.html").exists() and "mine:nudged is" in Path("out/report.html").read_text()


def test_another_reports_folder_is_refused():
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    with pytest.raises(rlcore.InputError, match="would be overwritten"):
        evaluate(PENDULUM, lambda seen: seen[:, :1])


class Floor(Slider):
    floor = "ice"

    def step(self, action):
        self.drag = {"ice": 0, "sand": 2, "mud": 4}[self.floor]
        return super().step(action)


def test_a_policy_is_told_its_parameters_in_its_own_terms():
    def task(*labels, **mass):
        parameters = {"floor": {"values": list(labels)}, "mass": {"range": [0.5, 2]} | mass}
        return {"env": f"{__name__}:Floor", "parameters": parameters}

    train(**task("ice", "sand"), curriculum="target", observation={"parameters": "both"}, iterations=1)
    assert cli("export", "run", "--out", "run.onnx").exit_code == 0
    at = [{"floor": "ice"}, {"floor": "sand"}]
    expected = [row["mean"] for row in evaluate(task("ice", "sand"), "run", at=at)["rows"]]
    for policy in ("run", "run.onnx", rlcore.load_policy("run")):
        rows = evaluate(task("sand", "ice"), policy, at=["floor=ice", "floor=sand"])["rows"]
        assert [row["mean"] for row in rows] == pytest.approx(expected, rel=1e-5)
        with pytest.raises(rlcore.InputError, match="other `values`"):
            evaluate(task("ice", "mud"), policy)
        with pytest.raises(rlcore.InputError, match="another `relative`"):
            evaluate(task("ice", "sand", relative=True), policy)


@pytest.mark.parametrize(("name", "batched"), [("prev_action", False), ("last_actions", True)])
def test_a_graph_is_given_its_last_action(name, batched):
    class Counting(torch.nn.Module):
        def forward(self, seen, before):
            return -seen[:, :1], before + seen[:, :1]

    names = {"input_names": ["obs", name], "output_names": ["value", "action"]}
    names["dynamic_axes"] = {port: {0: "batch"} for port in ("obs", name, "value", "action") if batched}
    torch.onnx.export(Counting(), (torch.ones(1, 3), torch.ones(1, 1)), "net.onnx", dynamo=False, **names)
    policy, actions = rlcore.load_policy("net.onnx", PENDULUM), []
    assert policy.remembers
    for first in (True, False, False, True):
        policy.reset([first])
        actions.append(policy.act(np.full((1, 3), 0.5)))
    assert np.ravel(actions).tolist() == [0.5, 1, 1.5, 0.5]


def test_a_loaded_policy_keeps_an_act_that_the_user_replaced():
    train(**PENDULUM, iterations=1)
    policy = rlcore.load_policy("run")
    policy.act = lambda seen: np.full((len(seen), 1), 0.25)
    assert actions_of(policy, np.ones((2, 3), np.float32)).tolist() == [[0.25]] * 2


def test_a_run_is_refused_without_the_wrapper_that_it_was_trained_behind():
    wrapped = {"id": "toys:Slider", "wrappers": [f"{__name__}:Halved"]}
    train(env=wrapped, iterations=1)
    with pytest.raises(rlcore.InputError, match=r"behind the wrapper \S+Halved.*--policy run,wrappers=config"):
        actor_for("run", SLIDER)
    seen = np.float32([[0.5, 0]])
    expected = rlcore.load_policy("run").act(seen)
    assert (
        actions_of("run", seen, SLIDER | {"env": wrapped})
        == actions_of("run,wrappers=config", seen, SLIDER)
        == expected
    )


class Halved(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation / 2


def test_a_blank_normaliser_is_only_switched_off_for_a_policy_of_rlcores_own():
    task = SLIDER | {"env": {"id": "toys:Slider", "wrappers": ["gymnasium.wrappers:NormalizeObservation"]}}
    Path("follow.py").write_text("def position(seen): return seen[:, :1]")
    trainers = gymnasium.wrappers.NormalizeObservation(Slider())
    for seed in range(20):
        trainers.reset(seed=seed)
    Path("rms.pkl").write_bytes(pickle.dumps(trainers.obs_rms))
    trainers.update_running_mean, seen = False, np.float32([[0.2, 0], [-0.1, 0]])
    for policy in ("follow:position", lambda seen: seen[:, :1]):
        with pytest.raises(rlcore.InputError, match="NormalizeObservation lacks the statistics"):
            actor_for(policy, task)
    assert actions_of("follow:position,statistics=rms.pkl", seen, task) == pytest.approx(
        trainers.observation(seen)[:, :1]
    )
    train(env=task["env"], iterations=1)
    assert cli("export", "run").exit_code == 0
    for policy in ("run", "run/policy.onnx"):
        assert actions_of(policy, seen, task) == pytest.approx(rlcore.load_policy("run").act(seen), abs=1e-6)


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        (
            [
                "gymnasium.wrappers:NormalizeReward",
                {"id": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 1}},
            ],
            "on which ClipReward relies",
        ),
        ([f"{__name__}:Drifting"], "wrapper Drifting carries something"),
    ],
)
def test_an_evaluation_refuses_wrappers_whose_statistics_are_missing(wrappers, message):
    with pytest.raises(rlcore.InputError, match=message):
        evaluate(SLIDER | {"env": {"id": "toys:Slider", "wrappers": wrappers}}, lambda seen: seen[:, :1])


class Drifting(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean += 0.1 * (observation - self.mean)
        return observation - self.mean


def test_a_zip_loads_without_a_config_but_is_only_evaluated_by_its_file():
    env = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    model = sb3.A2C("MlpPolicy", env, seed=0).learn(10)
    model.save("model")
    with pytest.raises(rlcore.InputError, match="trained with VecNormalize"):
        rlcore.load_policy("model.zip")
    env.save("statistics.pkl")
    policy, seen = rlcore.load_policy("model.zip"), np.random.default_rng(0).normal(size=(9, 3))
    assert policy.act(seen) == pytest.approx(model.predict(env.normalize_obs(seen), deterministic=True)[0], abs=1e-6)
    assert not policy.remembers and not np.allclose(policy.act(seen, greedy=False), policy.act(seen))
    with pytest.raises(rlcore.InputError, match="Give its file in its place"):
        evaluate(PENDULUM, policy)


@pytest.mark.filterwarnings("ignore")
def test_another_trainers_graph_needs_a_config():
    Recurrent().export("net.onnx", ["obs", "h_in", "c_in"], ["actions", "h_out", "c_out"], True)
    with pytest.raises(rlcore.InputError, match="does not record its spaces"):
        rlcore.load_policy("net.onnx")
