"""Holding what a policy gives to the environment's action space."""

from typing import Any

import numpy as np
from gymnasium import Space

from rlcore.envs.spaces import ActionMap
from rlcore.errors import InputError, NonFiniteError


class ActionCheck:
    def __init__(self, space: Space, name: str) -> None:
        self._space, self._layout, self._name = space, ActionMap(space), name

    def __call__(self, given: Any, rows: int) -> np.ndarray:
        """Continuous actions are clipped to the bounds. A score for each choice stands for the best one."""
        layout, shape = self._layout, (rows, *(self._space.shape or ()))
        try:
            actions = np.asarray(given.detach() if hasattr(given, "detach") else given, float)
        except (TypeError, ValueError):
            raise InputError(f"{self._name} must give an array of shape {shape}, not {type(given).__name__}.") from None
        if not np.isfinite(actions).all():
            raise NonFiniteError(f"{self._name} gave an action that is not finite.")
        if not layout.continuous and actions.shape == (rows, layout.outputs) and layout.outputs != layout.size:
            parts = np.split(actions, layout.choices.cumsum()[:-1], axis=1)
            actions = np.column_stack([part.argmax(1) for part in parts]) + layout.start
        if actions.shape[:1] != (rows,) or actions.size != rows * layout.size:
            raise InputError(
                f"{self._name} gives actions of shape {actions.shape}, but for {rows} observations the environment "
                f"takes {shape}."
            )
        actions = actions.reshape(rows, -1)
        if layout.continuous:
            return layout.cast(actions.clip(layout.low, layout.high))
        if (wrong := actions != np.rint(actions).clip(layout.start, layout.start + layout.choices - 1)).any():
            raise InputError(f"{self._name} gave the action {actions[wrong][0]:g}, which is not in {self._space}.")
        return layout.cast(actions)
