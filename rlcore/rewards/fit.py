"""Trains a small ensemble of reward nets by regression on an environment's own rewards."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from rlcore.envs.spaces import space_to_json
from rlcore.rewards.files import SavedNet
from rlcore.rewards.nets import Inputs, build_net
from rlcore.support.torch_steps import descend, seeded_torch, set_learning_rate

HIDDEN = (64, 64)
MINIBATCH = 256
LEARNING_RATE = 5e-3


def fit_ensemble(
    spaces: Sequence[Space], inputs: Inputs, rewards: np.ndarray, members: int, updates: int, rng: np.random.Generator
) -> SavedNet:
    """Train `members` MLPs to predict `rewards`, with shape (transitions,), and return them as one ensemble.

    `inputs` holds the same transitions as network inputs, and `spaces` holds the observation and action spaces. Each
    member has its own initial weights and bootstrap sample, and takes `updates` Adam steps.
    """
    features = torch.cat([part.reshape(len(rewards), -1) for part in inputs], dim=1)
    layers: list[dict[str, Any]] = [{"layer": "RunningNorm", "size": features.shape[1]}]
    for size, following in pairwise([features.shape[1], *HIDDEN, 1]):
        layers += [{"layer": "Linear", "in_features": size, "out_features": following}, {"layer": "SiLU"}]
    layers[-1] = {"layer": "SqueezeLayer"}
    member = {"net": "Basic", "layers": layers, "uses": Inputs._fields}
    description = {"net": "AddStd", "base": {"net": "Ensemble", "members": [member] * members}}
    with seeded_torch(rng):
        net: Any = build_net(description)

    centre, scale = float(rewards.mean()), float(rewards.std())
    targets = torch.tensor((rewards - centre) / (scale or 1), dtype=torch.float32)
    for model in (member.layers for member in net.base.members):
        model[0].update(features)
        optimiser, sample = torch.optim.Adam(model.parameters()), rng.integers(len(rewards), size=len(rewards))
        for update in range(updates):
            set_learning_rate(optimiser, LEARNING_RATE * (1 - update / updates))
            minibatch = torch.as_tensor(rng.choice(sample, MINIBATCH))
            descend(optimiser, (model(features[minibatch]) - targets[minibatch]).square().mean())
        model[-2].weight.data *= scale
        model[-2].bias.data = model[-2].bias.data * scale + centre
    described = dict(zip(("observation_space", "action_space"), map(space_to_json, spaces), strict=True))
    return SavedNet(net.eval().requires_grad_(False), described | {"net": description})
