"""Everything between raw observations and actions, as plain data that any exporter can write out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from rlcore.envs.spaces import ActionMap, choices, leaves
from rlcore.policies.network import Dense, PolicyNetwork, Recurrent
from rlcore.policies.normalise import CLIP, inverse_deviation
from rlcore.policies.observer import Observer


class Encoding(NamedTuple):
    """`spaces.flatten` for a value whose raw numbers lie side by side.

    Feature i is the number in `columns[i]` or, where `one_hot[i]`, whether that number equals `choice[i]`.
    """

    shape: tuple[int, ...]
    """Of one raw value."""
    columns: np.ndarray
    one_hot: np.ndarray
    choice: np.ndarray


class Scaling(NamedTuple):
    """(x - centre) · factor, clipped to ±limit."""

    centre: np.ndarray
    factor: np.ndarray
    limit: float = np.inf


@dataclass(frozen=True)
class PolicySpec:
    """The network's inputs are the encoded observation, the history and the scaled parameters, then normalised."""

    observation: Encoding
    history_width: int
    """The history holds encoded (observation, action) pairs, newest first."""
    parameters: Scaling | None
    """None unless the policy sees them."""
    history_columns: np.ndarray | None
    """As in `PolicyNetwork`."""
    normaliser: Scaling | None
    encoder: Any
    memory: Recurrent | None
    layers: tuple[Dense, ...] | Any
    """These three are as in `PolicyNetwork`."""
    action_map: ActionMap
    action: Encoding
    parameter_names: list[str]
    obeys_masks: bool

    @property
    def inputs(self) -> int:
        return (
            len(self.observation.columns) + self.history_width + (len(self.parameters.centre) if self.parameters else 0)
        )


def policy_spec(network: PolicyNetwork, observer: Observer, parameter_names: list[str]) -> PolicySpec:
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
