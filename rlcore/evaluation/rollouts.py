"""Collectors for a config, over environments that are kept between stages."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rlcore.collect import Actor, Collector, DrawContexts, Episodes
from rlcore.config import RunConfig
from rlcore.envs.batch import Batch
from rlcore.envs.build import make_batch
from rlcore.envs.observer import Observer

MAX_ROWS = 64  # for playing whole episodes


class _Shelf(threading.local):
    """Idle batches by what they were built from. Simulators can take seconds to build."""

    def __init__(self) -> None:
        self.batches: dict[str, Batch] = {}


_shelf = _Shelf()


@contextmanager
def collecting(
    config: RunConfig, rows: int, draw: DrawContexts, rng: np.random.Generator, **options: Any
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


def close_environments() -> None:
    while _shelf.batches:
        _shelf.batches.popitem()[1].close()


def evaluate_actor(
    config: RunConfig,
    actor: Actor,
    draw: DrawContexts,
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
