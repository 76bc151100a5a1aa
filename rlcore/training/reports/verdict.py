"""Words a finished run's outcome: what the policy achieved and, if something went wrong, why and what to change."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlcore.config.run_config import MAX_ITERATIONS, RunConfig
from rlcore.curricula import Curriculum
from rlcore.curricula.base import Ending, Reason
from rlcore.envs.effects.kinds import is_rounded
from rlcore.evaluation.episodes import comparable_bound
from rlcore.evaluation.reports.metrics import changes_since_edit, difference_sentence
from rlcore.runs.code_snapshot import listed
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Record
from rlcore.runs.records import recorded_std, recorded_update

# Training has not left a nominal value if it went less than this fraction of the way to the target's far end.
NOMINAL_SHARE = 0.05


def summarise_outcome(
    config: RunConfig, curriculum: Curriculum, history: Sequence[Record], final: Mapping[str, float], folder: RunFolder
) -> dict[str, Any]:
    """Return the entries `performance_bound`, `bound_reached`, `verdict` and `diagnosis` of a run's summary.

    `history` holds the iteration records of the run in `folder`, and `final` the metrics of its final evaluation.

    Only a bound that the user set is judged by. One that the curriculum chose follows from the policy's own returns, so
    meeting it shows nothing.
    """
    is_users = curriculum.return_bound() == config.new_curriculum().return_bound()
    bound, achieved = comparable_bound(config, curriculum) if is_users else None, final["target/return"]
    reached = None if bound is None else achieved >= bound
    verdict = f"The policy returns {achieved:.4g} on the target"
    if (worst := final.get("target/worst_tenth")) is not None:
        verdict += f" ({worst:.4g} on the worst tenth)"
    if bound is not None:
        verdict += f", which {'meets' if reached else 'does not reach'} the performance bound of {bound:.4g}"
    elif _has_comparable_baseline(config, folder):
        verdict += f". A random policy returns {folder.manifest['random_return']:.4g}{_where_it_played(config)}"
    if config.env.is_composed() and (rate := final.get("target/success_rate")) is not None:
        verdict += f". It succeeds in {rate:.0%} of its episodes"
    if (began := final.get("target/untrained_return")) is not None:
        first = "The warm start" if config.warm_start else "The untrained policy"
        verdict += f". Training brought no clear gain. {first} returns {began:.4g} on the same episodes"
    if not is_users:
        verdict += ". The curriculum chose its own bound, which only paced training and is no measure of success"
    limits = ["max_steps"] * bool(config.max_steps) + ["iterations"] * (config.iterations < MAX_ITERATIONS)
    ending = Ending(reached, " and ".join(limits))
    if unmoved := _never_varied(config, curriculum, history):
        verdict += f". Training never left the nominal value of {listed(unmoved)}"
    updates = [recorded_update(record) for record in history]
    if shortfall := curriculum.shortfall(updates):
        verdict = f"{shortfall} {verdict}"
    diagnosis = [
        *folder.code.story(),
        *difference_sentence("Against the policy from before that change", changes_since_edit(final, "target/change/")),
        *curriculum.diagnose(updates, ending),
        *_cut_short(history),
        *_passing_success(final),
        *_divergence(history, final),
        *_reward_hacking(history),
    ]
    return {
        "performance_bound": curriculum.return_bound(),
        "bound_reached": reached,
        "verdict": f"{verdict}.",
        "diagnosis": diagnosis,
    }


def _has_comparable_baseline(config: RunConfig, folder: RunFolder) -> bool:
    """Return whether the random policy's return, which was measured when the run began, is on the final one's scale."""
    first = folder.first_config
    is_learned = first.reward and first.reward.paces == "learned"
    is_same_task = not folder.code.changed_to() and not any(x.startswith("env.") for x in folder.differences(config))
    return is_same_task and not is_learned and first.curriculum.discount == config.evaluation.discount


def _where_it_played(config: RunConfig) -> str:
    if any(parameter.start for parameter in config.parameters.values()):
        return " on the start distribution"
    return " at the nominal values" * bool(config.parameters)


def _cut_short(history: Sequence[Record]) -> Iterator[str]:
    is_only_one_cut = len(history) == 1 and recorded_update(history[0]).reason == Reason.OUT_OF_STEPS
    if is_only_one_cut and not any(name.startswith("learner/") for name in history[0]["metrics"]):
        yield (
            "max_steps ran out within the first iteration, so the learner may never have made an update. "
            "Raise it, or shorten the learner's rollouts."
        )


def _never_varied(config: RunConfig, curriculum: Curriculum, history: Sequence[Record]) -> list[str]:
    """Return the parameters that stayed at their nominal values in every iteration, although the target has others."""
    space, (mean, cov) = curriculum.space, config.new_curriculum().moments()
    used = history[:-1]  # the last update was never trained on
    means = np.array([mean, *(record["optimizer"]["mean"] for record in used)])
    stds = np.array([np.sqrt(cov.diagonal()), *map(recorded_std, used)])
    trained = np.concatenate([np.broadcast_to(end, means.shape) for end in curriculum.band(means, stds)])
    rounded = np.array([is_rounded(name, parameter) for name, parameter in config.parameters.items()])

    def farthest(values: np.ndarray) -> np.ndarray:
        return np.abs(np.where(rounded, np.rint(values) - np.rint(space.base()), values - space.base())).max(0)

    went, asked = farthest(trained), farthest(np.array(space.target_band()))
    return [name for name, stayed in zip(space.names, went < NOMINAL_SHARE * asked, strict=True) if stayed]


def _passing_success(final: Mapping[str, float]) -> Iterator[str]:
    if share := final.get("target/success_in_passing"):
        yield (
            f"{share:.0%} of the episodes reported success on some step but not on their last, and count as failures. "
            "Set env.success to `any` to count them, or to `last` to keep it so."
        )


def _divergence(history: Sequence[Record], final: Mapping[str, float]) -> Iterator[str]:
    cure = "Narrow the parameters' bounds, or shorten the model's timestep."
    if share := final.get("target/diverged_share"):
        yield f"The simulation diverged in {share:.0%} of those episodes, which count only up to there. {cure}"
    elif troubled := sum("train/diverged_share" in record["metrics"] for record in history):
        yield f"In {troubled} iterations a simulation diverged, which cut its episode short. {cure}"


def _reward_hacking(history: Sequence[Record]) -> Iterator[str]:
    """Yield a warning if the learned return has risen while the true return has fallen from its peak.

    Both come from the interim evaluations, which always play the same episodes.
    """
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
