"""Compiled reimplementations of Gymnasium's CartPole and Pendulum, which tests compare with the originals."""

import math

import numpy as np

from rlcore.envs.backends.compiled_batch import Dynamics, EnvArrays
from rlcore.envs.noise import uniform
from rlcore.support.jit import kernel


@kernel
def _reset_cartpole(mask: np.ndarray, arrays: EnvArrays) -> None:
    for env in range(len(mask)):
        if mask[env]:
            for column in range(4):
                arrays.states[env, column] = uniform(arrays.streams, env, -0.05, 0.05)
                arrays.observations[env, column] = arrays.states[env, column]


@kernel
def _step_cartpole(
    running: np.ndarray,
    actions: np.ndarray,
    arrays: EnvArrays,
    rewards: np.ndarray,
    terminated: np.ndarray,
    _: np.ndarray,
) -> None:
    """Integrate the frictionless equations of Barto, Sutton and Anderson (1983) by one explicit Euler step."""
    for env in range(len(running)):
        if not running[env]:
            continue
        gravity, cart, pole, half_length, push, dt, max_angle, max_x = arrays.constants[env]
        x, speed, angle, spin = arrays.states[env]
        sin, cos, total = math.sin(angle), math.cos(angle), cart + pole
        drive = ((push if actions[env, 0] == 1 else -push) + pole * half_length * spin**2 * sin) / total
        spin_rate = (gravity * sin - cos * drive) / (half_length * (4 / 3 - pole * cos**2 / total))
        acceleration = drive - pole * half_length * spin_rate * cos / total
        state = x + dt * speed, speed + dt * acceleration, angle + dt * spin, spin + dt * spin_rate
        for column in range(4):
            arrays.states[env, column] = arrays.observations[env, column] = state[column]
        rewards[env] = 1.0
        terminated[env] = abs(state[0]) > max_x or abs(state[2]) > max_angle


@kernel
def _place_pendulum(arrays: EnvArrays, env: int, angle: float, spin: float) -> None:
    arrays.states[env] = angle, spin
    arrays.observations[env] = math.cos(angle), math.sin(angle), spin


@kernel
def _reset_pendulum(mask: np.ndarray, arrays: EnvArrays) -> None:
    for env in range(len(mask)):
        if mask[env]:
            angle = uniform(arrays.streams, env, -math.pi, math.pi)
            _place_pendulum(arrays, env, angle, uniform(arrays.streams, env, -1.0, 1.0))


@kernel
def _step_pendulum(
    running: np.ndarray, actions: np.ndarray, arrays: EnvArrays, rewards: np.ndarray, _: np.ndarray, __: np.ndarray
) -> None:
    """Integrate a uniform rod, whose angle is 0 when it is upright, by one semi-implicit Euler step."""
    for env in range(len(running)):
        if not running[env]:
            continue
        gravity, mass, length, dt, max_torque, max_spin = arrays.constants[env]
        angle, spin = arrays.states[env]
        torque = min(max(actions[env, 0], -max_torque), max_torque)
        from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
        rewards[env] = -(from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin += dt * (1.5 * gravity / length * math.sin(angle) + 3 * torque / (mass * length**2))
        spin = min(max(spin, -max_spin), max_spin)
        _place_pendulum(arrays, env, angle + dt * spin, spin)


_CARTPOLE_CONSTANTS = "gravity", "masscart", "masspole", "length", "force_mag", "tau"
CARTPOLE = Dynamics(
    (*_CARTPOLE_CONSTANTS, "theta_threshold_radians", "x_threshold"), 4, _reset_cartpole, _step_cartpole
)
PENDULUM = Dynamics(("g", "m", "l", "dt", "max_torque", "max_speed"), 2, _reset_pendulum, _step_pendulum)
