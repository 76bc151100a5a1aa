from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from helpers import SLIDER, bits, collector_for, config, table, train
from scipy.special import softmax
from scipy.stats import norm

import rlcore
from rlcore.envs.spaces import ActionMap
from rlcore.jobs.export import export_run
from rlcore.learners import Budget, sampling
from rlcore.learners.base import TaskTraits
from rlcore.learners.ppo import compiled_path, maths, mlp, muon
from rlcore.learners.ppo.config import PpoConfig, Samples
from rlcore.learners.ppo.learner import Ppo
from rlcore.learners.ppo.matmul import matmul, matmul_transposed, transposed_matmul
from rlcore.policies.normalise import history_differences, new_moments, normalise, update_moments
from rlcore.policies.observer import Spaces
from rlcore.support.tensor_file import read_tensors
from rlcore.training.checks.check import resolve

ACTIONS = {"box": Box(-1, 1, (3,)), "discrete": Discrete(4), "multi": MultiDiscrete([2, 3])}
NETS = [
    {"hidden": [16, 8]},
    {"hidden": [80, 32], "activation": "relu"},
    {"hidden": [8], "activation": "relu"},
    {"hidden": []},
    {"hidden": [16, 8], "estimates": ["speed"]},
    {"hidden": [8], "activation": "relu", "estimates": ["speed", "height"]},
]


def both_paths(action, **settings):
    """The same learner on each path, and samples on which some ratios are clipped."""
    critic = Dict(height=Box(-1, 1, (1,)), speed=Box(-1, 1, (1,)))
    spaces, rng = Spaces(Box(-1, 1, (5,)), ACTIONS[action], 5, 7, critic=critic), np.random.default_rng(0)
    settings = {"kind": "ppo", "entropy_weight": 0.03, "minibatch": 32, "learning_rate": 3e-3} | settings
    fast, slow = (Ppo(PpoConfig(compiled=flag, **settings), spaces, rng) for flag in (True, False))
    fast.path.parameters += rng.normal(0, 0.2, len(fast.path.parameters)).astype(np.float32)
    slow.load(fast.save())
    inputs = rng.normal(size=(100, 7)).astype(np.float32)
    outputs = fast.path.policy_outputs(inputs[:, :5].copy())
    actions, log_probabilities = sampling.choose(
        outputs, fast.path.log_std, fast.actions.choices, sampling.noise(fast.actions, (100,), rng)
    )
    offsets, advantages, targets = rng.normal(size=(3, 100)).astype(np.float32)
    return fast, slow, Samples(inputs, actions, log_probabilities + 0.2 * offsets, advantages, targets)


def compiled_gradient(learner, samples):
    path, settings = learner.path, learner.update_settings(0)
    gradient, sums = np.empty_like(path.parameters), np.zeros(6)
    for side in (compiled_path.POLICY, compiled_path.CRITIC):
        compiled_path.add_gradient(
            path.parameters, path.layout, samples, np.arange(100), settings, side, gradient, sums
        )
    return gradient, sums / 100


@pytest.mark.parametrize("net", NETS)
@pytest.mark.parametrize("action", ACTIONS)
def test_compiled_gradient_is_autograd(action, net):
    fast, slow, samples = both_paths(action, **net)
    settings, (gradient, statistics) = fast.update_settings(0), compiled_gradient(fast, samples)
    loss, expected = slow.path.model.loss([torch.as_tensor(array) for array in samples], settings)
    parts = torch.autograd.grad(loss, list(slow.path.model.parameters()), materialize_grads=True)
    assert gradient == pytest.approx(torch.cat([part.ravel() for part in parts]).numpy(), rel=1e-3, abs=2e-6)
    assert statistics[:5] == pytest.approx(expected.numpy(), rel=1e-4, abs=1e-6)
    assert 0.1 < statistics[4] < 0.9


def test_the_policy_learns_to_estimate_the_part_that_is_named():
    fast, slow, samples = both_paths("box", hidden=[32], estimates=["speed"], learning_rate=0.01)
    samples.inputs[:, 6], samples.advantages[:] = samples.inputs[:, 0] - samples.inputs[:, 1], 0
    fast.path.update(samples, np.tile(np.arange(100), (100, 1)), fast.update_settings(0))
    slow.load(fast.save())
    hidden = slow.path.model.policy.net[:-1](torch.tensor(samples.inputs[:, :5]))
    assert np.std(slow.path.model.estimates(hidden).detach().numpy()[:, 0] - samples.inputs[:, 6]) < 0.1
    with pytest.raises(rlcore.InputError, match="Did you mean 'speed'"):
        both_paths("box", estimates=["sped"])


def test_only_means_beyond_the_bounds_are_pulled_back():
    fast, _, samples = both_paths("box", hidden=[], saturation_weight=0.5, entropy_weight=0)
    fast.load(fast.save() | {"policy.net.0.weight": np.zeros((3, 5), "f"), "policy.net.0.bias": np.float32([3, 1, -2])})
    gradient, _ = compiled_gradient(fast, samples._replace(advantages=0 * samples.advantages))
    assert gradient[18:21] == pytest.approx([3 - 1.1, 0, -2 + 1.1], abs=1e-5)  # after 3 deviations and 15 weights


@pytest.mark.parametrize("given", [{"optimiser": "muon"}, {"estimates": ["speed"]}])
def test_settings_for_hidden_layers_are_refused_without_any(given):
    with pytest.raises(ValueError, match="needs the default MLP"):
        PpoConfig(kind="ppo", hidden=[], **given)


@pytest.mark.parametrize("shape", [(48, 20), (20, 48)])
def test_muons_direction_is_torchs_and_treats_all_singular_values_alike(shape):
    gradient = (np.random.default_rng(0).normal(size=shape) * np.geomspace(1, 20, shape[1])).astype(np.float32)
    matrix = torch.zeros(shape, requires_grad=True)
    matrix.grad = torch.tensor(gradient)
    torch.optim.Muon([matrix], lr=1, weight_decay=0, adjust_lr_fn="match_rms_adamw").step()
    direction = muon.direction(gradient)
    assert direction == pytest.approx(-matrix.detach().numpy(), abs=0.03)  # torch rounds to bfloat16
    assert np.linalg.cond(direction) < 2 < 5 < np.linalg.cond(gradient)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_gradient_norm": None},
        {"target_kl": 0.05, "learning_rate": 0.02},
        {"optimiser": "muon", "estimates": ["speed"]},
    ],
)
@pytest.mark.parametrize("action", ACTIONS)
def test_both_paths_make_the_same_updates(action, settings):
    fast, slow, samples = both_paths(action, hidden=[16, 8], **settings)
    orders = np.stack([np.random.default_rng(epoch).permutation(100) for epoch in range(3)])
    for _ in range(2):
        (totals, taken), (expected, expected_taken) = (
            learner.path.update(samples, orders, learner.update_settings(0)) for learner in (fast, slow)
        )
        assert taken == expected_taken
        assert totals == pytest.approx(expected, rel=1e-3, abs=1e-4)
    assert (taken < 12) == ("target_kl" in settings)
    ours = fast.save()
    for name, array in slow.save().items():
        if action == "box" or not name.startswith("optimiser.0."):  # discrete actions have no deviations
            assert ours[name] == pytest.approx(array, rel=2e-3, abs=2e-5), name


@pytest.mark.parametrize("actions", ["box", "multi"])
def test_both_paths_train_to_the_same_weights(actions):
    task = {"env": {"id": "toys:Match", "kwargs": {"actions": actions}}, "parameters": {"pay": {"range": [1, 2]}}}
    saved = []
    for compiled in (True, False):
        settings = config({"learner.compiled": compiled, "learner.minibatch": 64}, **task)
        with collector_for(settings, 4) as collector:
            ppo = Ppo(settings.learner, collector.spaces, np.random.default_rng(0))
            first = ppo.save()["policy.net.0.weight"]
            ppo.train(collector, Budget(600), np.random.default_rng(0))
        saved.append({name: array for name, array in ppo.save().items() if not name.startswith("optimiser.")})
    assert np.abs(saved[1]["policy.net.0.weight"] - first).max() > 0.01
    assert saved[0].keys() == saved[1].keys()
    for name, array in saved[0].items():
        assert saved[1][name] == pytest.approx(array, abs=1e-4), name


@pytest.mark.parametrize(
    "shape",
    [
        (128, 64, 64),
        (13, 24, 80),
        (4, 3, 16),
        (8, 1, 32),
        (11, 130, 16),
        (1, 7, 16),
        (16, 70, 3),
        (5, 7, 2),
        (4, 9, 256),
    ],
)
def test_products_match_numpys(shape):
    rng, (rows, inner, columns) = np.random.default_rng(0), shape
    a, b, out = (
        rng.normal(size=size).astype(np.float32) for size in ((rows, inner), (inner, columns), (rows, columns))
    )
    for multiply, left, right in [
        (matmul, a, b),
        (transposed_matmul, a.T.copy(), b),
        (matmul_transposed, a, b.T.copy()),
    ]:
        assert np.allclose(multiply(left, right, out * np.float32("nan")), a @ b, atol=1e-4)


def test_tanh_is_accurate_and_keeps_nan():
    x = np.linspace(-12, 12, 4000, dtype=np.float32).reshape(-1, 20)  # a whole vector, and four single entries
    x[7, [0, 19]] = np.nan
    y = x.copy()
    mlp.activate_layer(y, np.zeros(20, np.float32), False)
    assert y == pytest.approx(np.tanh(x.astype(float)), abs=4e-7, nan_ok=True)


def test_advantages_by_hand():
    rewards, values, next_values = (np.array([x], float).T for x in ([1, 2, 3, 4], [1, 1, 2, 2], [1, 10, 20, 6]))
    terminated, truncated = np.array([[0, 0, 1, 0]], bool).T, np.array([[0, 1, 1, 0]], bool).T
    result = maths.advantages(rewards, values, next_values, terminated, truncated, 0.5, 0.8)
    assert result[:, 0] == pytest.approx([0.5 + 0.4 * 6, 2 + 5 - 1, 3 - 2, 4 + 3 - 2])


def test_running_returns_carry_over_and_restart():
    carried = np.array([4.0])
    result = maths.running_returns(np.ones((3, 1)), np.array([[False], [True], [False]]), 0.5, carried)
    assert (result[:, 0].tolist(), carried[0]) == ([3, 2.5, 1], 1)


def test_sampling_matches_the_densities():
    rng, none = np.random.default_rng(0), np.zeros(0, np.float32)
    logits = np.tile(np.float32([0.5, -1, 1]), (40_000, 1))
    actions, log_probabilities = sampling.choose(logits, none, np.array([3]), rng.gumbel(size=logits.shape))
    picked = actions[:, 0].astype(int)
    assert np.bincount(picked) / len(picked) == pytest.approx(softmax(logits[0]), abs=0.01)
    assert np.allclose(np.exp(log_probabilities), softmax(logits[0])[picked])
    log_std = np.float32([0.1, -1, 0.4])
    actions, log_probabilities = sampling.choose(logits[:9], log_std, none.astype(int), rng.normal(size=(9, 3)))
    assert log_probabilities == pytest.approx(norm(logits[0], np.exp(log_std)).logpdf(actions).sum(1), rel=1e-5)


def test_moments_pool_to_numpys():
    data, moments = np.random.default_rng(0).normal(50, 3, (90, 2)), new_moments(2)
    for part in np.split(data, [1, 40]):
        update_moments(moments, part)
    assert normalise(moments, data, 0.0) == pytest.approx((data - data.mean(0)) / data.std(0), abs=1e-5)
    assert normalise(moments, np.array([[1e9, -1e9]]), 0.0).tolist() == [[10, -10]]


# Without bootstrapping, all five steps look alike and V is their mean return; with it, 1 / (1 - 0.8).
@pytest.mark.parametrize(("terminates", "value"), [(False, 5), (True, np.mean(5 * (1 - 0.8 ** np.arange(1, 6))))])
def test_the_critic_bootstraps_at_time_limits_only(terminates, value):
    learner = {"envs": 4, "rollout_steps": 200, "gamma": 0.8, "gae_lambda": 1, "learning_rate": 0.02, "hidden": [8]}
    settings = config(
        env={"id": "toys:Steady", "kwargs": {"terminates": terminates}},
        parameters={"pay": {"range": [0.5, 2]}},
        learner=learner | {"normalise_rewards": False, "normalise_observations": False},
        observation={"parameters": "hidden"},
    )
    with collector_for(settings, 4, [1.0]) as collector:
        ppo = Ppo(settings.learner, collector.spaces, np.random.default_rng(0))
        ppo.train(collector, Budget(8000), np.random.default_rng(0))
    assert ppo.path.values(np.ones((1, 1), np.float32))[0] == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize(
    ("observations", "actions", "extra"),
    [
        ("box", "discrete", {}),
        ("discrete", "multi", {}),
        ("multi", "box", {}),
        ("dict", "discrete", {"network": "toys:narrow_net"}),
    ],
)
def test_ppo_learns_every_kind_of_space(observations, actions, extra):
    result = train(
        env={"id": "toys:Match", "kwargs": {"observations": observations, "actions": actions}},
        parameters={"pay": {"range": [0.99, 1.01]}},
        curriculum="nominal",
        learner={"envs": 4, "rollout_steps": 200, "learning_rate": 0.01, "hidden": [16]} | extra,
    )
    assert result["target_return"] > 3.9
    policy = rlcore.load_policy("run")
    sample = policy.observation_space.sample()
    batch = {key: [value] for key, value in sample.items()} if observations == "dict" else [sample]
    assert policy.action_space.contains(policy.act(batch)[0])


def test_schedules_run_over_the_whole_run():
    train({"learner.learning_rate": 0.006})
    rates = [float(row["learner/learning_rate"]) for row in table("run/metrics.csv")]
    assert rates == pytest.approx([0.005, 0.003, 0.001])  # at the second of two rollouts in each third


PLAIN = {
    "learning_rate": 0.03,
    "activation": "tanh",
    "entropy_weight": 1e-3,
    "initial_log_std": 0,
    "minibatch": 128,
    "target_kl": None,
}


def after_training(history, **changes):
    """A learner after two rollouts, with its statistics and what it was made of."""
    settings = config(learner=SLIDER["learner"] | PLAIN | changes, observation={"history": history})
    with collector_for(settings, settings.learner.envs) as collector:
        ppo = Ppo(settings.learner, collector.spaces, np.random.default_rng(0))
        first, batches, update = ppo.save(), [], ppo.path.update
        ppo.path.update = lambda *given: batches.append(given) or update(*given)
        statistics = ppo.train(collector, Budget(400), np.random.default_rng(0))
    samples, last_settings = batches[0][0], batches[-1][2]
    moved = {
        net: np.abs(ppo.save()[f"{net}.0.weight"] - first[f"{net}.0.weight"]).max() for net in ("policy.net", "critic")
    }
    return SimpleNamespace(
        **statistics,
        ppo=ppo,
        saved=ppo.save(),
        first=first,
        samples=samples,
        last=last_settings,
        moved=moved,
        rows=collector.size,
    )


# Each option, a value for it, and what that must bring about, given the result and the one without it.
EFFECTS = {
    "envs": (2, lambda x, _: x.rows == 2),
    "rollout_steps": (100, lambda x, _: len(x.samples.inputs) == 100),
    "epochs": (3, lambda x, _: x.gradient_steps == 2 * 3 * 2),
    "minibatch": (50, lambda x, _: x.gradient_steps == 2 * 2 * 4),
    "learning_rate": (1e-4, lambda x, _: 1e-4 < x.moved["policy.net"] < 7e-4),  # Adam moves by about the rate
    "learning_rate_schedule": ("constant", lambda x, y: (x.learning_rate, y.learning_rate) == (0.03, 0.015)),
    "adaptive_kl": (1e-9, lambda x, y: x.learning_rate == pytest.approx(y.learning_rate * 2 / 3)),
    "clip": (0.01, lambda x, y: x.clip_fraction > y.clip_fraction + 0.1),
    "clip_schedule": ("linear", lambda x, y: (x.last.clip, y.last.clip) == (0.1, 0.2)),
    "gamma": (0, lambda x, _: -5 < x.samples.value_targets.min() < x.samples.value_targets.max() <= 0),  # rewards
    "gae_lambda": (0, lambda x, y: abs(x.samples.value_targets.mean()) < abs(y.samples.value_targets.mean()) / 3),
    "value_weight": (0, lambda x, y: x.moved["critic"] == 0 < y.moved["critic"]),
    "entropy_weight": (9, lambda x, y: x.saved["policy.log_std"] > 0.15 > y.saved["policy.log_std"]),
    "entropy_schedule": ("constant", lambda x, y: (x.last.entropy_weight, y.last.entropy_weight) == (1e-3, 5e-4)),
    "saturation_weight": (0.5, lambda x, _: x.last.saturation_weight == 0.5),  # its gradient has a test of its own
    "max_gradient_norm": (1e-9, lambda x, y: x.moved["policy.net"] < y.moved["policy.net"] / 1000),
    "target_kl": (1e-9, lambda x, _: x.gradient_steps == 2),
    "normalise_observations": (False, lambda x, y: x.samples.inputs[:, 1].std() < 0.6 < y.samples.inputs[:, 1].std()),
    "normalise_rewards": (False, lambda x, y: x.samples.value_targets.mean() < 1.5 * y.samples.value_targets.mean()),
    "normalise_epsilon": (1e4, lambda x, _: np.abs(x.samples.inputs).max() < 0.05),
    "history_differences": (
        False,
        lambda x, y: x.saved["policy.input_moments"][2, 2] > 9 * y.saved["policy.input_moments"][2, 2],
    ),
    "hidden": ([8], lambda x, _: x.saved["policy.net.0.weight"].shape == (8, 2)),
    "activation": ("relu", lambda x, y: x.ppo.path.values(FAR)[0] ** 2 > 1e4 > y.ppo.path.values(FAR)[0] ** 2),
    "initial_log_std": (-3, lambda x, _: x.samples.actions.std() == pytest.approx(np.exp(-3), rel=0.2)),
    "network": ("toys:narrow_net", lambda x, _: "policy.net.1.weight" in x.saved),
    "optimiser": ("muon", lambda x, y: not np.allclose(x.saved["critic.0.weight"], y.saved["critic.0.weight"])),
    "compiled": (False, lambda x, _: isinstance(x.ppo.path.model, torch.nn.Module)),
}
FAR = np.float32([[1e4, 1e4, 1e4]])


ELSEWHERE = {"kind", "device", "horizon_seconds", "symmetric", "input_gain", "weight_decay", "estimates"}
ELSEWHERE |= {"memory", "memory_size", "memory_steps", "encoder"}  # in test_memory.py


@pytest.mark.parametrize("option", sorted(PpoConfig.model_fields.keys() - ELSEWHERE))
def test_every_option_has_its_effect(option):
    value, holds = EFFECTS[option]
    history = int(option == "history_differences")
    assert holds(after_training(history, **{option: value}), after_training(history))


@pytest.mark.parametrize("units", [{"gain": 1e-6}, {"pay": 1e-6}, {"gain": 1e6, "pay": 1e6}])
def test_learning_does_not_depend_on_the_units(units):
    task = {
        "curriculum": "target",
        "learner": {"envs": 4, "rollout_steps": 200, "learning_rate": 0.003, "hidden": [16]},
    }
    plain = train(env="toys:Gauge", out="plain", **task)["target_return"]
    scaled = train(env={"id": "toys:Gauge", "kwargs": units}, **task)["target_return"]
    assert scaled / units.get("pay", 1) == pytest.approx(plain, rel=0.01)


def test_an_input_that_never_varied_is_ignored_in_use():
    train({"learner.learning_rate": 0.01}, env="toys:Gauge")
    export_run("run", "onnx", Path("policy.onnx"))
    batch = np.float32([[0.3, 0, 0.25], [0.3, 0, 0.251], [0.3, 0, 9], [-0.3, 0, 0.25]])
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": batch})
    for first, *rest, other in (rlcore.load_policy("run").act(batch).ravel(), exported.ravel()):
        assert (rest, first < other) == ([first, first], True)


def test_a_missing_device_is_refused():
    with pytest.raises(rlcore.InputError, match=r"learner\.device: cannot use 'cuda:99'"):
        train({"learner.device": "cuda:99"})


def test_history_differences_by_hand():
    spaces = Spaces(Box(-9, 9, (2,)), Box(-1, 1, (1,)), 8, 9, history=2)
    batch = np.float32([[5, 1, 3, 0, -1, 2, 2, 0.5, 7], [5, 1, 3, 0, -1, 0, 0, 0, 7]])  # now, two pairs, a parameter
    expected = [[5, 1, 2, 1, -1, 1, -2, 0.5, 7], [5, 1, 2, 1, -1, 0, 0, 0, 7]]
    assert history_differences(batch, spaces.observation_columns()).tolist() == expected


@pytest.mark.parametrize(("limit", "given", "gamma"), [(100, {}, 0.98), (1000, {}, 0.99), (100, {"gamma": 0.99}, 0.99)])
def test_the_discount_follows_the_length_of_episodes_unless_it_is_given(limit, given, gamma):
    assert resolve(config({"env.max_episode_steps": limit}, learner=given))[0].learner.gamma == gamma


@pytest.mark.parametrize(
    ("dt", "given", "steps"),
    [
        (0.05, {}, 100),
        (0.01, {}, 200),
        (0.001, {}, 250),
        (0.01, {"horizon_seconds": 1.5}, 150),
        (0.01, {"horizon_seconds": None}, 100),
        (0.01, {"gamma": 0.9}, 10),
    ],
)
def test_the_discount_looks_further_where_steps_are_short(dt, given, steps):
    learner = resolve(config({"env.max_episode_steps": 1000, "env.dt": dt}, learner=given))[0].learner
    assert 1 / (1 - learner.gamma) == pytest.approx(steps)


@pytest.mark.parametrize(
    ("joints", "given", "kl"),
    [(2, {}, None), (3, {}, 0.03), (3, {"learning_rate": 1e-3}, None), (3, {"adaptive_kl": None}, None)],
)
def test_the_rate_adapts_for_many_actions_unless_it_is_given(joints, given, kl):
    actions = ActionMap(Box(-1, 1, (joints,)))
    assert PpoConfig(kind="ppo", **given).for_task(TaskTraits(actions, 1000, None)).adaptive_kl == kl


def test_an_adaptive_rate_brings_the_kl_down_and_resumes_exactly():
    def kl(out, **changes):
        records = []
        train(changes | rash, out, watch=lambda _, record: records.append(record), curriculum="target")
        return np.mean([record["metrics"]["learner/approx_kl"] for record in records[-5:]])

    rash = {"learner.learning_rate": 0.05, "learner.learning_rate_schedule": "constant", "iterations": 12}
    rash |= {"learner.entropy_schedule": "constant", "evaluation.maps": False}
    assert 0.0003 < kl("whole", **{"learner.adaptive_kl": 0.001}) < 0.003 < kl("free")
    train(rash | {"learner.adaptive_kl": 0.001, "iterations": 4}, curriculum="target")
    rlcore.resume("run", ["iterations=12"], track=False)
    assert bits("run") == bits("whole")


@pytest.mark.parametrize("compiled", [True, False])
def test_input_gain_and_weight_decay_scale_the_weights_that_they_name(compiled):
    def weights(out, **options):
        options |= {"learning_rate": 1e-3, "learning_rate_schedule": "constant", "compiled": compiled}
        options |= {"max_gradient_norm": 1e-12}  # so that only the decay moves a weight
        train({f"learner.{name}": x for name, x in options.items()}, out, iterations=1, curriculum="uniform")
        return read_tensors(Path(out, "policy.safetensors"))[0]

    plain, changed = weights("plain"), weights("changed", input_gain=0.5, weight_decay=10)
    decay = np.exp(-10 * 1e-3 * 4)  # two rollouts, two epochs and one minibatch
    for layer, factor in ((0, 0.5 * decay), (2, decay)):
        name = next(name for name in plain if name.endswith(f"net.{layer}.weight"))
        assert changed[name] == pytest.approx(factor * plain[name], abs=1e-6)
