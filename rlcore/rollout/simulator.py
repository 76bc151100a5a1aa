"""`Simulator`, which makes collectors of any size for one config's environment, and reuses their batches."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Self

import numpy as np

from rlcore.contexts.space import ContextSpace
from rlcore.envs.backends.choice import backend_name
from rlcore.envs.batch import Batch
from rlcore.envs.build import make_batch
from rlcore.envs.make import EnvConfig
from rlcore.envs.mirror import Mirror
from rlcore.policies.observer import ObservationConfig, Observer
from rlcore.rollout.carry import EnvSnapshot, PartialEpisodes
from rlcore.rollout.collector import Collector
from rlcore.rollout.episodes import DrawContexts
from rlcore.rollout.scoring import LearnedReward

GPU_WIDTH = 4096
"""The largest number of evaluation episodes that a simulator on a GPU plays side by side."""


class Simulator:
    """The source of collectors for one config's environment.

    Building a batch can take seconds, so a simulator builds each one when it is first needed, and keeps it until
    `close`.

    ```python
    with config.simulator() as simulator, simulator.collector(8, draw, rng) as collector:
        collector.start(100)
        collector.finish(actor, None)
        returns = collector.episodes().returns
    ```
    """

    width = 64
    """The largest number of episodes that are played side by side on a CPU, unless the learner sets the number."""

    def __init__(
        self,
        env: EnvConfig,
        context_space: ContextSpace,
        observation: ObservationConfig,
        metrics: Sequence[str] | None = None,
    ) -> None:
        self.env, self.context_space, self._observation, self._metrics = env, context_space, observation, metrics
        self._idle: dict[tuple[int, bool], Batch] = {}
        self._left: tuple[bytes, EnvSnapshot] | None = None
        """The fingerprint and the state of the episodes in which the training batch was left, to spare their replay."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close all batches that are not in use. The simulator builds new ones if it is used again."""
        self._left = None
        while self._idle:
            self._idle.popitem()[1].close()

    @cached_property
    def is_costly(self) -> bool:
        """Whether the physics take most of the time, so that an evaluation step costs as much as a training step."""
        with self.collector(1, self.context_space.draw_target, np.random.default_rng(0)) as collector:
            return collector.batch.preferred_size is not None

    @cached_property
    def has_independent_rows(self) -> bool:
        """Whether an episode depends only on its own seed, values and actions, wherever it is played."""
        with self.collector(1, self.context_space.draw_target, np.random.default_rng(0)) as collector:
            return collector.batch.independent_rows and not (self.env.wrappers and self.env.unchecked_wrappers)

    @cached_property
    def mirror(self) -> Mirror | None:
        """The task's left-right symmetry, if it is made of terms and simulation proves one."""
        if not self.env.is_composed():
            return None
        from rlcore.envs.terms.symmetry import Asymmetric, find_mirror

        try:
            return find_mirror(self.env)
        except Asymmetric:
            return None

    def rows_for(self, episodes: int) -> int:
        """Return the number of environments with which to play this many episodes."""
        on_a_gpu = backend_name(self.env) in ("torch", "warp") and self.env.device_in_use() != "cpu"
        return min(episodes, GPU_WIDTH if on_a_gpu else self.width)

    @contextmanager
    def collector(
        self,
        envs: int,
        draw: DrawContexts | None,
        rng: np.random.Generator,
        *,
        script: tuple[np.ndarray, np.ndarray] | None = None,
        discount: float = 1.0,
        step_limit: float = math.inf,
        learned_reward: LearnedReward | None = None,
        carries: bool = False,
        under_way: PartialEpisodes | None = None,
    ) -> Iterator[Collector]:
        """Give the `with` block a collector of `envs` environments, whose contexts come from `draw(count, rng)`.

        `script`, `discount`, `step_limit` and `learned_reward` are passed to `Collector`. With `carries`, the collector
        gets a batch that is reserved for training, and its `carry_on` continues the episodes `under_way`. If the block
        raises an error, the batch is closed, so that a retry gets new environments.
        """
        context_space = self.context_space
        parameters = dict(zip(context_space.names, context_space.parameters, strict=True))
        batch = self._idle.pop((envs, carries), None) or make_batch(self.env, parameters, envs)
        try:
            observer = Observer(
                self._observation, batch.observation_space, batch.action_space, context_space, batch.critic_space
            )
            collector = Collector(
                batch,
                observer,
                context_space,
                draw,
                rng,
                script=script,
                discount=discount,
                step_limit=step_limit,
                learned_reward=learned_reward,
                any_step_succeeds=self.env.success == "any",
                metrics=self._metrics,
                find_mirror=lambda: self.mirror,
            )
            if carries:
                left, self._left = self._left, None
                if under_way and len(under_way.seeds) == envs:
                    collector.carried = under_way, left[1] if left and left[0] == under_way.fingerprint() else None
            yield collector
            if carries and (paused := collector.under_way()):
                self._left = paused[0].fingerprint(), paused[1]
        except BaseException:
            batch.close()
            raise
        self._idle[envs, carries] = batch
