"""What a run reached, in words: the verdict and, if something went wrong, why and what to change."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlcore.config import RunConfig
from rlcore.curricula import Curriculum
from rlcore.journal import Record

ARRIVED = 0.1  # KL to the target


def comparable_bound(config: RunConfig, curriculum: Curriculum) -> float | None:
    """The curriculum's bound, if it is about the same return that evaluation measures."""
    learned = config.reward and config.reward.paces == "learned"
    return None if learned or config.curriculum.discount != config.evaluation.discount else curriculum.return_bound()


def judge(
    config: RunConfig, curriculum: Curriculum, history: Sequence[Record], final: Mapping[str, float]
) -> dict[str, Any]:
    """The summary's `performance_bound`, `bound_reached`, `verdict` and `diagnosis`."""
    bound, achieved = comparable_bound(config, curriculum), final["target/return"]
    reached = None if bound is None else achieved >= bound
    verdict = f"The policy returns {achieved:.4g} on the target"
    if bound is not None:
        verdict += f", which {'meets' if reached else 'does not reach'} the bound of {bound:.4g}"
    diagnosis = [*_pace(config, history, reached), *_reward_hacking(history)]
    return {
        "performance_bound": curriculum.return_bound(),
        "bound_reached": reached,
        "verdict": f"{verdict}.",
        "diagnosis": diagnosis,
    }


def _pace(config: RunConfig, history: Sequence[Record], reached: bool | None) -> Iterator[str]:
    rows = [record["optimizer"] for record in history if record["optimizer"]["performance"] is not None]
    if not rows:
        return
    longer = "max_steps and iterations" if config.max_steps else "iterations"
    bounded = [row for row in rows if row["bound"] is not None]
    if not bounded:
        yield (
            "The curriculum never moved: the policy did not beat random play clearly, so `performance_bound: auto` "
            f"chose no bound. Raise {longer}, or tune the learner on the nominal curriculum first."
        )
        return
    rate = getattr(config.curriculum, "success_rate", None)
    what, setting = (
        ("success rate", "curriculum.success_rate") if rate else ("mean return", "curriculum.performance_bound")
    )
    bound, best = bounded[-1]["bound"], max(row["performance"] for row in bounded)
    distance = bounded[-1]["objective_output"]
    if best < bound:
        yield (
            f"The curriculum stalled because its bound of {bound:.4g} was never reached: the best {what} in training "
            f"was {best:.4g}. Lower {setting} below that or, if the learning curve is still rising, raise {longer}."
        )
    elif distance is not None and distance > ARRIVED and not reached:
        recent = bounded[-max(len(bounded) // 4, 3) :]
        reason = Counter(row["reason"] for row in recent).most_common(1)[0][0]
        causes = {
            "kl_step": f"it was still moving as fast as it may. Raise curriculum.kl_step or {longer}",
            "step": f"it was still moving as fast as it may. Raise curriculum.step or {longer}",
            "effective": "too few episodes supported its steps. Raise curriculum.episodes, or set `particles: both`",
            "buffer": "too few episodes tested its ends. Lower curriculum.buffer, or raise curriculum.episodes",
            "std_floor": "its floor held it back. Lower curriculum.std_floor, or raise curriculum.kl_threshold",
            "bound": (
                f"the policy cannot keep a {what} of {bound:.4g} on harder contexts. Lower {setting}, raise {longer}, "
                "let it infer the physics with observation.history, or narrow the target"
            ),
        }
        fallback = "no allowed step came nearer. Check curriculum.optimize_mean and optimize_cov"
        cause = next((text for clue, text in causes.items() if clue in reason), fallback)
        yield f"The curriculum stopped short of the target (KL {distance:.3g}): {cause}."
    elif reached is False:
        yield (
            f"The curriculum reached the target, where the last {what} in training "
            f"was {bounded[-1]['performance']:.4g}. "
            f"Raise {longer} to train there for longer, or lower {setting}."
        )


def _reward_hacking(history: Sequence[Record]) -> Iterator[str]:
    """Compares the end with the true return's peak, on the interim episodes, which are always the same."""
    pairs = [
        [x["target/return"], x["target/learned_return"]]
        for x in (record["metrics"] for record in history)
        if "target/learned_return" in x
    ]
    if len(pairs) < 2:
        return
    window = max(len(pairs) // 10, 1)
    true, learned = (np.convolve(curve, np.ones(window) / window, "valid") for curve in np.transpose(pairs))
    peak = true.argmax()
    if true[peak] - true[-1] > 0.1 * np.ptp(true) and learned[-1] - learned[peak] > 0.1 * np.ptp(learned):
        yield (
            f"Warning: the learned return rose from {learned[peak]:.4g} to {learned[-1]:.4g} while the true one "
            f"fell from {true[peak]:.4g} to {true[-1]:.4g}. The policy is exploiting the reward net: "
            "lower reward.weight, or validate the net with this run as --policy."
        )
