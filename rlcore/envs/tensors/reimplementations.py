"""Pendulum, CartPole and the point mass as tensor simulators, which tests compare with the compiled ones."""

import math
from typing import Any

import torch
from torch import Tensor

from rlcore.envs.make import time_limit
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.envs.point_mass import ARENA, MAX_FORCE, SUB_STEP_SECONDS, SUB_STEPS
from rlcore.envs.tensors.random import Random
from rlcore.envs.tensors.simulator import TensorSimulator, TensorStep


class Reimplementation(TensorSimulator):
    """The base of the tensor tasks, which takes its spaces and nominal values from the `original` environment."""

    capturable = True
    state_size = 4

    def __init__(self, size: int, device: torch.device, original: RandomizedEnv, constants: tuple[str, ...]) -> None:
        super().__init__(size, device)
        env = original.env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.max_episode_steps, self.allowed, self.dt = time_limit(env), original.adapter.allowed, original.dt
        self.nominal = {name: float(getattr(env.unwrapped, name)) for name in constants}
        self.state = torch.zeros(size, self.state_size, device=device)

    def reset(self, mask: Tensor, random: Random) -> Tensor:
        self.state.copy_(torch.where(mask[:, None], self.first_state(random), self.state))
        return self.observe()

    def first_state(self, random: Random) -> Tensor:
        """Return the states in which new episodes begin, with shape (envs, state_size)."""
        return random.uniform(self.state_size, -0.05, 0.05)

    def observe(self) -> Tensor:
        """Return the observations of the current states, with shape (envs, features)."""
        return self.state


class CartPole(Reimplementation):
    """`CartPole-v1`, whose state is the cart's position and speed, and the pole's angle and angular velocity."""

    def step(self, actions: Tensor, random: Random) -> TensorStep:
        gravity, cart, pole, half_length, push, dt, max_angle, max_x = self.parameters.values()
        _, speed, angle, spin = self.state.unbind(1)
        sin, cos, total = angle.sin(), angle.cos(), cart + pole
        drive = (torch.where(actions == 1, push, -push) + pole * half_length * spin**2 * sin) / total
        spin_rate = (gravity * sin - cos * drive) / (half_length * (4 / 3 - pole * cos**2 / total))
        acceleration = drive - pole * half_length * spin_rate * cos / total
        self.state += dt[:, None] * torch.stack([speed, acceleration, spin, spin_rate], 1)
        fallen = (self.state[:, 0].abs() > max_x) | (self.state[:, 2].abs() > max_angle)
        return TensorStep(self.state, torch.ones_like(dt), fallen)


class Pendulum(Reimplementation):
    """`Pendulum-v1`, whose state is the angle from upright and the angular velocity."""

    state_size = 2

    def first_state(self, random: Random) -> Tensor:
        drawn = random.uniform(2, -1.0, 1.0)
        drawn[:, 0] *= math.pi
        return drawn

    def observe(self) -> Tensor:
        angle, spin = self.state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), spin], 1)

    def step(self, actions: Tensor, random: Random) -> TensorStep:
        gravity, mass, length, dt, max_torque, max_spin = self.parameters.values()
        (angle, spin), torque = self.state.unbind(1), actions[:, 0].clamp(-max_torque, max_torque)
        from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
        rewards = -(from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin += dt * (1.5 * gravity / length * angle.sin() + 3 * torque / (mass * length**2))
        angle += dt * spin.clamp_(-max_spin, max_spin)
        return TensorStep(self.observe(), rewards)


class PointMass(Reimplementation):
    """`rlcore/PointMassGate-v0`, whose state is x, vx, y and vy."""

    def first_state(self, random: Random) -> Tensor:
        state = torch.zeros_like(self.state)
        state[:, 2].fill_(3.0)
        return state

    def observe(self) -> Tensor:
        shown = list(self.parameters.values())[: (self.observation_space.shape or (4,))[0] - 4]
        return torch.column_stack([self.state, *shown])

    def step(self, actions: Tensor, random: Random) -> TensorStep:
        gate_position, gate_width, friction, noise = self.parameters.values()
        place, speed = self.state[:, 0::2], self.state[:, 1::2]
        jolts = noise[:, None, None] * random.normal(2 * SUB_STEPS).reshape(-1, SUB_STEPS, 2)
        pushes = 1.5 * actions.clamp(-MAX_FORCE, MAX_FORCE)[:, None] + jolts
        crashed = torch.zeros_like(noise, dtype=torch.bool)
        for push in pushes.unbind(1):
            ahead = (place + SUB_STEP_SECONDS * speed).clamp(-ARENA, ARENA)
            (x, y), (next_x, next_y) = place.unbind(1), ahead.unbind(1)
            crosses = ((y >= 0) & (next_y < 0)) | ((y <= 0) & (next_y > 0))
            at_wall = x + (next_x - x) * y / (y - next_y)
            hits = crosses & ((at_wall - gate_position).abs() > gate_width / 2)
            crashed |= hits
            place.copy_(torch.where(hits[:, None], torch.stack([at_wall, torch.zeros_like(y)], 1), ahead))
            speed.copy_((speed + SUB_STEP_SECONDS * (push - friction[:, None] * speed)) * ~crashed[:, None])
        distance = torch.hypot(place[:, 0], place[:, 1] + 3.0)
        return TensorStep(self.observe(), (-0.6 * distance).exp(), crashed, success=distance < 0.25)


REIMPLEMENTATIONS: dict[str, Any] = {
    "CartPole-v1": CartPole,
    "Pendulum-v1": Pendulum,
    "rlcore/PointMassGate-v0": PointMass,
}
