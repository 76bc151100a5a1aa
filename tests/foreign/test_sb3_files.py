"""A zip gets its own statistics, masks and action scale, whichever release of Stable-Baselines3 saved it."""

import io
import json
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from playing import PENDULUM, actions_of, actor_for, evaluate
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toys import Steady

from rlcore import InputError

SEEN = np.random.default_rng(0).normal(0, 0.3, (9, 3)).astype(np.float32)


def normalised_training(algorithm, seed, **options):
    env = VecNormalize(make_vec_env("Pendulum-v1", 2, seed=seed))
    settings = {"buffer_size": 100} if algorithm == "SAC" else {}
    return getattr(sb3, algorithm)("MlpPolicy", env, seed=seed, **settings).learn(20, **options), env


def greedy(model, seen=SEEN):
    return pytest.approx(model.predict(seen, deterministic=True)[0], abs=1e-6)


@pytest.mark.parametrize("algorithm", ["A2C", "SAC"])
def test_statistics_are_matched_by_their_content_and_not_by_their_name(algorithm):
    (model, own), (_, other) = (normalised_training(algorithm, seed) for seed in (0, 5))
    model.save("model")
    other.save("model_vecnormalize.pkl")
    with pytest.raises(InputError, match=r"no file beside it can be shown.*model\.zip,statistics=FILE"):
        actor_for("model.zip")
    own.save("unlikely name.pkl")
    assert actions_of("model.zip", SEEN) == greedy(model, own.normalize_obs(SEEN))
    assert actions_of("model.zip,statistics=model_vecnormalize.pkl", SEEN) == greedy(model, other.normalize_obs(SEEN))
    assert actions_of("model.zip,statistics=none", SEEN) == greedy(model)


@pytest.mark.parametrize("algorithm", ["A2C", "SAC"])
def test_each_checkpoint_finds_the_statistics_of_its_own_step(algorithm):
    normalised_training(algorithm, 0, callback=CheckpointCallback(4, ".", save_vecnormalize=True))
    for steps in (8, 16):
        assert (
            actor_for(f"rl_model_{steps}_steps.zip").statistics.path.name == f"rl_model_vecnormalize_{steps}_steps.pkl"
        )


def test_an_off_policy_zip_is_not_taken_to_have_seen_raw_observations():
    (model := sb3.SAC("MlpPolicy", "Pendulum-v1", buffer_size=100, seed=0)).learn(20).save("plain")
    with pytest.raises(InputError, match=r"does not record whether.*statistics=none"):
        actor_for("plain.zip")
    stronger = PENDULUM | {"parameters": {"max_torque": {"range": [1, 3]}}}
    assert actions_of("plain.zip,statistics=none", SEEN, stronger) == greedy(model)


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_wrappers_of_the_trainers_show_in_the_bounds():
    sb3.A2C("MlpPolicy", gymnasium.wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1"))).save("normalised")
    with pytest.raises(InputError, match="a wrapper may have normalised"):
        actor_for("normalised.zip")
    rescaled = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), 0.0, 1.0)
    (model := sb3.TD3("MlpPolicy", rescaled, buffer_size=10, seed=0)).save("rescaled")
    with pytest.raises(InputError, match=r"trained with actions in Box\(0\.0, 1\.0.*action_scale=bounds"):
        actor_for("rescaled.zip")
    expected = rescaled.action(model.predict(SEEN, deterministic=True)[0])
    assert actions_of("rescaled.zip,action_scale=bounds", SEEN) == pytest.approx(expected, abs=1e-6)


class Alternating(Steady):
    """Pays only for the one action that it allows."""

    def action_masks(self):
        return [self._t % 2 == 0, self._t % 2 == 1]

    def step(self, action):
        allowed = self.action_masks()[action]
        observation, reward, *rest = super().step(action)
        return observation, reward * allowed, *rest


@pytest.mark.parametrize(("stated", "least", "most"), [("", 5, 5), (",masks=none", 2, 3)])
def test_a_maskable_policy_gets_the_masks_of_the_environments_method(stated, least, most):
    sb3_contrib.MaskablePPO("MlpPolicy", Alternating()).save("masked")
    task = {"env": f"{__name__}:Alternating", "parameters": {"pay": {"range": [1, 2]}}}
    assert least <= evaluate(task, f"masked.zip{stated}", at={"pay": 1})["rows"][0]["mean"] <= most


def test_a_maskable_policy_is_refused_where_nothing_gives_masks():
    sb3_contrib.MaskablePPO("MlpPolicy", Steady()).save("masked")
    with pytest.raises(InputError, match=r"takes action masks.*masked\.zip,masks=none"):
        evaluate({"env": "toys:Steady", "parameters": {"pay": {"range": [1, 2]}}}, "masked.zip")


def rewrite(path, weights, **data):
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data")) | data
    torch.save(weights, saved := io.BytesIO())
    Path(path).unlink()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps(data))
        archive.writestr("policy.pth", saved.getvalue())


def test_layers_that_an_old_release_shared_come_before_the_actors_own():
    sb3.A2C("MlpPolicy", "Pendulum-v1").save("old")
    torch.manual_seed(0)
    sizes = {"shared_net.0": (3, 8), "shared_net.2": (8, 7), "policy_net.0": (7, 6), "value_net.0": (7, 5)}
    layers = {f"mlp_extractor.{name}": torch.nn.Linear(*size) for name, size in sizes.items()}
    layers |= {"action_net": torch.nn.Linear(6, 1), "value_net": torch.nn.Linear(5, 1)}
    weights = {f"{name}.{key}": x for name, layer in layers.items() for key, x in layer.state_dict().items()}
    settings = {"net_arch": [8, 7, {"pi": [6], "vf": [5]}], "sde_net_arch": None}
    rewrite("old.zip", weights | {"log_std": torch.zeros(1)}, policy_kwargs=settings)
    hidden = torch.tensor(SEEN)
    for layer in list(layers.values())[:3]:
        hidden = layer(hidden).tanh()
    assert actions_of("old.zip", SEEN) == pytest.approx(layers["action_net"](hidden).detach().numpy(), abs=1e-6)
    rewrite("old.zip", weights)
    with pytest.raises(InputError, match=r"another network than the installed .* such as log_std"):
        actor_for("old.zip")


class Camera(Steady):
    def __init__(self):
        super().__init__()
        self.observation_space = gymnasium.spaces.Box(0, 255, (36, 36, 1), np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,))


def test_an_extractor_that_an_old_release_saved_once_serves_the_actor():
    small = {"features_extractor_kwargs": {"features_dim": 8}}
    (model := sb3.A2C("CnnPolicy", Camera(), policy_kwargs=small, seed=0)).save("old")
    rewrite("old.zip", {key: x for key, x in model.policy.state_dict().items() if not key.startswith(("pi_", "vf_"))})
    images = np.random.default_rng(0).integers(256, size=(2, 36, 36, 1), dtype=np.uint8)
    task = {"env": f"{__name__}:Camera", "parameters": {"pay": {"range": [1, 2]}}}
    assert actions_of("old.zip", images, task) == greedy(model, images)
