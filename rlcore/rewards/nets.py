"""Reward networks and their wrappers, which behave like those of the `imitation` library (Gleave et al., 2022)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import nn

from rlcore.envs.spaces import flatten
from rlcore.rewards.layers import build_layer, build_layers

Description = Mapping[str, Any]


class Inputs(NamedTuple):
    """A batch of transitions as float32 tensors, for a reward net.

    The first axis runs over the transitions. A Box keeps its own shape, anything discrete is one-hot, and `done` has
    shape (transitions,).
    """

    state: torch.Tensor
    action: torch.Tensor
    next_state: torch.Tensor
    done: torch.Tensor

    @classmethod
    def encode(cls, spaces: Sequence[Space], state: Any, action: Any, next_state: Any, done: Any) -> "Inputs":
        """Convert a batch of NumPy transitions to tensors. `spaces` holds the observation and the action space."""

        def encoded(space: Space, batch: Any) -> torch.Tensor:
            flat = torch.tensor(flatten(space, batch))
            return flat.reshape(len(flat), *space.shape) if isinstance(space, Box) else flat

        observations, actions = spaces
        flags = torch.tensor(np.asarray(done, np.float32))
        return cls(encoded(observations, state), encoded(actions, action), encoded(observations, next_state), flags)


class RewardNet(nn.Module):
    """The base class of reward networks. Calling one on `Inputs` returns its raw rewards, with shape (transitions,)."""

    def processed(self, inputs: Inputs, alpha: float | None = None, update_stats: bool = False) -> torch.Tensor:
        """Return the rewards after normalisation and the ensemble's uncertainty bonus, with shape (transitions,).

        They equal the raw rewards unless the net contains a `Normalized` or `AddStd` wrapper. `alpha` overrides the
        weight of `AddStd`, and `update_stats` lets `Normalized` update its statistics from this batch.
        """
        return self(inputs)


class Basic(RewardNet):
    """A reward MLP whose input is the fields of `Inputs` named in `uses`, flattened and concatenated.

    Observations are first multiplied by `scale`.
    """

    def __init__(self, layers: Sequence[Description], uses: Sequence[str], scale: float = 1.0) -> None:
        super().__init__()
        self.layers, self.uses, self.scale = build_layers(layers), uses, scale

    def forward(self, inputs: Inputs) -> torch.Tensor:
        parts = [getattr(inputs, name) * (self.scale if "state" in name else 1) for name in self.uses]
        return self.layers(torch.cat([part.reshape(len(part), -1) for part in parts], dim=1))


class Cnn(Basic):
    """A convolutional reward net over the state and next-state images, stacked along their channels.

    The network has one output for each combination of discrete action and `done` that `uses` includes, and each
    transition selects its own.
    """

    def __init__(self, layers: Sequence[Description], uses: Sequence[str], scale: float, channels_last: bool) -> None:
        super().__init__(layers, uses, scale)
        self.channels_last = channels_last

    def forward(self, inputs: Inputs) -> torch.Tensor:
        images = [getattr(inputs, name) * self.scale for name in self.uses if "state" in name]
        outputs = self.layers(torch.cat([x.permute(0, 3, 1, 2) if self.channels_last else x for x in images], dim=1))
        done = inputs.done[:, None]
        chosen = inputs.action if "action" in self.uses else torch.ones_like(done)
        if "done" in self.uses:
            chosen = torch.cat([chosen * (1 - done), chosen * done], dim=1)
        return (outputs.reshape(len(done), -1) * chosen).sum(1)


class Ensemble(RewardNet):
    """A reward net that returns the mean of two or more member nets."""

    def __init__(self, members: Sequence[Description]) -> None:
        super().__init__()
        if len(members) < 2:
            raise ValueError("an ensemble needs at least two members")
        self.members = nn.ModuleList(map(build_net, members))

    def opinions(self, inputs: Inputs, update_stats: bool = False) -> torch.Tensor:
        """Return each member's processed rewards, with shape (members, transitions)."""
        members: Any = self.members
        return torch.stack([member.processed(inputs, update_stats=update_stats) for member in members])

    def forward(self, inputs: Inputs) -> torch.Tensor:
        return self.opinions(inputs).mean(0)

    def processed(self, inputs: Inputs, alpha: float | None = None, update_stats: bool = False) -> torch.Tensor:
        return self.opinions(inputs, update_stats).mean(0)


class Wrapper(RewardNet):
    """The base class of reward nets that transform the output of another net, `base`."""

    def __init__(self, base: Description) -> None:
        super().__init__()
        self.base = build_net(base)

    def forward(self, inputs: Inputs) -> torch.Tensor:
        return self.base(inputs)


class Shaped(Wrapper):
    """A reward net with potential shaping: base + discount · (1 - done) · Φ(s') - Φ(s).

    The potential Φ is a net that uses only the state.
    """

    def __init__(self, base: Description, potential: Description, discount: float) -> None:
        super().__init__(base)
        self.potential, self.discount = build_net(potential), discount

    def forward(self, inputs: Inputs) -> torch.Tensor:
        ahead = self.potential(inputs._replace(state=inputs.next_state))
        return self.base(inputs) + self.discount * (1 - inputs.done) * ahead - self.potential(inputs)


class Gail(Wrapper):
    """GAIL's reward -log(1 - D), where the wrapped net outputs the logit of the discriminator D."""

    def forward(self, inputs: Inputs) -> torch.Tensor:
        return nn.functional.softplus(self.base(inputs))


class Normalized(Wrapper):
    """A wrapper whose `processed` rewards are standardised by running statistics. Its raw rewards are unchanged."""

    def __init__(self, base: Description, norm: Description) -> None:
        super().__init__(base)
        self.norm = build_layer(norm)

    def processed(self, inputs: Inputs, alpha: float | None = None, update_stats: bool = False) -> torch.Tensor:
        rewards = self.base.processed(inputs, alpha, update_stats)
        normalised = self.norm(rewards)
        if update_stats:
            self.norm.update(rewards[:, None])
        return normalised


class AddStd(Wrapper):
    """A wrapper whose `processed` rewards are an ensemble's mean plus `alpha` times its sample standard deviation."""

    base: Ensemble

    def __init__(self, base: Description, alpha: float = 0.0) -> None:
        super().__init__(base)
        if not isinstance(self.base, Ensemble):
            raise ValueError("a standard deviation can only be added to an ensemble")
        self.alpha = alpha

    def processed(self, inputs: Inputs, alpha: float | None = None, update_stats: bool = False) -> torch.Tensor:
        opinions = self.base.opinions(inputs, update_stats)
        return opinions.mean(0) + (self.alpha if alpha is None else alpha) * opinions.std(0)


_NETS: dict[str, type[RewardNet]] = {
    "Basic": Basic,
    "Cnn": Cnn,
    "Ensemble": Ensemble,
    "Shaped": Shaped,
    "Gail": Gail,
    "Normalized": Normalized,
    "AddStd": AddStd,
}
"""Maps the names that files store to their classes. The names must stay the same even if a class is renamed."""


def build_net(description: Description) -> RewardNet:
    """Build a reward net with fresh weights from a description `{"net": stored name, **constructor arguments}`."""
    arguments = dict(description)
    return _NETS[arguments.pop("net")](**arguments)


def nesting(net: RewardNet) -> list[RewardNet]:
    """Return the wrappers of `net` from the outermost inward, followed by the net that they wrap."""
    return [net, *nesting(net.base)] if isinstance(net, Wrapper) else [net]


def stored_name(net: RewardNet) -> str:
    """Return the name under which files store the class of `net`."""
    return next(name for name, kind in _NETS.items() if type(net) is kind)


def structure(net: RewardNet) -> str:
    """Return how `net` is wrapped as text, such as `Normalized(Shaped(Basic))`."""
    names = [stored_name(part) for part in nesting(net)]
    return "(".join(names) + ")" * (len(names) - 1)
