"""Finds a machine's limbs that do not affect each other, so that one replay can try a change in each of them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from rlcore.contexts.parameters import ParameterConfig
from rlcore.fitting.segments import evenly

SHARED = -1
CHECKED_POSES = 20_000


class Limbs(NamedTuple):
    """The number of the limb to which each entry of the state belongs, and to which each parameter does."""

    of_entries: np.ndarray
    of_parameters: Mapping[str, int]
    """A parameter that is missing here may act on any limb."""


class Packed(NamedTuple):
    """Fewer cases that hold every limb of the given ones."""

    values: np.ndarray
    starts: np.ndarray
    sources: np.ndarray
    """The packed case in which to find each entry of each given case, with shape (given cases, entries)."""


def packed(of_entries: np.ndarray, of_columns: np.ndarray, values: np.ndarray, starts: np.ndarray) -> Packed:
    """Pack cases, whose `values` are (cases, parameters) and whose `starts` are (cases, segments, entries).

    `of_entries` and `of_columns` give the limbs of the entries and of the parameters.
    """
    alike, sources = defaultdict(list), np.zeros((len(values), len(of_entries)), int)
    rows: list[tuple[np.ndarray, np.ndarray]] = []
    for case, shared in enumerate(values[:, of_columns == SHARED]):
        alike[shared.tobytes()].append(case)
    for cases in alike.values():
        first = len(rows)
        for limb in np.unique(of_entries):
            columns, entries = of_columns == limb, of_entries == limb
            places: dict[bytes, int] = {}
            for case in cases:
                own = values[case, columns], starts[case][:, entries]
                place = places.setdefault(own[0].tobytes() + own[1].tobytes(), first + len(places))
                if place == len(rows):
                    rows.append((values[cases[0]].copy(), starts[cases[0]].copy()))
                rows[place][0][columns], rows[place][1][:, entries] = own
                sources[case, entries] = place
    return Packed(np.array([row[0] for row in rows]), np.array([row[1] for row in rows]), sources)


def touching_trees(model: Any, poses: np.ndarray) -> np.ndarray:
    """Return which of a MuJoCo model's kinematic trees touch in any of `poses`, which are rows of qpos.

    The matrix has a last row and a last column for the world.
    """
    import mujoco

    touching, data = np.zeros((model.ntree + 1,) * 2, bool), mujoco.MjData(model)
    for pose in poses[evenly(len(poses), CHECKED_POSES)]:
        data.qpos[:] = pose
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        touching[*model.body_treeid[model.geom_bodyid[data.contact.geom]].T] = True
    return touching


def find_limbs(model: Any, parameters: Mapping[str, ParameterConfig], touching: np.ndarray) -> Limbs | None:
    """Return a MuJoCo model's trees, joined where they are `touching`, or None if that leaves only one limb."""
    from rlcore.envs.physics.mjcf import actuators
    from rlcore.envs.physics.mjcf.catalogue import Catalogue

    driven = [actuators.driven_joint(model, x) for x in range(actuators.count(model))]
    if model.neq or model.ntendon or model.nflex or None in driven:
        return None
    count, of_trees = connected_components(touching[:-1, :-1], directed=False)
    of_bodies = np.append(of_trees, SHARED)[model.body_treeid]
    of_joints = of_bodies[model.jnt_bodyid]
    owners = {"body": of_bodies, "joint": of_joints, "actuator": of_joints[driven]}
    of_elements = {
        f"{kind}.{name}": int(limbs[index])
        for kind, limbs in owners.items()
        for name, index in Catalogue(model).names[kind].items()
    }
    elements = {name: (parameter.path or name).rpartition(".")[0] for name, parameter in parameters.items()}
    of_parameters = {name: of_elements.get(element, SHARED) for name, element in elements.items()}
    of_entries = np.r_[of_joints.repeat(np.diff(model.jnt_qposadr, append=model.nq)), of_joints[model.dof_jntid]]
    return Limbs(of_entries, of_parameters) if count > 1 else None


def is_held_by_servos(model: Any) -> bool:
    """Return whether a position servo drives every joint of a MuJoCo model, which then soon forgets how it began."""
    from rlcore.envs.robots.robot import servo_stiffnesses

    return len(servo_stiffnesses(model)) >= model.nv
