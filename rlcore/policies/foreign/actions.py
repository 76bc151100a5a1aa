"""Checking a foreign policy's outputs, and turning them into the environment's actions."""

from typing import Any

import numpy as np
from gymnasium import Space

from rlcore.envs.spaces import ActionMap
from rlcore.errors import InputError, NonFiniteError
from rlcore.policies.foreign.reference import NONE, PolicyReference

Range = tuple[Any, Any]
"""The lowest and the highest value of an output. Each is one number, or an array with one number for each action."""
UNIT: Range = (-1.0, 1.0)


class ActionCheck:
    """A callable that validates a policy's outputs and converts them into actions of `space`.

    It applies the options `action_scale` and `masks` that the user stated in `reference`.
    """

    def __init__(self, space: Space, reference: PolicyReference, declared: Space, own_range: Range = UNIT) -> None:
        """Read the options. `action_scale=bounds` stretches the policy's `own_range` to the bounds of `declared`.

        `declared` is the action space before any randomized parameter widened it.
        """
        self._space, self._layout, self._reference = space, ActionMap(space), reference
        self._masks = reference.choice("masks", "environment", NONE)
        self._factor: Any = 1.0
        self._offset: Any = 0.0
        self._limits: Range = (-np.inf, np.inf)
        if stated := reference.options.get("action_scale"):
            self._read_scale(stated, ActionMap(declared), own_range)

    def _read_scale(self, stated: str, declared: ActionMap, own_range: Range) -> None:
        problem = f"--policy {self._reference}: action_scale"
        if not declared.continuous:
            raise InputError(f"{problem} is for continuous actions, but the environment has {self._space}.")
        if stated == "bounds":
            if not (declared.bounded and np.isfinite(own_range).all()):
                raise InputError(f"{problem}=bounds needs actions with finite bounds. Give a factor.")
            low, high = self._limits = own_range
            self._factor = (declared.high - declared.low) / (high - low)
            self._offset = declared.low - low * self._factor
            return
        try:
            self._factor = np.broadcast_to(np.array(stated.split(":"), float), declared.size)
        except ValueError:
            raise InputError(f"{problem} must be `bounds`, a number, or {declared.size} joined by colons.") from None

    def __call__(self, given: Any, envs: int, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the policy's outputs `given` as actions of shape (envs, *space.shape), or raise if they do not fit.

        Continuous actions are scaled, and clipped to their bounds. For discrete actions, `given` may be the choices
        themselves, or scores of shape (envs, choices), of which the best is taken. `mask` has that shape too, and says
        which choices the environment allows.
        """
        layout, shape, name = self._layout, (envs, *(self._space.shape or ())), self._reference.name
        try:
            actions = np.asarray(given.detach() if hasattr(given, "detach") else given, float)
        except (TypeError, ValueError):
            raise InputError(f"{name} must give an array of shape {shape}, not {type(given).__name__}.") from None
        are_scores = not layout.continuous and actions.shape == (envs, layout.outputs) and layout.outputs != layout.size
        if not (np.isfinite(actions) | (are_scores & (actions == -np.inf))).all():
            raise NonFiniteError(f"{name} gave an action that is not finite.")
        if are_scores:
            actions = self._best_choices(actions, mask)
        if actions.shape[:1] != (envs,) or actions.size != envs * layout.size:
            raise InputError(
                f"{name} gives actions of shape {actions.shape}, but for {envs} observations the environment "
                f"takes {shape}."
            )
        actions = actions.reshape(envs, -1)
        if layout.continuous:
            return layout.cast(
                (actions.clip(*self._limits) * self._factor + self._offset).clip(layout.low, layout.high)
            )
        if (wrong := actions != np.rint(actions).clip(layout.start, layout.start + layout.choices - 1)).any():
            raise InputError(f"{name} gave the action {actions[wrong][0]:g}, which is not in {self._space}.")
        return layout.cast(actions)

    def _best_choices(self, scores: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """Return the best choice of each part. Refuse if the mask would change it and the user has not said whether
        masks apply.
        """

        def best(scores: np.ndarray) -> np.ndarray:
            parts = np.split(scores, self._layout.choices.cumsum()[:-1], axis=1)
            return np.column_stack([part.argmax(1) for part in parts]) + self._layout.start

        if mask is None or self._masks == NONE:
            return best(scores)
        allowed = best(np.where(mask, scores, -np.inf))
        # An environment whose episode has ended may allow nothing, and its action is ignored.
        if self._masks is None and (allowed != best(scores))[mask.any(1)].any():
            raise InputError(
                f"{self._reference.name} gives its best score to a choice that the environment's mask forbids. If its "
                f"trainer applied the masks, state that with {self._reference.stating('masks=environment')}, and "
                "otherwise masks=none."
            )
        return allowed


def required_mask(mask: np.ndarray | None, reference: PolicyReference) -> np.ndarray | None:
    """Return the environment's mask for a policy that takes one, or None if the user has stated `masks=none`."""
    if reference.options.get("masks") == NONE:
        return None
    if mask is None:
        raise InputError(
            f"{reference.name} takes action masks, but the environment has neither the method `action_masks` nor "
            f'info["action_mask"]. If every action is always allowed, state that with {reference.stating("masks=none")}'
        )
    return mask
