"""Choosing a run's final policy, by comparing the iterations that did best on the target with the last one."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from rlcore.evaluation import statistics
from rlcore.runs.journal import Journal, Record
from rlcore.support.files import write_atomically
from rlcore.support.written import remove_written

CANDIDATES = 3
MOST_EPISODES = 256
STEP_SHARE, COSTLY_STEP_SHARE = 0.5, 0.1
"""The comparison's budget of steps, as a share of the training steps. The second is for slow simulators."""


def merit(returns: np.ndarray) -> np.ndarray:
    """Return the average of the mean return and the mean of the worst tenth, over the last axis of `returns`."""
    return (statistics.mean(returns) + statistics.worst_decile(returns)) / 2


def leaders(history: Sequence[Record]) -> list[int]:
    """Return the three iterations whose interim evaluations had the highest merit, with the best first.

    All interim evaluations play the same episodes, and the later iteration wins a tie. Iterations from before the last
    change of code are left out, because their rewards may have been different.
    """
    scored = [
        (record["metrics"]["target/return"] + record["metrics"]["target/worst_tenth"], record["iteration"])
        for record in history
        if "target/worst_tenth" in record["metrics"] and record.get("code") == history[-1].get("code")
    ]
    return [iteration for _, iteration in heapq.nlargest(CANDIDATES, scored)]


def keep_candidate(journal: Journal, history: Sequence[Record], record: Record, weights: Path) -> None:
    """Copy `weights` to the run's best/ folder if `record` is among the leaders, and delete outdated copies.

    Call this before `record` is committed. The leaders without `record` are kept too, in case the commit never happens.
    """
    now = leaders([*history, record])
    if record["iteration"] in now:
        write_atomically(journal.candidate(record["iteration"]), weights.read_bytes())
    kept = {journal.candidate(iteration) for iteration in (*now, *leaders(history), *leaders(history[:-1]))}
    for stale in set(journal.best.glob("*.safetensors")) - kept:
        remove_written(stale)


def select_checkpoint(journal: Journal, play: Callable[[Path, int], np.ndarray], costly: bool = False) -> int | None:
    """Return the iteration whose policy is clearly better than the last iteration's, or None if there is none.

    `play(weights, count)` returns the returns of `count` episodes, which must be the same episodes for every policy. A
    candidate wins if its merit is higher by more than one standard error, since the last policy has had the most
    training. With `costly`, fewer episodes are played.
    """
    history, last = journal.history(), journal.checkpoints()[-1]
    rivals = [n for n in leaders(history) if n != len(history) - 1 and journal.candidate(n).exists()]
    if not rivals:
        return None
    metrics: Mapping[str, float] = history[max(rivals)]["metrics"]
    share = COSTLY_STEP_SHARE if costly else STEP_SHARE
    affordable = share * history[-1]["metrics"]["train_steps"] / metrics["target/episode_length"]
    count = int(max(min(affordable / (len(rivals) + 1), MOST_EPISODES), metrics["target/episodes"]))
    resamples = np.random.default_rng(0).integers(count, size=(200, count))
    baseline = play(last, count)

    def sure_gain(iteration: int) -> float:
        """Return the candidate's gain in merit over the last policy, less one bootstrap standard error."""
        returns = play(journal.candidate(iteration), count)
        return float(merit(returns) - merit(baseline) - np.std(merit(returns[resamples]) - merit(baseline[resamples])))

    gain, winner = max((sure_gain(iteration), iteration) for iteration in rivals)
    return winner if gain > 0 else None
