"""Showing that each parameter works.

Reading a value back proves nothing, so each parameter must change a trajectory that is
otherwise the same: same seeds, same actions.
"""

import logging
import math
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Text

from rlcore.checks.read_outs import leaves_a_trace
from rlcore.config import RunConfig
from rlcore.envs.effects import is_effect
from rlcore.envs.make import make_env
from rlcore.envs.physics.adapters import adapter_for
from rlcore.envs.spaces import ActionMap, flatten
from rlcore.errors import InputError, NonFiniteError, RunError
from rlcore.rollout.actors import RandomActor
from rlcore.rollout.simulator import Simulator
from rlcore.support.seeds import stage_rng

ROWS = 4
GLANCE, SEARCH = 100, 2000  # steps of each row: for every value, and for those that seem to do nothing

log = logging.getLogger("rlcore")


@dataclass(frozen=True)
class Finding:
    name: str
    nominal: float
    low: float
    high: float
    result: str


class Moment(NamedTuple):
    """What one step of every row showed."""

    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    observations: np.ndarray


class Prober:
    """Plays the same random actions from the same seeds, at any values of the parameters."""

    def __init__(self, simulator: Simulator, rows: int = ROWS, *, anew: bool = False) -> None:
        """With `anew`, every trace gets new environments."""
        self.anew = anew
        self.simulator, self.context_space, self._rows = simulator, simulator.context_space, rows
        self.base = self.context_space.base()
        self.reads_text = False
        """Known once a trace is played. In text, changing only the wording is what a parameter is for."""
        self._base_traces: dict[int, list[Moment]] = {}

    def base_with(self, index: int, value: float) -> np.ndarray:
        values = self.base.copy()
        values[index] = value
        return values

    def differs(self, values: np.ndarray, steps: int) -> bool:
        """Whether `values` give another trajectory than the base does."""
        pairs = zip(chain(*self.base_trace(steps)), chain(*self.trace(values, steps)), strict=True)
        return not all(np.array_equal(first, second) for first, second in pairs)

    def repeats(self) -> bool:
        """Whether the same seeds give the same trajectory, if need be in new environments, which are then kept to."""
        if not self.differs(self.base, GLANCE):
            return True
        self.anew, self._base_traces = True, {}
        if not self.differs(self.base, GLANCE):
            log.warning("The environment keeps state past a reset, so a resumed run will differ from an unbroken one.")
            return True
        self.anew = False
        log.warning(
            "The environment does not repeat itself from the same seed, so its parameters cannot be shown to work "
            "and a resumed run will differ. It draws randomness outside `self.np_random`."
        )
        return False

    def changes_the_task(self, values: np.ndarray) -> bool:
        """Whether `values` give other rewards or endings than the base does."""
        pairs = zip(self.base_trace(SEARCH), self.trace(values, SEARCH), strict=True)
        return not all(np.array_equal(first[:3], second[:3]) for first, second in pairs)

    def leaks(self, values: np.ndarray, *, reseeded: bool = False) -> bool:
        """Whether the first episode, at the base, changes when the other rows have `values` or other seeds."""
        mixed = np.vstack([self.base, np.tile(values, (self._rows - 1, 1))])
        for alone, beside in zip(self.base_trace(GLANCE), self.trace(mixed, GLANCE, reseeded), strict=True):
            if not all(np.array_equal(first[0], second[0]) for first, second in zip(alone, beside, strict=True)):
                return True
            if alone.ended[0]:
                break
        return False

    def base_trace(self, steps: int) -> list[Moment]:
        if steps not in self._base_traces:
            self._base_traces[steps] = self.trace(self.base, steps)
        return self._base_traces[steps]

    def trace(self, values: np.ndarray, steps: int, reseeded: bool = False) -> list[Moment]:
        try:
            return self._play(values, steps, reseeded)
        except NonFiniteError:
            raise
        except RunError:  # a crash that does not repeat says nothing about these values
            return self._play(values, steps, reseeded)

    def _play(self, values: np.ndarray, steps: int, reseeded: bool) -> list[Moment]:
        trace, rows = [], self._rows
        if self.anew:
            self.simulator.close()
        world, actions = stage_rng(0, "check").spawn(2)
        seeds = world.integers(2**31, size=rows * (steps + 1))
        seeds[1:] ^= reseeded
        script = np.resize(values, (len(seeds), len(self.base))), seeds
        with self.simulator.collector(rows, None, world, script=script) as collector:
            self.reads_text = isinstance(collector.spaces.observation, Text)
            actor, state = RandomActor(ActionMap(collector.spaces.action), hold=0.9), None
            collector.start()
            for _ in range(steps):
                chosen, state = actor.act(collector.view, state, actions)
                rewards, terminated, truncated, _ = collector.step(chosen)
                observations = flatten(collector.spaces.observation, collector.reached.observations)
                trace.append(Moment(rewards, terminated, terminated | truncated, observations))
        return trace


def check_parameters(config: RunConfig, simulator: Simulator) -> list[Finding]:
    prober = Prober(simulator)
    space, (lows, highs) = prober.context_space, prober.context_space.extent()
    repeatable = prober.repeats()
    findings = []
    for index, (name, parameter) in enumerate(config.parameters.items()):
        base, dead = prober.base[index], []
        for end in (lows[index], highs[index]):
            values = prober.base_with(index, end)
            try:
                works = math.isclose(end, base) or prober.differs(values, GLANCE)
                if parameter.check and not (works or prober.differs(values, SEARCH)):
                    dead.append(end)
            except RunError as error:
                raise InputError(f"parameters.{name}: its extreme {end:g} does not work. {error}") from error
        if dead:
            raise InputError(_dead_message(config, name, base, dead))
        result = "waived" if not parameter.check else "works" if repeatable else "finite, but unproven"
        if result == "works" and _only_a_read_out(config, prober, index):
            result = "changes only a read-out"
            log.warning(
                "parameters.%s changes what is observed, but no motion, reward or ending. That is right for a sensor. "
                "Otherwise the environment has cached values derived from it: use a `setter` that updates them too.",
                name,
            )
        findings.append(Finding(name, space.nominal[index], lows[index], highs[index], result))
    for corner in (lows, highs) if len(lows) > 1 else ():
        try:
            prober.trace(corner, GLANCE)
        except RunError as error:
            raise InputError(f"parameters: their extremes do not work together. {error}") from error
    if repeatable:
        _require_own_values(config, prober)
    return findings


def _only_a_read_out(config: RunConfig, prober: Prober, index: int) -> bool:
    (name, parameter), ends = list(config.parameters.items())[index], np.array(prober.context_space.extent())[:, index]
    trials = [prober.base_with(index, end) for end in ends if not math.isclose(end, prober.base[index])]
    return (
        not is_effect(name, parameter)
        and not prober.reads_text
        and not any(leaves_a_trace(config, prober.base, values) for values in trials)
        and not any(map(prober.changes_the_task, trials))
    )


def _require_own_values(config: RunConfig, prober: Prober) -> None:
    """Environments in one process must not share what a parameter sets."""
    workers = config.env.workers
    if ROWS <= workers < max(config.learner.envs, prober.simulator.width):
        prober = Prober(prober.simulator, workers + 1, anew=prober.anew)  # so that the first row has a neighbour
    (lows, highs), base = prober.context_space.extent(), prober.base
    if prober.leaks(base, reseeded=True):
        log.warning("Environments share their randomness, so episodes affect each other. Use `self.np_random`.")
        return
    far = np.where(highs - base > base - lows, highs, lows)
    for index, (name, parameter) in enumerate(config.parameters.items()):
        if not parameter.check or is_effect(name, parameter):
            continue
        if prober.leaks(prober.base_with(index, far[index])):
            raise InputError(
                f"parameters.{name}: setting it in one environment changes the others, so they share it: as a "
                "global, a class's object or a default argument. Give each its own copy in `__init__`."
            )


def _dead_message(config: RunConfig, name: str, base: float, dead: list[float]) -> str:
    with closing(make_env(config.env)) as env:
        hint = adapter_for(env).hints.get(config.parameters[name].path or name)
    return (
        f"parameters.{name}: it has no effect. Trajectories at {' and '.join(f'{end:g}' for end in dead)} are "
        f"the same as at {base:g}. "
        + (hint or "If the environment derives other values from it, use a `setter` that updates them too.")
        + " If it only matters in states that random play never reaches, add `check: false`."
    )
