"""A robot that has a model but no task, which is enough for `rlcore fit` to replay logs."""

import mujoco
import numpy as np
from gymnasium.spaces import Box

from rlcore.envs.robots.model_edits import Gain, compiled_whole, root_of
from rlcore.envs.robots.robot import Robot


class BareModel(Robot):
    """A `Robot` for any MJCF or URDF file, with no reward and no observation. Its actions are the model's controls."""

    fresh_kinematics = False

    def __init__(
        self,
        xml: str,
        substeps: int = 1,
        free_base: bool | None = None,
        servo_gains: tuple[Gain, Gain] | None = None,
        timestep: float | None = None,
        lift: float = 0.0,
    ) -> None:
        """`timestep` replaces the model's own. `lift` raises the base by so many metres, clear of any floor."""
        self.xml, self.substeps, self.free_base, self.servo_gains = xml, substeps, free_base, servo_gains
        self._timestep, self._lift = timestep, lift

    def edit(self, spec: mujoco.MjSpec) -> None:
        if self._lift:
            spec.bodies[root_of(compiled_whole(spec))].pos[2] += self._lift
        if self._timestep:
            spec.option.timestep, spec.option.integrator = self._timestep, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        if self.servo_gains:  # a real controller takes a target beyond its joint's range
            for servo in spec.actuators:
                servo.ctrllimited = mujoco.mjtLimited.mjLIMITED_FALSE

    def reward(self, actions: np.ndarray) -> np.ndarray:
        return np.zeros(self.size)

    def observe(self) -> np.ndarray:
        return np.zeros((self.size, 1))

    def action_space(self) -> Box:
        limited = self.model.actuator_ctrllimited.astype(bool)[:, None]
        return Box(*np.where(limited, self.model.actuator_ctrlrange, [-np.inf, np.inf]).T, dtype=np.float64)
