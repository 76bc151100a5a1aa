"""rlcore's parameters and curricula as a Gymnasium wrapper, for people who keep their own training loop."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from rlcore.config.run_config import RunConfig, load_config
from rlcore.curricula import Outlook, Particles, Update
from rlcore.curricula.auto_bound import RANDOM_EPISODES
from rlcore.curricula.base import Reason
from rlcore.curricula.fixed import Nominal, Target, Uniform
from rlcore.envs.batch import Batch, RawObservation
from rlcore.envs.build import make_batch
from rlcore.envs.physics.randomized import widen_spaces
from rlcore.envs.spaces import ActionMap, map_observations
from rlcore.errors import InputError
from rlcore.policies.actors import RandomActor
from rlcore.policies.observer import ObservationConfig, Observer
from rlcore.rollout.collector import Collector
from rlcore.rollout.episodes import DrawContexts
from rlcore.rollout.simulator import Simulator
from rlcore.support import live
from rlcore.training.checks.check import resolve
from rlcore.training.checks.evidence import require_obeyed, with_constants_varied

LONGEST_RANDOM_EPISODE = 1000  # steps, where there is no time limit


class Pacer:
    """The `curriculum` of one or more `Randomized` wrappers. It gathers their episodes, and moves when you call
    `update`.

    ```python
    env.curriculum.update(progress=steps / total_steps)  # between two rounds of your own training
    print(env.curriculum.ranges())
    ```
    """

    def __init__(self, config: RunConfig, batch: Batch) -> None:
        self.config, self._curriculum = config, config.new_curriculum()
        self._episodes: list[tuple[np.ndarray, float, float]] = []
        self._process = os.getpid()
        needs_it = self._curriculum.watches_training or getattr(config.curriculum, "performance_bound", 0) == "auto"
        self._random_return = self._play_at_random(batch) if needs_it else math.nan

    def __deepcopy__(self, _: Any) -> "Pacer":
        return self  # Gymnasium copies a wrapper's arguments, and the copy must share it too

    def _play_at_random(self, batch: Batch) -> float:
        """Return the mean return of random actions, which some curricula use as a baseline."""
        space, rng, discount = self._curriculum.space, np.random.default_rng(0), self.config.curriculum.discount
        with _OneEnvironment(self.config, batch).collector(1, space.draw_start, rng, discount=discount) as collector:
            collector.start(RANDOM_EPISODES, step_cap=batch.max_episode_steps or LONGEST_RANDOM_EPISODE)
            collector.finish(RandomActor(ActionMap(batch.action_space)), rng)
            return float(collector.episodes().returns.mean())

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return one context from the current distribution and its physical values, each with shape (parameters,)."""
        context = self._curriculum.draw(1, rng)
        return context[0], self._curriculum.space.values(context)[0]

    def require_this_process(self) -> None:
        """Raise `InputError` if the curriculum can move but was made in another process."""
        if os.getpid() != self._process and not isinstance(self._curriculum, Nominal | Target | Uniform):
            raise InputError(
                "curriculum: it was made in another process, so it would neither see this environment's episodes nor "
                "move it. Keep the environments in one process, or give each process a curriculum of its own."
            )

    def record(self, context: np.ndarray, total: float, success: float) -> None:
        """Note a finished episode's context, discounted return and success flag for the next `update`."""
        self._episodes.append((context, total, success))

    def update(self, progress: float) -> Update:
        """Move the distribution, using the episodes that have ended since it last moved, and return what happened.

        `progress` is the share of training that is done, from 0 to 1. With fewer than two episodes, nothing moves.
        """
        if not 0 <= progress <= 1:
            raise InputError(f"progress: the share of training that is done lies from 0 to 1, not at {progress}.")
        if len(self._episodes) < 2:
            return Update("held", Reason.TOO_FEW_SAMPLES)
        particles, self._episodes = Particles(*map(np.array, zip(*self._episodes, strict=True))), []
        return self._curriculum.update(particles, Outlook(progress, self._random_return))

    def ranges(self) -> dict[str, tuple[float, float]]:
        """Return the interval of physical values in which most of each parameter's draws now lie."""
        mean, cov = self._curriculum.moments()
        low, high = self._curriculum.band(mean, np.sqrt(cov.diagonal()))
        return dict(zip(self.config.parameters, zip(low.tolist(), high.tolist(), strict=True), strict=True))

    def save(self) -> dict[str, Any]:
        """Return the curriculum's state as JSON data, for your own checkpoints."""
        return self._curriculum.save()

    def load(self, state: dict[str, Any]) -> None:
        """Restore a state that `save` returned. The state of another kind of curriculum raises `InputError`."""
        try:
            self._curriculum.load(state)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"That is not what a {self.config.curriculum.kind} curriculum saves ({error!r})."
            ) from error


class _OneEnvironment(Simulator):
    """A simulator that always uses the batch around the user's environment, since no second copy can be made."""

    def __init__(self, config: RunConfig, batch: Batch) -> None:
        super().__init__(config.env, config.context_space(), ObservationConfig())
        self._batch = batch

    @contextmanager
    def collector(
        self, envs: int, draw: DrawContexts | None, rng: np.random.Generator, **options: Any
    ) -> Iterator[Collector]:
        batch, space = self._batch, self.context_space
        observer = Observer(ObservationConfig(), batch.observation_space, batch.action_space, space)
        yield Collector(batch, observer, space, draw, rng, **options)


def _require_obeyed(config: RunConfig) -> None:
    """Check that the parameters have an effect, and then restore the values that the next batch reads as nominal."""
    varied = with_constants_varied(config)
    batch = make_batch(varied.env, varied.parameters, 1)
    try:
        require_obeyed(varied, simulator=_OneEnvironment(varied, batch), envs=1)
    finally:
        own = np.array([batch.nominal[name] for name in varied.parameters], float)
        values = np.where(np.isnan(own), varied.context_space().base(), own)
        batch.reset(np.ones(1, bool), values[None], np.zeros(1, int))


class _Tap(gymnasium.Wrapper):
    """A wrapper between the batch and the user's environment, which passes reset options in and keeps the last `info`.

    It does not close the environment, which is left to `Randomized`.
    """

    options: dict[str, Any] | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, self.last_info = self.env.reset(seed=seed, options=self.options)
        return observation, self.last_info

    def step(self, action: Any) -> Any:
        *outcome, self.last_info = self.env.step(action)
        return *outcome, self.last_info

    def close(self) -> None:
        pass


class Randomized(gymnasium.Wrapper, RecordConstructorArgs):
    """A Gymnasium wrapper that draws new physical parameters at every reset, for use with any trainer.

    ```python
    env = Randomized(gymnasium.make("Pendulum-v1"), {"m": {"range": [0.5, 2]}})
    observation, info = env.reset(seed=0)
    print(info["parameters"])  # the values of this episode
    ```

    `parameters` and `curriculum` are written as in a config. Without a curriculum, values are drawn from the target. To
    let several wrappers share one curriculum, pass the first wrapper's `curriculum` attribute as the `parameters` of
    the others. The wrapper returns the whole observation, including any key named `critic`.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        parameters: Mapping[str, Any] | Pacer,
        curriculum: str | Mapping[str, Any] | None = None,
    ) -> None:
        RecordConstructorArgs.__init__(self, parameters=parameters, curriculum=curriculum)
        gymnasium.Wrapper.__init__(self, env)
        if isinstance(parameters, Pacer) and curriculum is not None:
            raise InputError("curriculum: a wrapper that shares another's cannot have its own as well.")
        self._tap = tap = _Tap(env)
        section: dict[str, Any] = {
            "id": live.reference_to(lambda: tap),
            "backend": "gymnasium",
            "unchecked_wrappers": True,
            "critic_only": None,  # the user's own trainer gets the whole observation
        }
        try:
            if isinstance(parameters, Pacer):
                config = parameters.config.with_derived(env=parameters.config.env.with_derived(id=section["id"]))
            else:
                given = {"env": section, "parameters": dict(parameters), "curriculum": curriculum or "target"}
                config = load_config(given)
            everything = {**config.parameters, **config.env.constants}
            widen_spaces(env, {p.path or name: p for name, p in everything.items() if not p.setter})
            config = config if isinstance(parameters, Pacer) else resolve(config)[0]
            _require_obeyed(config)
            self._batch = make_batch(config.env, config.parameters, 1)
        finally:
            live.forget(str(section["id"]))
        self.curriculum = parameters if isinstance(parameters, Pacer) else Pacer(config, self._batch)
        self.observation_space, self.action_space = self._batch.observation_space, self._batch.action_space
        self._rng, self._is_running = np.random.default_rng(), False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self.curriculum.require_this_process()
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # differs from the environment's stream of that seed
        self._context, values = self.curriculum.draw(self._rng)
        self._total, self._weight, self._tap.options, self._is_running = 0.0, 1.0, options, True
        seeds = np.array([self._rng.integers(2**31) if seed is None else seed])
        seen = self._batch.reset(np.ones(1, bool), values[None], seeds)
        parameters = self.curriculum.config.parameters.items()
        named = {
            name: p.setting(x) if p.labels else x for (name, p), x in zip(parameters, values.tolist(), strict=True)
        }
        return self._single(seen), self._tap.last_info | {"parameters": self._inner_parameters() | named}

    def _inner_parameters(self) -> dict[str, Any]:
        inner = self._tap.last_info.get("parameters")
        return inner if isinstance(inner, dict) else {}

    def __reduce_ex__(self, _: Any) -> NoReturn:
        """Refuse to be copied or pickled, since a copy would keep setting the original's parameters."""
        raise TypeError("A Randomized cannot be copied or pickled. Wrap a new environment, as Randomized(new, ...).")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        if not self._is_running:
            raise gymnasium.error.ResetNeeded("Call reset first: no episode is under way.")
        seen, (reward,), (terminated,), (truncated,), (success,), *_ = self._batch.step(np.asarray(action)[None])
        self._total += self._weight * reward
        self._weight *= self.curriculum.config.curriculum.discount
        if terminated or truncated:
            self._is_running = False
            self.curriculum.record(self._context, self._total, success)
        return self._single(seen), float(reward), bool(terminated), bool(truncated), self._tap.last_info

    @staticmethod
    def _single(seen: RawObservation) -> Any:
        return map_observations(lambda batch: batch[0], seen.observations)
