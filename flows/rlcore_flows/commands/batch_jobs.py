"""What `rlcore train` and `rlcore resume` do differently when Slurm or torchrun has started them."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import typer

from rlcore.errors import RunError
from rlcore_flows.commands.terminal import err

if TYPE_CHECKING:
    from rlcore.config.run_config import RunConfig

RESTART_COUNTS = ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT")


def is_restarted() -> bool:
    """Return whether Slurm or torchrun has started this same command before."""
    return any(int(os.environ.get(name) or 0) for name in RESTART_COUNTS)


def launched_ranks() -> int:
    """Return the number of processes that torchrun has started, which is 1 without it."""
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


@contextmanager
def as_first_rank(read_config: Callable[[], "RunConfig"]) -> Iterator[None]:
    """Run the `with` block in one of torchrun's processes. The others help that one until it is done, and exit."""
    if launched_ranks() == 1:
        yield
        return
    from rlcore.training.ranks import follower, torchrun

    with closing(torchrun.join(read_config)) as group:
        if group.rank:
            follower.follow(group)
            raise typer.Exit
        with torchrun.leading(group):
            yield


@contextmanager
def requeuing_on_signal(can_go_on: bool) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each checkpoint. In a Slurm job that has received SIGUSR1, it stops the run.

    If the same command `can_go_on` from there, the job is then requeued.
    """
    if not (job := os.environ.get("SLURM_JOB_ID")):
        yield lambda: None
        return
    asked, has_stopped = threading.Event(), threading.Event()

    def stop_if_asked() -> None:
        if asked.is_set():
            has_stopped.set()
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGUSR1, lambda *_: asked.set())
    try:
        yield stop_if_asked
    except BaseException:
        if has_stopped.is_set() and not can_go_on:
            err.print("The job is not requeued, since without --out it would begin a new run.")
        elif has_stopped.is_set():
            err.print(f"Requeuing job {job}.")
            done = subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True, check=False)
            if done.returncode:
                raise RunError(f"Slurm did not requeue job {job} ({done.stderr.strip()}). Add --requeue.") from None
        raise
    finally:
        signal.signal(signal.SIGUSR1, before)
