"""A config's parameter values, in the terms of a policy that was trained to see them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.errors import InputError


class ParameterMapping:
    def __init__(
        self, policy: str, theirs: Mapping[str, Mapping[str, Any]], ours: Mapping[str, ParameterConfig]
    ) -> None:
        """`theirs` has what is known of the `meaning` of each parameter that the policy sees, in its order."""
        self._places: dict[int, np.ndarray] = {}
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
                self._places[column] = np.array([labels.index(label) for label in meaning["labels"]])
        self._columns = [list(ours).index(name) for name in theirs]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        told = values[:, self._columns]
        for column, places in self._places.items():
            told[:, column] = places[np.rint(told[:, column]).astype(int)]
        return told
