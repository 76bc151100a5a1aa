"""Checking a learned reward net against the environment's true reward on simulated episodes, before training on it."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from rlcore.config.run_config import RunConfig
from rlcore.envs.spaces import flatten, map_observations
from rlcore.errors import InputError, describe
from rlcore.evaluation.transitions import Recording, record_transitions
from rlcore.rewards import load_reward, measures
from rlcore.rewards.config import RewardConfig
from rlcore.rewards.registry import CheckedReward, NetReward
from rlcore.support.files import write_json
from rlcore.support.page import Section, cell_text, write_page
from rlcore.support.seeds import stage_rng

BATCH = 4096
MOST_FOR_DISTANCE = 20_000  # transitions
EVERYWHERE = "everywhere"

# The measure, its option, the direction in which it gets worse, and how to say so.
_THRESHOLDS = (
    ("rank_correlation", "min_rank_correlation", -1, "Its returns have a rank correlation of {} with the true ones"),
    ("distance", "max_distance", 1, "Its distance from the true reward is {}"),
    ("disagreement", "max_disagreement", 1, "Its members' disagreement is {}"),
)
# For each measure, the limit that asks for nothing, and what to say if it could not be measured.
_UNMEASURED = {
    "rank_correlation": (
        -1,
        "The true returns were all equal, so agreement could not be measured. Give reward.policy, a run that "
        "sometimes earns more, or set reward.min_rank_correlation to -1 to accept any net.",
    ),
    "distance": (1, "Its distance from the true reward could not be measured. Set reward.max_distance to 1."),
    "disagreement": (None, "It is no ensemble, so it has no disagreement. Leave reward.max_disagreement out."),
}


@dataclass
class Validation:
    """The outcome of validating one reward net. The net has passed if `failures` is empty."""

    net: str
    """The path of the net's file."""
    structure: str | None = None
    """A description of the net's architecture, if it is known."""
    failures: dict[str, str] = field(default_factory=dict)
    """The reason for each check that failed, by the check's name. The first is the most informative."""
    regions: list[dict[str, Any]] = field(default_factory=list)
    """The measures of agreement on all episodes, and then on the low, middle and high third of each parameter's values.
    """
    returns: dict[str, list[float]] = field(default_factory=dict)
    """Each episode's undiscounted return under the `true` and under the `learned` reward."""

    def verdict(self) -> list[str]:
        """Return sentences that say whether the net passed, and why."""
        if self.failures:
            return [f"Failed ({check}): {reason}" for check, reason in self.failures.items()]
        agreement = self.regions[0]["rank_correlation"]
        if math.isnan(agreement):
            return ["Passed, since reward.min_rank_correlation asks for no agreement. That could not be measured."]
        return [f"Passed. Its returns have a rank correlation of {agreement:.2f} with the true ones."]

    def metrics(self) -> dict[str, float]:
        """Return the measures as flat metrics for MLflow, without those that are NaN."""
        named = {
            f"{row['region']}/{key}": x
            for row in self.regions
            for key, x in row.items()
            if key not in ("region", "range")
        }
        return {"passed": not self.failures} | {name: x for name, x in named.items() if not math.isnan(x)}


def validate_reward(config: RunConfig) -> Validation:
    """Test the net in `config.reward` on newly simulated episodes, and return the outcome.

    The net must load, and give finite, repeatable rewards that are not constant. It must then agree with the true
    reward within the config's thresholds in every region of the parameters. The config's nominal values must be filled
    in.
    """
    from rlcore.rewards.files import SpaceMismatch

    settings = config.reward
    assert settings
    data = record_transitions(config, settings.episodes, stage_rng(config.seed, "validate"), settings.policy)
    result, check = Validation(settings.path), "structure"
    # A net that updated its normalisation would fail the test of repeatability.
    options = {name: False if name == "update_stats" else value for name, value in settings.options.items()}
    try:
        reward = load_reward(settings.type, settings.path, data, **options)
        result.structure = getattr(reward.function, "structure", None)
        check = "output shape"
        learned, again = (_call_in_batches(reward, data, settings) for _ in range(2))
    except Exception as error:
        check = "spaces" if isinstance(error, SpaceMismatch) else "file" if isinstance(error, InputError) else check
        result.failures[check] = str(error.args[0]) if isinstance(error, TypeError | KeyError) else describe(error)
        return result

    if not np.isfinite(learned).all():
        result.failures["finite"] = f"{np.mean(~np.isfinite(learned)):.0%} of its outputs are NaN or infinite."
    elif not np.allclose(learned, again, rtol=1e-6, atol=1e-9):
        result.failures["repeatable"] = "It gives other rewards when asked about the same transitions again."
    elif np.ptp(learned) <= 1e-6 * np.abs(learned).max() and np.ptp(data.rewards) > 0:
        result.failures["constant"] = f"Its output is constant: {learned[0]:g} for every transition."
    else:
        returns = {"true": data.rewards, "learned": learned}
        result.returns = {name: np.bincount(data.episode_numbers, x).tolist() for name, x in returns.items()}
        result.regions = list(_measure_regions(config, settings, data, learned, _disagreement(reward, data, settings)))
        result.failures = dict(_breaches(result.regions, settings))
    return result


def _batches(data: Recording, settings: RewardConfig) -> Iterator[tuple]:
    """Yield the recorded (states, actions, next states, done flags) in batches of at most `BATCH` transitions."""
    columns = data.states, data.actions, data.next_states, settings.is_done(data.terminated, data.truncated)
    for start in range(0, len(data.rewards), BATCH):
        yield map_observations(lambda column, start=start: column[start : start + BATCH], columns)


def _call_in_batches(reward: CheckedReward, data: Recording, settings: RewardConfig) -> np.ndarray:
    return np.concatenate([reward(*batch) for batch in _batches(data, settings)]).astype(float)


def _disagreement(reward: CheckedReward, data: Recording, settings: RewardConfig) -> np.ndarray:
    """Return how much an ensemble's members disagree at each transition, with shape (transitions,).

    This is the standard deviation across the members, divided by that of their mean across all transitions. It is NaN
    for a net that is no ensemble.
    """
    from rlcore.rewards.nets import Ensemble, nesting

    function = reward.function
    if not (isinstance(function, NetReward) and isinstance(core := nesting(function.net)[-1], Ensemble)):
        return np.full(len(data.rewards), np.nan)
    opinions = np.hstack([core.opinions(function.encode(*batch)).numpy() for batch in _batches(data, settings)])
    return opinions.std(0, ddof=1) / (opinions.mean(0).std() or 1)


def _measure_regions(
    config: RunConfig, settings: RewardConfig, data: Recording, learned: np.ndarray, disagreement: np.ndarray
) -> Iterator[dict[str, Any]]:
    """Yield the measures of agreement on all episodes, and then on each third of the episodes by each parameter's
    value.
    """
    regions = [(EVERYWHERE, "", np.ones(len(data.values), bool))]
    for name, values in zip(config.parameters, data.values.T, strict=True):
        for third, episodes in zip(("low", "middle", "high"), np.array_split(values.argsort(), 3), strict=True):
            span = f"{values[episodes].min():.3g} to {values[episodes].max():.3g}"
            regions.append((f"{name} {third}", span, np.isin(np.arange(len(values)), episodes)))

    rewards = np.column_stack([data.rewards, learned])
    returns = np.column_stack([np.bincount(data.episode_numbers, column) for column in rewards.T])
    states, next_states = (flatten(data.observation_space, x) for x in (data.states, data.next_states))
    done = settings.is_done(data.terminated, data.truncated)
    for name, span, episodes in regions:
        rows = np.flatnonzero(episodes[data.episode_numbers])
        few = np.random.default_rng(0).permutation(rows)[:MOST_FOR_DISTANCE]
        cores = measures.without_shaping(rewards[few], states[few], next_states[few], done[few], settings.discount)
        yield {
            "region": name,
            "range": span,
            "rank_correlation": _rank_correlation(*returns[episodes].T),
            "distance": measures.distance(*cores.T),
            "disagreement": float(disagreement[rows].mean()),
            "learned_mean": float(learned[rows].mean()),
            "learned_std": float(learned[rows].std()),
            "true_mean": float(data.rewards[rows].mean()),
            "true_std": float(data.rewards[rows].std()),
        }


def _rank_correlation(true: np.ndarray, learned: np.ndarray) -> float:
    """Return Spearman's correlation of the true and learned returns, or NaN if the true returns are all equal."""
    if not np.ptp(true):
        return math.nan
    return float(scipy.stats.spearmanr(true, learned)[0]) if np.ptp(learned) else 0.0


def _breaches(regions: list[dict[str, Any]], settings: RewardConfig) -> Iterator[tuple[str, str]]:
    """Yield the name and the reason for each threshold that is missed, describing the first region that misses it.

    A measure that could not be taken at all misses its threshold, unless that threshold asks for nothing.
    """
    for measure, option, sign, sentence in _THRESHOLDS:
        limit = getattr(settings, option)
        if math.isnan(regions[0][measure]) and limit != _UNMEASURED[measure][0]:
            yield measure.replace("_", " "), _UNMEASURED[measure][1]
        elif limit is not None and (row := next((x for x in regions if sign * (x[measure] - limit) > 1e-9), None)):
            where = (
                "" if row["region"] == EVERYWHERE else f" where {row['region'].rpartition(' ')[0]} is {row['range']}"
            )
            flipped = " Is its sign flipped?" * (measure == "rank_correlation" and regions[0][measure] < -0.5)
            reason = f"{sentence.format(f'{row[measure]:.2f}')}{where}; reward.{option} is {limit:g}.{flipped}"
            yield measure.replace("_", " "), reason


def write_validation(result: Validation, folder: Path) -> None:
    """Write validation.json and a report.html with its plots into `folder`."""
    from rlcore.evaluation.reports.reward_plots import reward_agreement

    write_json(folder / "validation.json", asdict(result) | {"passed": not result.failures})
    sections = [Section("", note=f"{result.net}: {result.structure or 'structure unknown'}")]
    if result.regions:
        note = (
            "The rank correlation is 1 if the net orders episodes as the true reward does. The distance ignores "
            "shaping and scale: 0 is equivalent, 0.71 unrelated and 1 opposite. A region is a third of one "
            "parameter's values, and the means and deviations are of single steps' rewards."
        )
        filled = [key for key in result.regions[0] if any(cell_text(row[key]) != "-" for row in result.regions)]
        table = [{key.replace("_", " "): row[key] for key in filled} for row in result.regions]
        sections += [
            Section("Agreement", image=reward_agreement(result.returns, result.regions)),
            Section("By region", note=note, table=table),
        ]
    write_page(folder, f"Reward net {Path(result.net).name}", result.verdict(), not result.failures, sections)
