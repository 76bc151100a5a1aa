"""Tests a user's backend against the rules of `rlcore.envs.Batch`."""

import copy
from collections.abc import Iterator
from contextlib import closing

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rlcore.config.run_config import ConfigSource, load_config
from rlcore.envs.backends.choice import make_backend
from rlcore.envs.batch import Batch, RawObservation, StepResult
from rlcore.envs.build import own_parameters
from rlcore.envs.spaces import ActionMap, leaves, map_observations
from rlcore.errors import Problems, describe
from rlcore.support.own_modules import make_importable

ENVS = 5
STEPS = 20
LONGEST = 2000  # steps to wait for an episode's end


def check_backend(config: ConfigSource) -> None:
    """Play short episodes on a config's backend, and raise an `InputError` that lists each rule of `Batch` it breaks.

    The rules cover array shapes, idle envs, repeatability from a seed, partial resets and episode ends. `config` is a
    file, a preset or a mapping.

    ```python
    rlcore.check_backend({"env": {"id": "carts", "backend": "carts:Carts"}})
    ```
    """
    config = load_config(config)
    make_importable(config.folder)
    config = config.with_each_expanded()
    own = own_parameters(config.env, {**config.parameters, **config.env.constants})
    low, high = np.reshape([parameter.reach() for parameter in own.values()], (-1, 2)).T
    values = np.linspace(low, high, ENVS + 2)[1:-1]
    for column, parameter in enumerate(own.values()):
        values[:, column] = parameter.to_value(parameter.to_coordinate(values[:, column]))
    broken: list[str] = []
    with closing(make_backend(config.env, own, ENVS)) as batch:
        trial = _Trial(batch, values)
        for rule in (trial.shapes, trial.idling, trial.repeating, trial.resetting_some, trial.ending):
            try:
                broken += rule()
            except Exception as error:
                broken.append(f"it raised {describe(error)!r}")
            if broken and rule == trial.shapes:  # the other tests need the right shapes
                break
    if broken:
        raise Problems(*(f"env.backend: {problem}." for problem in dict.fromkeys(broken)))


def _observations(seen: RawObservation, envs: slice | np.ndarray) -> object:
    return map_observations(lambda array: array[envs].copy(), seen.observations)


def _same(first: object, second: object) -> bool:
    return data_equivalence(first, second, exact=True)


class _Trial:
    """The tests of one batch. Each public method yields a sentence for every rule that it finds broken."""

    def __init__(self, batch: Batch, values: np.ndarray) -> None:
        self._batch, self._values, self._seeds = batch, values, np.arange(ENVS) + 11
        layout, rng = ActionMap(batch.action_space), np.random.default_rng(0)
        shape = STEPS, ENVS, layout.size
        drawn = rng.uniform(-1, 1, shape) if layout.continuous else rng.integers(layout.choices, size=shape)
        self._actions = [layout(actions) for actions in drawn]
        self._first, self._all = np.arange(ENVS) == 0, np.ones(ENVS, bool)

    def _begin(self, mask: np.ndarray) -> RawObservation:
        self._batch.halt()
        return self._batch.reset(mask, self._values, self._seeds)

    def _step(self, number: int) -> StepResult:
        return self._batch.step(self._actions[number % STEPS].copy())

    def _play(self, envs: slice, first: int = 0, last: int = STEPS) -> list[object]:
        steps = (self._step(number) for number in range(first, last))
        return [(_observations(x.seen, envs), x.rewards[envs].copy(), x.terminated[envs].copy()) for x in steps]

    def shapes(self) -> Iterator[str]:
        if self._batch.size != ENVS:
            yield f"it was asked for {ENVS} envs, but its size is {self._batch.size}"
        seen, outcome = self._begin(self._all), self._step(0)
        if not (isinstance(seen, RawObservation) and isinstance(outcome, StepResult)):
            yield "`reset` must give a RawObservation, and `step` a StepResult"
            return
        for shown in (seen, outcome.seen):
            for space, array in leaves(self._batch.observation_space, shown.observations):
                if np.shape(array) != (wanted := (ENVS, *(space.shape or ()))):
                    yield f"its observations must have the shape {wanted}, but have {np.shape(array)}"
        for name, dtype in {"rewards": float, "terminated": bool, "truncated": bool, "success": float}.items():
            array = getattr(outcome, name)
            if not (isinstance(array, np.ndarray) and array.shape == (ENVS,) and array.dtype == dtype):
                yield f"`{name}` must be an array of {np.dtype(dtype)} with one entry for each env"
        kept = copy.deepcopy((seen.observations, outcome.seen.observations, outcome.rewards))
        self._play(slice(None), 1)
        if not _same(kept, (seen.observations, outcome.seen.observations, outcome.rewards)):
            yield "a step changed arrays that it had given earlier. Give copies"

    def idling(self) -> Iterator[str]:
        shown = _observations(self._begin(self._first), ~self._first)
        outcome = self._step(0)
        if not _same(shown, _observations(outcome.seen, ~self._first)) or not self._is_idle(outcome, ~self._first):
            yield "after `halt`, an env must keep its observation, earn 0 and not end, until it is reset"

    def repeating(self) -> Iterator[str]:
        first, second = ((_observations(self._begin(self._all), self._all), self._play(slice(None))) for _ in range(2))
        if not _same(first, second):
            yield "the same seeds, values and actions must give the same episodes"
        elif self._batch.independent_rows:
            together, alone = (
                (_observations(self._begin(mask), self._first), self._play(slice(1)))
                for mask in (self._all, self._first)
            )
            if not _same(together, alone):
                yield "an episode depends on the other envs. Seed each on its own, or set `independent_rows = False`"

    def resetting_some(self) -> Iterator[str]:
        others = slice(1, None)
        self._begin(self._all)
        expected = self._play(others)
        self._begin(self._all)
        before = _observations(self._step(0).seen, others)
        after = _observations(self._batch.reset(self._first, self._values[[0] * ENVS], self._seeds + 100), others)
        if not _same(before, after) or (
            self._batch.independent_rows and not _same(expected[1:], self._play(others, 1))
        ):
            yield "`reset` must leave the envs outside its mask as they are, with their values"

    def ending(self) -> Iterator[str]:
        limit, ended = self._batch.max_episode_steps, np.zeros(ENVS, bool)
        seen = self._begin(self._all)
        for number in range(min(limit or LONGEST, LONGEST) + 1):
            outcome = self._step(number)
            if not (
                self._is_idle(outcome, ended) and _same(_observations(seen, ended), _observations(outcome.seen, ended))
            ):
                yield "an env whose episode has ended must keep its observation, earn 0 and not end again"
                return
            if ended.all():
                return
            seen, ended = outcome.seen, ended | outcome.terminated | outcome.truncated
            if number + 1 == limit and not ended.all():
                yield f"an episode went on past `max_episode_steps`, {limit}"
                return

    @staticmethod
    def _is_idle(outcome: StepResult, envs: np.ndarray) -> bool:
        return not (outcome.rewards[envs].any() or outcome.terminated[envs].any() or outcome.truncated[envs].any())
