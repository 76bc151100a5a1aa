"""One run over several processes: its speed, its messages and its returns."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
from common import column, markdown, run
from gymnasium.envs.classic_control import PendulumEnv
from suite import interval_text, lead
from suite_tasks import SUITE

import rlcore
from rlcore.learners.ppo.compiled_path import CompiledPath
from rlcore.training.ranks.group import Group

HERE = str(Path(__file__).parent)
NETWORKS = {"25 Gbit/s and 20 µs": (25e9 / 8, 20e-6), "1 Gbit/s and 200 µs": (1e9 / 8, 200e-6)}


class FinePendulum(PendulumEnv):
    """Gymnasium's pendulum in plain Python, integrated so finely that it takes under 2,000 steps a second."""

    SUBSTEPS = 80

    def __init__(self):
        super().__init__()
        self.dt /= self.SUBSTEPS

    def step(self, action):
        for _ in range(self.SUBSTEPS):
            result = super().step(action)
        return result


gymnasium.register("FinePendulum-v0", FinePendulum, max_episode_steps=200)
SLOW = {"env": "ranks:FinePendulum-v0", "import_from": HERE, "parameters": {"m": {"range": [0.5, 1.5]}}}


def measure_speed(iterations: int = 3) -> str:
    """The first iteration, in which processes start and kernels load, is left out."""
    seconds = {}
    for processes in (1, 2):
        times = []

        def note(summary, record, times=times):
            times.append(time.perf_counter())
            if summary["iterations"] > iterations:
                raise KeyboardInterrupt

        settings = SLOW | {"processes": processes, "max_steps": 400_000, "evaluation": {"every": 3}}
        with tempfile.TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
            rlcore.run(settings, folder, track=False, watch=note)
        seconds[processes] = (times[-1] - times[1]) / iterations
    return (
        f"An iteration takes {seconds[1]:.1f} s in one process and {seconds[2]:.1f} s in two, "
        f"which is {seconds[1] / seconds[2]:.2f} times as fast."
    )


def measure_returns(seeds: int = 5) -> str:
    one, two = ([run(SUITE["pendulum"], seed, {"processes": count}) for seed in range(seeds)] for count in (1, 2))
    both = [np.column_stack([column(x, "target_return"), column(x, "target_worst_tenth")]) for x in (two, one)]
    ours, theirs = (" / ".join(f"{x:.0f}" for x in each.mean(0)) for each in both)
    mean, worst = map(interval_text, lead(*both))
    return (
        f"Two processes reach {ours}, and one reaches {theirs}. The difference's 95% interval is {mean} in the mean, "
        f"and {worst} in the worst tenth."
    )


def measure_messages() -> str:
    rows, estimates = [], []
    walker = {"learner.hidden": [256, 128], "learner.envs": 256, "learner.rollout_steps": 5120, "max_steps": 60_000}
    walker |= {"learner.minibatch": 1024, "learner.epochs": 3, "steps_per_iteration": 20_480}
    cases = {"`pendulum`": ("pendulum", {"iterations": 3}), "`hopper`, with a walker's networks": ("hopper", walker)}
    for title, (preset, changes) in cases.items():
        updates = _timed_updates(preset, changes | {"processes": 2, "evaluation.episodes": 2})
        messages, size, waiting, whole = np.median(updates, axis=0)
        row = {"Settings": title, "Messages": f"{messages:.0f}", "kB in each": f"{size / messages / 1e3:.0f}"}
        rows.append(row | {"ms in them": f"{1000 * waiting:.1f}", "ms in the whole update": f"{1000 * whole:.1f}"})
        for network, (bandwidth, latency) in NETWORKS.items():
            estimate = {}
            for ranks in (8, 64):
                least = 2 * (ranks - 1) * (messages * latency + size / ranks / bandwidth)
                estimate[f"ms with {ranks} ranks"] = (
                    f"{1000 * least:,.0f} to {1000 * (least + (ranks - 1) * waiting):,.0f}"
                )
            estimates.append({"Settings": title, "Network": network} | estimate)
    return f"{markdown(rows)}\n\nThis is **an estimate**, and was not measured:\n\n{markdown(estimates)}"


def _timed_updates(preset: str, changes: dict) -> list[np.ndarray]:
    """For each update on rank 0: its messages, their bytes, the seconds spent in them, and the seconds of it all."""
    updates, sent, add_up, update = [], np.zeros(3), Group.sum, CompiledPath.update

    def timed_sum(group, array):
        started = time.perf_counter()
        add_up(group, array)
        sent[:] += 1, array.nbytes, time.perf_counter() - started
        return array

    def timed_update(*arguments):
        sent[:], started = 0, time.perf_counter()
        result = update(*arguments)
        updates.append(np.append(sent, time.perf_counter() - started))
        return result

    with mock.patch.object(Group, "sum", timed_sum), mock.patch.object(CompiledPath, "update", timed_update):
        run(preset, 0, changes)
    return updates
