"""Turning observations into the Q-network's states, by tokenising text and stacking earlier observations."""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from rlcore.errors import InputError
from rlcore.learners.dqn.config import DqnConfig


class Tokeniser:
    """Turns texts into token ids. A token is a lower-cased run of letters or, for `bigrams`, a pair of them.

    Ids count from 1 in the order in which tokens were first met, and 0 is padding.
    """

    def __init__(self, config: DqnConfig) -> None:
        self._config = config
        self.ids: dict[str, int] = {}

    def learn(self, tokens: Iterable[str]) -> None:
        """Add the unknown `tokens` to the vocabulary, for as long as it is not full."""
        for token in tokens:
            if token not in self.ids and len(self.ids) < self._config.vocabulary:
                self.ids[token] = len(self.ids) + 1

    def __call__(self, texts: np.ndarray, *, learn: bool) -> np.ndarray:
        """Return the ids of n texts, zero-padded to shape (n, max_tokens). With `learn`, new tokens get ids first."""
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
        """Return the vocabulary as an array of UTF-8 bytes, with one token on each line."""
        return np.frombuffer("\n".join(self.ids).encode(), np.uint8)

    def load(self, saved: np.ndarray) -> None:
        """Restore the vocabulary from the array that `save` returned."""
        self.ids = {token: index for index, token in enumerate(saved.tobytes().decode().splitlines(), 1)}


def read_embeddings(path: str, size: int, most: int) -> dict[str, list[float]]:
    """Return the vectors, each of length `size`, of the first `most` words in a GloVe-style text file.

    Words with anything but letters are skipped, since the tokeniser never produces them.
    """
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
    """Return states of shape (n, len(offsets), width), which hold the observations from `offsets` steps ago.

    `observations` has shape (n, width) and is offset 0. `history` has shape (n, steps, width), with the newest first.
    """
    return np.concatenate([observations[:, None], history], axis=1)[:, offsets]
