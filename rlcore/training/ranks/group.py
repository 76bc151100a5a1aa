"""The `Team` of several processes, as a process group of torch.distributed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from rlcore.errors import LostProcess
from rlcore.support.child import sendable
from rlcore.support.team import Abandoned, Team


class Group(Team):
    """A team that sums host arrays with gloo, and tensors on GPUs with NCCL."""

    def __init__(self, seconds: float, gpu: int | None, **meeting: Any) -> None:
        """Wait for the other ranks. `meeting` says where, in the arguments of `init_process_group`.

        No later wait takes longer than `seconds`. `gpu` is the index of this rank's GPU, if the run uses GPUs.
        """
        self._seconds, self._is_sound, self._is_over = seconds, True, False
        if gpu is not None:
            torch.cuda.set_device(gpu)
        with self._watching():
            backend = "gloo" if gpu is None else "cpu:gloo,cuda:nccl"
            distributed.init_process_group(backend, timeout=timedelta(seconds=seconds), **meeting)
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def close(self) -> None:
        """End gloo's threads. One that still frees a tensor while Python exits would abort the process."""
        distributed.destroy_process_group()

    @property
    def is_sound(self) -> bool:
        """Whether all ranks are known to be at the same point, so that the group can be used again."""
        return self._is_sound

    def call(self, function: Callable[[], Any]) -> list[Any]:
        """Call `function` as every rank does now, and return each rank's result, or raise the first error."""
        self._is_over, own = False, None
        try:
            reply = function()
        except Exception as error:
            if not self._is_sound:
                raise
            own, reply = error, sendable(error)
        if not self._is_over:
            self._anyone_stops(True)
        replies = self.gather(reply)
        for rank, other in enumerate(replies):
            if isinstance(other, Exception):
                raise own if own and rank == self.rank else other
        return replies

    @contextmanager
    def together(self) -> Iterator[None]:
        if self._anyone_stops(False):
            self._is_over = True
            raise Abandoned
        self._is_sound = False  # after an error in the block, the others wait in a call that this rank will not make
        yield
        self._is_sound = True

    def _anyone_stops(self, this_one: bool) -> bool:
        return bool(self.sum(torch.tensor([int(this_one)])))

    def sum(self, array: Any) -> Any:
        with self._watching():
            distributed.all_reduce(torch.as_tensor(array))
        return array

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        with self._watching():
            distributed.all_gather_object(values, value)
        return values

    def from_first(self, value: Any = None) -> Any:
        """Return the `value` that rank 0 gives."""
        with self._watching():
            distributed.broadcast_object_list(values := [value])
        return values[0]

    @contextmanager
    def _watching(self) -> Iterator[None]:
        was_sound, self._is_sound = self._is_sound, False
        try:
            yield
        except RuntimeError as error:
            raise LostProcess(
                f"Another process of this run has died, or has not answered within `rank_timeout` "
                f"({self._seconds:g} seconds)."
            ) from error
        self._is_sound = was_sound
