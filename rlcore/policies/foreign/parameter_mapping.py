"""Translating a config's parameter values for a policy that was trained to see parameters under another config."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.errors import InputError


class ParameterMapping:
    """A callable that reorders a config's parameter values, and renumbers their labels, as a policy expects them."""

    def __init__(
        self, policy: str, theirs: Mapping[str, Mapping[str, Any]], ours: Mapping[str, ParameterConfig]
    ) -> None:
        """Match the policy's parameters to the config's by name, and raise InputError if one is missing or differs.

        `theirs` has the parameters that the policy sees, in its order, each with what is known of its
        `ParameterConfig.meaning`. `ours` has the config's parameters. `policy` is the name used in errors.
        """
        self._label_indices: dict[int, np.ndarray] = {}
        for column, (name, known) in enumerate(theirs.items()):
            if name not in ours:
                raise InputError(f"{policy} sees the parameter '{name}', which the config lacks.")
            meaning = ours[name].meaning(name)
            for key in sorted(known.keys() - {"labels"}):
                if known[key] != meaning.get(key):
                    raise InputError(f"{policy} sees the parameter '{name}', which has another `{key}` in the config.")
            if (labels := known.get("labels", meaning["labels"])) != meaning["labels"]:
                if not meaning["labels"] or {*meaning["labels"]} - {*labels}:
                    raise InputError(f"{policy} sees the parameter '{name}', which has other `values` in the config.")
                self._label_indices[column] = np.array([labels.index(label) for label in meaning["labels"]])
        self._columns = [list(ours).index(name) for name in theirs]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map `values` of shape (envs, the config's parameters) to shape (envs, the policy's parameters)."""
        mapped = values[:, self._columns]
        for column, indices in self._label_indices.items():
            mapped[:, column] = indices[np.rint(mapped[:, column]).astype(int)]
        return mapped
