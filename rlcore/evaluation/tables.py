"""The rows of an evaluation's episodes.csv, with one for each episode, and trajectories.csv, with one for each step."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rlcore.evaluation.robustness import Evaluator, Row
from rlcore.rollout.episodes import Episodes
from rlcore.support.seeds import stage_rng

MOST_CHANNELS = 64
MOST_STEPS = 10_000


def episode_rows(evaluator: Evaluator, played: Sequence[Episodes]) -> list[Row]:
    """Return one row for each episode in `played`, with its seed, parameter values, return, length and metrics."""
    rows: list[Row] = []
    space = evaluator.context_space
    for episodes in played:
        failed = evaluator.failed(episodes)
        columns: dict[str, list[Any]] = {"seed": evaluator.seeds(len(episodes)).tolist()}
        for name, parameter, values in zip(space.names, space.parameters, episodes.contexts.T, strict=True):
            columns[f"value/{name}"] = [parameter.setting(value) for value in values.tolist()]
        columns |= {"return": episodes.returns.tolist(), "length": episodes.lengths.astype(int).tolist()}
        columns |= {} if failed is None else {"failed": failed.astype(int).tolist()}
        for name, values in ({"success": episodes.successes} | episodes.info).items():
            if not np.isnan(values).all():
                columns[name] = [None if math.isnan(x) else x for x in values.tolist()]
        columns |= {"diverged": episodes.diverged.astype(int).tolist()} if episodes.diverged.any() else {}
        numbered = enumerate(zip(*columns.values(), strict=True), len(rows))
        rows += [{"episode": number, **dict(zip(columns, cells, strict=True))} for number, cells in numbered]
    return rows


def trajectory_rows(evaluator: Evaluator, played: Sequence[Episodes]) -> list[Row]:
    """Return one row for each step of the best, the median and the worst episode in `played`, by return.

    The three episodes are played again to record them. With sampled actions, or a simulator that does not repeat itself
    from a seed, they may differ from the episodes that were scored.
    """
    values, returns = (np.concatenate([getattr(x, name) for x in played]) for name in ("contexts", "returns"))
    seeds, order = np.concatenate([evaluator.seeds(len(x)) for x in played]), returns.argsort(kind="stable")
    ranks = {int(order[place]): rank for rank, place in (("best", -1), ("median", len(order) // 2), ("worst", 0))}
    steps = sorted(_steps(evaluator, values[[*ranks]], seeds[[*ranks]]), key=lambda step: step[0])
    labels = [{"rank": rank, "episode": episode} for episode, rank in ranks.items()]
    return [labels[place] | step for place, step in steps]


def _steps(evaluator: Evaluator, values: np.ndarray, seeds: np.ndarray) -> Iterator[tuple[int, Row]]:
    """Play the episodes side by side. For each step of each, yield the episode's index and its observation, action and
    reward.
    """
    rng, count = stage_rng(evaluator.seed, "trajectories"), len(seeds)
    with evaluator.simulator.collector(count, None, rng, script=(values, seeds)) as collector:
        width = 0 if collector.spaces.text else min(collector.spaces.observation_columns().shape[1], MOST_CHANNELS)
        collector.start(count, step_cap=MOST_STEPS)
        seen, running = collector.view.inputs, collector.running.copy()
        for number, step in enumerate(
            collector.play(evaluator.actor, None if evaluator.config.evaluation.greedy else rng)
        ):
            for env in running.nonzero()[0].tolist():
                channels = {
                    "observation": seen[env, :width] if width else (),
                    "action": np.ravel(collector.actions[env]),
                }
                cells = {
                    f"{kind}/{i}": float(f"{x:.6g}")
                    for kind, part in channels.items()
                    for i, x in enumerate(part[:MOST_CHANNELS])
                }
                yield env, {"step": number, "reward": float(step.rewards[env])} | cells
            seen, running = collector.view.inputs, collector.running.copy()
