"""Joins the processes that torchrun has started, each with the same `rlcore train` or `rlcore resume`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from torch import distributed

from rlcore.config.run_config import RunConfig
from rlcore.errors import LostProcess
from rlcore.support.threads import CORES, cores
from rlcore.training.ranks.group import Group
from rlcore.training.ranks.leader import under_torchrun, uses_gpus


def join(read_config: Callable[[], RunConfig]) -> Group:
    """Wait for all ranks, and return their group. Only rank 0 calls `read_config`, since others may lack its file."""
    os.environ.setdefault(CORES, str(max(cores() // int(os.environ["LOCAL_WORLD_SIZE"]), 1)))
    store, rank, size = next(distributed.rendezvous("env://"))
    store = distributed.PrefixStore(f"rlcore/{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
    if rank == 0:
        config = read_config()
        store.set("settings", f"{config.rank_timeout} {int(uses_gpus(config))}")
    seconds, has_gpu = map(float, store.get("settings").split())
    return Group(seconds, int(os.environ["LOCAL_RANK"]) if has_gpu else None, store=store, rank=rank, world_size=size)


@contextmanager
def leading(group: Group) -> Iterator[None]:
    """Return a context in which this process, rank 0, trains on `group`. The other ranks leave when it ends."""
    token = under_torchrun.set(group)
    try:
        yield
    finally:
        under_torchrun.reset(token)
    with suppress(LostProcess):  # the run is finished all the same
        group.from_first(None)
