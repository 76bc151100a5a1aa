"""A whole evaluation: play every set of episodes that a request asks for, and write the result files."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlcore.contexts.screening import MANY, SHOWN
from rlcore.errors import InputError
from rlcore.evaluation.episodes import Helpers
from rlcore.evaluation.failing import failure_rate, search_failures
from rlcore.evaluation.headline import beside_run_result, other_episodes
from rlcore.evaluation.request import Request
from rlcore.evaluation.robustness import Evaluator, Grid, Row, held_range
from rlcore.evaluation.tables import episode_rows, trajectory_rows
from rlcore.evaluation.units import unit_of
from rlcore.evaluation.video import film_worst, prepare_rendering
from rlcore.rollout.episodes import Episodes
from rlcore.runs.findings import subject_of
from rlcore.runs.folder import RunFolder, saved_code_in_use
from rlcore.runs.manifests import KINDS, evaluation_parts
from rlcore.runs.output import open_output, require_room
from rlcore.support.files import csv_text, table_of, write_atomically, write_json
from rlcore.support.written import remove_written

if TYPE_CHECKING:
    from rlcore.evaluation.failures.history import SearchHistory


class Assessment(NamedTuple):
    """The outcome of evaluating one policy: its results, and the episodes behind them for reports and comparisons."""

    results: dict[str, Any]
    """The content of evaluation.json."""
    played: list[Episodes]
    """One set of episodes on the target distribution, or one set for each of the exact values that were requested."""
    failed: list[np.ndarray | None]
    """For each set in `played`, which episodes failed, as (episodes,) bool. It is None if nothing says what a failure
    is.
    """
    searched: "SearchHistory | None"
    """Every episode of the failure search, or None if there was no search."""
    reports_success: bool
    """Whether the environment is known to report `info["is_success"]`."""


def assess(
    folder: RunFolder,
    request: Request,
    out: Path,
    changed_code: Sequence[str] = (),
    on_target: Episodes | None = None,
    helpers: Helpers | None = None,
) -> Assessment:
    """Evaluate a run's own policy under the run's own config, and write the results into `out`.

    `changed_code` lists the user's files that have changed since training, so that the results can say so.
    `on_target` holds the request's episodes on the target, if the run's final evaluation has just played them.
    `helpers` are the run's other processes.
    """
    request.require_possible(sum("value" not in p for p in folder.manifest["config"]["parameters"].values()))
    iterations = folder.journal.latest()[1].iterations  # read first: training may be going on
    subject = subject_of(folder, iterations)
    evaluator = Evaluator(folder.read_config(prepare_rendering() if request.videos else {}), request, run=folder)
    evaluator.helpers = helpers
    subject |= {"changed_code": changed_code} if changed_code else {}
    arguments = [str(folder.path), *["--saved-code"] * (folder.path in saved_code_in_use)]
    reason = "under the changed code" if changed_code else "with --video" if request.videos else None
    mapped = read_assessment(folder, iterations) if request.search else None
    return assess_policy(
        evaluator,
        out,
        subject,
        arguments,
        on_target=on_target,
        earlier_rows=mapped["rows"] if mapped else (),
        amend=dict if on_target else lambda results: beside_run_result(results, folder, reason),
    )


def assess_policy(
    evaluator: Evaluator,
    out: Path,
    subject: Mapping[str, Any],
    arguments: Sequence[str],
    *,
    on_target: Episodes | None = None,
    earlier_rows: Sequence[Row] = (),
    amend: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> Assessment:
    """Carry out the evaluator's request, and write evaluation.json and the other result files into `out`.

    `subject` says which policy was tested, and its entries come first in evaluation.json. `arguments` are those with
    which `rlcore evaluate` finds this config and policy, for the command that replays a search's worst episode.

    `on_target` holds the episodes on the target, if they have been played already. `earlier_rows` are those of an
    earlier evaluation of the policy, whose worst place a search tries too. `amend` has the last word on the results.
    """
    request = evaluator.request
    require_evaluation_room(out, request)
    with evaluator:
        count, names = request.target_episodes(evaluator.config.evaluation.episodes), evaluator.context_space.names
        exact = [evaluator.exact_values(chosen) for chosen in request.at]
        sets = [np.tile(values, (count, 1)) for values in exact] or [evaluator.target_values(count)]
        played = [on_target] if on_target else [evaluator.play(values, evaluator.seeds(count)) for values in sets]
        _require_criterion(evaluator, played)
        files: dict[str, bytes | str] = {}
        if request.trajectories and not request.search:  # a search's budget of episodes does not cover replays
            files["trajectories.csv"] = csv_text(table_of(trajectory_rows(evaluator, played)))
        videos, films = film_worst(evaluator, sets, request.videos) if request.videos else ([], {})
        curves = _curves(evaluator) if request.points and not exact else {}
        grids = [*curves.values()]
        for pair in _influential_pairs(curves) if request.pairs else ():
            grids.append(evaluator.grid(pair, request.map_points, request.point_episodes, request.beyond))
        cells = [row for grid in grids for row in grid.rows]
        found: dict[str, Any] = {}
        searched, failures = None, None
        steered = _joystick(evaluator) if request.points and not exact else {}
        if request.search:
            found, searched, failures = search_failures(evaluator, played[0], [*cells, *earlier_rows], arguments)
    # These are judged last, since any of the later episodes may have shown that the environment reports success.
    labels: list[Row] = [{"kind": "at", "at": dict(zip(names, x.tolist(), strict=True))} for x in exact]
    labels = labels or [{"kind": "target", "at": {}}]
    rows = [label | evaluator.summarise(episodes) for label, episodes in zip(labels, played, strict=True)] + cells
    found = ({} if exact else failure_rate(evaluator, played[0], request.require_success)) | found
    bound = evaluator.bound
    holds = {} if bound is None else {name: held_range(curve, bound) for name, curve in curves.items()}
    results = {**subject, **_axes(evaluator), "bound": bound, **found, "holds": holds, "videos": videos} | steered
    results["other_episodes"] = other_episodes(request, evaluator.config.evaluation)
    results = amend(results | {"dependence": [test for grid in grids for test in grid.dependence], "rows": rows})
    flat = [
        {f"value/{name}": x for name, x in row["at"].items()} | {k: x for k, x in row.items() if k != "at"}
        for row in rows
    ]
    files["evaluation.csv"] = csv_text(table_of(flat, ["kind", *(f"value/{name}" for name in curves or names)]))
    files["episodes.csv"] = csv_text(table_of(episode_rows(evaluator, played)))
    write_evaluation(out, results, files | films | ({"failures.csv": failures} if failures else {}))
    return Assessment(results, played, [*map(evaluator.failed, played)], searched, evaluator.reports_success)


def _joystick(evaluator: Evaluator) -> dict[str, Any]:
    if not evaluator.config.env.is_composed():
        return {}
    from rlcore.evaluation.joystick import joystick_results

    return joystick_results(evaluator)


def _axes(evaluator: Evaluator) -> dict[str, Any]:
    """Return the entries of evaluation.json that say how to show each parameter's values."""
    parameters = evaluator.config.parameters.items()
    return {
        "labels": {name: list(map(str, p.labels)) for name, p in parameters if p.labels},
        "units": {name: unit for name, p in parameters if (unit := unit_of(name, p))},
        "logarithmic": [name for name, p in parameters if p.space == "log" and not p.labels],
    }


def _require_criterion(evaluator: Evaluator, played: Sequence[Episodes]) -> None:
    """Raise InputError if a search or a gate has no definition of failure, or a condition's metric is missing."""
    request = evaluator.request
    for condition in evaluator.conditions:
        condition.require_among([name for episodes in played for name in episodes.info])
    if evaluator.failed(played[0]) is None and (request.search or request.require_success):
        raise InputError(
            "Nothing says what a failure is: no episode reported info['is_success']. Give --bound or --fail-if."
        )
    if request.require_success and not (evaluator.reports_success or request.bound is not None or request.fail_if):
        raise InputError(
            "--require-success: no episode reported info['is_success'], and the curriculum's bound only paces "
            "training. Say what a success is with --bound or --fail-if. If the environment reports is_success only "
            "when it is true, this policy never succeeded; `env.success: last` says that it has the flag."
        )


def require_evaluation_room(out: Path, request: Request) -> None:
    """Raise InputError if writing the evaluation into `out` would overwrite files that rlcore did not write."""
    require_room(out, "evaluation", *(f"worst-{number + 1}.mp4" for number in range(request.videos)))


def write_evaluation(out: Path, results: Mapping[str, Any], files: Mapping[str, bytes | str]) -> None:
    """Write `results` as evaluation.json and `files` by their names into `out`, replacing any earlier evaluation there.

    The old evaluation.json is removed first and the new one is written last. An interruption therefore never leaves an
    evaluation.json beside another evaluation's files.
    """
    open_output(out, "evaluation", *files)
    compared = {each["subfolder"] for each in results.get("policies", ())}
    parts = [part for part in evaluation_parts(out) if part.name not in compared]
    for stale in (out / "evaluation.json", *(out / x for x in KINDS["evaluation"].files), *out.glob("*.mp4"), *parts):
        remove_written(stale)
    for name, content in files.items():
        write_atomically(out / name, content, durable=False)
    write_json(out / "evaluation.json", results)


def _curves(evaluator: Evaluator) -> dict[str, Grid]:
    """Return each parameter's curve. With many parameters, only the most influential ones get a curve."""
    names, request = evaluator.context_space.names, evaluator.request
    return {
        name: evaluator.grid([name], request.points, request.point_episodes, request.beyond)
        for name in (evaluator.most_influential(SHOWN) if len(names) > MANY else names)
    }


def _influential_pairs(curves: Mapping[str, Grid]) -> list[tuple[str, str]]:
    """Return the pairs of parameters to map: all pairs among the four whose curves vary most in mean return."""
    swing = {name: np.ptp([row["mean"] for row in x.rows if "mean" in row] or [0]) for name, x in curves.items()}
    strongest = sorted(curves, key=lambda name: -swing[name])[:4]
    return list(itertools.combinations([name for name in curves if name in strongest], 2))


def tested_range(assessment: Mapping[str, Any], name: str) -> list[float]:
    """Return the lowest and highest value at which an evaluation's results tested a parameter, or [] if it has no
    curve.
    """
    values = [row["at"][name] for row in assessment["rows"] if row["kind"] == "curve" and name in row["at"]]
    return values[:1] + values[-1:]


def affordable_request(parameters: int, episode_length: float, train_steps: int) -> Request | None:
    """Return the finest evaluation whose curves and maps take at most half as many steps as training did.

    `parameters` is their number, and `episode_length` is in steps. Return None if even the coarsest would take more.
    The coarsest has only curves, since a map with fewer episodes would show mostly noise.
    """
    requests = [Request(), Request(points=9, point_episodes=16), Request(points=7, point_episodes=12)]
    requests.append(replace(requests[-1], pairs=False))
    affordable = (x for x in requests if x.grid_episodes(parameters) * episode_length <= train_steps / 2)
    return next((replace(request, trajectories=False) for request in affordable), None)


def is_current(folder: RunFolder, results: Mapping[str, Any]) -> bool:
    """Return whether these results are about the policy and the settings that the run has now."""
    return subject_of(folder, folder.journal.latest()[1].iterations).items() <= results.items()


def read_assessment(folder: RunFolder, iterations: int) -> dict[str, Any] | None:
    """Return the content of the run's evaluation/evaluation.json, if it is about the run as it stands after
    `iterations`.

    Return None if there is no such file, or if the run has trained on or its settings have changed since.
    """
    with suppress(OSError, ValueError, KeyError):
        results = json.loads((folder.path / "evaluation" / "evaluation.json").read_bytes())
        if all(results.get(key) == value for key, value in subject_of(folder, iterations).items()):
            return beside_run_result(results, folder)
    return None
