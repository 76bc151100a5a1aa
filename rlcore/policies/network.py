"""A policy's network as exporters need it."""

from typing import Any, Literal, NamedTuple

import numpy as np

from rlcore.support.tensor_file import Arrays


class Dense(NamedTuple):
    weight: np.ndarray  # (outputs, inputs)
    bias: np.ndarray
    activation: Literal["tanh", "relu"] | None


class Recurrent(NamedTuple):
    """A layer with torch's order of gates. An LSTM's state is its output, and then its cell."""

    kind: Literal["gru", "lstm"]
    from_inputs: Dense
    from_state: Dense

    @property
    def units(self) -> int:
        return self.from_state.weight.shape[1]

    @property
    def state_size(self) -> int:
        return self.units * (2 if self.kind == "lstm" else 1)


class PolicyNetwork(NamedTuple):
    layers: tuple[Dense, ...] | Any
    """An MLP as plain arrays, or else a torch module.

    It gives continuous actions in `ActionMap`'s terms, or a score for every discrete choice.
    """
    moments: np.ndarray | None = None
    epsilon: float = 1e-8
    """Both are what `normalise` standardises its inputs by."""
    history_columns: np.ndarray | None = None
    """If its inputs first go through `history_differences`, the columns for that."""
    encoder: Any = None
    """A torch module that the standardised inputs go through first."""
    memory: Recurrent | None = None
    """It comes next. `layers` get what it was given, followed by its output."""
    obeys_masks: bool = False
    """Whether it only takes choices that the environment's action mask allows."""


def saved_mlp(arrays: Arrays, hidden_layers: int, activation: Literal["tanh", "relu"]) -> tuple[Dense, ...]:
    """The layers of a default policy network, from its learner's `save`."""
    return tuple(
        Dense(
            arrays[f"policy.net.{2 * i}.weight"],
            arrays[f"policy.net.{2 * i}.bias"],
            activation if i < hidden_layers else None,
        )
        for i in range(hidden_layers + 1)
    )
