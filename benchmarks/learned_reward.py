"""Pendulum trained under a fitted reward net and under the true reward, over seeds 0-9."""

import tempfile
from pathlib import Path

from common import column, run

import rlcore
from rlcore.jobs.rewards import fit


def measure() -> str:
    with tempfile.TemporaryDirectory() as folder:
        net = Path(folder, "net.safetensors")
        fit(rlcore.load_config("pendulum"), net, episodes=400, members=3, updates=3000, policy=None)
        true, learned = (
            column([run("pendulum", seed, changes) for seed in range(10)], "target_return").mean()
            for changes in ({}, {"reward.path": str(net)})
        )
    return (
        f"The mean true return is {learned:.1f} under the fitted net and {true:.1f} under the true reward, "
        f"a difference of {abs(learned / true - 1):.1%}."
    )
