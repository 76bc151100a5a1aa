"""`PolicySpec`: every step from raw observations to actions, as plain data that an exporter can write out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from rlcore.envs.spaces import ActionMap, choices, leaves
from rlcore.policies.network import Dense, PolicyNetwork, Recurrent
from rlcore.policies.normalise import CLIP, inverse_deviation
from rlcore.policies.observer import Observer


class Encoding(NamedTuple):
    """A recipe that turns one raw observation or action into network features, with discrete parts one-hot.

    The raw value is first laid out as a flat vector. Feature i is the number at `columns[i]` of that vector. Where
    `one_hot[i]` is true, the feature is instead 1 if that number equals `choice[i]`, and otherwise 0. All three arrays
    have shape (features,).
    """

    shape: tuple[int, ...]
    """The shape of one raw value. For a Dict or Tuple space, it is the length of all parts laid end to end."""
    columns: np.ndarray
    one_hot: np.ndarray
    choice: np.ndarray


class Scaling(NamedTuple):
    """The elementwise map `clip((x - centre) * factor, -limit, limit)`. Both arrays have one entry for each column of
    x.
    """

    centre: np.ndarray
    factor: np.ndarray
    limit: float = np.inf


@dataclass(frozen=True)
class PolicySpec:
    """A trained policy as plain data: how it encodes observations, its network, and how its outputs become actions.

    The network's input is the encoded observation, followed by the history and then the scaled parameters. That vector
    goes through the history differences, `normaliser`, `encoder`, `memory`, `layers` and `action_map`, in this order. A
    stage that is None is skipped.
    """

    observation: Encoding
    """How a raw observation becomes features."""
    history_width: int
    """The number of inputs that hold earlier encoded (observation, action) pairs, newest first. It may be 0."""
    parameters: Scaling | None
    """The scaling of the randomized parameters' physical values, or None if the policy does not see them."""
    history_columns: np.ndarray | None
    """The input columns of the current and of each earlier observation, with shape (history + 1, features).

    If this is set, each earlier observation is replaced by its difference from the next newer one. Entries from before
    the episode began stay zero.
    """
    normaliser: Scaling | None
    """The standardisation of the whole input vector."""
    encoder: Any
    """A torch module, such as an image encoder."""
    memory: Recurrent | None
    """A recurrent layer. `layers` then get this layer's inputs, followed by its output."""
    layers: tuple[Dense, ...] | Any
    """An MLP as `Dense` layers, or else a torch module."""
    action_map: ActionMap
    """The map from the network's outputs to actions in the environment's units."""
    action: Encoding
    """How an action becomes the features that the history stores."""
    parameter_names: list[str]
    """The names of the parameters that the policy sees, in the order of their inputs."""
    obeys_masks: bool
    """Whether the policy only takes choices that the environment's action mask allows."""

    @property
    def inputs(self) -> int:
        """The width of the network's input vector."""
        return (
            len(self.observation.columns) + self.history_width + (len(self.parameters.centre) if self.parameters else 0)
        )


def policy_spec(network: PolicyNetwork, observer: Observer, parameter_names: list[str]) -> PolicySpec:
    """Combine a learner's network with the observer that built its inputs into one `PolicySpec`."""
    spaces, normaliser = observer.spaces, None
    if network.moments is not None and network.moments[0].any():
        _, mean, variance = network.moments[:, : spaces.inputs]
        factors = [inverse_deviation(*column, network.epsilon) for column in zip(mean, variance, strict=True)]
        normaliser = Scaling(mean, np.array(factors), CLIP if network.moments[0].all() else np.inf)
    sees_parameters = observer.config.parameters == "both"
    return PolicySpec(
        observation=_encoding(spaces.observation),
        history_width=observer.history_width,
        parameters=Scaling(observer.parameter_centre, 1 / observer.parameter_scale) if sees_parameters else None,
        history_columns=network.history_columns,
        normaliser=normaliser,
        encoder=network.encoder,
        memory=network.memory,
        layers=network.layers,
        action_map=ActionMap(spaces.action),
        action=_encoding(spaces.action),
        parameter_names=parameter_names if sees_parameters else [],
        obeys_masks=network.obeys_masks,
    )


def _encoding(space: Space) -> Encoding:
    features, start = [], 0
    for leaf, _ in leaves(space):
        size, counts = int(np.prod(leaf.shape)), choices(leaf)
        for index in range(size):
            if len(counts):
                features += [(start + index, True, np.ravel(leaf.start)[index] + n) for n in range(counts[index])]
            else:
                features.append((start + index, False, 0))
        start += size
    return Encoding((start,) if space.shape is None else space.shape, *map(np.array, zip(*features, strict=True)))
