"""Compiled twins of Gymnasium's CartPole and Pendulum. Tests hold them to the originals, step for step."""

import math

import numpy as np

from rlcore.envs.backends.compiled_batch import Dynamics, Rows
from rlcore.envs.noise import uniform
from rlcore.support.jit import kernel


@kernel
def _reset_cartpole(mask: np.ndarray, rows: Rows) -> None:
    for row in range(len(mask)):
        if mask[row]:
            for column in range(4):
                rows.states[row, column] = uniform(rows.streams, row, -0.05, 0.05)
                rows.observations[row, column] = rows.states[row, column]


@kernel
def _step_cartpole(
    running: np.ndarray,
    actions: np.ndarray,
    rows: Rows,
    rewards: np.ndarray,
    terminated: np.ndarray,
    _: np.ndarray,
) -> None:
    """Barto, Sutton and Anderson's (1983) equations without friction, by explicit Euler."""
    for row in range(len(running)):
        if not running[row]:
            continue
        gravity, cart, pole, half_length, push, dt, max_angle, max_x = rows.constants[row]
        x, speed, angle, spin = rows.states[row]
        sin, cos, total = math.sin(angle), math.cos(angle), cart + pole
        drive = ((push if actions[row, 0] == 1 else -push) + pole * half_length * spin**2 * sin) / total
        spin_rate = (gravity * sin - cos * drive) / (half_length * (4 / 3 - pole * cos**2 / total))
        acceleration = drive - pole * half_length * spin_rate * cos / total
        state = x + dt * speed, speed + dt * acceleration, angle + dt * spin, spin + dt * spin_rate
        for column in range(4):
            rows.states[row, column] = rows.observations[row, column] = state[column]
        rewards[row] = 1.0
        terminated[row] = abs(state[0]) > max_x or abs(state[2]) > max_angle


@kernel
def _place_pendulum(rows: Rows, row: int, angle: float, spin: float) -> None:
    rows.states[row] = angle, spin
    rows.observations[row] = math.cos(angle), math.sin(angle), spin


@kernel
def _reset_pendulum(mask: np.ndarray, rows: Rows) -> None:
    for row in range(len(mask)):
        if mask[row]:
            angle = uniform(rows.streams, row, -math.pi, math.pi)
            _place_pendulum(rows, row, angle, uniform(rows.streams, row, -1.0, 1.0))


@kernel
def _step_pendulum(
    running: np.ndarray, actions: np.ndarray, rows: Rows, rewards: np.ndarray, _: np.ndarray, __: np.ndarray
) -> None:
    """A uniform rod, at angle 0 when upright, by semi-implicit Euler."""
    for row in range(len(running)):
        if not running[row]:
            continue
        gravity, mass, length, dt, max_torque, max_spin = rows.constants[row]
        angle, spin = rows.states[row]
        torque = min(max(actions[row, 0], -max_torque), max_torque)
        from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
        rewards[row] = -(from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin += dt * (1.5 * gravity / length * math.sin(angle) + 3 * torque / (mass * length**2))
        spin = min(max(spin, -max_spin), max_spin)
        _place_pendulum(rows, row, angle + dt * spin, spin)


_CARTPOLE_CONSTANTS = "gravity", "masscart", "masspole", "length", "force_mag", "tau"
CARTPOLE = Dynamics(
    (*_CARTPOLE_CONSTANTS, "theta_threshold_radians", "x_threshold"), 4, _reset_cartpole, _step_cartpole
)
PENDULUM = Dynamics(("g", "m", "l", "dt", "max_torque", "max_speed"), 2, _reset_pendulum, _step_pendulum)
