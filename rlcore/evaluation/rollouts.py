"""Collectors for a config, over environments that are kept between stages."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from rlcore.collect import Actor, Collector, DrawContexts, Episodes
from rlcore.config import RunConfig
from rlcore.envs.batch import Batch
from rlcore.envs.build import make_batch
from rlcore.envs.observer import Observer, Spaces, View
from rlcore.envs.spaces import ActionMap
from rlcore.rewards import load_reward

MAX_ROWS = 64  # for playing whole episodes


class _Shelf(threading.local):
    """Idle batches by what they were built from. Simulators can take seconds to build."""

    def __init__(self) -> None:
        self.batches: dict[str, Batch] = {}


_shelf = _Shelf()


@contextmanager
def collecting(
    config: RunConfig, rows: int, draw: DrawContexts | None, rng: np.random.Generator, **options: Any
) -> Iterator[Collector]:
    """A collector. After an error its environments are thrown away, so that a retry gets new ones."""
    key = repr((config.env, config.parameters, config.folder, rows))
    batch = _shelf.batches.pop(key, None) or make_batch(config.env, config.parameters, rows)
    try:
        space = config.space()
        observer = Observer(config.observation, batch.observation_space, batch.action_space, space)
        yield Collector(batch, observer, space, draw, rng, **options)
    except BaseException:
        batch.close()
        raise
    _shelf.batches[key] = batch


def random_actor(spaces: Spaces, rng: np.random.Generator, *, hold: float = 0.0) -> Actor:
    """Uniform actions. Odd rows repeat theirs with probability `hold`, which reaches further states."""
    layout, latest = ActionMap(spaces.action), None

    def act(view: View, _: np.random.Generator | None) -> np.ndarray:
        nonlocal latest
        shape = len(view.first), layout.size
        drawn = rng.uniform(-1, 1, shape) if layout.continuous else rng.integers(layout.choices, size=shape)
        if hold and latest is not None:
            held = rng.random(shape[0]) < hold * (np.arange(shape[0]) % 2)
            drawn[held] = latest[held]
        latest = drawn
        return layout(drawn if view.action_mask is None else _nearest_allowed(drawn, view.action_mask, layout))

    return act


def _nearest_allowed(picks: np.ndarray, mask: np.ndarray, layout: ActionMap) -> np.ndarray:
    parts = np.split(mask, layout.choices.cumsum()[:-1], axis=1)
    steps_ahead = [(np.arange(part.shape[1]) - picks[:, [i]]) % part.shape[1] for i, part in enumerate(parts)]
    return np.stack([np.where(part, far, np.inf).argmin(1) for part, far in zip(parts, steps_ahead, strict=True)], 1)


def learned_reward_options(config: RunConfig, path: Path | str, spaces: Spaces) -> dict[str, Any]:
    """What a collector needs in order to use `config.reward`, with the net in `path`."""
    if (settings := config.reward) is None:
        return {}
    env = SimpleNamespace(observation_space=spaces.observation, action_space=spaces.action)
    reward = load_reward(settings.type, path, env, **settings.options)

    def learned(
        state: Any, action: np.ndarray, reached: Any, terminated: np.ndarray, truncated: np.ndarray
    ) -> np.ndarray:
        return reward(state, action, reached, settings.is_done(terminated, truncated)).astype(float)

    return {"learned_reward": learned, "learned_weight": settings.weight}


def close_environments() -> None:
    while _shelf.batches:
        _shelf.batches.popitem()[1].close()


def evaluate_actor(
    config: RunConfig,
    actor: Actor,
    draw: DrawContexts | None,
    episodes: int,
    rng: np.random.Generator,
    **options: Any,
) -> Episodes:
    """Play as `evaluation:` says. The same `rng` gives every actor the same contexts and episode seeds."""
    world, actions = rng.spawn(2)
    rows = min(episodes, MAX_ROWS)
    with collecting(config, rows, draw, world, discount=config.evaluation.discount, **options) as collector:
        collector.start(episodes)
        collector.finish(actor, None if config.evaluation.greedy else actions)
        return collector.episodes()
