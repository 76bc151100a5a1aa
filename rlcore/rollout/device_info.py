"""Accumulating the user's metrics on a tensor simulator's device, so that no step has to copy them to the host."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from rlcore.envs.info import ABSENT, LARGEST
from rlcore.rollout.info_metrics import ANY_NAN, BLANK, COUNT, HIGHEST, LAST, LAST_NAN, SUM, InfoAccumulator


class DeviceInfo:
    """Does the work of an `InfoAccumulator` on tensors, for rollouts of at most `longest` steps."""

    def __init__(self, accumulator: InfoAccumulator, longest: int, device: torch.device) -> None:
        self._accumulator, self._blank = accumulator, torch.tensor(BLANK, dtype=torch.float64, device=device)
        self._totals = torch.tensor(accumulator.totals, device=device)
        self._log = self._blank.repeat(longest, *self._totals.shape[:2], 1)

    def add(self, info: Mapping[str, Tensor], time: Tensor, ended: Tensor, counted: Tensor) -> None:
        """Add one step's `info` to the totals, and clear the totals of the episodes that have ended.

        Only the environments in `counted` add to theirs. Both masks and each entry of `info` have shape (envs,). `time`
        has shape (1,), and is the step's index in the rollout.
        """
        self._accumulator.places(info)
        if not (names := self._accumulator.names):
            return
        if new := len(names) - self._totals.shape[1]:  # at the first step, and so before a graph is captured
            self._totals, self._log = (
                torch.cat([x, self._blank.expand(*x.shape[:-2], new, -1)], dim=-2) for x in (self._totals, self._log)
            )
        totals, absent = self._totals, torch.full_like(ended, ABSENT, dtype=torch.float64)
        given = torch.stack([info.get(name, absent) for name in names], dim=1).where(counted[:, None], ABSENT)
        values, is_nan = given.clamp(-LARGEST, LARGEST), given.isnan()
        present = (given != ABSENT) & ~is_nan
        totals[..., ANY_NAN].masked_fill_(is_nan, 1)
        totals[..., LAST_NAN].masked_fill_(is_nan, 1).masked_fill_(present, 0)
        totals[..., SUM] += values.masked_fill(~present, 0)
        totals[..., COUNT] += present
        totals[..., HIGHEST] = torch.maximum(totals[..., HIGHEST], values.masked_fill(~present, -torch.inf))
        totals[..., LAST] = torch.where(present, values, totals[..., LAST])
        self._log.index_copy_(0, time, totals[None])
        totals.copy_(torch.where(ended[:, None, None], self._blank, totals))

    def record(self, numbers: np.ndarray, where: Tensor) -> None:
        """Give the host the totals of ended episodes. `where` has shape (episodes, 2): each one's last step and env."""
        if self._accumulator.names:
            self._accumulator.record(numbers, self._log[where[:, 0], where[:, 1]].cpu().numpy())

    def close(self) -> None:
        """Copy the totals of the episodes under way back to the host's accumulator."""
        if self._accumulator.names:
            self._accumulator.totals[:] = self._totals.cpu().numpy()
