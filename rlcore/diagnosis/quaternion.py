"""What `gravity` looks like if a controller takes the IMU's quaternion in the wrong order."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial.transform import Rotation

from rlcore.diagnosis.faults import Fault

DOWN = np.array([0.0, 0.0, -1.0])
MISREADINGS = {1: "(w, x, y, z) is read as (x, y, z, w)", -1: "(x, y, z, w) is read as (w, x, y, z)"}


def turned_by(gyro: np.ndarray, seconds: float) -> Rotation:
    """Return the orientation at each step, from a level start, by integrating `gyro`, of the shape (steps, 3)."""
    orientations = [Rotation.identity()]
    for turn in Rotation.from_rotvec((gyro[1:] + gyro[:-1]) * (seconds / 2)):
        orientations.append(orientations[-1] * turn)
    return Rotation.concatenate(orientations)


def with_tilt_of(orientations: Rotation, gravity: np.ndarray) -> Rotation:
    """Return the nearest orientations under which `gravity` points down. That removes all drift but the heading's."""
    found = orientations.apply(gravity)
    axes = np.cross(found, DOWN)
    sines = np.linalg.norm(axes, axis=1, keepdims=True)
    return Rotation.from_rotvec(axes / np.maximum(sines, 1e-12) * np.arctan2(sines, -found[:, 2:])) * orientations


def best_misreading(orientations: Rotation, cost: Callable[[np.ndarray], float]) -> tuple[float, Fault, np.ndarray]:
    """Return the least `cost` of a misread gravity, with that fault and that gravity. The heading is unknown."""

    def misread(shift: int, heading: float) -> np.ndarray:
        quaternions = (Rotation.from_euler("z", heading) * orientations).as_quat()
        return np.asarray(Rotation.from_quat(np.roll(quaternions, shift, axis=1)).inv().apply(DOWN))

    def cost_of(shift: int, heading: float) -> float:
        return cost(misread(shift, heading))

    starts = [(shift, heading) for shift in MISREADINGS for heading in np.linspace(0, 2 * np.pi, 16, endpoint=False)]
    shift, heading = min(starts, key=lambda start: cost_of(*start))
    found = minimize_scalar(partial(cost_of, shift), bounds=(heading - 0.4, heading + 0.4), options={"xatol": 1e-3})
    sentence = f"gravity comes from a quaternion in the wrong order: {MISREADINGS[shift]}."
    return found.fun, Fault("quaternion order", sentence), misread(shift, found.x)
