"""The DQN's Q-network, which encodes each observation of a state and has a linear head for each action part."""

import torch
from torch import nn

from rlcore.learners.dqn.config import DqnConfig
from rlcore.learners.torch_tools import mlp


def _relu_layers(sizes: list[int]) -> nn.Sequential:
    return mlp(sizes, "relu").append(nn.ReLU()) if len(sizes) > 1 else nn.Sequential()


class Recurrent(nn.Module):
    """A text encoder that maps token ids, with shape (n, tokens), to features, with shape (n, width).

    It averages an LSTM's outputs over the words, or takes a ReLU RNN's last output, and then applies dense layers.
    """

    def __init__(self, config: DqnConfig, lstm: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.vocabulary + 1, config.embedding, padding_idx=0)
        nn.init.uniform_(self.embedding.weight[1:], -0.01, 0.01)
        sizes = config.embedding, config.width
        self.cell = nn.LSTM(*sizes, batch_first=True) if lstm else nn.RNN(*sizes, nonlinearity="relu", batch_first=True)
        self.dense = _relu_layers([config.width] * (2 if lstm else 3))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        present = tokens > 0
        last = (present * torch.arange(tokens.shape[1], device=tokens.device)).amax(1)
        longest = int(last.max()) + 1
        outputs = self.cell(self.embedding(tokens[:, :longest].long()))[0] * present[:, :longest, None]
        if isinstance(self.cell, nn.LSTM):
            return self.dense(outputs.sum(1) / present.sum(1, keepdim=True).clamp(min=1))
        return self.dense(outputs[torch.arange(len(tokens)), last])


class Counts(nn.Module):
    """A bag-of-words text encoder, which counts the token ids, of shape (n, tokens), and applies dense layers."""

    def __init__(self, config: DqnConfig) -> None:
        super().__init__()
        self._size = config.vocabulary
        self.dense = _relu_layers([config.vocabulary, *config.hidden])

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        counts = torch.zeros(len(tokens), self._size + 1, device=tokens.device)
        return self.dense(counts.scatter_add_(1, tokens.long(), (tokens > 0).float())[:, 1:])


class QNetwork(nn.Module):
    """A network that maps states to the Q-values of every choice of every part of the action."""

    def __init__(self, config: DqnConfig, inputs: int, choices: int) -> None:
        """`inputs` is the width of a numeric observation, or 0 for text. `choices` counts those of all parts."""
        super().__init__()
        self.encoder: nn.Module
        if inputs:
            self.encoder, features = _relu_layers([inputs, *config.hidden]), (inputs, *config.hidden)[-1]
        elif config.encoder in ("words", "bigrams"):
            self.encoder, features = Counts(config), (config.vocabulary, *config.hidden)[-1]
        else:
            self.encoder, features = Recurrent(config, lstm=config.encoder != "rnn"), config.width
        self.heads = nn.Linear(config.history * features, choices)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        """Return the concatenated heads' Q-values, with shape (n, choices), for states of shape (n, history, width)."""
        return self.heads(self.encoder(states.flatten(0, 1)).reshape(len(states), -1))
