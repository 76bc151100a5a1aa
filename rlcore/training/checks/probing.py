"""Plays the same actions from the same seeds at different parameter values, to see whether trajectories change."""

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

ENVS = 4
# The steps per env of a quick test, and of a long one for parameters that have shown no effect.
GLANCE, SEARCH = 100, 2000
# For a simulator that is not repeatable, each length becomes (plays per side, steps per play) of a permutation test.
_REPLICATES = {GLANCE: (12, 20), SEARCH: (48, 100)}
MOST_CHANNELS = 64


class Moment(NamedTuple):
    """The outcome of one step in every env. `observations` has shape (envs, features), and the rest (envs,)."""

    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    observations: np.ndarray


Stop = Callable[[list[Moment]], bool]
_BROKEN = Moment(*np.zeros((4, 0)))  # ends a trace in which the simulator broke


def _same(first: Moment, second: Moment) -> bool:
    return all(map(np.array_equal, first, second))


class Prober:
    """Compares a simulator's trajectories at given parameter values with those at reference values, the `base`.

    A *trace* is a trajectory of all envs as a list of `Moment`s. Every trace uses the same seeds and the same random
    actions, so in a repeatable simulator any difference is due to the parameters. Methods take physical `values` with
    shape (parameters,).
    """

    def __init__(
        self,
        simulator: Simulator,
        envs: int = ENVS,
        *,
        anew: bool = False,
        base: np.ndarray | None = None,
        policy: Actor | None = None,
        tolerant: bool = False,
    ) -> None:
        """Set up comparisons with `base`, by default the nominal values, under `policy` or else under random actions.

        A `base` with shape (draws, parameters) gives each episode the next draw, and supports only `shows_effect`. With
        `anew`, every trace gets newly built environments. If `tolerant`, a simulator error ends its trace instead of
        being raised.
        """
        self.anew, self.policy, self.tolerant = anew, policy, tolerant
        self.simulator, self.context_space, self.envs = simulator, simulator.context_space, envs
        self.base = self.context_space.base() if base is None else base
        self.repeatable = True
        """False once the same seeds and values have given two different traces."""
        self.base_error: RunError | None = None
        """The error that the simulator raised at the base values, if a tolerant prober has met one."""
        self.reads_text = False
        """Whether observations are text, once a trace has been played. A parameter may then change only wording."""
        self.independent_rows = True
        """The batch's `independent_rows`, once a trace has been played."""
        self._base_traces: dict[int, list[Moment]] = {}

    def shows_effect(self, values: np.ndarray, steps: int) -> bool:
        """Return whether `values` change the trajectory within `steps`, which is `GLANCE` or `SEARCH`.

        The comparison is exact for a repeatable simulator, and a permutation test otherwise.
        """
        if self.repeatable:
            base = self.base_trace(steps * ENVS // self.envs)
            trace = self.trace(values, steps * ENVS // self.envs, until=lambda x: not _same(x[-1], base[len(x) - 1]))
            if all(map(_same, trace, base)):
                return False
            # A rare random event also makes two traces differ, so each must repeat as far as their difference.
            pairs = ((self.base, base), (values, trace))
            if all(all(map(_same, self.trace(x, len(trace) - 1), first)) for x, first in pairs):
                return True
            self.repeatable = False
        plays, steps = _REPLICATES[steps]
        return differ_significantly(
            lambda changed, _: _as_numbers(self.trace(values if changed else self.base, steps), steps, self.envs), plays
        )

    def differs(self, values: np.ndarray, steps: int) -> bool:
        """Return whether one trace at `values` differs from the base's, whether through the parameters or by chance."""
        return not all(map(_same, self.base_trace(steps), self.trace(values, steps)))

    def changed_parts(self, values: np.ndarray, steps: int) -> set[str]:
        """Return the names of the `Moment` fields in which the trace at `values` differs from the base's."""
        return {
            name
            for moments in zip(self.base_trace(steps), self.trace(values, steps), strict=False)
            for name, first, second in zip(Moment._fields, *moments, strict=True)
            if not np.array_equal(first, second)
        }

    def shows_at_once(self, values: np.ndarray) -> bool:
        """Return whether the first observation after a reset already differs between `values` and the base."""
        return not np.array_equal(self.trace(values, 0)[0].observations, self.base_trace(GLANCE)[0].observations)

    def repeats(self) -> bool:
        """Return whether the simulator gives the same trajectory twice from the same seeds.

        If it does so only in newly built environments, the prober builds new ones for every later trace.
        """
        if not self.differs(self.base, GLANCE):
            return True
        self.anew, self._base_traces = True, {}
        self.anew = self.repeatable = not self.differs(self.base, GLANCE)
        return self.repeatable

    def changes_the_task(self, values: np.ndarray, steps: int) -> bool:
        """Return whether `values` give other rewards or episode ends than the base does."""
        return bool(self.changed_parts(values, steps) - {"observations"})

    def leaks(self, values: np.ndarray, *, reseeded: bool = False) -> bool:
        """Return whether the first env's episode, played at the base, changes when the other envs get `values`.

        With `reseeded`, the other envs also get different seeds.
        """
        for alone, beside in zip(self.base_trace(GLANCE), self._beside(values, GLANCE, reseeded), strict=False):
            if alone is _BROKEN or beside is _BROKEN:
                break
            if not all(np.array_equal(first[0], second[0]) for first, second in zip(alone, beside, strict=True)):
                return True
            if alone.ended[0]:
                break
        return False

    def leaks_significantly(self, values: np.ndarray) -> bool:
        """Do the test of `leaks` by permutation, for a simulator whose episodes also vary by chance or share an RNG."""
        plays, steps = _REPLICATES[GLANCE]

        def first_episode(changed: bool, play: int) -> np.ndarray:
            trace = self._beside(values if changed else self.base, steps, play)
            if trace[-1] is _BROKEN:  # The error may have come from another env, which says nothing about this one.
                trace = self._beside(self.base, steps, play)
            length = next((step for step, moment in enumerate(trace) if moment.ended[:1].any()), steps)
            return _as_numbers(trace[: length + 1], steps, 1)

        return differ_significantly(first_episode, plays)

    def _beside(self, values: np.ndarray, steps: int, reseeded: int) -> list[Moment]:
        return self.trace(np.vstack([self.base, np.tile(values, (self.envs - 1, 1))]), steps, reseeded)

    def base_trace(self, steps: int) -> list[Moment]:
        """Return the trace of `steps` steps at the base values, which is played only once."""
        if steps not in self._base_traces:
            self._base_traces[steps] = self.trace(self.base, steps)
        return self._base_traces[steps]

    def trace(self, values: np.ndarray, steps: int, reseeded: int = 0, until: Stop = lambda _: False) -> list[Moment]:
        """Play `steps` steps at `values`, and return a `Moment` for the reset followed by one for each step.

        `values` with shape (draws, parameters) gives each episode the next draw. A nonzero `reseeded` changes the seeds
        of all episodes but the first. The trace ends early once `until(trace)` is true.
        """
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
        envs, shape = self.envs, (self.envs * (steps + 1), self.base.shape[-1])
        if self.anew:
            self.simulator.close()
        world, actions = stage_rng(0, "check").spawn(2)
        seeds = world.integers(2**31, size=shape[0])
        seeds[1:] ^= reseeded
        script = np.resize(values, shape) if values.ndim > 1 else np.broadcast_to(values, shape), seeds
        with self.simulator.collector(envs, None, world, script=script) as collector:
            self.reads_text = isinstance(collector.spaces.observation, Text)
            self.independent_rows = collector.batch.independent_rows
            actor = RandomActor(ActionMap(collector.spaces.action), hold=0.9)
            state = self.policy.initial_state(envs) if self.policy else None
            # A policy that observes the parameters is always given the base values. Otherwise its own response to them
            # would look like an effect on the simulator.
            bases = np.atleast_2d(self.base)
            collector.start()
            nothing = np.zeros(envs, bool)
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


def _as_numbers(trace: list[Moment], steps: int, envs: int) -> np.ndarray:
    """Return a trace's first `envs` envs as a zero-padded array with shape (steps + 1, envs, MOST_CHANNELS)."""
    numbers = np.zeros((steps + 1, envs, MOST_CHANNELS))
    for step, moment in enumerate(moment for moment in trace if moment is not _BROKEN):
        seen = moment.observations[:envs]
        if seen.dtype == object:
            seen = np.array([[zlib.crc32(text.encode())] for text in seen])
        if seen.shape[1] > MOST_CHANNELS - 2:  # neighbouring numbers are summed
            seen = np.add.reduceat(seen, np.linspace(0, seen.shape[1], MOST_CHANNELS - 2, False, dtype=int), axis=1)
        numbers[step, :, : seen.shape[1] + 2] = np.column_stack([moment.rewards[:envs], moment.ended[:envs], seen])
    return numbers
