"""Reorders log columns that are named after a MuJoCo model's joints or actuators into the model's order."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Any

import gymnasium
import numpy as np

from rlcore.config.logs import LogsConfig
from rlcore.envs.backends.choice import has_single_env
from rlcore.envs.make import EnvConfig, make_env
from rlcore.envs.physics.finding import follow, route_to_data
from rlcore.errors import InputError, RunError, describe

Part = tuple[str, ...]
"""The names of one joint or actuator: its own first, then those of the actuators or the joint connected to it."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_AXIS = re.compile(r"(?i)(?:^|[^a-z]|q|quat)([wxyz])$")
_JOINT_UNITS = (
    ("", ["m"] * 3 + [""] * 4, ["m/s"] * 3 + ["rad/s"] * 3),
    ("rad", [""] * 4, ["rad/s"] * 3),
    ("m", ["m"], ["m/s"]),
    ("rad", ["rad"], ["rad/s"]),
)
"""For a free, a ball, a slide and a hinge joint: the unit in which it moves, and those of its qpos and its qvel."""


@dataclass(frozen=True)
class ModelNames:
    """The joint or actuator that each entry of the state and of the action belongs to.

    The lists are empty for a simulator that is not a MuJoCo model.
    """

    state: list[Part] = field(default_factory=list)
    actions: list[Part] = field(default_factory=list)
    quaternions: list[int] = field(default_factory=list)
    """The index in the state at which each quaternion begins."""
    units: list[str] = field(default_factory=list)
    """The unit of each entry of the state, which is empty for those of a quaternion."""
    joints: dict[str, str] = field(default_factory=dict)
    """The unit in which each joint moves, `rad` or `m`, by name. It is empty for a free joint, which does both."""
    rates: dict[int, int] = field(default_factory=dict)
    """Maps the index in the state of each hinge's or slide's position to that of its velocity."""

    def position_unit(self, pattern: str) -> str | None:
        """Return the unit in which all the joints that match a name or a wildcard move, or None if they differ."""
        units = {unit for name, unit in self.joints.items() if name == pattern or fnmatchcase(name, pattern)}
        return units.pop() if len(units) == 1 else None


def find_names(config: EnvConfig, logs: LogsConfig, width: int) -> ModelNames:
    """Build the environment, and return the MuJoCo names of its actions and of its state's `width` entries.

    The state is named only if it is MuJoCo's qpos followed by qvel.
    """
    if not has_single_env(config):
        return ModelNames()
    with closing(make_env(config)) as env:
        env.reset(seed=0)
        if (route := route_to_data(env.unwrapped)) is None:
            return ModelNames()
        from rlcore.envs.physics.mjcf import actuators

        model = follow(env.unwrapped, route).model
        joints = [model.joint(joint).name for joint in range(model.njnt)]
        motors = [(model.actuator(x).name, actuators.driven_joint(model, x)) for x in range(actuators.count(model))]
        parts = [(name,) if joint is None else (name, joints[joint]) for name, joint in motors]
        owners = _owners(getattr(model, "actuator_ctrladr", np.arange(len(motors))), model.nu)
        actions = [() if control is None else parts[owners[control]] for control in _controls(env, route)]
    kinds = [_JOINT_UNITS[int(kind)] for kind in model.jnt_type]
    by_joint = {name or str(joint): kinds[joint][0] for joint, name in enumerate(joints)}
    if logs.get_state or logs.set_state or width != model.nq + model.nv:
        return ModelNames(actions=actions, joints=by_joint)
    parts = [(name, *(motor for motor, driven in motors if driven == joint)) for joint, name in enumerate(joints)]
    state = [parts[joint] for joint in (*_owners(model.jnt_qposadr, model.nq), *model.dof_jntid)]
    ends, sizes = np.r_[model.jnt_qposadr[1:], model.nq], np.diff(model.jnt_qposadr, append=model.nq)
    units = [unit for _, qpos, _ in kinds for unit in qpos] + [unit for _, _, qvel in kinds for unit in qvel]
    rates = dict(np.column_stack([model.jnt_qposadr, model.nq + model.jnt_dofadr])[sizes == 1].tolist())
    return ModelNames(state, actions, (ends[sizes >= 4] - 4).tolist(), units, by_joint, rates)


def _owners(addresses: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(addresses.searchsorted(np.arange(size), "right") - 1)


def _controls(env: gymnasium.Env, route: Any) -> list[int | None]:
    """Return the index in MuJoCo's `ctrl` that each action entry sets, or None where that is unclear.

    Each entry is nudged in turn to find out, since a task may reorder them.
    """
    space = env.action_space
    if not isinstance(space, gymnasium.spaces.Box):
        return []
    low, high = np.ravel(space.low), np.ravel(space.high)
    idle = np.zeros(low.size).clip(low, high)
    nudges = np.where(high > idle, 1, -1) * np.minimum(high - low, 1) / 10
    controls = []
    for action in (idle, *(idle + np.diag(nudges))):
        try:
            env.reset(seed=0)
            env.step(action.clip(low, high).astype(space.dtype).reshape(space.shape))
        except Exception as error:
            raise RunError(f"The environment raised {describe(error)!r} in its first step.") from error
        controls.append(follow(env.unwrapped, route).ctrl.copy())
    changes = np.abs(np.array(controls[1:]) - controls[0])
    return [int(x.argmax()) if x.size and x.max() > 0.75 * x.sum() else None for x in changes]


def words_of(name: str) -> list[str]:
    """Return the words and numbers in a name, in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


def _words(name: str) -> Counter[str]:
    """Count the words of a model's name that a column title must contain to refer to it.

    Generic words are dropped unless only digits would remain. So `FL_hip.pos` matches `FL_hip_joint`, but `q1` does not
    match `joint1`.
    """
    words = words_of(name)
    telling = [word for word in words if word not in ("joint", "motor", "actuator")]
    return Counter(words if all(map(str.isdigit, telling)) else telling)


def named_part(title: str | None, parts: Sequence[Part]) -> Part | None:
    """Return the part with the longest name whose words all occur in `title`, or None if that is not unique."""
    words = Counter(words_of(title or ""))
    lengths = {
        part: max((own.total() for own in map(_words, part) if own <= words), default=0)
        for part in dict.fromkeys(parts)
    }
    best = [part for part, length in lengths.items() if length and length == max(lengths.values())]
    return best[0] if len(best) == 1 else None


def model_order(titles: Sequence[str | None], parts: Sequence[Part], key: str) -> list[int]:
    """Return, for each entry of the model's state or action, the index of its column among the log's `titles`.

    `parts` gives each entry's joint or actuator. Columns whose titles name none keep their position. Raises an
    `InputError` that cites the config key `key` if the titles contradict the model and no reordering resolves that.
    """
    order = list(range(len(titles)))
    placed = {place: titles[place] for place in range(min(len(titles), len(parts))) if parts[place]}
    named = {place: part for place, title in placed.items() if (part := named_part(title, parts))}
    if not (misplaced := [place for place, part in named.items() if part != parts[place]]):
        return order
    if Counter(named.values()) == Counter(parts[place] for place in named):
        for part in set(named.values()):  # a joint's positions stay ahead of its velocities
            entries, columns = ([x for x in named if each[x] == part] for each in (parts, named))
            for entry, column in zip(entries, columns, strict=True):
                order[entry] = column
        return order
    if _is_counted_otherwise(titles, parts, named):
        return order
    runs = [(_label(part), len(list(entries))) for part, entries in groupby(parts)]
    place, in_order = misplaced[0], ", ".join(name + f" ({count} entries)" * (count > 1) for name, count in runs)
    raise InputError(
        f"{key}: '{titles[place]}' bears the name of {_label(named[place])}, but stands in the place of "
        f"{_label(parts[place])}. The model's order is {in_order}. List the columns in that order"
        f"{', with null for what is not logged' * (key == 'logs.state')}."
    )


def _label(part: Part) -> str:
    return next(filter(None, part), "an unnamed part")


def _is_counted_otherwise(titles: Sequence[str | None], parts: Sequence[Part], named: dict[int, Part]) -> bool:
    """Return whether the log numbers its joints from 0 where the model numbers them from 1, or the reverse."""
    pairs = zip(titles, parts, strict=True)
    numbers = [(re.findall(r"\d+", title or ""), re.findall(r"\d+", _label(part))) for title, part in pairs]
    offsets = {int(ours[-1]) - int(theirs[-1]) for ours, theirs in numbers if ours and theirs}
    return len(named) < sum(map(bool, titles)) and offsets in ({1}, {-1})


def scalar_first(titles: Sequence[str | None], quaternions: Sequence[int]) -> list[int]:
    """Return the column order that puts each quaternion into MuJoCo's order w, x, y, z.

    `quaternions` holds the index at which each begins. Only those whose `titles` end in these four letters are
    reordered.
    """
    order = list(range(len(titles)))
    for first in quaternions:
        axes = [found[1].lower() if (found := _AXIS.search(x or "")) else "" for x in titles[first : first + 4]]
        if sorted(axes) == list("wxyz"):
            order[first : first + 4] = [first + axes.index(axis) for axis in "wxyz"]
    return order
