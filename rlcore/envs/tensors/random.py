"""Random numbers for tensor simulators. A draw is a function of the episode's seed and step, so no state is kept."""

import math

import torch
from torch import Tensor

# SplitMix64's constants, as the signed integers that torch has.
_STRIDE, _FIRST, _SECOND = (x - 2**64 for x in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
_DRAWS_IN_A_STEP = 2**24


def _shifted(bits: Tensor, places: int) -> Tensor:
    return (bits >> places) & (2 ** (64 - places) - 1)


class Random:
    """The random numbers of one step or reset, which rlcore passes to a `TensorSimulator`.

    Each environment's numbers depend only on its own seed and step, and on the draws that came before in the same call.
    An episode can therefore be replayed from its seed, whatever the other environments do.
    """

    def __init__(self, seeds: Tensor, steps: Tensor | int = 0) -> None:
        self._seeds, self._steps, self._drawn = seeds, steps, 0

    def uniform(self, count: int, low: float | Tensor = 0.0, high: float | Tensor = 1.0) -> Tensor:
        """Return numbers that are uniform from `low` to `high`, with shape (envs, count)."""
        places = torch.arange(self._drawn + 1, self._drawn + count + 1, device=self._seeds.device)
        self._drawn += count
        bits = (self._seeds + self._steps * _DRAWS_IN_A_STEP * _STRIDE)[:, None] + places * _STRIDE
        bits = (bits ^ _shifted(bits, 30)) * _FIRST
        bits = (bits ^ _shifted(bits, 27)) * _SECOND
        return low + (high - low) * (_shifted(bits, 40) / 2.0**24)

    def normal(self, count: int) -> Tensor:
        """Return standard normal numbers with shape (envs, count), by the Box-Muller method."""
        radii, angles = self.uniform(2 * count).chunk(2, dim=1)
        return (-2 * torch.log1p(-radii)).sqrt() * (2 * math.pi * angles).cos()
