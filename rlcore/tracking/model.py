"""A run's policy as an MLflow pyfunc model. The model holds the run's own config and weights, and no pickle."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.errors import InputError
from rlcore.runs.folder import RunFolder
from rlcore.runs.loading import load_policy
from rlcore.support.yaml_file import dump_yaml

LOADER = "rlcore.tracking.model"
"""The module that MLflow imports to load a model. Stored models name it, so it can never move."""


def write_model(folder: RunFolder, run_id: str, destination: Path) -> None:
    """Write the run's policy into the folder `destination` as an MLflow model that belongs to the MLflow run `run_id`.

    The MLmodel file is written directly. MLflow's own writer takes seconds to list requirements, and could not name
    rlcore among them.
    """
    for path in (folder.path / "run.json", folder.path / "config.yaml", *folder.journal.policy_files()):
        copy = destination / "run" / path.relative_to(folder.path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    flavour = {"python_function": {"loader_module": LOADER, "data": "run"}}
    (destination / "MLmodel").write_text(dump_yaml({"flavors": flavour, "run_id": run_id, "artifact_path": "model"}))


class _Model:
    """The object that MLflow wraps as a pyfunc model."""

    def __init__(self, path: str) -> None:
        self._policy = load_policy(path)
        self._has_predicted = False

    def predict(self, observations: Any, params: Any = None) -> np.ndarray:
        """Return a greedy action for each observation of a batch.

        The first call begins an episode for each observation. A policy with a history or a memory refuses any later
        call, since that could either continue those episodes or begin new ones.
        """
        if self._policy.remembers and self._has_predicted:
            raise InputError(
                "This policy acts on its history or memory, and `predict` cannot tell whether a second call continues "
                "an episode or begins one. Take `policy = model.get_raw_model()`, and call `policy.reset()` for each "
                "episode and `policy.act` for each step."
            )
        self._policy.reset()
        actions = self._policy.act(observations if isinstance(observations, dict | tuple) else np.asarray(observations))
        self._policy.reset()
        self._has_predicted = True
        return actions

    def get_raw_model(self) -> Any:
        """Return the `Policy`, with its `act` and `reset`."""
        return self._policy


def _load_pyfunc(path: str) -> _Model:
    """Load the model whose run files are in `path`. MLflow calls this function by its name."""
    return _Model(path)
