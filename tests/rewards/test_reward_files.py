import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from helpers import TESTS, cli

from rlcore import InputError, rewards
from rlcore.rewards import load_reward
from rlcore.rewards.layers import TORCH_LAYERS

NETS = TESTS / "data" / "imitation_nets"
EXPECTED = json.loads((NETS / "expected.json").read_text())
ignoring_shaping_warning = pytest.mark.filterwarnings("ignore:.*keeps its shaping")


def env_and_batch(name):
    def space(x):
        if x["type"] == "Box":
            return Box(float(x["low"]), float(x["high"]), x["shape"], x["dtype"])
        return Discrete(x["n"]) if x["type"] == "Discrete" else MultiDiscrete(x["nvec"])

    batch = EXPECTED["batches"][EXPECTED["files"][name]["batch"]]
    env = SimpleNamespace(**{key: space(batch[key]) for key in ("observation_space", "action_space")})
    return env, [
        np.array(batch[key]["values"], batch[key]["dtype"]) for key in ("state", "action", "next_state", "done")
    ]


@ignoring_shaping_warning
@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("name", EXPECTED["files"])
def test_imitations_outputs_and_errors_are_reproduced(name, converted):
    path, (env, batch), recorded = NETS / name, env_and_batch(name), EXPECTED["files"][name]
    if converted:
        assert cli("rewards", "convert", path, "--out", "own").exit_code == 0
        path = "own"
    cases = [{"reward_type": kind, "kwargs": {}} | result for kind, result in recorded["results"].items()]
    for case in cases + recorded["with_kwargs"]:
        if "error" in case:
            with pytest.raises(Exception) as caught:
                load_reward(case["reward_type"], path, env, **case["kwargs"])
            assert (caught.type.__name__, "load") == (case["error"], case["at"])
            continue
        reward = load_reward(case["reward_type"], path, env, **case["kwargs"])
        for expected in (case["reward"], case["second_call" if case["kwargs"].get("update_stats") else "reward"]):
            result = reward(*batch)
            assert result.dtype == case["dtype"]
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


def imitation_class(name):
    """Pickles under imitation's name, as its class would."""
    module, _, name = f"imitation.{name}".rpartition(".")
    return type(name, (torch.nn.Module,), {"__module__": module})


@pytest.mark.parametrize("activation", [name.partition(".")[2] for name in TORCH_LAYERS if "activation" in name])
def test_other_activations_and_multi_binary(activation, monkeypatch):
    basic, squeeze = (
        imitation_class("rewards.reward_nets.BasicRewardNet"),
        imitation_class("util.networks.SqueezeLayer"),
    )
    for kind in (basic, squeeze):
        monkeypatch.setitem(os.sys.modules, kind.__module__, SimpleNamespace(**{kind.__name__: kind}))
    monkeypatch.setitem(os.sys.modules, "imitation", SimpleNamespace())
    special = {"LeakyReLU": (0.3,), "ELU": (2.0,), "GELU": ("tanh",), "Softplus": (3,), "Hardtanh": (-0.1, 0.2)}
    layers = (
        torch.nn.Linear(4, 5),
        getattr(torch.nn, activation)(*special.get(activation, ())),
        torch.nn.Linear(5, 1, False),
    )
    net, env = basic(), SimpleNamespace(observation_space=MultiBinary(3), action_space=Box(-1, 1, (1,)))
    net.mlp = torch.nn.Sequential(*layers, squeeze())
    vars(net).update(
        vars(env), normalize_images=True, use_state=True, use_action=True, use_next_state=False, use_done=False
    )
    torch.save(net, "net.pt")
    state, action = np.int8([[0, 1, 1], [1, 0, 0]]), np.float32([[0.5], [-1]])
    expected = net.mlp[:3].eval()(torch.tensor(np.hstack([state, action])))[:, 0]
    result = load_reward("RewardNet_unshaped", "net.pt", env)(state, action, state, np.zeros(2, bool))
    assert result == pytest.approx(expected.tolist(), abs=1e-6)


def test_unshaped_warns_when_it_keeps_the_shaping_and_bare_removes_it():
    name = "norm_running_shaped.pt"
    env, (state, action, next_state, done) = env_and_batch(name)
    with pytest.warns(UserWarning, match="RewardNet_bare"):
        kept = load_reward("RewardNet_unshaped", NETS / name, env)
    for reward, shaped in ((kept, True), (load_reward("RewardNet_bare", NETS / name, env), False)):
        assert np.allclose(reward(state, action, next_state, done), reward(state, action, -next_state, done)) != shaped


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: torch.save(MakesAFolder(), path), "names posix.mkdir"),
        (lambda path: torch.save(torch.nn.GRU(1, 1), path), "names torch.nn.modules.rnn.GRU"),
        (lambda path: torch.save(torch.nn.Linear(1, 1), path), "not one of imitation's"),
        (lambda path: torch.save(torch.nn.Linear(1, 1).state_dict(), path), "bare state dict"),
        (lambda path: torch.save(torch.zeros(2), path), "holds a Tensor"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_text("hello there, reader"), "not a reward net"),
        (lambda path: path.write_bytes((NETS / "basic_default.pt").read_bytes()[:5000]), "cut short"),
        (lambda path: None, "No such file"),
    ],
)
def test_bad_files_name_their_cause_and_run_nothing(write, message):
    write(Path("net.pt"))
    with pytest.raises(InputError, match=message):
        load_reward("RewardNet_unshaped", "net.pt", env_and_batch("basic_default.pt")[0])
    assert not Path("ran").exists()


def test_spaces_options_and_names_are_checked():
    path, (env, batch) = NETS / "basic_default.pt", env_and_batch("basic_default.pt")
    with pytest.raises(InputError, match=r"made for the actions Discrete\(2\)"):
        load_reward("RewardNet_unshaped", path, SimpleNamespace(**vars(env) | {"action_space": Discrete(3)}))
    for kind in ("RewardNet_unshaped", "RewardNet_processed", "zero"):
        with pytest.raises(TypeError, match="alpha"):
            load_reward(kind, path, env, alpha=1)
    with pytest.raises(KeyError, match="RewardNet_shaped"):
        load_reward("RewardNet_shapd", path, env)
    rewards.register("column", lambda path, env, value: lambda *batch: np.full((6, 1), value))
    with pytest.raises(KeyError):
        rewards.register("column", print)
    with pytest.raises(ValueError, match=r"\(6,\).*\(6, 1\)"):
        load_reward("column", path, env, value=1)(*batch)


def test_threads_can_load_at_once():
    env, batch = env_and_batch("ensemble_plain.pt")
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(lambda _: load_reward("RewardNet_bare", NETS / "ensemble_plain.pt", env), range(12)))
    assert len({reward(*batch).tobytes() for reward in loaded}) == 1
