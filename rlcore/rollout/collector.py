"""The collector, which is the one place that resets environments, draws their contexts and records episodes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlcore.contexts.space import ContextSpace
from rlcore.envs.batch import Batch, EnvironmentFault, RawObservation
from rlcore.envs.make import MAX_EPISODE_STEPS
from rlcore.envs.mirror import Mirror
from rlcore.envs.spaces import DIVERGED, choices
from rlcore.errors import NonFiniteError, RunError
from rlcore.policies.actors import ActionFunction, Actor, as_actor
from rlcore.policies.observer import Observer, PolicyInput
from rlcore.rollout.carry import EnvSnapshot, PartialEpisodes, replay
from rlcore.rollout.episodes import (
    LENGTH,
    DrawContexts,
    Episodes,
    EpisodeTracker,
    ResetBatch,
    ResetQueue,
    accumulate,
    first_non_finite,
)
from rlcore.rollout.info_metrics import InfoAccumulator
from rlcore.rollout.rollouts import CompiledActor, Decision, DeviceActor, Rollout
from rlcore.rollout.scoring import LearnedReward, RewardBuffer
from rlcore.support.team import ALONE, Team

if TYPE_CHECKING:
    from rlcore.rollout.compiled_loop import CompiledLoop
    from rlcore.rollout.device_loop import DeviceLoop

MOST_DIVERGED = 0.25  # if this share of the episodes diverges, the simulator is at fault rather than the policy
_NARROW = "Narrow the parameters' bounds, or mend its source."
_NO_NUMBERS = np.zeros((0, 0), np.float32)


class OutOfSteps(Exception):
    """The collector raises this when another step would exceed the run's `max_steps`.

    Learners must not catch it. The training stage does, and keeps what was learned up to that point.
    """


class Transition(NamedTuple):
    """The result of one `Collector.step`, for all environments."""

    rewards: np.ndarray
    """The rewards that the learner should maximise, with any learned reward blended in. The shape is (envs,)."""
    terminated: np.ndarray
    """True where the step reached a terminal state, with shape (envs,)."""
    truncated: np.ndarray
    """True where the step reached a time limit, with shape (envs,). A critic should bootstrap there."""
    reached: PolicyInput
    """The inputs that the step led to, before any reset. Where an episode ended, they are its final observation."""


class Collector:
    """Steps a batch of environments for a learner, resets those whose episodes end, and records the episodes.

    Each new episode gets its own seed and context (the values of the randomized physical parameters). Call `start` or
    `carry_on` first. Then either `collect` whole rollouts, or `step` with actions for the current `view`:

    ```python
    collector.start(episodes=10)
    while collector.running.any():
        transition = collector.step(policy(collector.view, rng))
    print(collector.episodes().returns.mean())
    ```

    `size` is the number of environments, and `steps` counts the steps that all of them together have taken.
    """

    _view: PolicyInput
    seen: RawObservation
    """The environments' current observations, before the observer turns them into `view`."""
    reached: RawObservation
    """The environments' observations after the last step, before those whose episodes ended were reset."""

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
        metrics: Sequence[str] | None = None,
        find_mirror: Callable[[], Mirror | None] = lambda: None,
    ) -> None:
        """Prepare to play `batch`. Learners are given a collector, and other code gets one from `Simulator.collector`.

        `draw(count, rng)` returns the contexts of new episodes. Alternatively, `script` lists the episodes as unclipped
        physical values, with shape (episodes, parameters), and seeds, with shape (episodes,).

        `discount` applies to the recorded returns. A step beyond `step_limit` raises `OutOfSteps`. With
        `any_step_succeeds`, success on any step counts for the episode, rather than only on the last. `metrics` has
        patterns that select the `info` entries to record, and None selects all.
        """
        self.size, self.spaces = batch.size, observer.spaces
        self.find_mirror = find_mirror
        """Returns the task's proven left-right symmetry, or None if it has none."""
        self.team: Team = ALONE
        """The processes that train the run. Each has a collector with its share of the environments."""
        self.steps, self._draw = 0, draw
        self.running = np.zeros(self.size, bool)
        """True for each environment that is in an episode, with shape (envs,). The others ignore their actions."""
        upcoming = ResetQueue(context_space, draw, rng, script)
        self.tracker = EpisodeTracker(
            self.size, len(context_space.names), upcoming, any_step_succeeds, InfoAccumulator(self.size, metrics)
        )
        self.episode_numbers = self.tracker.numbers
        """The number of each environment's episode, with shape (envs,), counted from 0 at the last `start`."""
        self.batch, self.observer, self._context_space = batch, observer, context_space
        self.discount, self._step_limit = discount, step_limit
        self._reward_buffer = learned_reward and RewardBuffer(learned_reward, self.tracker, self.spaces.inputs)
        self._scores_later = False
        self._no_envs = np.zeros(self.size, bool)
        self._taken: list[np.ndarray] | None = None
        """The actions of every step, kept for as long as the episodes could be continued in the next iteration."""
        self.carried: tuple[PartialEpisodes, EnvSnapshot | None] | None = None
        """The episodes for `carry_on` to continue, with the batch's snapshot if the batch is still in them."""
        self.actions = np.zeros(self.size)
        """The actions of the last step, with shape (envs, ...)."""
        self.divergence: RunError | None = None
        """An error that describes the first simulation that blew up. It is not raised, since only one episode ends."""
        self._acting: tuple[Actor, Any] | None = None
        """The actor of the last `collect`, and its state."""
        self._compiled_loop: CompiledLoop | None = None
        self._device_loop: DeviceLoop | None = None
        """While this is set, the episodes under way are on the device, and the host's copy of them is stale."""

    @property
    def view(self) -> PolicyInput:
        """The inputs for the next actions. An environment whose episode has just ended shows its new episode."""
        self._leave_device()
        return self._view

    def start(
        self,
        episodes: float = math.inf,
        *,
        paired: bool = False,
        step_cap: int | None = None,
        recorded: bool = True,
        first_env: int = 0,
    ) -> None:
        """Abandon the episodes under way and begin new ones, until `episodes` have begun. The default is no limit.

        With `paired`, episodes 2k and 2k + 1 share their context and seed. `step_cap` truncates each episode after that
        many steps. If `recorded` is False, the episodes are left out of `episodes()`, so neither the logs nor the
        curriculum see them. The environments before `first_env` stay idle.
        """
        self._leave_device()
        self._acting = None
        try:
            self.batch.halt()
        except EnvironmentFault as fault:
            raise self._blame(fault) from fault
        self._history = self.observer.blank_history(self.size)
        self.running[:], self._taken, self.carried = False, None, None
        self._quota, self._paired, self._step_cap = episodes, paired, step_cap
        self.tracker.offset, self._recorded = self.tracker.begun, recorded
        self._refill(np.arange(first_env, self.size))

    def carry_on(self) -> None:
        """Continue the episodes that the last training iteration left unfinished, and begin new ones without limit.

        If there are none to continue, this acts as `start()`. In both cases the collector keeps the actions, so that
        the next iteration can continue in turn. Use it where episodes may be longer than an iteration.
        """
        carried, self.carried = self.carried, None
        if carried is None:
            self.start()
            self._taken = [] if self.batch.independent_rows else None
            return
        episodes, snapshot = carried
        tracker, envs = self.tracker, np.arange(self.size)
        values = self._context_space.values(episodes.contexts)
        tracker.begin(envs, ResetBatch(episodes.contexts, values, episodes.seeds))
        tracker.totals[:] = episodes.totals
        try:
            self.seen, self._history, running, tracker.info = snapshot or replay(
                self.batch, self.observer, episodes, tracker.values, tracker.info
            )
        except EnvironmentFault as fault:
            raise self._blame(fault) from fault
        self._view = self.observer.view(self.seen, self._history, tracker.values, tracker.totals[:, LENGTH] == 0)
        self._quota, self._paired, self._step_cap, self._recorded = math.inf, False, None, True
        self.running[:] = running
        self._taken = list(episodes.actions)
        self._refill(np.flatnonzero(~running))

    def under_way(self) -> tuple[PartialEpisodes, EnvSnapshot] | None:
        """Return the unfinished episodes and the batch's state, from which a later `carry_on` can continue.

        Return None if there is nothing to continue, or if the episodes cannot be replayed. They can be replayed only if
        this collector began with `carry_on`, its environments are independent, and the device loop has not run.
        """
        self._leave_device()
        longest = int(self.tracker.totals[:, LENGTH].max())
        if self._taken is None or not (longest and self.running.all()):
            return None
        episodes = PartialEpisodes(
            self.tracker.contexts.copy(),
            self.tracker.seeds.copy(),
            self.tracker.totals.copy(),
            np.array(self._taken[-longest:]),
        )
        return episodes, EnvSnapshot(self.seen, self._history, self.running.copy(), self.tracker.info.under_way())

    def collect(self, actor: Actor, steps: int, rng: np.random.Generator) -> Rollout:
        """Play `steps` steps of every environment with `actor`, and return arrays of shape (time, envs, ...).

        ```python
        collector.carry_on()
        while collector.steps < budget.steps:
            rollout = collector.collect(actor, 32, rng)
            ...  # update the policy, or add the rollout to a replay buffer
        ```

        Episodes continue from one call to the next, and so does the state of the same actor. The collector chooses the
        fastest of three step loops. A `CompiledActor` plays a compiled task in one kernel. A `DeviceActor` plays a
        tensor simulator without leaving its device. In every other case, and with a learned reward, it calls `step`.

        If the run's step limit comes first, the steps up to the limit are played and `OutOfSteps` is raised.
        """
        if steps < 1:
            raise ValueError(f"A rollout needs at least 1 step, but got {steps}.")
        if not self.running.all() or self._quota < math.inf:
            raise ValueError("`collect` needs endless episodes. First call `carry_on()`, or `start()` without a count.")
        affordable = int(min(steps * self.size, self._step_limit - self.steps) // self.size)
        if isinstance(actor, DeviceActor) and (on_device := self._device_loop_for(actor, steps)):
            if not affordable:
                raise OutOfSteps
            rollout = on_device.collect(affordable, rng)
        elif isinstance(actor, CompiledActor) and (compiled := self._compiled_loop_if_it_suits()):
            rollout = actor.play_compiled(compiled, affordable, self.view.first, rng)
            if affordable < steps:  # in the Python loop, the actor's statistics also see the step that is refused
                actor.act(self.view, actor.initial_state(self.size), rng)
        else:
            return self._collect_in_python(actor, steps, rng)
        if affordable < steps:
            raise OutOfSteps
        return rollout

    def _collect_in_python(self, actor: Actor, steps: int, rng: np.random.Generator) -> Rollout:
        state = self._acting[1] if self._acting and self._acting[0] is actor else actor.initial_state(self.size)
        columns: list[np.ndarray] = []
        rewards = []  # a list, because a reward net fills these arrays in later
        with self.scoring_later():
            for time in range(steps):
                view = self.view
                actions, state = actor.act(view, state, rng)
                inputs, kept, extras = state if isinstance(state, Decision) else (view.critic_inputs, actions, {})
                reward, terminated, truncated, reached = self.step(actions)
                rewards.append(reward)
                step = inputs, kept, terminated, truncated, view.first, reached.critic_inputs, *extras.values()
                columns = columns or [np.empty((steps, *array.shape), array.dtype) for array in step]
                for column, array in zip(columns, step, strict=True):
                    column[time] = array
        self._acting = actor, state
        extras = dict(zip(extras, columns[6:], strict=True))
        return Rollout(columns[0], columns[1], extras, np.array(rewards), *columns[2:6])

    def _compiled_loop_if_it_suits(self) -> "CompiledLoop | None":
        from rlcore.rollout.compiled_loop import CompiledLoop  # that module imports this one

        if not CompiledLoop.suits(self):
            return None
        self._compiled_loop = self._compiled_loop or CompiledLoop(self)
        return self._compiled_loop

    def _device_loop_for(self, actor: DeviceActor, steps: int) -> "DeviceLoop | None":
        if not self.batch.on_device:
            return None
        from rlcore.rollout.device_loop import DeviceLoop  # importing torch takes seconds

        if not (self._device_loop and self._device_loop.actor is actor and steps <= self._device_loop.longest):
            self._leave_device()
            if DeviceLoop.suits(self, actor):
                # Rollouts that share a budget evenly differ by one step, and a new loop would need a new CUDA graph.
                self._device_loop = DeviceLoop(self, actor, steps + 1)
        return self._device_loop

    def _leave_device(self) -> None:
        """Copy the episodes under way back from the device, if the device loop holds them."""
        if loop := self._device_loop:
            self._device_loop = None
            loop.close()

    def step(self, actions: np.ndarray) -> Transition:
        """Step every running environment once, with `actions` of shape (envs, ...) in the environment's action space.

        An environment whose episode ends is reset if more episodes are due, and `view` then shows its new episode. This
        raises `OutOfSteps` at the run's step limit, and `NonFiniteError` for a reward or an observation that is not
        finite.
        """
        self._leave_device()
        count = int(np.count_nonzero(self.running))
        if self.steps + count > self._step_limit:
            raise OutOfSteps
        self.steps += count
        self.actions = actions
        if self._taken is not None:
            self._taken.append(actions)
        try:
            seen, rewards, terminated, truncated, success, diverged, info = self.batch.step(actions)
        except EnvironmentFault as fault:
            raise self._blame(fault) from fault
        if info:
            self.tracker.info.add(info, self.running if diverged is None else self.running & ~diverged)
        if self._step_cap:
            # The batch knows nothing of the cap, and keeps stepping a truncated episode until its next reset.
            rewards, terminated = np.where(self.running, rewards, 0), terminated & self.running
            truncated = self.running & (truncated | (self.tracker.totals[:, LENGTH] + 1 >= self._step_cap))
        blended = rewards
        if self._reward_buffer and count:
            step, blended = (self.seen.observations, actions, seen.observations, terminated, truncated), rewards.copy()
            self._reward_buffer.add(step, self.running, blended)
        if self._history.size:
            self._history = self.observer.history_after(self._view, actions)
        self.seen = self.reached = seen
        self._view = reached = self.observer.view(seen, self._history, self.tracker.values, self._no_envs)
        env = accumulate(self.running, self._numbers(), rewards, success, self.discount, self.tracker.totals)
        if env >= 0:
            raise self.non_finite("observation" if math.isfinite(rewards[env]) else "reward", env)
        if self._reward_buffer and (self._reward_buffer.is_full or not self._scores_later):
            self._settle()
        if reached.action_mask is not None:
            self._require_a_choice(reached.action_mask, self.running & ~terminated)

        ended = ((terminated | truncated) & self.running).nonzero()[0]
        if len(ended):
            if diverged is not None and diverged[ended].any():
                env = ended[diverged[ended].argmax()]
                if self._has_non_finite_action(env):  # which is the learner's fault, not the simulation's
                    raise NonFiniteError(DIVERGED)
                self.note_divergence(self.tracker.values[env], self.tracker.seeds[env])
            if self._recorded:
                self.tracker.close(ended, success, self._no_envs if diverged is None else diverged)
            self.running[ended] = False
            self._refill(ended)
        elif self.batch.max_episode_steps is None and self._quota < math.inf:
            self._require_an_end()
        return Transition(blended, terminated, truncated, reached)

    @contextmanager
    def scoring_later(self) -> Iterator[None]:
        """Return a context in which a learned reward is computed for many steps at once, which is faster.

        The `rewards` that `step` returns inside the context are corrected in place, and are final only after it ends.
        """
        self._scores_later = True
        try:
            yield
        except OutOfSteps:
            self._settle()
            raise
        finally:
            self._scores_later = False
        self._settle()

    def _settle(self) -> None:
        if self._reward_buffer and (episode := self._reward_buffer.settle()):
            where = self.whereabouts(*episode)
            raise NonFiniteError(
                f"A non-finite learned reward appeared, {where}. Validate the reward net there, or mend its source."
            )

    @property
    def can_be_bypassed(self) -> bool:
        """Whether the compiled or the device loop may take the place of `step`.

        Those loops only play recorded episodes without limit. They support no learned reward, pairs or step cap.
        """
        plain = not (self._reward_buffer or self._paired or self._step_cap) and self._recorded
        return plain and self._quota == math.inf and bool(self.running.all())

    def stand(self, seen: RawObservation, history: np.ndarray, actions: Iterable[np.ndarray] | None) -> None:
        """Update the collector after a compiled or device rollout has advanced the batch and the episode tracker.

        `seen` and `history` are the current observations and observation history. `actions` has one array for each step
        that was played. If it is None, the next iteration starts new episodes.
        """
        self.seen = self.reached = seen
        self._history, tracker = history, self.tracker
        self._view = self.observer.view(seen, history, tracker.values, tracker.totals[:, LENGTH] == 0)
        if actions is None:
            self._taken = None
        elif self._taken is not None:
            self._taken.extend(actions)

    def finish(self, actor: Actor | ActionFunction, rng: np.random.Generator | None) -> None:
        """Play with `actor` until all the episodes that `start` asked for have ended.

        If no number of episodes was given, finish those under way and begin no more. Actions are sampled with `rng`, or
        greedy if it is None.
        """
        self._leave_device()
        if self.running.any() and self._quota == math.inf:
            self._quota, self._taken = 0, None
            if not self.tracker.totals[self.running, LENGTH].any():  # no episode has taken a step yet
                self.running[:] = False
        with self.scoring_later():
            for _ in self.play(actor, rng):
                pass

    def play(self, actor: Actor | ActionFunction, rng: np.random.Generator | None) -> Iterator[Transition]:
        """Step with `actor` for as long as any environment is running, and yield each step's transition."""
        self._leave_device()
        actor = as_actor(actor)
        state = actor.initial_state(self.size)
        while self.running.any():
            actions, state = actor.act(self.view, state, rng)
            yield self.step(actions)

    def sample_contexts(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return contexts like those that new episodes get, with shape (count, parameters). No episode is affected."""
        assert self._draw, "a script has no distribution"
        return self._draw(count, rng)

    def episodes(self) -> Episodes:
        """Return the results of all recorded episodes that have ended, in the order in which they began."""
        return self.tracker.episodes()

    def require_few_divergences(self) -> None:
        """Raise `NonFiniteError` if the simulation blew up in a quarter or more of the episodes that have begun."""
        if self.divergence and (share := self.episodes().diverged.sum() / self.tracker.begun) >= MOST_DIVERGED:
            raise NonFiniteError(f"{self.divergence} In all, {share:.0%} of the episodes did.")

    def _refill(self, envs: np.ndarray) -> None:
        """Begin new episodes in as many of `envs` as the number of episodes still due allows."""
        tracker = self.tracker
        envs = envs[: int(min(max(self._quota - (tracker.begun - tracker.offset), 0), len(envs)))]
        if not len(envs):
            return
        tracker.begin(envs, tracker.take_pairs(len(envs)) if self._paired else tracker.upcoming.take(len(envs)))
        mask = np.zeros(self.size, bool)
        self.running[envs] = mask[envs] = True
        try:
            self.seen = self.batch.reset(mask, tracker.values, tracker.seeds)
        except EnvironmentFault as fault:
            raise self._blame(fault) from fault
        self._view = self.observer.view(self.seen, self._history, tracker.values, mask)
        if (env := first_non_finite(mask, self._numbers())) >= 0:
            raise self.non_finite("observation", env)
        if self.view.action_mask is not None:
            self._require_a_choice(self.view.action_mask, mask)

    def note_divergence(self, values: np.ndarray, seed: int) -> None:
        """Keep the first episode whose simulation blew up, by its parameter values and seed, in `divergence`."""
        message = f"The simulation diverged, {self.whereabouts(values, seed)}. {_NARROW}"
        self.divergence = self.divergence or NonFiniteError(message)

    def _has_non_finite_action(self, env: int) -> bool:
        return self.actions.dtype.kind == "f" and not np.isfinite(self.actions[env]).all()

    def _require_an_end(self) -> None:
        """Raise if an episode without a time limit seems endless, as it may be once the policy is good."""
        lengths = self.tracker.totals[:, LENGTH] * self.running
        if lengths.max() > MAX_EPISODE_STEPS:
            what = f"An episode has not ended after {MAX_EPISODE_STEPS:,} steps"
            raise RunError(f"{self._blame(EnvironmentFault(what, int(lengths.argmax())))} Set env.max_episode_steps.")

    def _require_a_choice(self, action_mask: np.ndarray, envs: np.ndarray) -> None:
        counts = choices(self.spaces.action)
        stuck = envs & ~np.logical_or.reduceat(action_mask, counts.cumsum() - counts, axis=1).all(1)
        if stuck.any():
            what = "The action mask allows nothing although the episode has not terminated"
            raise self._blame(EnvironmentFault(what, int(stuck.argmax())))

    def _numbers(self) -> np.ndarray:
        return _NO_NUMBERS if self.spaces.text else self.view.critic_inputs

    def non_finite(self, what: str, env: int) -> RunError:
        """Return the error for a non-finite `what` ("reward" or "observation") in the environment with index `env`."""
        return self._blame(EnvironmentFault(f"A non-finite {what} appeared", env, non_finite=True))

    def _blame(self, fault: EnvironmentFault) -> RunError:
        """Return the error for `fault`, which blames the learner for a non-finite action and else the context."""
        if self._has_non_finite_action(fault.row):
            return NonFiniteError(DIVERGED)
        message = f"{fault.what}, {self.whereabouts(self.tracker.values[fault.row], self.tracker.seeds[fault.row])}."
        if fault.non_finite:
            return NonFiniteError(f"{message} {_NARROW}")
        return RunError(message)

    def whereabouts(self, values: np.ndarray, seed: int) -> str:
        """Return a phrase for error messages that names an episode's parameter values and seed."""
        return f"in the context {self._context_space.describe(values)} (episode seed {seed})"
