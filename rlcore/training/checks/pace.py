"""Measures how fast a simulator steps, and says which learner will get further on it."""

import time

from rlcore.config.run_config import RunConfig
from rlcore.envs.spaces import ActionMap
from rlcore.learners.sac.config import SacConfig, sac_misfit
from rlcore.policies.actors import RandomActor
from rlcore.policies.observer import Spaces
from rlcore.support.seeds import stage_rng

MEASURING_SECONDS = 0.3
# From the benchmarks, on one core of a recent CPU.
PPO_SECONDS = 1e-5  # of learning, for each environment step
SAC_UPDATE_SECONDS = 3.6e-3
SAC_WORTH = 3  # the steps that PPO needs for what SAC learns from one. It is over 5 on some tasks, and less on others.


def steps_per_second(config: RunConfig) -> float:
    """Return the simulator's speed by the wall clock, with random actions in `learner.envs` environments."""
    world, actions = stage_rng(0, "speed").spawn(2)
    with (
        config.simulator() as simulator,
        simulator.collector(config.learner.envs, simulator.context_space.draw_start, world) as collector,
    ):
        collector.start()
        steps = collector.play(RandomActor(ActionMap(collector.spaces.action)), actions)
        next(steps)  # which may compile
        started, before = time.perf_counter(), collector.steps
        while collector.steps == before or time.perf_counter() - started < MEASURING_SECONDS:
            next(steps)
        return (collector.steps - before) / (time.perf_counter() - started)


def pace_advice(config: RunConfig, spaces: Spaces, speed: float) -> str:
    """Return sentences that give the simulator's `speed` and, if both fit, compare PPO and SAC on the run's budget."""
    measured = f"The simulator takes about {float(f'{speed:.2g}'):,.9g} steps a second."
    if config.learner.kind not in ("ppo", "sac") or sac_misfit(spaces):
        return measured
    updates = getattr(config.learner, "updates_per_step", SacConfig.model_fields["updates_per_step"].default)
    ppo, sac = (config.budget() * (1 / speed + cost) for cost in (PPO_SECONDS, SAC_UPDATE_SECONDS * updates))
    times = (
        f"The run's {config.budget():,.0f} steps take about {_duration(ppo)} with ppo, and {_duration(sac)} with sac."
    )
    if sac > SAC_WORTH * ppo:
        return f"{measured} {times} In the same time, ppo should get further."
    switch = " To use it, set `learner: sac`." * (config.learner.kind != "sac")
    return f"{measured} {times} sac should get further, in the same steps and in the same time.{switch}"


def _duration(seconds: float) -> str:
    unit, length = ("hours", 3600) if seconds >= 7200 else ("minutes", 60) if seconds >= 120 else ("seconds", 1)
    return f"{max(seconds / length, 2):,.0f} {unit}"
