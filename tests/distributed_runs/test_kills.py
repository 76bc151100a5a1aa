"""Thirty kills at seeded moments, of ranks, of Dask's workers and of whole jobs. None may change a bit."""

import os
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from clusters import blind_worker, dask_workers
from helpers import bits, config_file, finish, launch, train, wait_for

from rlcore.runs.folder import RunFolder

pytestmark = pytest.mark.slow
KILLS = 10
LONG = {"iterations": 100, "env.kwargs.pause": 2e-4, "evaluation.maps": False, "curriculum": "uniform"}


def at_random_moments(folder, seed):
    """Yields `KILLS` times, each within an iteration or two after the run has got further."""
    rng, run = np.random.default_rng(seed), RunFolder(folder)
    for _ in range(KILLS):
        done = run.read_summary().get("iterations", 0)
        wait_for(lambda done=done: run.read_summary().get("iterations", 0) > done + 1)
        time.sleep(rng.uniform(0, 0.3))
        assert run.read_summary()["status"] == "running"
        yield


def test_ranks(shared_server):
    train(LONG, "whole", processes=2)
    process = launch("train", config_file(LONG), "--processes", 2, "--out", "run")
    for _ in at_random_moments("run", 0):
        children = psutil.Process(process.pid).children()
        next(x for x in children if "rlcore.training.ranks.follower" in x.cmdline()).kill()
    assert finish(process).count("is retried from its checkpoint") == KILLS
    assert bits("run") == bits("whole")


def test_whole_jobs():
    train(LONG, "whole", processes=2)
    words = "train", config_file(LONG), "--processes", 2, "--out", "run", "--no-prefect"
    process = launch(*words)
    for restarts, _ in enumerate(at_random_moments("run", 1), 1):
        os.killpg(process.pid, signal.SIGKILL)
        finish(process, -signal.SIGKILL)
        process = launch(*words, env={"SLURM_RESTART_COUNT": str(restarts)})
    finish(process)
    assert bits("run") == bits("whole")


def test_workers(shared_server):
    train(LONG, "whole")
    Path("mine.py").write_text((Path(__file__).parents[1] / "toys.py").read_text())
    path, folder = config_file(LONG | {"env.id": "mine:Slider"}), "out/variant1-seed0"
    with dask_workers(1) as (address, [worker]), ExitStack() as later:
        process = launch("sweep", path, "--grid", "learner.epochs=2", "--seeds", 1, "--out", "out", "--dask", address)
        for _ in at_random_moments(folder, 2):
            worker.kill()
            worker = later.enter_context(blind_worker(address))
        finish(process)
    assert bits(folder) == bits("whole")
