"""Endless ground with a slope, roughness and steps, which are parameters of each episode.

MuJoCo's simulations share their height fields, so the ground is a grid of square tiles instead. Only the few tiles
around the robot exist. They are mocap bodies, and one that the robot has left behind moves to the front.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import mujoco
import numpy as np

from rlcore.envs.allowed import NOT_NEGATIVE, Allowed
from rlcore.envs.terms.anatomy import Anatomy
from rlcore.errors import InputError

if TYPE_CHECKING:
    from rlcore.envs.terms.composed import ComposedRobot

SLOPE, ROUGHNESS, STEP_HEIGHT = "terrain.slope", "terrain.roughness", "terrain.step_height"
LIMITS = {SLOPE: Allowed(-math.pi / 4, math.pi / 4), ROUGHNESS: NOT_NEGATIVE, STEP_HEIGHT: NOT_NEGATIVE}
FLIGHT = 4  # the steps that lead up before as many lead down
PATTERN = 16  # the tiles after which the roughness repeats
_CONTACT = "contype", "conaffinity", "condim", "priority", "friction", "solref", "solimp", "margin", "gap"


class Tiling(NamedTuple):
    """The tiles that `lay_tiles` has added to a model."""

    width: float
    """The length of a tile's side, which is also the depth of a step, in m."""
    across: int
    """The number of tiles along each side of the grid."""
    origin: np.ndarray
    """The point on the floor under the base, where four tiles meet."""
    depth: float
    """Half of a tile's thickness, in m."""


def lay_tiles(spec: mujoco.MjSpec, anatomy: Anatomy) -> Tiling:
    """Replace the floor in `spec` by level tiles that make the same contacts. `anatomy` is that of `spec` as it is."""
    model, floors = anatomy.model, anatomy.floors
    planes = floors[model.geom_type[floors] == int(mujoco.mjtGeom.mjGEOM_PLANE)]
    if not anatomy.feet or len(planes) != 1:
        raise InputError("parameters: terrain needs a robot that stands on its feet, on a floor that is one plane.")
    if planes[0] in (*model.pair_geom1, *model.pair_geom2):
        raise InputError("parameters: terrain cannot replace a floor that a <pair> names. Use contype and conaffinity.")
    stance = max(np.abs(anatomy.place_of(anatomy.sole(foot))[:2]).max() for foot in anatomy.feet)
    width = round(1.5 * stance + 0.1 * anatomy.length, 2)
    across = 2 * math.ceil((stance + 0.7 * anatomy.length) / width + 0.5)
    tiling = Tiling(width, across, np.append(anatomy.data.xpos[anatomy.base, :2], anatomy.ground), anatomy.length)
    floor = next(geom for geom in spec.geoms if geom.id == planes[0])
    for row, column in np.ndindex(across, across):
        offset = np.append(width * (np.array([row, column]) - (across - 1) / 2), -tiling.depth)
        tile = spec.worldbody.add_body(name=f"terrain_{row}_{column}", mocap=True, pos=tiling.origin + offset)
        shade = 0.6 + 0.15 * ((row + column) % 2)
        geom = tile.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[width / 2, width / 2, tiling.depth], group=0)
        geom.rgba = [shade, shade, shade, 1]
        for name in _CONTACT:
            setattr(geom, name, getattr(floor, name))
    floor.contype = floor.conaffinity = 0
    floor.material, floor.rgba = "", [0, 0, 0, 0]
    return tiling


class Floor:
    """The model's own floor, which is taken to be level."""

    def __init__(self, robot: "ComposedRobot") -> None:
        self._robot, self._xp = robot, robot.xp

    def reset(self, row: int, rng: np.random.Generator) -> None:
        """Draw the ground of a new episode."""

    def follow(self) -> None:
        """Keep ground under the robot."""

    def height_at(self, points: np.ndarray) -> np.ndarray:
        """Return the ground's z under `points`, which have the shape (size, points, 3), as (size, points)."""
        return self._xp.full_like(points[..., 0], self._robot.anatomy.ground)

    def height_around(self, points: np.ndarray) -> np.ndarray:
        """Return the ground's mean z near `points`, of shape (size, 3), as (size,)."""
        return self.height_at(points[:, None])[:, 0]


class Terrain(Floor):
    """The ground of each simulation. The robot begins on a pad of four tiles, from which stairs rise on all sides."""

    def __init__(self, robot: "ComposedRobot", tiling: Tiling) -> None:
        super().__init__(robot)
        self._tiling, values = tiling._replace(origin=robot.constant(tiling.origin)), robot.task_values
        self._slope, self._roughness, self._step_height = values[SLOPE], values[ROUGHNESS], values[STEP_HEIGHT]
        slots = list(np.ndindex(tiling.across, tiling.across))
        mocaps = [robot.model.body(f"terrain_{row}_{column}").mocapid[0] for row, column in slots]
        self._slots, self._mocaps, self._rows = (
            robot.constant(np.array(x)) for x in (slots, mocaps, range(robot.size))
        )
        self._around = robot.constant(tiling.width / 3 * np.mgrid[-1:2, -1:2, 0:1].reshape(3, -1).T)
        self._bumps = robot.episode_array(np.zeros((robot.size, PATTERN, PATTERN)))
        self._axes = robot.episode_array(np.tile(np.eye(3), (robot.size, 1, 1)))
        """The ground's own axes, as the columns of a matrix for each simulation."""
        self._corners = robot.episode_array(np.zeros((robot.size, 2), int))
        """The index of the first tile of each simulation's grid."""

    def reset(self, row: int, rng: np.random.Generator) -> None:
        """Draw the ground of a new episode, which slopes up in a random direction, and stand the robot on it."""
        sim, base, origin = self._robot.sim, self._robot.base, self._tiling.origin
        self._bumps[row], uphill, turn = rng.random((PATTERN, PATTERN)), rng.uniform(-np.pi, np.pi), np.zeros(4)
        self._bumps[row] -= self._bumps[row, [-1, -1, 0, 0], [-1, 0, -1, 0]].max()  # so that no foot begins in a tile
        mujoco.mju_axisAngle2Quat(turn, np.array([np.sin(uphill), -np.cos(uphill), 0]), self._slope[row])
        mujoco.mju_quat2Mat(self._axes[row].reshape(9), turn)
        base.position[row] = origin + self._axes[row] @ (base.position[row] - origin)
        mujoco.mju_mulQuat(base.orientation[row], turn, base.orientation[row].copy())
        sim.mocap_quat[row, self._mocaps] = turn
        self._corners[row] = -self._tiling.across // 2
        self._place_tiles(np.array([row]))

    def follow(self) -> None:
        """Keep the robot in the middle of its tiles."""
        self._corners[:] = self._in_tiles(self._robot.base.position[:, None])[:, 0].round() - self._tiling.across // 2
        self._place_tiles(self._rows)

    def _place_tiles(self, rows: np.ndarray) -> None:
        width, across, origin, depth = self._tiling
        corners = self._corners[rows, None]
        tiles = corners + (self._slots - corners) % across  # a tile that is still in the grid stays where it is
        places = self._xp.dstack([width * (tiles + 0.5), self._tops(rows, tiles) - depth])
        self._robot.sim.mocap_pos[rows[:, None], self._mocaps] = origin + places @ self._axes[rows].swapaxes(1, 2)

    def _in_tiles(self, points: np.ndarray) -> np.ndarray:
        places = ((points - self._tiling.origin) @ self._axes)[..., :2] / self._tiling.width
        return self._xp.nan_to_num(places).clip(-1e9, 1e9)  # a simulation that blows up must still give indices

    def _tops(self, rows: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        """Return the heights over the slope of `tiles`, which holds indices with shape (rows, tiles, 2)."""
        ring = self._xp.amax(self._xp.maximum(tiles, -1 - tiles), 2)
        steps = FLIGHT - abs(ring % (2 * FLIGHT) - FLIGHT)
        bumps = self._bumps[rows[:, None], tiles[..., 0] % PATTERN, tiles[..., 1] % PATTERN]
        return self._step_height[rows, None] * steps + self._roughness[rows, None] * bumps

    def height_at(self, points: np.ndarray) -> np.ndarray:
        tiles = self._xp.asarray(self._xp.floor(self._in_tiles(points)), dtype=self._xp.int64)
        normals = self._axes[:, :, 2:]
        above = ((points - self._tiling.origin) @ normals)[..., 0] - self._tops(self._rows, tiles)
        return points[..., 2] - above / normals[:, 2]

    def height_around(self, points: np.ndarray) -> np.ndarray:
        return self.height_at(points[:, None] + self._around).mean(1)
