"""The Prefect flow that evaluates a run's policy, or any policies in the environment of a config."""

from typing import Any

from prefect.utilities.annotations import quote

import rlcore
from rlcore.evaluation.request import Request
from rlcore.jobs.policies import EvaluationSetup, evaluate_policies
from rlcore.jobs.promotion import require_promotable
from rlcore.jobs.runs import gating
from rlcore.runs.folder import RunFolder
from rlcore_flows.artifacts import show_evaluation, show_run
from rlcore_flows.bookkeeping import PartlyFailed, prefect_tags, rlcore_flow
from rlcore_flows.going_on import own_folder
from rlcore_tasks import runs


@rlcore_flow("evaluate")
def evaluate(
    run: str,
    request: Request | None = None,
    out: str | None = None,
    policies: list[str] | None = None,
    overrides: list[str] | None = None,
    promote: str | None = None,
) -> dict[str, Any]:
    """Evaluate a policy on the target distribution, at exact parameter values, or by a search for failures.

    Returns the evaluation's results. The flow run fails if the episodes do not show the success rate that
    `request.require_success` asks for.

    Args:
        run: A run folder or, with `policies`, a config.
        request: Which episodes to play and what counts as success. By default, the policy is tested on the target
            distribution and along each parameter and each pair of parameters.
        out: The folder for the results. The default is the run's own evaluation/ folder or, with `policies`, a new
            folder under runs/.
        policies: ONNX files, Stable-Baselines3 zips, run folders or `module:callable`, to evaluate instead of a run's
            own policy.
        overrides: Changes to the config, such as `env.max_episode_steps=500`. They need `policies`.
        promote: `MODEL@ALIAS` in MLflow's model registry. The alias moves to this run if the run passes and is no worse
            than the one that has the alias now.
    """
    request = request or Request()
    if (policies and promote) or (overrides and not policies):
        raise rlcore.InputError("`overrides` need `policies`, and `promote` is for a run's own policy.")
    with gating(None if policies else run, request, out):
        if not policies:
            results = evaluated_run(run, request, out, promote)
        else:
            results = evaluate_policies(
                EvaluationSetup.of(run, overrides or (), request),
                policies,
                own_folder(out, "runs"),
                lambda setup, policy, place: runs.evaluate_policy(quote(setup), policy, place),
                tags=prefect_tags(),
            )
            show_evaluation(f"{', '.join(policies)} on {run}.", results, results)
    return gated(results)


def evaluated_run(run: str, request: Request, out: str | None, promote: str | None) -> dict[str, Any]:
    """Evaluate a run's policy in a Prefect task and return the results. With `promote`, a second task promotes it."""
    require_promotable(promote, request)
    try:
        results: dict[str, Any] = runs.evaluate(run, request, out)
        results |= {"promotion": runs.promote(run, promote, request, quote(results))} if promote else {}
    finally:
        show_run(folder := RunFolder(run))
    show_evaluation(f"The policy of {folder.path.name}.", results, folder.read_summary())
    return results


def gated(results: dict[str, Any]) -> dict[str, Any]:
    """Return an evaluation's `results`, or fail the flow run if they do not show the required success rate."""
    if not results.get("passed", True):
        raise PartlyFailed("The episodes do not show the required success rate.", results)
    return results
