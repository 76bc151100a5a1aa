"""The collector: the one place that resets environments, draws contexts and records episodes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from rlcore.contexts.space import ContextSpace
from rlcore.envs.batch import Batch, EnvironmentFault, Observations, RawObservation
from rlcore.envs.spaces import DIVERGED, choices, map_observations
from rlcore.errors import NonFiniteError, RunError
from rlcore.rollout.actors import ActionFunction, Actor, RawActor, as_actor
from rlcore.rollout.carry import Standing, UnderWay, replay
from rlcore.rollout.observer import Observer, PolicyInput
from rlcore.support.jit import kernel

DrawContexts = Callable[[int, np.random.Generator], np.ndarray]


DRAWN_AT_ONCE = 256
MOST_DIVERGED = 0.25  # of the episodes; so many say more about the simulator than about the policy
_NO_NUMBERS = np.zeros((0, 0), np.float32)


class LearnedReward(NamedTuple):
    function: Callable[[Observations, np.ndarray, Observations, np.ndarray, np.ndarray], np.ndarray]
    """(observations, actions, next observations, terminated, truncated) → (n,)"""
    weight: float
    """Its share of what the learner gets. The rest is the environment's own reward."""


class OutOfSteps(Exception):
    """The next step would pass the run's `max_steps`. Learners let this through."""


@dataclass(frozen=True)
class Episodes:
    """Complete episodes, one a row."""

    contexts: np.ndarray
    returns: np.ndarray
    """Of the environment's own reward."""
    learned_returns: np.ndarray
    """Of the learned reward; zero without one."""
    lengths: np.ndarray
    successes: np.ndarray
    """1 or 0, as `env.success` defines it; NaN if the environment does not say."""
    passing_successes: np.ndarray
    """1 where an episode succeeded on some step, and yet does not count as a success."""
    diverged: np.ndarray
    """1 where an episode was cut short because its simulation blew up."""

    def __len__(self) -> int:
        return len(self.returns)

    @staticmethod
    def join(parts: Sequence["Episodes"]) -> "Episodes":
        return Episodes(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Episodes)))


class Transition(NamedTuple):
    rewards: np.ndarray
    """What the learner should maximise."""
    terminated: np.ndarray
    truncated: np.ndarray
    reached: PolicyInput
    """Where the step led, before any reset: the true final observation of an episode that ended."""


@kernel
def _tally(
    running: np.ndarray,
    inputs: np.ndarray,
    rewards: np.ndarray,
    learned: np.ndarray,
    success: np.ndarray,
    discount: float,
    totals: np.ndarray,
) -> int:
    """Add a step to `totals` (return, learned return, length, discount so far, best success flag).

    Returns the first row with something that is not finite, or -1.
    """
    for row in range(len(running)):
        if running[row]:
            if not (math.isfinite(rewards[row]) and math.isfinite(learned[row])):
                return row
            totals[row, 0] += totals[row, 3] * rewards[row]
            totals[row, 1] += totals[row, 3] * learned[row]
            totals[row, 2] += 1
            totals[row, 3] *= discount
            totals[row, 4] = np.fmax(totals[row, 4], success[row])
    return _first_bad_row(running, inputs)


@kernel
def _first_bad_row(running: np.ndarray, inputs: np.ndarray) -> int:
    for row in range(len(inputs)):
        for column in range(inputs.shape[1]):
            if running[row] and not math.isfinite(inputs[row, column]):
                return row
    return -1


class Collector:
    """Steps a batch for a learner. Call `start`, then `step` with actions for `view`."""

    view: PolicyInput
    seen: RawObservation
    """The environments' own observations, of which `view` is made."""
    reached: RawObservation
    """The same before the last step's resets."""

    def __init__(
        self,
        batch: Batch,
        observer: Observer,
        context_space: ContextSpace,
        draw: DrawContexts | None,
        rng: np.random.Generator,
        *,
        script: tuple[np.ndarray, np.ndarray] | None = None,
        discount: float = 1.0,
        step_limit: float = math.inf,
        learned_reward: LearnedReward | None = None,
        any_step_succeeds: bool = False,
    ) -> None:
        """In place of `draw`, a `script` gives each episode's physical values, which are not clipped, and its seed."""
        self.size, self.spaces = batch.size, observer.spaces
        self.steps = 0
        self.running = np.zeros(self.size, bool)
        """Rows in an episode. The others ignore their actions."""
        self.episode_numbers = np.zeros(self.size, np.int64)
        """Which episode each row is playing, counted from the last `start`."""
        self.batch, self._observer, self._context_space = batch, observer, context_space
        self._discount, self._step_limit = discount, step_limit
        self._learned_reward, self._any_step_succeeds = learned_reward, any_step_succeeds
        self._upcoming: Iterator[tuple]
        if script:
            self._upcoming = zip(script[0], *script, strict=True)
        else:
            assert draw
            self._upcoming = self._draw_ahead(draw, rng)
        self._contexts = np.zeros((self.size, len(context_space.names)))
        self._values = np.zeros_like(self._contexts)
        self._seeds = np.zeros(self.size, np.int64)
        self._totals = np.zeros((self.size, 5))
        self._zeros, self._no_rows = np.zeros(self.size), np.zeros(self.size, bool)
        self._begun = 0
        self._taken: list[np.ndarray] | None = None
        """Every step's actions, while the episodes could be carried into another iteration."""
        self.carried: tuple[UnderWay, Standing | None] | None = None
        """For `carry_on`: earlier episodes and, if the batch has not been touched since, where it stands in them."""
        self._actions = np.zeros(self.size)
        self._finished: list[tuple[float, ...]] = []
        self.divergence: RunError | None = None
        """Describes the first simulation that blew up. That only ends its own episode."""

    def start(
        self, episodes: float = math.inf, *, paired: bool = False, step_cap: int | None = None, recorded: bool = True
    ) -> None:
        """Abandon whatever is running and begin `episodes` new ones, as many at a time as there are rows.

        With `paired`, episodes 2k and 2k + 1 share their context and seed. `step_cap` truncates episodes.
        Those that are not `recorded` stay out of `episodes()`, and so away from the logs and the curriculum.
        """
        try:
            self.batch.halt()
        except EnvironmentFault as fault:
            raise self._blame(fault) from fault
        self._history = self._observer.blank_history(self.size)
        self.running[:], self._taken, self.carried = False, None, None
        self._quota, self._paired, self._step_cap = episodes, paired, step_cap
        self._offset, self._recorded = self._begun, recorded
        self._refill(np.arange(self.size))

    def carry_on(self) -> None:
        """As `start()`, but go on with the episodes that the last iteration left under way, and leave ours too."""
        carried, self.carried = self.carried, None
        if carried is None:
            self.start()
            self._taken = [] if self.batch.independent_rows else None
            return
        episodes, standing = carried
        self._contexts[:], self._seeds[:], self._totals[:] = episodes[:3]
        self._values[:] = self._context_space.values(self._contexts)
        try:
            self.seen, self._history, running = standing or replay(self.batch, self._observer, episodes, self._values)
        except EnvironmentFault as fault:
            raise self._blame(fault) from fault
        self.view = self._observer.view(self.seen, self._history, self._values, self._totals[:, 2] == 0)
        self._quota, self._paired, self._step_cap, self._offset, self._recorded = math.inf, False, None, 0, True
        self.running[:], self.episode_numbers[:], self._begun = running, np.arange(self.size), self.size
        self._taken = list(episodes.actions)
        self._refill(np.flatnonzero(~running))

    def under_way(self) -> tuple[UnderWay, Standing] | None:
        """What a later `carry_on` needs. None unless this one began with it, and is in the middle of episodes."""
        longest = int(self._totals[:, 2].max())
        if self._taken is None or not (longest and self.running.all()):
            return None
        episodes = UnderWay(
            self._contexts.copy(), self._seeds.copy(), self._totals.copy(), np.array(self._taken[-longest:])
        )
        return episodes, Standing(self.seen, self._history, self.running.copy())

    def step(self, actions: np.ndarray) -> Transition:
        count = int(np.count_nonzero(self.running))
        if self.steps + count > self._step_limit:
            raise OutOfSteps
        self.steps += count
        self._actions = actions
        if self._taken is not None:
            self._taken.append(actions)
        try:
            seen, rewards, terminated, truncated, success, diverged = self.batch.step(actions)
        except EnvironmentFault as fault:
            raise self._blame(fault) from fault
        if self._step_cap:
            # The batch plays on in a row that was cut off, until its next reset.
            rewards, terminated = np.where(self.running, rewards, 0), terminated & self.running
            truncated = self.running & (truncated | (self._totals[:, 2] + 1 >= self._step_cap))
        learned = self._zeros
        if self._learned_reward and count:
            step = self.seen.observations, actions, seen.observations, terminated, truncated
            learned = np.zeros(self.size)
            learned[self.running] = self._learned_reward.function(*map_observations(lambda x: x[self.running], step))
        if self._history.size:
            self._history = self._observer.history_after(self.view, actions)
        self.seen = self.reached = seen
        self.view = reached = self._observer.view(seen, self._history, self._values, self._no_rows)
        row = _tally(self.running, self._numbers(), rewards, learned, success, self._discount, self._totals)
        if row >= 0:
            sources = {"reward": rewards[row], "learned reward": learned[row], "observation": math.nan}
            raise self._non_finite(next(name for name, x in sources.items() if not math.isfinite(x)), row)

        if reached.action_mask is not None:
            self._require_a_choice(reached.action_mask, self.running & ~terminated)

        ended = ((terminated | truncated) & self.running).nonzero()[0]
        if len(ended):
            blown_up = self._no_rows if diverged is None else diverged
            if blown_up[ended].any():
                self._note_divergence(int(ended[blown_up[ended].argmax()]))
            for row in ended.tolist() if self._recorded else ():
                number = self._offset + self.episode_numbers[row]
                best = self._totals[row, 4]
                counted = best if self._any_step_succeeds else success[row]
                self._finished.append(
                    (number, *self._totals[row, :3], counted, best == 1 != counted, blown_up[row], *self._contexts[row])
                )
            self.running[ended] = False
            self._refill(ended)
        if self._learned_reward:
            weight = self._learned_reward.weight
            rewards = weight * learned + (1 - weight) * rewards
        return Transition(rewards, terminated, truncated, reached)

    def finish(self, actor: Actor | RawActor | ActionFunction, rng: np.random.Generator | None) -> None:
        """Play on until the episodes asked for have ended or, if endless, those under way."""
        if self.running.any() and self._quota == math.inf:
            self._quota, self._taken = 0, None
            if not self._totals[self.running, 2].any():  # all rows have only just been reset
                self.running[:] = False
        for _ in self.play(actor, rng):
            pass

    def play(self, actor: Actor | RawActor | ActionFunction, rng: np.random.Generator | None) -> Iterator[Transition]:
        actor = actor if isinstance(actor, RawActor) else as_actor(actor)
        state = actor.initial_state(self.size)
        while self.running.any():
            if isinstance(actor, RawActor):
                actions, state = actor.act(self.seen, self._values, self.view.first, state, rng)
            else:
                actions, state = actor.act(self.view, state, rng)
            yield self.step(actions)

    def episodes(self) -> Episodes:
        """Every episode finished so far, in the order in which they began."""
        table = np.array(self._finished, float).reshape(-1, 7 + len(self._context_space.names))
        table = table[table[:, 0].argsort()]
        return Episodes(table[:, 7:].copy(), *table[:, 1:7].T.copy())

    def require_few_divergences(self) -> None:
        if self.divergence and (share := self.episodes().diverged.sum() / self._begun) >= MOST_DIVERGED:
            raise NonFiniteError(f"{self.divergence} In all, {share:.0%} of the episodes did.")

    def _draw_ahead(self, draw: DrawContexts, rng: np.random.Generator) -> Iterator[tuple]:
        while True:
            contexts = draw(DRAWN_AT_ONCE, rng)
            seeds = rng.integers(2**31, size=len(contexts))
            yield from zip(contexts, self._context_space.values(contexts), seeds, strict=True)

    def _refill(self, rows: np.ndarray) -> None:
        mask = np.zeros(self.size, bool)
        for row in rows.tolist():
            number = self._begun - self._offset
            if number >= self._quota:
                break
            if not (self._paired and number % 2):
                self._latest_draw = next(self._upcoming)
            self._contexts[row], self._values[row], self._seeds[row] = self._latest_draw
            self._totals[row] = 0, 0, 0, 1, math.nan
            self.episode_numbers[row] = number
            self.running[row] = mask[row] = True
            self._begun += 1
        if mask.any():
            try:
                self.seen = self.batch.reset(mask, self._values, self._seeds)
            except EnvironmentFault as fault:
                raise self._blame(fault) from fault
            self.view = self._observer.view(self.seen, self._history, self._values, mask)
            if (row := _first_bad_row(mask, self._numbers())) >= 0:
                raise self._non_finite("observation", row)
            if self.view.action_mask is not None:
                self._require_a_choice(self.view.action_mask, mask)

    def _note_divergence(self, row: int) -> None:
        error = self._blame(EnvironmentFault("The simulation diverged", row, non_finite=True))
        if str(error) == DIVERGED:  # the learner's fault, and not the simulation's
            raise error
        self.divergence = self.divergence or error

    def _require_a_choice(self, action_mask: np.ndarray, rows: np.ndarray) -> None:
        counts = choices(self.spaces.action)
        stuck = rows & ~np.logical_or.reduceat(action_mask, counts.cumsum() - counts, axis=1).all(1)
        if stuck.any():
            what = "The action mask allows nothing although the episode has not terminated"
            raise self._blame(EnvironmentFault(what, int(stuck.argmax())))

    def _numbers(self) -> np.ndarray:
        return _NO_NUMBERS if self.spaces.text else self.view.inputs

    def _non_finite(self, what: str, row: int) -> RunError:
        return self._blame(EnvironmentFault(f"A non-finite {what} appeared", row, non_finite=True))

    def _blame(self, fault: EnvironmentFault) -> RunError:
        if self._actions.dtype.kind == "f" and not np.isfinite(self._actions[fault.row]).all():
            return NonFiniteError(DIVERGED)
        context = self._context_space.describe(self._values[fault.row])
        message = f"{fault.what}, in the context {context} (episode seed {self._seeds[fault.row]})."
        if fault.non_finite:
            cure = "Validate the reward net there" if "learned" in fault.what else "Narrow the parameters' bounds"
            return NonFiniteError(f"{message} {cure}, or mend its source.")
        return RunError(message)
