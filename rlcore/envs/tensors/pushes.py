"""The pushes of `rlcore.envs.physics.mjcf.pushes` for tensors. They come at the same moments, from the same sides."""

import math

import torch
from torch import Tensor

from rlcore.envs.physics.mjcf.pushes import OWN_STREAM, Pushes
from rlcore.envs.tensors.random import Random


def add_pushes(pushes: Pushes, applied: Tensor, values: Tensor, seeds: Tensor, elapsed: Tensor) -> None:
    """Add the next step's forces to `applied`, which is `xfrc_applied`. The rest is as in `Pushes.forces`."""
    now, dt = elapsed.double() * pushes.dt, pushes.dt
    for push, (place, period, duration, along_x, along_y, along_z) in enumerate(pushes.table.tolist()):
        for ahead in range(int(dt / period) + 2):
            number = (now / period).long() + ahead
            when, where = Random(seeds + OWN_STREAM + (push << 52) + (number << 32)).uniform(2).double().unbind(1)
            start, angle = number.double() * period + when * (period - duration), (2 * where - 1) * math.pi
            overlap = (torch.minimum(start + duration, now + dt) - torch.maximum(start, now)).clamp(min=0)
            x, y = (angle.cos(), angle.sin()) if along_x and along_y else (angle.sign(), angle.sign())
            newtons = values[:, pushes.columns[push], None] * overlap[:, None] / dt
            shares = torch.column_stack([x * along_x, y * along_y, x * along_z])
            applied[:, pushes.bodies[int(place)], :3] += newtons * shares
