"""The optional image encoder and recurrent layer that come before the MLP of PPO's policy, and of its critic."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.errors import InputError
from rlcore.learners.images import SMALLEST_SIDE, images
from rlcore.learners.ppo.config import PpoConfig
from rlcore.policies.network import Dense, Recurrent
from rlcore.policies.observer import Spaces

IMAGE_FEATURES = 64
LARGE_SIDE = 64


def _convolutions(channels: int, height: int, width: int) -> nn.Sequential:
    """Return a net whose layers halve an image until it is small. While an image is large, they quarter it."""
    layers: list[nn.Module] = []
    while not layers or min(height, width) >= SMALLEST_SIDE:
        stride, filters = 4 if min(height, width) >= LARGE_SIDE else 2, 32 if layers else 16
        layers += [nn.Conv2d(channels, filters, 2 * stride - 1, stride, stride - 1), nn.ReLU()]
        channels, height, width = filters, math.ceil(height / stride), math.ceil(width / stride)
    net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, IMAGE_FEATURES), nn.ReLU())
    for layer in net:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return net


class Encoder(nn.Module):
    """Replaces each image in the flat inputs with 64 features from a convolutional net, and appends the other inputs.

    It maps shape (n, inputs) to shape (n, `outputs`).
    """

    order: Tensor

    def __init__(self, spaces: Spaces, inputs: int) -> None:
        super().__init__()
        parts = [image.columns for image in images(spaces)]
        if not parts:
            raise InputError(f"learner.encoder: there is no image in {spaces.observation}. Set it to flat.")
        pixels = np.concatenate([part.ravel() for part in parts])
        others = np.setdiff1d(np.arange(inputs), pixels)
        self.register_buffer("order", torch.as_tensor(np.concatenate([pixels, others])), persistent=False)
        self.nets = nn.ModuleList(_convolutions(*part.shape) for part in parts)
        self._shapes, self._widths = [part.shape for part in parts], [*(part.size for part in parts), len(others)]
        self.outputs = len(parts) * IMAGE_FEATURES + len(others)

    def forward(self, inputs: Tensor) -> Tensor:
        *flat, others = inputs.index_select(1, self.order).split(self._widths, dim=1)
        seen = [net(x.reshape(-1, *shape)) for net, x, shape in zip(self.nets, flat, self._shapes, strict=True)]
        return torch.cat([*seen, others] if self._widths[-1] else seen, dim=1)


class Sequences(NamedTuple):
    """Describes how the steps of a minibatch form sequences for a recurrent layer."""

    slots: Tensor
    """The minibatch index of each sequence's steps, with shape (longest, sequences). Padding may be any index."""
    places: Tensor
    """The index of each of the minibatch's steps in the flattened `slots`, with shape (steps,)."""
    states: Tensor
    """The hidden state that each sequence begins with, with shape (sequences, state size)."""


class Trunk(nn.Module):
    """An optional image encoder followed by an optional GRU or LSTM, whose output is appended to the encoder's.

    With neither of them, the inputs pass through unchanged and the state has no columns.
    """

    def __init__(self, config: PpoConfig, spaces: Spaces, inputs: int) -> None:
        super().__init__()
        self.encoder = Encoder(spaces, inputs) if config.encoder == "conv" else None
        features = self.encoder.outputs if self.encoder else inputs
        self._kind, units = config.memory, config.memory_size * bool(config.memory)
        self.outputs, self.state_size = features + units, units * (2 if config.memory == "lstm" else 1)
        self.memory: nn.RNNBase | None = None
        if config.memory:
            self.memory = (nn.LSTM if config.memory == "lstm" else nn.GRU)(features, units)
            from_inputs, from_state, input_bias, state_bias = self.memory.parameters()
            for gate in (*from_inputs.split(units), *from_state.split(units)):
                nn.init.orthogonal_(gate.detach())
            nn.init.zeros_(input_bias)
            nn.init.zeros_(state_bias)
            # The second gate keeps the state. Units begin with spans of all lengths (Tallec and Ollivier, 2018).
            keeping = torch.linspace(1, 64, units).log()
            state_bias.detach()[units : 2 * units] = keeping
            if config.memory == "lstm":
                state_bias.detach()[:units] = -keeping

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return one step's features, with shape (n, outputs), and the next state, with shape (n, state size)."""
        features = self.encoder(inputs) if self.encoder else inputs
        if self.memory is None:
            return features, state
        if self._kind == "gru":
            output = state = torch.gru_cell(features, state.contiguous(), *self.memory.parameters())
        else:
            output, cell = torch.lstm_cell(features, state.chunk(2, dim=1), *self.memory.parameters())
            state = torch.cat([output, cell], dim=1)
        return torch.cat([features, output], dim=1), state

    def unroll(self, inputs: Tensor, sequences: Sequences | None) -> Tensor:
        """Return the features of all steps of a minibatch, with shape (steps, outputs).

        No episode ends within a sequence, so torch's fused recurrent layers can run over each without a reset.
        """
        features = self.encoder(inputs) if self.encoder else inputs
        if self.memory is None or sequences is None:
            return features
        parts = [part.contiguous() for part in sequences.states[None].split(self.memory.hidden_size, dim=2)]
        outputs, _ = self.memory(features[sequences.slots], parts[0] if self._kind == "gru" else tuple(parts))
        return torch.cat([features, outputs.flatten(0, 1)[sequences.places]], dim=1)

    def plain_memory(self) -> Recurrent | None:
        """Return the recurrent layer's weights as NumPy arrays for the exporters, or None if there is no such layer."""
        if self.memory is None or self._kind is None:
            return None
        from_inputs, from_state, input_bias, state_bias = (x.detach().cpu().numpy() for x in self.memory.parameters())
        return Recurrent(self._kind, Dense(from_inputs, input_bias, None), Dense(from_state, state_bias, None))
