"""`rlcore.evaluate` and `rlcore evaluate --policy`: test any policies under a config, compare them and track that."""

import json
import logging
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlcore.config.run_config import ConfigSource, Overrides, RunConfig, flatten_keys, load_config, parse_overrides
from rlcore.errors import InputError
from rlcore.evaluation import statistics
from rlcore.evaluation.assessment import Assessment, assess_policy, write_evaluation
from rlcore.evaluation.episodes import paired_means
from rlcore.evaluation.reports.report import findings, write_comparison_report, write_evaluation_report
from rlcore.evaluation.reports.robustness import named_rows
from rlcore.evaluation.request import Request, parse_values
from rlcore.evaluation.robustness import Evaluator
from rlcore.evaluation.video import prepare_rendering
from rlcore.jobs.runs import evaluate_run, gating
from rlcore.policies.foreign.normalisation import NormalisedActor
from rlcore.runs.code_snapshot import listed, snapshot_code, snapshot_running_code
from rlcore.runs.folder import RunFolder
from rlcore.runs.hand_over import code_of
from rlcore.runs.hashes import Hashes, changed_files
from rlcore.runs.loading import load_policy
from rlcore.runs.output import open_output, require_room
from rlcore.runs.policy_sources import PolicySource, parse_reference, policy_name
from rlcore.support.files import dated_name
from rlcore.support.written import make_folders
from rlcore.tracking.results import COMPARISON_TAG, new_key, publish
from rlcore.training.checks.check import resolve
from rlcore.training.checks.evidence import require_obeyed
from rlcore.training.checks.wrappers import require_fixed_wrappers

MAX_POLICIES = 20

log = logging.getLogger("rlcore")


def evaluate(
    config: ConfigSource,
    policy: PolicySource | Sequence[PolicySource] | None = None,
    out: str | Path | None = None,
    overrides: Overrides = (),
    *,
    track: bool = True,
    saved_code: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Test how a policy does as the simulator's parameters vary, or compare several policies on the same episodes.

    ```python
    results = rlcore.evaluate("runs/pendulum")  # a run's own policy
    results = rlcore.evaluate("pendulum", ["actor.onnx", "runs/pendulum"], "compared", points=0)
    ```

    Without `policy`, `config` must be a run folder, whose own policy is tested. Otherwise `config` is a preset, a file,
    a mapping or a run folder, and `overrides` changes its keys. `policy` is then anything that `rlcore.load_policy`
    takes, or a list of such, and `out` must name the folder for the results.

    Return the content of evaluation.json, with the paths `folder` and `report` added.

    `options` are those of the command `rlcore evaluate`:

    - `episodes`: how many episodes to play on the target distribution, or at each of `at`.
    - `at`: exact parameter values to test in place of that distribution, such as `{"m": 1.3}`, or a list of such.
    - `points`, `point_episodes`: the values along each parameter's curve, and the episodes at each. 0 skips curves.
    - `beyond`: how far curves reach past each end of a parameter's range, as a share of the range.
    - `bound`, `fail_if`: an episode fails if its return is below `bound`, or meets a condition like `"tilt/max > 1"`.
    - `search`: whether to search all parameters together for failures.
    - `require_success`: the success rate that must be shown with 95% confidence for `passed` to be true.
    - `seed`, `episode_seed`: the seed of all draws, and the first episode's own seed, to replay an episode.
    - `videos`: how many of the worst episodes to film.
    - `dask`: the address of a Dask scheduler, whose workers play the episodes.

    `track=False` leaves MLflow out. With `saved_code`, the simulator is built from the run folder's own copy of its
    code.
    """
    if saved_code and not isinstance(config, str | Path):
        raise InputError("saved_code needs a run folder in place of a config.")
    options |= {"fail_if": [options["fail_if"]]} if isinstance(options.get("fail_if"), str) else {}
    at = [given] if isinstance(given := options.get("at") or [], Mapping | str) else given
    options["at"] = [parse_values(each) if isinstance(each, str) else each for each in at]
    try:
        request = Request(**{"points": 0} | options if options.get("search") else options)
    except TypeError as error:
        raise InputError(f"rlcore.evaluate: {str(error).partition(' ')[2]}.") from None
    named = config if isinstance(config, str | Path) else None
    with (
        gating(named if policy is None else None, request, out, track),
        code_of(RunFolder(named), saved=True) if named and saved_code else nullcontext(),
    ):
        if policy is None:
            if overrides or not named:
                raise InputError("Without a policy, give a run folder, and no overrides.")
            return evaluate_run(named, request, out, track)
        if out is None:
            raise InputError("Give `out`, the folder for the results.")
        policies = list(policy) if isinstance(policy, list | tuple) else [policy]
        setup = EvaluationSetup.of(config, overrides, request)
        return evaluate_policies(setup, policies, Path(out), tags={} if track else None)  # type: ignore[arg-type]


@dataclass(frozen=True)
class EvaluationSetup:
    """The config and the request of an evaluation, which are the same for every policy that it compares."""

    config: RunConfig
    """The config, with its nominal values and the matches of `each` filled in from the environment."""
    request: Request
    arguments: tuple[str, ...]
    """The arguments with which `rlcore evaluate` finds this config again, for a search's replay command."""
    code: Hashes
    """The hashes of the user's files that the simulator runs, to notice edits since a policy was trained."""

    @classmethod
    def of(cls, source: ConfigSource, overrides: Overrides, request: Request) -> "EvaluationSetup":
        """Load `source`, which is a config or a run folder, and check that `request` is possible for it."""
        given = parse_overrides(overrides)
        changes = given | (prepare_rendering() if request.videos else {})
        is_named = isinstance(source, str | Path)
        folder = RunFolder(source) if isinstance(source, str | Path) else None
        with code_of(folder) if folder and folder.exists else nullcontext():
            config = folder.read_config(changes) if folder and folder.exists else load_config(source, changes)
            snapshot_code(config)  # has edited modules imported anew
            config = resolve(config)[0]
            code = snapshot_running_code(config)
        request.require_possible(len(config.parameters))
        name = str(folder.path) if folder and folder.path.exists() else str(source) if is_named else "CONFIG"
        settings = [word for key, x in given.items() for word in ("--set", f"{key}={json.dumps(x, default=str)}")]
        return cls(config, request, (name, *settings), code.hashes)


def assess_one(setup: EvaluationSetup, policy: PolicySource, out: Path) -> Assessment:
    """Evaluate one policy, and write its results and its report into `out`.

    The simulator must first show that it obeys every parameter, since an inert one would look like robustness. The
    search's episodes are left out of the result, which a flow may have to store.
    """
    config, name = setup.config, policy_name(policy)
    evaluator = Evaluator(config, setup.request, policy=policy)
    require_fixed_wrappers(config)
    require_obeyed(config, lambda: evaluator.actor)
    reference = parse_reference(name)
    subject: dict[str, Any] = {"policy": name}
    if isinstance(evaluator.actor, NormalisedActor):
        subject["vecnormalize"] = str(evaluator.actor.statistics.path)
    if (own := RunFolder(reference.name).read_summary().get("target_return")) is not None:
        subject["return_in_its_run"] = own
    if (trained := RunFolder(reference.name).code.newest()) and (edited := changed_files(trained.files, setup.code)):
        # Others may be its learner's, or those of another environment altogether.
        shared = [file for file in edited if file in trained.files and file in setup.code]
        if shared:
            subject["changed_code"] = shared
            log.warning("%s changed since %s was trained. Its results are under the new code.", listed(shared), name)
    found_by = str(reference.absolute())
    assessment = assess_policy(evaluator, out, subject, [*setup.arguments, "--policy", found_by])
    write_evaluation_report(assessment, config, out, f"Evaluation of {name}")
    return assessment._replace(searched=None)


def require_loadable(setup: EvaluationSetup, policies: Sequence[PolicySource], out: Path | None) -> None:
    """Raise InputError unless every policy loads for this config, and results can be written to `out`."""
    if not 0 < len(policies) <= MAX_POLICIES:
        raise InputError(f"--policy: give from 1 to {MAX_POLICIES}, not {len(policies)}.")
    if out:
        require_room(out.expanduser(), "evaluation", "report.html")
    for policy in policies:
        load_policy(policy, setup.config)


def evaluate_policies(
    setup: EvaluationSetup,
    policies: Sequence[PolicySource],
    out: Path,
    assess: Callable[[EvaluationSetup, PolicySource, Path], Assessment] = assess_one,
    *,
    tags: Mapping[str, str] | None,
) -> dict[str, Any]:
    """Evaluate each policy on the same episodes, and return the content of `out`/evaluation.json with its paths.

    With several policies, each gets a subfolder of `out`, and `out` itself gets their comparison. `assess` evaluates
    one policy. A flow passes `assess_one` wrapped as a task. Each policy becomes an MLflow run with `tags`. If `tags`
    is None, MLflow is left out.
    """
    require_loadable(setup, policies, out := out.expanduser())
    stems = [re.sub(r"\W+", "-", Path(policy_name(policy)).name).strip("-")[:60] for policy in policies]
    places = [out] if len(policies) == 1 else [out / f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
    for place in places:
        require_room(place, "evaluation", "report.html")
    if len(policies) > 1:
        open_output(out, "evaluation")
        for place in places:
            make_folders(place)
    assessments = [assess(setup, policy, place) for policy, place in zip(policies, places, strict=True)]
    if any(each.reports_success for each in assessments):
        # The environment may report success only when it is true. A policy that never saw it has then always failed.
        env = setup.config.env.with_derived(success=setup.config.env.success or "last")
        flagged = replace(setup, config=setup.config.with_derived(env=env))
        judged = zip(assessments, policies, places, strict=True)
        assessments = [x if x.reports_success else assess(flagged, policy, place) for x, policy, place in judged]
    results, tracked = assessments[0].results, {}
    if len(policies) > 1:
        each = [x.results | {"subfolder": place.name} for x, place in zip(assessments, places, strict=True)]
        results = {"policies": each, "differences": differences(assessments)}
        results |= {"passed": all(x["passed"] for x in each)} if "passed" in each[0] else {}
        write_evaluation(out, results, {})
        write_comparison_report(results, out, f"Policies on {setup.config.name}")
    comparison = {COMPARISON_TAG: uuid.uuid4().hex} if len(policies) > 1 else {}
    for assessment, place in zip(assessments, places, strict=True) if tags is not None else ():
        tracked = _track(setup, assessment.results, place, {**(tags or {}), **comparison}, out)
    return results | {"folder": str(out), "report": str(out / "report.html")} | tracked


def differences(assessments: Sequence[Assessment]) -> list[dict[str, Any]]:
    """Return each later policy's paired differences from the first policy, with 95% intervals.

    There is one entry for each such policy and each set of episodes. It covers the mean return, the mean of the worst
    tenth of the returns, the failure rate and the user's own metrics.
    """
    first, rows = assessments[0], []
    for other in assessments[1:]:
        for place, (where, _) in enumerate(named_rows(first.results)):
            row = {"policy": other.results["policy"], "against": first.results["policy"], "where": where}
            returns = other.played[place].returns, first.played[place].returns
            row["mean"] = statistics.paired_difference(statistics.mean, *returns)
            row["worst_decile"] = statistics.paired_difference(statistics.worst_decile, *returns)
            if (ours := other.failed[place]) is not None and (theirs := first.failed[place]) is not None:
                row["failure_rate"] = statistics.paired_difference(statistics.mean, ours * 1.0, theirs * 1.0)
            paired = paired_means(other.played[place], first.played[place])
            rows.append(row | {name: x for name, x in paired.items() if name.startswith("info/")})
    return rows


def _track(
    setup: EvaluationSetup, results: Mapping[str, Any], place: Path, tags: Mapping[str, str], out: Path
) -> dict[str, Any]:
    """Record one policy's results as an MLflow run, which is marked as failed if the policy did not pass its gate."""
    data, row = setup.config.data(), results["rows"][0]
    metrics = {f"{row['kind']}/{name}": x for name, x in row.items() if isinstance(x, int | float)}
    for group in ("failure_rate", "worst_case", "margin"):
        metrics |= {
            f"{group}/{name}": x for name, x in (results.get(group) or {}).items() if isinstance(x, int | float)
        }
    settings = {key: data[key] for key in ("env", "parameters")} | {
        "policy": results["policy"],
        "bound": results["bound"],
        "episodes": named_rows(results)[0][0],
    }
    columns = [("metrics", f"{row['kind']}/{name}") for name in ("mean", "worst_decile")] + [("params", "policy")]
    return publish(
        f"{setup.config.name} evaluations",
        new_key(out),
        f"{results['policy']} in {dated_name(out)}",
        status="FINISHED" if results.get("passed", True) else "FAILED",
        parameters=flatten_keys(settings),
        metrics=metrics,
        tags={**tags, "rlcore.verdict": " ".join(findings(results)), "rlcore.evaluation": str(out.resolve())},
        folder=place,
        view=(out.resolve().name, columns, True) if COMPARISON_TAG in tags else None,
        artifacts=(
            "evaluation.json",
            "evaluation.csv",
            "episodes.csv",
            "trajectories.csv",
            "failures.csv",
            "report.html",
            "plots",
        ),
    )
