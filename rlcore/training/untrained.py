"""Finding out whether a run's final policy is any better than the one with which it began."""

from rlcore.config.run_config import RunConfig
from rlcore.evaluation import statistics
from rlcore.evaluation.episodes import evaluate_actor
from rlcore.evaluation.target import play_on_target
from rlcore.policies.actors import as_actor
from rlcore.rollout.episodes import Episodes
from rlcore.rollout.simulator import Simulator
from rlcore.runs.folder import RunFolder
from rlcore.support.seeds import stage_rng

GLANCE = 8  # episodes
LEAST_GAIN = 0.05  # the least that counts as learning, in standard deviations of the untrained returns


def against_untrained(folder: RunFolder, config: RunConfig, simulator: Simulator, final: Episodes) -> dict[str, float]:
    """Return the first policy's return as a metric, or nothing if the `final` episodes show a clear gain over it.

    A few episodes settle most runs. Otherwise the first policy plays the same episodes as the final one.
    """
    if len(final) < 2:
        return {}
    first = as_actor(folder.learner(config, None, stage_rng(config.seed, "initialise", 0, 1)).policy())
    if len(final) > GLANCE:
        glance = evaluate_actor(simulator, config.evaluation, first, GLANCE, stage_rng(config.seed, "untrained"))
        if statistics.unpaired_difference(final.returns, glance.returns)["low"] > final.returns.std() / 2:
            return {}
    began = play_on_target(simulator, config, first).returns
    is_better = statistics.estimate(final.returns - began)["low"] > LEAST_GAIN * began.std()
    return {} if is_better else {"target/untrained_return": float(began.mean())}
