"""What a model's first pose tells about a robot: its base, its driven joints, its size, its feet and its hand."""

from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from rlcore.envs.physics.mjcf import actuators, bodies
from rlcore.envs.robots.model_edits import root_of

GRAVITY = 9.81  # only sets scales, so it does not follow the model's
FOOT_BAND, SOLE_BAND = 0.1, 0.02  # how far above the lowest point feet and soles begin, in standing heights
_FREE = int(mujoco.mjtJoint.mjJNT_FREE)


class Anatomy:
    """Measurements of the robot in `model` while it is in the pose `home`, which is a `qpos`. No name is consulted."""

    def __init__(self, model: mujoco.MjModel, home: np.ndarray) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        self.data.qpos[:] = home
        mujoco.mj_kinematics(model, self.data)
        self.base = root_of(model)
        """The index of the body from which the rest of the robot hangs."""
        self.free_joint = self._free_joint_of(self.base)
        """The index of the base's free joint, or None if the base is mounted."""
        driven = (actuators.driven_joint(model, index) for index in range(actuators.count(model)))
        joints = [x for x in driven if x is not None and model.jnt_type[x] in bodies.ONE_AXIS]
        self.joints = np.array(list(dict.fromkeys(joints)), int)
        """The indices of the driven hinges and slides, in the order of their actuators."""
        self.mass = float(model.body_subtreemass[self.base])
        axes = self.data.xmat[self.base].reshape(3, 3)
        self.level = axes.T.copy() if axes[2, 2] < 0.9 else np.eye(3)
        """`vector @ level` turns the base's axes into forward, left and up, which differ in some CAD exports."""
        self._is_solid = (model.geom_contype | model.geom_conaffinity) > 0
        self._is_solid[model.pair_geom1] = self._is_solid[model.pair_geom2] = True

    def _free_joint_of(self, body: int) -> int | None:
        joint = int(self.model.body_jntadr[body])
        return joint if joint >= 0 and self.model.jnt_type[joint] == _FREE else None

    def solid_geoms(self, root: int) -> np.ndarray:
        """Return the indices of the geoms that can touch something, in the tree whose top body is `root`."""
        return np.flatnonzero(self._is_solid & (self.model.body_rootid[self.model.geom_bodyid] == root))

    @cached_property
    def floors(self) -> np.ndarray:
        """The indices of the solid geoms that no joint moves, apart from those of a mounted robot."""
        model, owners = self.model, self.model.geom_bodyid
        is_still = model.body_dofnum[model.body_weldid[owners]] == 0
        return np.flatnonzero(self._is_solid & is_still & (model.body_rootid[owners] != self.base))

    @cached_property
    def _gaps(self) -> dict[int, tuple[float, float]]:
        """For each solid geom of the robot, its distance from the nearest floor, and that floor's height there."""
        gaps, ends = {}, np.zeros(6)
        for geom in self.solid_geoms(self.base).tolist():
            found = [
                (mujoco.mj_geomDistance(self.model, self.data, geom, floor, 1e3, ends), ends[5])
                for floor in self.floors
            ]
            gaps[geom] = min(found, default=(0.0, 0.0))
        return gaps

    @cached_property
    def _lowest(self) -> tuple[float, float]:
        return min(self._gaps.values(), default=(0.0, 0.0))

    @property
    def clearance(self) -> float:
        """How far the robot's lowest point is above the floor, in m. It is negative if that point is sunk into it."""
        return self._lowest[0]

    @property
    def ground(self) -> float:
        """The floor's height under the robot, in m."""
        return float(self._lowest[1])

    @cached_property
    def trunk(self) -> int:
        """The index of the heaviest body that is fixed to the base, which in a URDF often has no mass of its own."""
        fixed = (self.model.body_weldid == self.model.body_weldid[self.base]) & (self.model.body_rootid == self.base)
        return int(np.where(fixed, self.model.body_mass, -1).argmax())

    @cached_property
    def rise(self) -> float:
        """How far the trunk is above the base's origin in m, if that origin is down by the floor, and otherwise 0."""
        lowest = self.ground + self.clearance
        origin, trunk = self.data.xpos[self.base, 2] - lowest, self.data.xipos[self.trunk, 2] - lowest
        return float(trunk - origin) if origin < trunk / 2 else 0.0

    @cached_property
    def length(self) -> float:
        """The robot's size in m: how high its base stands, or for a mounted robot how far it reaches."""
        places = self.data.xpos
        if self.free_joint is None:
            length = np.linalg.norm(places[self.model.body_rootid == self.base] - places[self.base], axis=1).max()
        else:
            length = places[self.base, 2] + self.rise - self.ground - max(self.clearance, 0)
        return max(float(length), 0.01)

    @property
    def speed(self) -> float:
        """√(g · length), in m/s. Robots of different sizes move alike at the same share of it."""
        return (GRAVITY * self.length) ** 0.5

    @property
    def weight(self) -> float:
        """The robot's weight, in N."""
        return GRAVITY * self.mass

    def in_base_frame(self, vectors: np.ndarray) -> np.ndarray:
        """Return world `vectors`, with shape (..., 3), along the base's forward, left and up."""
        return vectors @ self.data.xmat[self.base].reshape(3, 3) @ self.level

    def tip_offsets(self, sole: np.ndarray) -> np.ndarray:
        """Return how far along its own z each geom's tip is. Only a capsule that stands on one end has such a tip."""
        upward = self.data.geom_xmat[sole, 8]
        stands = (self.model.geom_type[sole] == int(mujoco.mjtGeom.mjGEOM_CAPSULE)) & (np.abs(upward) > 0.3)
        return -np.sign(upward) * self.model.geom_size[sole, 1] * stands

    def tips(self, sole: np.ndarray, data: Any = None) -> np.ndarray:
        """Return the world's points of those tips, or of the geoms' middles, in the first pose or in that of `data`."""
        data, offsets = self.data if data is None else data, self.tip_offsets(sole)
        return data.geom_xpos[sole] + offsets[:, None] * data.geom_xmat[sole, 2::3]

    def place_of(self, sole: np.ndarray) -> np.ndarray:
        """Return the middle of a sole as the base sees it, with shape (3,)."""
        return self.in_base_frame(self.tips(sole).mean(0) - self.data.xpos[self.base])

    @cached_property
    def _supports(self) -> list[int]:
        """The indices of the links that carry a free robot, unless its base lies on the floor."""
        model = self.model
        low = [geom for geom, (gap, _) in self._gaps.items() if gap < self.clearance + FOOT_BAND * self.length]
        links = set(model.body_weldid[model.geom_bodyid[low]].tolist())
        if self.free_joint is None or self.base in links or not len(self.floors):
            return []
        return sorted(links - {above for link in links for above in self.ancestors(link)})

    @cached_property
    def has_wheels(self) -> bool:
        """Whether the robot stands on at least one wheel."""
        return any(map(self._is_wheel, self._supports))

    @property
    def feet(self) -> list[int]:
        """The indices of the links on which the robot stands. A robot on wheels, or on its belly, has none."""
        return self._supports if len(self._supports) > 1 and not self.has_wheels else []

    def joint_name(self, joint: int) -> str:
        """Return a joint's name, or its index if it has none."""
        return self.model.joint(joint).name or str(joint)

    @cached_property
    def limbs(self) -> list[list[int]]:
        """The driven joints, divided into chains that do not branch. Each chain is listed from the base outward."""
        bodies_of, parents = self.model.jnt_bodyid, {}
        for joint in (joints := sorted(self.joints.tolist())):  # MuJoCo numbers a joint after those that carry it
            carriers = {bodies_of[joint], *self.ancestors(bodies_of[joint])}
            parents[joint] = max((x for x in joints if x < joint and bodies_of[x] in carriers), default=None)
        limbs: list[list[int]] = []
        for joint, parent in parents.items():
            if parent is not None and list(parents.values()).count(parent) == 1:
                next(limb for limb in limbs if parent in limb).append(joint)
            else:
                limbs.append([joint])
        return limbs

    def ancestors(self, body: int) -> list[int]:
        """Return the bodies between `body` and the world, nearest first."""
        parent = int(self.model.body_parentid[body])
        return [parent, *self.ancestors(parent)] if parent else []

    def _is_wheel(self, link: int) -> bool:
        joint = self.model.body_jntadr[link]
        off_axis = np.cross(self.data.geom_xpos[self.sole(link)] - self.data.xanchor[joint], self.data.xaxis[joint])
        is_hinge = self.model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_HINGE)
        return bool(is_hinge and not self.model.jnt_limited[joint] and np.abs(off_axis).max() < SOLE_BAND * self.length)

    def sole(self, foot: int) -> np.ndarray:
        """Return the indices of the lowest solid geoms of the link `foot`, which is empty if it has none."""
        welds = self.model.body_weldid
        gaps = {
            geom: gap for geom, (gap, _) in self._gaps.items() if welds[self.model.geom_bodyid[geom]] == welds[foot]
        }
        return np.array([x for x in gaps if gaps[x] < min(gaps.values()) + SOLE_BAND * self.length], int)

    def thickness(self, sole: np.ndarray) -> float:
        """Return how high the middle of a sole is while the sole just touches the floor, in m."""
        gap, ground = min(self._gaps[geom] for geom in sole)
        return float(self.tips(sole)[:, 2].mean() - ground - gap)

    @cached_property
    def objects(self) -> list[int]:
        """The indices of the free, solid bodies that are no part of the robot."""
        free = (body for body in range(self.model.nbody) if self._free_joint_of(body) is not None)
        return [body for body in free if body != self.base and len(self.solid_geoms(body))]

    @cached_property
    def hand(self) -> int | None:
        """The index of the robot's solid geom that the most joints carry, and of those the furthest from its link."""
        model, data = self.model, self.data

        def remoteness(geom: int) -> tuple[int, float]:
            body = model.geom_bodyid[geom]
            carried = model.body_jntnum[[body, *self.ancestors(body)]].sum()
            return int(carried), float(np.linalg.norm(data.geom_xpos[geom] - data.xpos[model.body_weldid[body]]))

        return max(self.solid_geoms(self.base).tolist(), key=remoteness, default=None)
