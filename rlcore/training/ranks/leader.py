"""Rank 0's side of a run over several processes: it starts or joins the other ranks, and tells them what to do."""

import os
import pickle
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcore.config.run_config import RunConfig
from rlcore.errors import InputError, LostProcess
from rlcore.support import live
from rlcore.support.child import Child
from rlcore.support.parcels import pack
from rlcore.support.threads import CORES, cores
from rlcore.training.job import Job

if TYPE_CHECKING:
    from rlcore.training.ranks.group import Group

under_torchrun: ContextVar["Group | None"] = ContextVar("under_torchrun", default=None)
"""The group that torchrun has started, while a command trains a run on it."""


def count_ranks(config: RunConfig) -> int:
    """Return the number of processes that will train `config`."""
    return group.size if (group := under_torchrun.get()) else config.processes


def uses_gpus(config: RunConfig) -> bool:
    return any(x.startswith("cuda") for x in (getattr(config.learner, "device", ""), config.env.device_in_use()))


def require_divisible(config: RunConfig) -> None:
    """Raise InputError if the run's work cannot be divided among its processes."""
    if (ranks := count_ranks(config)) == 1:
        return
    learner = config.learner
    if not config.learner_class().trains_on_ranks:
        raise InputError(f"processes: {learner.kind} trains in one process. Use ppo, or set env.workers instead.")
    if live.is_live(config.env.id):
        raise InputError("processes: other processes cannot import an environment from a script. Put it in a module.")
    for key, least in (("envs", ranks), ("minibatch", 2 * ranks)):
        if getattr(learner, key, least) < least:
            raise InputError(f"learner.{key}: {ranks} processes divide it among them, so it must be at least {least}.")
    for key, device in (("learner", getattr(learner, "device", "")), ("env", config.env.device_in_use())):
        if device.startswith("cuda:"):
            raise InputError(f"{key}.device: each process takes a GPU of its own. Set it to cuda, without a number.")
    if uses_gpus(config) and not under_torchrun.get():
        import torch

        if (gpus := torch.cuda.device_count()) < ranks:
            raise InputError(f"processes: each takes a GPU of its own, and this machine has {gpus}.")


class Ranks:
    """The other processes of a run. After one is lost, the next call starts them all anew."""

    def __init__(self, size: int) -> None:
        self.size, self._open = size, ExitStack()
        self._group: Group | None = None

    def everywhere(self, function: Callable[..., Any], job: Job, *arguments: Any) -> list[Any]:
        """Return the result of `function(job, *arguments)` on each rank. Each gets a job whose `team` is its own.

        The function must be importable. An error of any rank is raised here, and `LostProcess` if a rank is gone.
        """
        group = self._group
        try:
            group = group or self._gather_ranks(job)
            stage = {"position": job.position, "attempt": job.attempt, "steps_spent": job.steps_spent}
            group.from_first((function, stage, arguments))
            return group.call(partial(function, replace(job, team=group), *arguments))
        except BaseException as error:
            if not (isinstance(error, Exception) and group and group.is_sound):
                self._group = None  # the others are in the midst of something, and would not hear of the end
                self.close()
            raise

    def close(self) -> None:
        """Stop the processes that this object has started, after they have closed their simulators if they can."""
        group, self._group = self._group, None
        with self._open, suppress(LostProcess):
            if group and not under_torchrun.get():
                group.from_first(None)

    def _gather_ranks(self, job: Job) -> "Group":
        group, folder = under_torchrun.get() or self._start(job.config), job.folder
        if not group.is_sound:
            raise LostProcess("A process of this run was lost, and only torchrun can start it again.")
        job.config.new_curriculum().draw(1, job.rng("check"))  # reads any samples of the target into the config
        files = pack(folder.path, [folder.path / "run.json", folder.reward_net, folder.failure_samples])
        group.from_first((job.config.folder, pickle.dumps(job.config), files, job.position))
        self._group = group
        return group

    def _start(self, config: RunConfig) -> "Group":
        from rlcore.training.ranks.group import Group

        loopback = socket.if_nameindex()[0][1]
        shared = {
            CORES: str(max(cores() // self.size, 1)),
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
        }
        self._open.enter_context(_environment(shared))
        place = Path(self._open.enter_context(tempfile.TemporaryDirectory()), "meeting")

        def joining(rank: int) -> tuple[tuple[float, int | None], dict[str, Any]]:
            meeting = {"init_method": f"file://{place}", "rank": rank, "world_size": self.size}
            return (config.rank_timeout, rank if uses_gpus(config) else None), meeting

        environment = os.environ | {"TMPDIR": str(place.parent)}  # which goes even if they are killed
        children = [Child("rlcore.training.ranks.follower", environment=environment) for _ in range(1, self.size)]
        for rank, child in enumerate(children, 1):
            self._open.callback(child.close)
            child.send(*joining(rank))
        for child in children:  # the meeting itself would not notice one that dies while it starts
            with suppress(EOFError, OSError):
                if child.connection.poll(max(config.rank_timeout, 120)) and child.connection.recv():
                    child.send()
                    continue
            raise LostProcess("A process of this run could not be started.")
        arguments, meeting = joining(0)
        group = Group(*arguments, **meeting)
        self._open.callback(group.close)
        return group


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
