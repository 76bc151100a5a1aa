"""A walker's gait clock, and the state of its feet."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rlcore.errors import InputError, suggest

if TYPE_CHECKING:
    from rlcore.envs.terms.composed import ComposedRobot

TOUCHING = 0.02  # the height under which a sole counts as on the ground, in standing heights


class Gait(NamedTuple):
    """The rhythm in which a robot is asked to lift its feet. Each foot is in the air for half of every cycle."""

    feet: Mapping[str | int, float]
    """The name or index of each foot's body, with the share of a cycle by which it is ahead of the clock."""
    hertz: float
    """The number of cycles in a second."""
    lift: float
    """How high a foot should rise, in m."""


class Feet:
    """The feet of a robot that has a `Gait`, in its order. Arrays have the shape (size, feet) or (size, feet, 3)."""

    def __init__(self, robot: "ComposedRobot", gait: Gait) -> None:
        self._robot, self.gait, model, anatomy = robot, gait, robot.model, robot.anatomy
        names = [model.body(index).name for index in range(model.nbody)]
        for foot in gait.feet:
            if foot not in (*names, *range(model.nbody)):
                raise InputError(
                    f"env: the gait names the foot '{foot}', which is no body. {suggest(str(foot), names)}"
                )
        links = model.body_weldid[[model.body(foot).id for foot in gait.feet]]
        soles = [anatomy.sole(link) for link in links]
        for foot, sole in zip(gait.feet, soles, strict=True):
            if not len(sole):
                raise InputError(f"env: the gait names the foot '{foot}', but none of its geoms can touch the floor.")
        self.bodies = model.body_weldid == links[:, None]
        """Which of the model's bodies belong to each foot, as (feet, bodies) bool."""
        geoms, constant = np.concatenate(soles), robot.constant
        self._geoms, offsets = constant(geoms), anatomy.tip_offsets(geoms)
        self._tip_offsets = constant(offsets[:, None]) if offsets.any() else None
        self._averaging = constant(np.array([np.isin(geoms, sole) / len(sole) for sole in soles]))
        self._thickness = constant(np.array([anatomy.thickness(sole) for sole in soles]))
        self._leads = constant(np.array(list(gait.feet.values()), float))
        self.home = constant(np.array([anatomy.place_of(sole)[:2] for sole in soles]))
        """How far each sole is ahead and to the left of the base in the first pose, with shape (feet, 2)."""
        self.phase = robot.episode_array(np.zeros(robot.size))
        """The share of the cycle that the clock has run, with shape (size,). It begins each episode at 0."""
        self.air_seconds = robot.episode_array(np.zeros((robot.size, len(soles))))
        """How long each foot had been in the air before the last step."""
        self._earlier = robot.episode_array(np.zeros((robot.size, len(soles), 3)))

    def reset(self, row: int) -> None:
        """Begin an episode in the simulation with index `row`."""
        self.phase[row] = self.air_seconds[row] = self._earlier[row] = 0

    def advance(self) -> None:
        """Remember the feet's state and move the clock on, once a step has been rewarded."""
        self.air_seconds[:] = (self.air_seconds + self._robot.dt) * ~self.touching
        self._earlier[:] = self.position
        self.phase[:] = (self.phase + self.gait.hertz * self._robot.dt) % 1

    @property
    def position(self) -> np.ndarray:
        """The middles of the soles in the world, in m."""
        tips = self._robot.sim.geom_xpos[:, self._geoms]
        if self._tip_offsets is not None:
            tips += self._tip_offsets * self._robot.sim.geom_xmat[:, self._geoms, 2::3]
        return self._averaging @ tips

    @property
    def under_base(self) -> np.ndarray:
        """How far the soles are ahead and to the left of the base, in m, with shape (size, feet, 2)."""
        base = self._robot.base
        return (self.position - base.position[:, None]) @ base.heading[..., :2]

    @property
    def phases(self) -> np.ndarray:
        """The share of its own cycle that each foot has run. It should be in the air from 0 to ½."""
        return (self.phase[:, None] + self._leads) % 1

    @property
    def height(self) -> np.ndarray:
        """How far the soles are above the ground, in m."""
        position = self.position
        return (position[..., 2] - self._thickness - self._robot.terrain.height_at(position)).clip(min=0)

    @property
    def touching(self) -> np.ndarray:
        """Whether the soles are on the ground, judged by their height."""
        return self.height < TOUCHING * self._robot.anatomy.length

    @property
    def velocity(self) -> np.ndarray:
        """The soles' mean velocity in the world over the last step, in m/s. It is 0 in an episode's first step."""
        return (self.position - self._earlier) * ((self._robot.steps > 0) / self._robot.dt)[:, None, None]

    @property
    def force(self) -> np.ndarray:
        """The contact forces on the feet in the world's axes, in N."""
        return self._robot.constant(1.0 * self.bodies) @ self._robot.contact_forces()

    @property
    def wanted_height(self) -> np.ndarray:
        """The height that the gait asks of each foot now, in m. It is 0 while the robot is told to stand."""
        wave = self._robot.xp.sin(2 * np.pi * self.phases)
        return self.gait.lift * wave.clip(min=0) * self._robot.command.asks_for_motion()[:, None]
