"""Name the parts of a Dict observation, and divide them between the actor's group and the critic's.

For example, `Dict(gyro=..., joints=..., critic=...)` gives the actor `Dict(gyro=..., joints=...)`, and the critic also
gets `Dict(critic=...)`. The division is made directly around the backend, so effects, the history, reward nets and
exported policies only ever get the actor's parts.
"""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import NamedTuple, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Text, flatdim

from rlcore.envs.batch import Batch, BatchWrapper, Observations, RawObservation, StepResult
from rlcore.envs.spaces import leaves
from rlcore.errors import InputError

CRITIC = "critic"
"""The top-level key of a Dict observation under which an environment gives what only the critic may see."""

KeyPath = tuple[str, ...]
"""The keys that lead to one part of a nested Dict, outermost first."""


def width_of(space: Space) -> int:
    """Return the number of columns of `space` when it is flattened. A text counts as one column."""
    return sum(1 if isinstance(leaf, Text) else flatdim(leaf) for leaf, _ in leaves(space))


def part_paths(space: Space) -> dict[str, KeyPath]:
    """Return the keys that lead to each named part of `space`, in the order in which the parts are flattened.

    Every key of a Dict names a part, and nested keys are joined by a dot. `Dict(imu=Dict(gyro=...))` thus has the parts
    `imu` and `imu.gyro`. Other spaces have no named parts.
    """
    paths: dict[str, KeyPath] = {}
    for key, part in space.items() if isinstance(space, Dict) else ():
        paths[str(key)] = (key,)  # a key with a dot in it takes precedence over a nested part of the same name
        for name, path in part_paths(part).items():
            paths.setdefault(f"{key}.{name}", (key, *path))
    return paths


def leaf_columns(space: Space) -> dict[str, range]:
    """Return those of `part_columns` that have no parts of their own."""
    parts = part_columns(space)
    return {name: x for name, x in parts.items() if not any(other.startswith(f"{name}.") for other in parts)}


def part_columns(space: Space) -> dict[str, range]:
    """Return the columns that each named part of `space` occupies in a flattened observation."""
    columns = {}
    for name, path in part_paths(space).items():
        part, start = space, 0
        for key in path:
            assert isinstance(part, Dict)
            keys = list(part)
            start += sum(width_of(part[earlier]) for earlier in keys[: keys.index(key)])
            part = part[key]
        columns[name] = range(start, start + width_of(part))
    return columns


def list_parts(unknown: str, names: Collection[str]) -> str:
    """Return the end of an error message about an unknown part, which lists the parts that there are."""
    guess = "".join(f"Did you mean '{name}'? " for name in get_close_matches(unknown, names, n=1))
    return f"{guess}The parts are {', '.join(names)}."


class Groups(NamedTuple):
    """An observation space, divided into what the actor sees and what only the critic sees.

    Both groups keep the order and the nesting that their parts had in the whole space.
    """

    actor: Space
    """The space of the parts that the actor sees."""
    critic: Dict | None = None
    """The space of the parts that only the critic sees, or None if the actor sees everything."""

    @classmethod
    def of(cls, space: Space, critic_only: Sequence[str] | None) -> Self:
        """Divide `space`, giving the critic the key `critic` and the parts that `critic_only` names.

        If `critic_only` is None, the actor gets the whole space. An unknown name raises `InputError`.
        """
        paths = part_paths(space)
        if critic_only is None or not (critic_only or CRITIC in paths):
            return cls(space)
        if not isinstance(space, Dict):
            raise InputError(f"env.critic_only: only a Dict observation has named parts, and this one is {space}.")
        for name in critic_only:
            if name not in paths:
                raise InputError(f"env.critic_only: the observation has no part '{name}'. {list_parts(name, paths)}")
        actor, critic = _divide(space, {paths[name] for name in (CRITIC, *critic_only) if name in paths})
        if not actor:
            raise InputError("env: every part of its observation is the critic's, so the actor would see nothing.")
        return cls(actor, critic)

    def split(self, observations: Observations) -> tuple[Observations, Observations | None]:
        """Return the actor's and the critic's parts of a batch of whole observations, without copying any array."""
        return select(self.actor, observations), None if self.critic is None else select(self.critic, observations)


def _divide(space: Dict, hidden: Collection[KeyPath]) -> tuple[Dict, Dict]:
    """Return `space` without the parts at the paths in `hidden`, and then with only those parts."""
    actor, critic = [], []  # Dict keeps the order of a list, whereas it sorts the keys of a dict
    for key, part in space.items():
        below = [path[1:] for path in hidden if path[0] == key]
        if not below:
            actor.append((key, part))
        elif () in below:
            critic.append((key, part))
        else:
            assert isinstance(part, Dict)
            shown, kept_back = _divide(part, below)
            actor += [(key, shown)] if shown else []
            critic.append((key, kept_back))
    return Dict(actor), Dict(critic)


def select(space: Space, observations: Observations) -> Observations:
    """Return only the parts of `observations` that `space` has, in the order of `space` and without copying them."""
    if isinstance(space, Dict):
        return {key: select(part, observations[key]) for key, part in space.items()}
    return observations


class GroupedBatch(BatchWrapper):
    """A batch that moves the critic's parts out of `RawObservation.observations` and into `RawObservation.critic`."""

    def __init__(self, inner: Batch, groups: Groups) -> None:
        super().__init__(inner)
        self._groups, self.observation_space, self.critic_space = groups, groups.actor, groups.critic

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        return self._split(self.inner.reset(mask, values, seeds))

    def step(self, actions: np.ndarray) -> StepResult:
        outcome = self.inner.step(actions)
        return outcome._replace(seen=self._split(outcome.seen))

    def step_altered(self, actions: np.ndarray, policy_actions: np.ndarray) -> StepResult:
        outcome = self.inner.step_altered(actions, policy_actions)
        return outcome._replace(seen=self._split(outcome.seen))

    def _split(self, seen: RawObservation) -> RawObservation:
        actor, critic = self._groups.split(seen.observations)
        return RawObservation(actor, seen.action_mask, critic)


def with_groups(batch: Batch, critic_only: Sequence[str] | None) -> Batch:
    """Return a batch that keeps the critic's parts apart from the actor's, or `batch` itself if there are none."""
    if batch.on_device:  # a TensorBatch divides its tensors itself, so that they stay on their device
        return batch
    groups = Groups.of(batch.observation_space, critic_only)
    return batch if groups.critic is None else GroupedBatch(batch, groups)
