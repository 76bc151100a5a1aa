"""From observations to the network's states: tokens for text, and a history of either kind."""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from rlcore.errors import InputError
from rlcore.learners.dqn.config import DqnConfig


class Tokeniser:
    """Lower-cased runs of letters, or pairs of them, as ids from 1. Zero is padding."""

    def __init__(self, config: DqnConfig) -> None:
        self._config = config
        self.ids: dict[str, int] = {}

    def learn(self, tokens: Iterable[str]) -> None:
        for token in tokens:
            if token not in self.ids and len(self.ids) < self._config.vocabulary:
                self.ids[token] = len(self.ids) + 1

    def __call__(self, texts: np.ndarray, *, learn: bool) -> np.ndarray:
        """(n, max_tokens) in reading order, padded at the end."""
        config = self._config
        result = np.zeros((len(texts), config.max_tokens), np.int16)
        for row, text in enumerate(texts):
            tokens = re.findall(r"[^\W\d_]+", text.lower())
            if config.encoder == "bigrams":
                tokens = [f"{first} {second}" for first, second in pairwise(tokens)]
            if learn:
                self.learn(tokens)
            ids = [self.ids.get(x, 0) for x in tokens if x in self.ids or config.unknown_words == "pad"]
            result[row, : len(ids)] = ids[: config.max_tokens]
        return result

    def save(self) -> np.ndarray:
        return np.frombuffer("\n".join(self.ids).encode(), np.uint8)

    def load(self, saved: np.ndarray) -> None:
        self.ids = {token: index for index, token in enumerate(saved.tobytes().decode().splitlines(), 1)}


def read_embeddings(path: str, size: int, most: int) -> dict[str, list[float]]:
    """The first `most` words of the file that the tokeniser can produce."""
    vectors: dict[str, list[float]] = {}
    number = 0
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                word, *entries = line.split() or [""]
                if word.isalpha() and len(vectors) < most:
                    if len(entries) != size:
                        raise ValueError(f"line {number} has {len(entries)} numbers, but `embedding` is {size}")
                    vectors.setdefault(word.lower(), [float(entry) for entry in entries])
        if not vectors:
            raise ValueError("it has no line with a word and its numbers")
    except (OSError, ValueError) as error:
        raise InputError(f"learner.pretrained_embeddings: cannot read {path} ({error}).") from error
    return vectors


def stacked(observations: np.ndarray, history: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The states (n, offsets, width): each row's observations at `offsets` steps back, where 0 is the current one."""
    return np.concatenate([observations[:, None], history], axis=1)[:, offsets]
