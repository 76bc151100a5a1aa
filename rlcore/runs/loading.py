"""Trained policies, for use outside rlcore. Loading one imports neither Prefect nor MLflow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple
from numpy.typing import ArrayLike

from rlcore.config.run_config import RunConfig
from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.batch import RawObservation
from rlcore.errors import InputError
from rlcore.learners import Learner
from rlcore.policies.actors import ActionFunction, Actor, as_actor
from rlcore.policies.observer import Observer
from rlcore.runs.folder import RunFolder
from rlcore.runs.hand_over import code_of


class Policy:
    """Acts on raw observations, batch first. Normalisation, history and action scaling are inside."""

    def __init__(
        self,
        actor: Actor | ActionFunction,
        observer: Observer,
        parameters: Mapping[str, ParameterConfig],
        seed: int | None,
    ) -> None:
        self.observation_space, self.action_space = observer.spaces.observation, observer.spaces.action
        self._actor, self._observer, self._parameters = as_actor(actor), observer, parameters
        self._rng = np.random.default_rng(seed)
        self._first = np.zeros(0, bool)

    @property
    def remembers(self) -> bool:
        """Whether an action depends on the earlier steps of its episode."""
        state = self._actor.initial_state(1)
        has_memory = state.size > 0 if isinstance(state, np.ndarray) else state is not None
        return has_memory or self._observer.config.history > 0

    def act(
        self,
        observations: Any,
        greedy: bool = True,
        *,
        parameters: Mapping[str, ArrayLike] | None = None,
        action_mask: ArrayLike | None = None,
    ) -> np.ndarray:
        """One action for each row. Row i continues row i of the last call; a new batch size starts afresh.

        `parameters` gives physical values by name, for a policy that was trained to see them.
        `action_mask` is (rows, choices), for learners that use one.
        """
        rows = _count_rows(self.observation_space, observations)
        if rows != len(self._first):
            self._first = np.ones(rows, bool)
            self._history, self._state = self._observer.blank_history(rows), self._actor.initial_state(rows)
        mask = None if action_mask is None else np.asarray(action_mask, bool).reshape(rows, -1)
        values = self._values(parameters, rows)
        view = self._observer.view(RawObservation(observations, mask), self._history, values, self._first)
        if not self._observer.spaces.text and not np.isfinite(view.inputs).all():
            raise InputError("Observations must be finite.")
        actions, self._state = self._actor.act(view, self._state, None if greedy else self._rng)
        self._history = self._observer.history_after(view, actions)
        self._first = np.zeros(rows, bool)
        return actions

    def reset(self, mask: ArrayLike | None = None) -> None:
        """Forget the history of the rows where `mask` is true; by default, of all."""
        if mask is None:
            self._first[:] = True
        elif len(self._first):
            if np.shape(mask) != self._first.shape:
                raise InputError(f"Expected a mask of shape {self._first.shape}, got {np.shape(mask)}.")
            self._first |= np.asarray(mask, bool)

    def _values(self, parameters: Mapping[str, ArrayLike] | None, rows: int) -> np.ndarray | None:
        if self._observer.config.parameters != "both":
            return None
        if parameters is None or set(parameters) != set(self._parameters):
            raise InputError(f"This policy sees its parameters: pass parameters= with {list(self._parameters)}.")
        columns = []
        for name, parameter in self._parameters.items():
            try:
                given = np.vectorize(parameter.value_of)(parameters[name]) if parameter.labels else parameters[name]
                columns.append(np.broadcast_to(given, rows))
            except ValueError as error:
                raise InputError(f"parameters: {name}: {error}.") from None
        return np.stack(columns, axis=1)


def _count_rows(space: Space, batch: Any) -> int:
    if isinstance(space, Dict):
        if not isinstance(batch, Mapping) or set(space) - set(batch):
            raise InputError(f"Expected a dict of batches with the keys {list(space)}.")
        return max(_count_rows(part, batch[key]) for key, part in space.items())
    if isinstance(space, Tuple):
        return max(_count_rows(part, item) for part, item in zip(space, batch, strict=True))
    shape, single = np.shape(batch), space.shape or ()
    if not shape or shape[1:] != single or not shape[0]:
        wanted = ", ".join(["rows", *map(str, single)])
        raise InputError(f"Expected a batch of observations of shape ({wanted}), got {shape}.")
    return shape[0]


def trained_learner(
    folder: RunFolder, *, trusted: bool, changes: Mapping[str, Any] | None = None
) -> tuple[RunConfig, Learner]:
    """Return the learner that has the run's policy, on the CPU. The simulator stays where it was trained."""
    config = folder.read_config(changes, trusted=trusted)
    config = config.model_copy(update={"learner": config.learner.model_copy(update=config.learner.on_cpu())})
    checkpoint = folder.journal.policy()
    if checkpoint is None:
        raise InputError(f"{folder.path} has no checkpoint yet. Train it with `rlcore resume`.")
    return config, folder.learner(config, checkpoint)


def load_policy(run_dir: str | Path, *, seed: int | None = None) -> Policy:
    """A run's policy: the one that it chose when it finished, or else its newest.

    `seed` fixes the actions sampled with `greedy=False`.

    Nothing in the folder is run or made importable, so a custom learner or network must
    already be on `sys.path`.
    """
    folder = RunFolder(run_dir)
    with code_of(folder, None):
        config, learner = trained_learner(folder, trusted=False)
    return Policy(learner.policy(), folder.observer(config), config.parameters, seed)
