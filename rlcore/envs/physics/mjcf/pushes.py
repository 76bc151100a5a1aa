"""Random pushes: once in every period, at a random moment, a body gets a force in a random horizontal direction."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rlcore.envs.noise import uniform
from rlcore.support.jit import kernel

PERIOD, DURATION = 2.0, 0.2  # seconds
OWN_STREAM = 1 << 61


class Push(NamedTuple):
    """One push parameter: the indices of the bodies that it pushes, and its period and duration in seconds."""

    bodies: Sequence[int]
    period: float
    duration: float


def heaviest_moving_body(model: mujoco.MjModel) -> int | None:
    """Return the index of the heaviest body that is not fixed to the world, or None if there is none."""
    weights = np.where(model.body_weldid > 0, model.body_mass, 0)
    return int(weights.argmax()) if weights.any() else None


def _free_axes(model: mujoco.MjModel, body: int) -> np.ndarray:
    """Return a 0/1 vector over (x, y, z) of the horizontal axes along which a body can move, or of z if it has none."""
    data, jacobian = mujoco.MjData(model), np.zeros((3, model.nv))
    # Leave the initial pose, which may be singular: a stretched arm cannot move along its own length.
    mujoco.mj_integratePos(model, data.qpos, np.random.default_rng(0).uniform(0.2, 0.6, model.nv), 1.0)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_jacBodyCom(model, data, jacobian, None, body)
    across = np.abs(jacobian[:2]).max(1, initial=0) > 1e-9
    return np.append(across, not across.any()).astype(float)


@kernel
def _forces(
    table: np.ndarray, newtons: np.ndarray, seeds: np.ndarray, elapsed: np.ndarray, dt: float, forces: np.ndarray
) -> None:
    """Add to `forces` each push's mean force over each env's next step, so that the impulse does not depend on `dt`."""
    stream = np.zeros(1, np.uint64)
    for env in range(len(seeds)):
        now = elapsed[env] * dt
        for push in range(len(table)):
            place, period, duration, along_x, along_y, along_z = table[push]
            for number in range(int(now / period), int((now + dt) / period) + 1):
                stream[0] = np.uint64(seeds[env]) + np.uint64(OWN_STREAM + (push << 52) + (number << 32))
                start = number * period + uniform(stream, 0, 0.0, period - duration)
                overlap = min(start + duration, now + dt) - max(start, now)
                if overlap > 0:
                    angle = uniform(stream, 0, -math.pi, math.pi)
                    x = y = math.copysign(1.0, angle)
                    if along_x and along_y:
                        x, y = math.cos(angle), math.sin(angle)
                    for axis, share in enumerate((x * along_x, y * along_y, x * along_z)):
                        forces[env, int(place), axis] += newtons[env, push] * overlap / dt * share


class Pushes:
    """Computes the push forces of a batch of envs.

    The forces depend only on each episode's seed and step, so an episode can be replayed exactly.
    """

    def __init__(self, model: mujoco.MjModel, pushes: Sequence[Push | None], dt: float) -> None:
        """Take an item of `pushes` for each parameter, None unless it is a push, and the step's duration in seconds."""
        single = [(column, body, push) for column, push in enumerate(pushes) if push for body in push.bodies]
        self.bodies = sorted({body for _, body, _ in single})
        self.columns, self.dt = [column for column, _, _ in single], dt
        self.table = np.array(
            [(self.bodies.index(body), x.period, x.duration, *_free_axes(model, body)) for _, body, x in single]
        )

    def forces(self, values: np.ndarray, seeds: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
        """Return the world-frame force on each of `self.bodies` for the next step, in N, with shape (envs, bodies, 3).

        `values` has shape (envs, parameters), and holds the pushes' magnitudes in N. `seeds` and `elapsed`, the steps
        since each episode began, have shape (envs,).
        """
        forces = np.zeros((len(seeds), len(self.bodies), 3))
        _forces(self.table, np.ascontiguousarray(values[:, self.columns]), seeds, elapsed, self.dt, forces)
        return forces
