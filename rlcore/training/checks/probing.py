"""Playing the same actions from the same seeds, at any values of the parameters."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Text

from rlcore.envs.spaces import ActionMap, flatten
from rlcore.errors import NonFiniteError, RunError
from rlcore.policies.actors import Actor, RandomActor
from rlcore.rollout.simulator import Simulator
from rlcore.support.seeds import stage_rng
from rlcore.training.checks.permutation import differ_significantly

ROWS = 4
GLANCE, SEARCH = 100, 2000  # steps of each row: for every value, and for those that seem to do nothing
# Where traces do not repeat, so many plays of each side, of so many steps, stand in for one of those lengths.
_REPLICATES = {GLANCE: (12, 20), SEARCH: (48, 100)}
MOST_CHANNELS = 64


class Moment(NamedTuple):
    """What one step of every row showed."""

    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    observations: np.ndarray


Stop = Callable[[list[Moment]], bool]
_BROKEN = Moment(*np.zeros((4, 0)))  # ends a trace in which the simulator broke


def _same(first: Moment, second: Moment) -> bool:
    return all(map(np.array_equal, first, second))


class Prober:
    def __init__(
        self,
        simulator: Simulator,
        rows: int = ROWS,
        *,
        anew: bool = False,
        base: np.ndarray | None = None,
        policy: Actor | None = None,
        tolerant: bool = False,
    ) -> None:
        """Compare values with `base`, by default the nominal ones, under `policy` or else under random actions.

        A `base` of shape (draws, parameters) gives each episode the next draw, and only serves `shows_effect`.
        With `anew`, every trace gets new environments. If `tolerant`, a simulator that breaks only ends its trace.
        """
        self.anew, self.policy, self.tolerant = anew, policy, tolerant
        self.simulator, self.context_space, self.rows = simulator, simulator.context_space, rows
        self.base = self.context_space.base() if base is None else base
        self.repeatable = True
        """False once the same seeds and values have given two different traces."""
        self.base_error: RunError | None = None
        """What broke the simulator at the base, in a tolerant prober."""
        self.reads_text = False
        """Known once a trace is played. In text, changing only the wording is what a parameter is for."""
        self.independent_rows = True
        """Likewise."""
        self._base_traces: dict[int, list[Moment]] = {}

    def shows_effect(self, values: np.ndarray, steps: int) -> bool:
        """Whether `values` change the trajectory within GLANCE or SEARCH steps, and chance does not explain that."""
        if self.repeatable:
            base = self.base_trace(steps * ROWS // self.rows)
            trace = self.trace(values, steps * ROWS // self.rows, until=lambda x: not _same(x[-1], base[len(x) - 1]))
            if all(map(_same, trace, base)):
                return False
            # A rare random event also makes two traces differ, so each must repeat as far as their difference.
            pairs = ((self.base, base), (values, trace))
            if all(all(map(_same, self.trace(x, len(trace) - 1), first)) for x, first in pairs):
                return True
            self.repeatable = False
        plays, steps = _REPLICATES[steps]
        return differ_significantly(
            lambda changed, _: _as_numbers(self.trace(values if changed else self.base, steps), steps, self.rows), plays
        )

    def differs(self, values: np.ndarray, steps: int) -> bool:
        """Whether one play at `values` gives another trajectory than the base's, for whatever reason."""
        return not all(map(_same, self.base_trace(steps), self.trace(values, steps)))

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
        self.anew = self.repeatable = not self.differs(self.base, GLANCE)
        return self.repeatable

    def changes_the_task(self, values: np.ndarray, steps: int) -> bool:
        """Whether `values` give other rewards or endings than the base does."""
        return bool(self.changed_parts(values, steps) - {"observations"})

    def leaks(self, values: np.ndarray, *, reseeded: bool = False) -> bool:
        """Whether the first episode, at the base, changes when the other rows have `values` or other seeds."""
        for alone, beside in zip(self.base_trace(GLANCE), self._beside(values, GLANCE, reseeded), strict=False):
            if alone is _BROKEN or beside is _BROKEN:
                break
            if not all(np.array_equal(first[0], second[0]) for first, second in zip(alone, beside, strict=True)):
                return True
            if alone.ended[0]:
                break
        return False

    def leaks_significantly(self, values: np.ndarray) -> bool:
        """As `leaks`, where chance or the other rows' seeds also change the first episode."""
        plays, steps = _REPLICATES[GLANCE]

        def first_episode(changed: bool, play: int) -> np.ndarray:
            trace = self._beside(values if changed else self.base, steps, play)
            if trace[-1] is _BROKEN:  # perhaps in another row, which says nothing about this one
                trace = self._beside(self.base, steps, play)
            length = next((step for step, moment in enumerate(trace) if moment.ended[:1].any()), steps)
            return _as_numbers(trace[: length + 1], steps, 1)

        return differ_significantly(first_episode, plays)

    def _beside(self, values: np.ndarray, steps: int, reseeded: int) -> list[Moment]:
        return self.trace(np.vstack([self.base, np.tile(values, (self.rows - 1, 1))]), steps, reseeded)

    def base_trace(self, steps: int) -> list[Moment]:
        if steps not in self._base_traces:
            self._base_traces[steps] = self.trace(self.base, steps)
        return self._base_traces[steps]

    def trace(self, values: np.ndarray, steps: int, reseeded: int = 0, until: Stop = lambda _: False) -> list[Moment]:
        """Return the reset, and then each step. `reseeded` alters the seeds of all episodes but the first."""
        trace: list[Moment] = []
        try:
            try:
                self._play(trace, values, steps, reseeded, until)
            except NonFiniteError:
                raise
            except RunError:  # a crash that does not repeat says nothing about these values
                self._play(trace := [], values, steps, reseeded, until)
        except RunError as error:
            if not self.tolerant:
                raise
            self.base_error = error if values is self.base else self.base_error
            trace.append(_BROKEN)
        return trace

    def _play(self, trace: list[Moment], values: np.ndarray, steps: int, reseeded: int, until: Stop) -> None:
        rows, shape = self.rows, (self.rows * (steps + 1), self.base.shape[-1])
        if self.anew:
            self.simulator.close()
        world, actions = stage_rng(0, "check").spawn(2)
        seeds = world.integers(2**31, size=shape[0])
        seeds[1:] ^= reseeded
        script = np.resize(values, shape) if values.ndim > 1 else np.broadcast_to(values, shape), seeds
        with self.simulator.collector(rows, None, world, script=script) as collector:
            self.reads_text = isinstance(collector.spaces.observation, Text)
            self.independent_rows = collector.batch.independent_rows
            actor = RandomActor(ActionMap(collector.spaces.action), hold=0.9)
            state = self.policy.initial_state(rows) if self.policy else None
            # A policy that sees the parameters is always told the base, or its own response would pass for an effect.
            bases = np.atleast_2d(self.base)
            collector.start()
            nothing = np.zeros(rows, bool)
            observations = flatten(collector.spaces.observation, collector.seen.observations)
            trace.append(Moment(nothing, nothing, nothing, observations))
            while len(trace) <= steps and not until(trace):
                if self.policy:
                    told = bases[collector.episode_numbers % len(bases)]
                    chosen, state = self.policy.act(collector.view._replace(parameters=told), state, None)
                else:
                    chosen, state = actor.act(collector.view, state, actions)
                rewards, terminated, truncated, _ = collector.step(chosen)
                if collector.divergence:
                    raise collector.divergence
                observations = flatten(collector.spaces.observation, collector.reached.observations)
                trace.append(Moment(rewards, terminated, terminated | truncated, observations))


def _as_numbers(trace: list[Moment], steps: int, rows: int) -> np.ndarray:
    """Return the first `rows` of a trace with shape (steps + 1, rows, MOST_CHANNELS), and zeros after its end."""
    numbers = np.zeros((steps + 1, rows, MOST_CHANNELS))
    for step, moment in enumerate(moment for moment in trace if moment is not _BROKEN):
        seen = moment.observations[:rows]
        if seen.dtype == object:
            seen = np.array([[zlib.crc32(text.encode())] for text in seen])
        if seen.shape[1] > MOST_CHANNELS - 2:  # neighbouring numbers are summed
            seen = np.add.reduceat(seen, np.linspace(0, seen.shape[1], MOST_CHANNELS - 2, False, dtype=int), axis=1)
        numbers[step, :, : seen.shape[1] + 2] = np.column_stack([moment.rewards[:rows], moment.ended[:rows], seen])
    return numbers
