"""Commands, which tell a robot what to do in each episode, and judge whether it did."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rlcore.envs.terms.parts import norm
from rlcore.errors import InputError

if TYPE_CHECKING:
    from rlcore.envs.terms.composed import ComposedRobot

Limit = float | tuple[float, float]


class Command(ABC):
    """The base class of commands. Each robot gets its own copy of the one that its class names."""

    value: np.ndarray
    """What each simulation is told to do, with shape (size, entries)."""
    unit: str | None = None
    frame: str | None = None
    entries: Sequence[str] = ()
    """What an export says about `value`: its unit, its frame, and a name for each entry."""

    @abstractmethod
    def prepare(self, robot: "ComposedRobot") -> None:
        """Make `value`, and any other state, for `robot.size` simulations."""

    @abstractmethod
    def reset(self, row: int, rng: np.random.Generator) -> None:
        """Draw the command of a new episode in the simulation with index `row`, from `rng` alone."""

    def advance(self) -> None:  # noqa: B027
        """Move on to the next step, once the last one has been rewarded."""

    def steer(self, stick: np.ndarray) -> None:  # noqa: B027
        """Obey a joystick for the rest of the episode. `stick` is (forward, left, turn left), each within ±1."""

    def asks_for_motion(self) -> np.ndarray:
        """Return which simulations are not told to stand still, as (size,) bool."""
        return (self.value != 0).any(1)

    def success(self) -> np.ndarray | None:
        """Return which simulations have done as they were told, as (size,) bool, or None if that has no answer."""
        return None

    def info(self) -> dict[str, np.ndarray]:
        """Return metrics of the last step by name, each with shape (size,)."""
        return {}


class Joystick(Command):
    """A velocity for the base: forward and left in m/s, and turning left in rad/s. The arguments are its limits.

    A limit is one number for both directions, or the lowest and the highest value.
    The command changes every few seconds. Often one axis is zero, and sometimes all are, as with a person at the stick.
    """

    HOLD_SECONDS = (1.0, 5.0)
    STANDING_SHARE, AXIS_SHARES = 0.1, (0.9, 0.75, 0.8)
    DRAWS = 16  # the commands drawn at a reset, which a longer episode repeats

    unit, frame, entries = "m/s, m/s, rad/s", "base", ("forward", "left", "turn")

    def __init__(self, forward: Limit, sideways: Limit, turn: Limit) -> None:
        pairs = [x if np.ndim(x) else np.multiply([-1, 1], x) for x in (forward, sideways, turn)]
        self.ranges: np.ndarray = np.array(pairs, float)
        if self.ranges.shape != (3, 2) or not (self.ranges * [-1, 1] >= 0).all():
            raise InputError("env: each of a Joystick's limits must be a number from 0 up, or a range that holds 0.")
        self.limits = np.abs(self.ranges).max(1)

    def command_for(self, stick: np.ndarray) -> np.ndarray:
        """Return the command for a stick whose axes lie within ±1, with shape (..., 3)."""
        return stick * np.where(stick < 0, -self.ranges[:, 0], self.ranges[:, 1])

    def prepare(self, robot: "ComposedRobot") -> None:
        self._robot, self._base, size = robot, robot.base, robot.size
        self.value, self._errors = (robot.episode_array(np.zeros((size, 3))) for _ in range(2))
        self._missed, self._allowed = (robot.episode_array(np.zeros((size, 2))) for _ in range(2))
        self._draws = robot.episode_array(np.zeros((size, self.DRAWS, 3)))
        self._holds = robot.episode_array(np.ones((size, self.DRAWS)))
        self._number, self._seconds_left = (robot.episode_array(np.zeros(size, kind)) for kind in (int, float))
        full_scale = np.where(self.limits, self.limits, [0.3 * robot.anatomy.speed] * 2 + [1.0])  # no drift is 0
        self._full_scale, self._rows = robot.constant(full_scale), robot.constant(np.arange(size))

    def reset(self, row: int, rng: np.random.Generator) -> None:
        is_used = (rng.random((self.DRAWS, 3)) < self.AXIS_SHARES) & (rng.random((self.DRAWS, 1)) > self.STANDING_SHARE)
        self._draws[row] = self.command_for(rng.uniform(-1, 1, (self.DRAWS, 3))) * is_used
        self._holds[row] = rng.uniform(*self.HOLD_SECONDS, self.DRAWS)
        self.value[row], self._seconds_left[row] = self._draws[row, 0], self._holds[row, 0]
        self._number[row] = self._missed[row] = self._allowed[row] = 0

    def errors(self) -> np.ndarray:
        """Return by how much the base's velocity exceeds the command, with shape (size, 3)."""
        return self._robot.xp.column_stack([self._base.velocity[:, :2], self._base.spin[:, 2]]) - self.value

    def advance(self) -> None:
        self._errors[:], where = self.errors(), self._robot.xp.where
        self._missed += self._speed_and_turn(self._errors**2)
        self._allowed += self._speed_and_turn((0.5 * self.value) ** 2 + (0.2 * self._full_scale) ** 2)
        self._seconds_left -= self._robot.dt
        is_due = self._seconds_left <= 0
        self._number[:] = (self._number + is_due) % self.DRAWS
        self.value[:] = where(is_due[:, None], self._draws[self._rows, self._number], self.value)
        self._seconds_left[:] = where(is_due, self._holds[self._rows, self._number], self._seconds_left)

    def steer(self, stick: np.ndarray) -> None:
        self.value[:], self._seconds_left[:] = self.command_for(stick), np.inf

    def success(self) -> np.ndarray:
        """The errors so far are, in mean square, within half of the command plus a fifth of its limits."""
        return (self._missed[:, 0] <= self._allowed[:, 0]) & (self._missed[:, 1] <= self._allowed[:, 1])

    def info(self) -> dict[str, np.ndarray]:
        speed, turn = self._speed_and_turn(self._errors**2).T ** 0.5
        return {"error.speed": speed, "error.turn": turn}

    def _speed_and_turn(self, squares: np.ndarray) -> np.ndarray:
        return self._robot.xp.column_stack([squares[:, 0] + squares[:, 1], squares[:, 2]])


class ObjectGoal(Command):
    """A place on the floor, as x and y in m, to which an arm is to bring a free object.

    `body` is the object, and `hand` is the geom that pushes it, each by name or index. The object and the goal both
    begin within `spread` metres of the object's first place. It has arrived within `tolerance` metres of the goal.
    """

    unit, frame = "m", "world"

    def __init__(self, body: str | int, hand: str | int, spread: float, tolerance: float) -> None:
        self._names, self.spread, self.tolerance = (body, hand), spread, tolerance

    def prepare(self, robot: "ComposedRobot") -> None:
        model, self._sim, anatomy = robot.model, robot.sim, robot.anatomy
        self.body = body = model.body(self._names[0]).id
        self._hand = model.geom(self._names[1]).id
        if body not in anatomy.objects:
            raise InputError(f"env: the object '{self._names[0]}' must be a solid body with a free joint.")
        place = model.jnt_qposadr[model.body_jntadr[body]]
        self._pose, self._home = self._sim.qpos[:, place : place + 7], robot.home[place : place + 7]
        geoms, self._xp = anatomy.solid_geoms(body), robot.xp
        self._geoms, self._own_sizes = robot.constant(geoms), model.geom_size[geoms]
        self._sizes = self._sim.expand("geom_size")
        self.value = robot.episode_array(np.zeros((robot.size, 2)))

    def reset(self, row: int, rng: np.random.Generator) -> None:
        radii, angles = self.spread * np.sqrt(rng.random(2)), rng.uniform(-np.pi, np.pi, 3)
        start, self.value[row] = self._home[:2] + (radii * [np.cos(angles[:2]), np.sin(angles[:2])]).T
        growth = max((self._sizes[row, self._geoms] - self._own_sizes).max(), 0)  # or it would begin inside the floor
        (w, x, y, z), cos, sin = self._home[3:], np.cos(angles[2] / 2), np.sin(angles[2] / 2)
        turned = cos * w - sin * z, cos * x - sin * y, cos * y + sin * x, cos * z + sin * w
        self._pose[row] = *start, self._home[2] + growth, *turned

    @property
    def hand_to_object(self) -> np.ndarray:
        """The way from the hand to the object in m, with shape (size, 3)."""
        return self._pose[:, :3] - self._sim.geom_xpos[:, self._hand]

    @property
    def object_to_goal(self) -> np.ndarray:
        """The way from the object to the goal in m, with shape (size, 2)."""
        return self.value - self._pose[:, :2]

    @property
    def distance(self) -> np.ndarray:
        """The object's distance from the goal in m, with shape (size,)."""
        return norm(self.object_to_goal)

    @property
    def radius(self) -> np.ndarray:
        """The object's largest half-size in m, with shape (size,)."""
        return self._xp.amax(self._sizes[:, self._geoms], (1, 2))

    def success(self) -> np.ndarray:
        return self.distance < self.tolerance

    def info(self) -> dict[str, np.ndarray]:
        return {"error.distance": self.distance}
