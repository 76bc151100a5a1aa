"""Playing the same random actions from the same seeds, at any values of the parameters."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Text

from rlcore.envs.spaces import ActionMap, flatten
from rlcore.errors import NonFiniteError, RunError
from rlcore.rollout.actors import RandomActor
from rlcore.rollout.simulator import Simulator
from rlcore.support.seeds import stage_rng

ROWS = 4
GLANCE, SEARCH = 100, 2000  # steps of each row: for every value, and for those that seem to do nothing

log = logging.getLogger("rlcore")


class Moment(NamedTuple):
    """What one step of every row showed."""

    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    observations: np.ndarray


Stop = Callable[[list[Moment]], bool]


def _same(first: Moment, second: Moment) -> bool:
    return all(map(np.array_equal, first, second))


class Prober:
    def __init__(self, simulator: Simulator, rows: int = ROWS, *, anew: bool = False) -> None:
        """With `anew`, every trace gets new environments."""
        self.anew = anew
        self.simulator, self.context_space, self._rows = simulator, simulator.context_space, rows
        self.base = self.context_space.base()
        self.reads_text = False
        """Known once a trace is played. In text, changing only the wording is what a parameter is for."""
        self.independent_rows = True
        """Likewise."""
        self._base_traces: dict[int, list[Moment]] = {}

    def base_with(self, index: int, value: float) -> np.ndarray:
        values = self.base.copy()
        values[index] = value
        return values

    def differs(self, values: np.ndarray, steps: int, *, hurried: bool = False) -> bool:
        """Whether `values` give another trajectory than the base does. If `hurried`, it ends once they have."""
        base = self.base_trace(steps)
        trace = self.trace(values, steps, until=lambda trace: hurried and not _same(trace[-1], base[len(trace) - 1]))
        return not all(map(_same, trace, base))

    def changed_parts(self, values: np.ndarray, steps: int) -> set[str]:
        """The fields of a `Moment` in which the trajectory at `values` differs from the base's."""
        return {
            name
            for moments in zip(self.base_trace(steps), self.trace(values, steps), strict=False)
            for name, first, second in zip(Moment._fields, *moments, strict=True)
            if not np.array_equal(first, second)
        }

    def shows_at_once(self, values: np.ndarray) -> bool:
        """Whether the observation of a reset already tells `values` from the base."""
        return not np.array_equal(self.trace(values, 0)[0].observations, self.base_trace(GLANCE)[0].observations)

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
        pairs = (zip(self.base_trace(steps), self.trace(values, steps), strict=True) for steps in (GLANCE, SEARCH))
        return not all(np.array_equal(first[:3], second[:3]) for trace in pairs for first, second in trace)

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

    def trace(
        self, values: np.ndarray, steps: int, reseeded: bool = False, until: Stop = lambda _: False
    ) -> list[Moment]:
        """The reset, and then each step."""
        try:
            return self._play(values, steps, reseeded, until)
        except NonFiniteError:
            raise
        except RunError:  # a crash that does not repeat says nothing about these values
            return self._play(values, steps, reseeded, until)

    def _play(self, values: np.ndarray, steps: int, reseeded: bool, until: Stop) -> list[Moment]:
        rows, shape = self._rows, (self._rows * (steps + 1), len(self.base))
        if self.anew:
            self.simulator.close()
        world, actions = stage_rng(0, "check").spawn(2)
        seeds = world.integers(2**31, size=shape[0])
        seeds[1:] ^= reseeded
        script = np.resize(values, shape) if values.ndim > 1 else np.broadcast_to(values, shape), seeds
        with self.simulator.collector(rows, None, world, script=script) as collector:
            self.reads_text = isinstance(collector.spaces.observation, Text)
            self.independent_rows = collector.batch.independent_rows
            actor, state = RandomActor(ActionMap(collector.spaces.action), hold=0.9), None
            collector.start()
            nothing = np.zeros(rows, bool)
            trace = [
                Moment(nothing, nothing, nothing, flatten(collector.spaces.observation, collector.seen.observations))
            ]
            while len(trace) <= steps and not until(trace):
                chosen, state = actor.act(collector.view, state, actions)
                rewards, terminated, truncated, _ = collector.step(chosen)
                if collector.divergence:
                    raise collector.divergence
                observations = flatten(collector.spaces.observation, collector.reached.observations)
                trace.append(Moment(rewards, terminated, terminated | truncated, observations))
        return trace
