"""The records in which a learner describes its policy network, so that the policy can be exported."""

from typing import Any, Literal, NamedTuple

import numpy as np

from rlcore.support.tensor_file import Arrays


class Dense(NamedTuple):
    """A fully connected layer, which computes `activation(weight @ x + bias)`."""

    weight: np.ndarray
    """The weights, with shape (outputs, inputs)."""
    bias: np.ndarray
    """The biases, with shape (outputs,)."""
    activation: Literal["tanh", "relu"] | None
    """The activation function, or None for a linear layer."""


class Recurrent(NamedTuple):
    """A GRU or LSTM layer as plain arrays, with its gates stacked in PyTorch's order.

    The state of a GRU is its output. The state of an LSTM is its output followed by its cell.
    """

    kind: Literal["gru", "lstm"]
    from_inputs: Dense
    """The linear map from the layer's inputs to its gates, with weights of shape (gates * units, inputs)."""
    from_state: Dense
    """The linear map from the layer's last output to its gates, with weights of shape (gates * units, units)."""

    @property
    def units(self) -> int:
        """The width of the layer's output."""
        return self.from_state.weight.shape[1]

    @property
    def state_size(self) -> int:
        """The number of values that the layer carries from one step to the next."""
        return self.units * (2 if self.kind == "lstm" else 1)


class PolicyNetwork(NamedTuple):
    """A learner's policy network, as `Learner.export_network` returns it.

    The inputs pass through these stages, of which all but the last are optional: history differences, standardisation
    by `moments`, `encoder`, `memory` and `layers`.
    """

    layers: tuple[Dense, ...] | Any
    """The last stage: an MLP as `Dense` layers, or else a torch module.

    Its outputs are continuous actions before `ActionMap` scales them, or one score for every discrete choice.
    """
    moments: np.ndarray | None = None
    """The count, mean and variance of each input, with shape (3, inputs), or None if inputs are not standardised."""
    epsilon: float = 1e-8
    """The small constant that keeps standardisation from dividing by a variance of zero."""
    history_columns: np.ndarray | None = None
    """The input columns of the current and of each earlier observation, with shape (history + 1, features).

    If this is set, each earlier observation is replaced by its difference from the next newer one.
    """
    encoder: Any = None
    """A torch module, such as an image encoder, that the standardised inputs go through first."""
    memory: Recurrent | None = None
    """A recurrent layer after the encoder. `layers` then get this layer's inputs, followed by its output."""
    obeys_masks: bool = False
    """Whether the policy only takes choices that the environment's action mask allows."""


def saved_mlp(arrays: Arrays, hidden_layers: int, activation: Literal["tanh", "relu"]) -> tuple[Dense, ...]:
    """Return the layers of a default policy MLP, taken from the arrays that its learner's `save` returned."""
    return tuple(
        Dense(
            arrays[f"policy.net.{2 * i}.weight"],
            arrays[f"policy.net.{2 * i}.bias"],
            activation if i < hidden_layers else None,
        )
        for i in range(hidden_layers + 1)
    )
