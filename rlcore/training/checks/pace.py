"""Measures how fast a simulator steps, and says which learner will get further on it."""

import time

from rlcore.config.run_config import RunConfig
from rlcore.envs.spaces import ActionMap
from rlcore.learners.sac.config import sac_misfit
from rlcore.policies.actors import RandomActor
from rlcore.policies.observer import Spaces
from rlcore.support.seeds import stage_rng

MEASURING_SECONDS = 0.3
# From the benchmarks, on one core of a recent CPU.
LEARNING_SECONDS = {"ppo": 1e-5, "sac": 4.5e-4}  # for each environment step
SAC_WORTH = 5  # the steps that PPO needs for what SAC learns from one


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
    if config.learner.kind not in LEARNING_SECONDS or sac_misfit(spaces):
        return measured
    ppo, sac = (config.budget() * (1 / speed + cost) for cost in LEARNING_SECONDS.values())
    times = (
        f"The run's {config.budget():,.0f} steps take about {_duration(ppo)} with ppo, and {_duration(sac)} with sac."
    )
    if sac > SAC_WORTH * ppo:
        return f"{measured} {times} sac learns more from each step, but in the same time ppo gets further."
    switch = " To use it, set `learner: sac`." * (config.learner.kind != "sac")
    return f"{measured} {times} sac gets further, in the same steps and in the same time.{switch}"


def _duration(seconds: float) -> str:
    unit, length = ("hours", 3600) if seconds >= 7200 else ("minutes", 60) if seconds >= 120 else ("seconds", 1)
    return f"{max(seconds / length, 2):,.0f} {unit}"
