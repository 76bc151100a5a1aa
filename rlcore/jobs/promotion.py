"""Promotion: moving an alias in MLflow's model registry to a run's policy, if that policy has earned it."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlcore.errors import InputError, RunError
from rlcore.evaluation.assessment import is_current
from rlcore.evaluation.request import Request
from rlcore.evaluation.robustness import NO_SUCCESS, Evaluator
from rlcore.evaluation.video import prepare_rendering
from rlcore.runs.folder import RunFolder
from rlcore.tracking.registry import Alias


def require_promotable(promote: str | None, request: Request) -> None:
    """Raise InputError if `promote` is given but is no valid alias, or if `request` has no `require_success`."""
    if promote is not None:
        Alias.parse(promote)
        if request.require_success is None:
            raise InputError("--promote needs --require-success, the gate that a policy must pass.")


def promote_run(run: str | Path, promote: str, request: Request, results: dict[str, Any]) -> dict[str, Any]:
    """Move the registry alias `promote` to the run's policy, if it passed its gate and is no worse than the current
    holder.

    `results` is the run's evaluation under `request`. The model version that holds the alias plays the same episodes.
    It keeps the alias if it fails less often or has a higher mean return. The result says whether the alias `moved`,
    and gives a `verdict` in words.
    """
    alias, folder = Alias.parse(promote), RunFolder(run)
    if not results["passed"]:
        return {"moved": False, "verdict": f"{promote} stays, since the policy did not pass."}
    if not is_current(folder, results):
        raise RunError(f"{promote} stays, since the run has trained on or changed since its gate.")
    ours = results["failure_rate"]["failures"], results["rows"][0]["mean"]
    if holder := alias.holder():
        with tempfile.TemporaryDirectory() as scratch:
            theirs = RunFolder(alias.download(holder, Path(scratch)))
            if theirs.exists and theirs.journal.policy_checksum() == folder.journal.policy_checksum():
                return {"moved": False, "version": holder, "verdict": f"{promote} already names this policy."}
            try:
                same = replace(request, episodes=results["failure_rate"]["episodes"])
                failures, mean = _scores(theirs, folder, same, NO_SUCCESS in results["failure_rate"]["criterion"])
            except InputError as error:
                raise InputError(f"{promote} stays, since its version {holder} cannot be compared. {error}") from error
        if ours[0] > failures or ours[1] < mean:
            verdict = (
                f"{promote} stays on version {holder}. On the same episodes of the gate, that fails {failures:,} times "
                f"and returns {mean:.4g}, against {ours[0]:,} and {ours[1]:.4g}."
            )
            return {"moved": False, "version": holder, "verdict": verdict}
    if alias.holder() != holder:
        raise RunError(f"Somebody moved {promote} during the comparison.")
    version = alias.move_to(folder, {"rlcore.failure_rate_upper": f"{results['failure_rate']['upper']:.6g}"})
    return {"moved": True, "version": version, "verdict": f"{promote} now names this policy, as version {version}."}


def _scores(policy: RunFolder, run: RunFolder, request: Request, reports_success: bool) -> tuple[int, float]:
    """Return the number of failures and the mean return of the run `policy`, on the episodes of the gate of `run`.

    If nothing says what a failure is for these episodes, they all count as failures.
    """
    assert request.episodes
    config = run.read_config(prepare_rendering() if request.videos else {})
    with Evaluator(config, request, run=run, policy=policy.path) as evaluator:
        evaluator.reports_success |= reports_success
        episodes = evaluator.play_target(request.episodes)
        failed = evaluator.failed(episodes)
    return request.episodes if failed is None else int(failed.sum()), float(episodes.returns.mean())
