"""Running one trial of a study, which is one training run and its test."""

import json
import os
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.run_config import RunConfig, build_config
from rlcore.evaluation.reports.metrics import metric_names
from rlcore.evaluation.reports.robustness import MEASURES
from rlcore.evaluation.request import Request
from rlcore.evaluation.robustness import Evaluator
from rlcore.evaluation.target import target_draws
from rlcore.jobs.studies.plan import Trial, require_same_code
from rlcore.jobs.studies.pruning import Pruned
from rlcore.rollout.episodes import Episodes
from rlcore.runs.folder import RunFolder
from rlcore.support.files import write_json
from rlcore.support.home import home
from rlcore.support.process_pool import call_isolated
from rlcore.support.yaml_file import Document
from rlcore.tracking.results import publish
from rlcore.training import loop
from rlcore.training.job import Job
from rlcore.training.opening import create
from rlcore.training.stages import Stages, evaluate, measure_policy


@dataclass(frozen=True)
class Surroundings:
    """What a trial's process inherits from the command that started the study."""

    key: str
    """An identifier of the study's command. Trials with the same key may reuse one process."""
    tags: dict[str, str]
    """The tags for the trial's MLflow run."""
    environment: dict[str, str] = field(repr=False)
    """The environment variables to set in the process. They may hold secrets, so they are never printed."""


def tracking_variables() -> dict[str, str]:
    """Return the environment variables with which another process uses the same MLflow store as this one."""
    ours = {name: value for name, value in os.environ.items() if name.startswith(("MLFLOW_", "DO_NOT_TRACK"))}
    return {"MLFLOW_TRACKING_URI": "", **ours, "RLCORE_HOME": str(home())}


def finished_result(trial: Trial) -> dict[str, Any] | None:
    """Return the trial's stored result, or None if its training, its tracking or its test remains to be done."""
    summary = RunFolder(trial.folder).read_summary()
    with suppress(OSError, ValueError):
        result = json.loads((trial.folder / "held-out.json").read_bytes())
        if (
            summary.get("status") == "finished"
            and not summary.get("mlflow_behind")
            and result["test"] in (_test_key(trial), _test_key(trial, np.float64))  # formats 1 and 2 used the latter
        ):
            return result
    return None


def _test_key(trial: Trial, precision: type = np.float32) -> int:
    """Return a checksum of the trial's test settings, which shows whether a stored result is from the same test.

    The values are rounded, because processors disagree on the last bit of those that are drawn on a log scale.
    """
    return zlib.crc32(trial.held_out.astype(precision).tobytes() + json.dumps([trial.evaluation, trial.bound]).encode())


def run_trial(trial: Trial, tags: Mapping[str, str] | None) -> dict[str, Any]:
    """Start or resume the trial's run, test its policy on the study's held-out parameter values, and return the
    measures.

    The result is also written to the run's held-out.json, and its figures to the run's summary.json. A pruned trial
    returns only `train_steps`. If `tags` is None, MLflow is left out.
    """
    folder = RunFolder(trial.folder)
    while folder.is_busy():  # a process that was given up on may still be at it
        time.sleep(0.5)
    if result := finished_result(trial):
        return result
    prepare_run(trial)
    try:
        result = train_and_test(
            trial, _planned_config(trial), tags, trial.pruning.watcher(folder) if trial.pruning else None
        )
    except Pruned:
        return record_pruning(trial, tags)
    return record_result(trial, result, tags)


def run_isolated(trial: Trial, surroundings: Surroundings) -> dict[str, Any]:
    """Call `run_trial` in a process of its own, and return its result or raise its error."""
    return call_isolated(surroundings.key, surroundings.environment, run_trial, trial, surroundings.tags)


def _planned_config(trial: Trial) -> RunConfig:
    return build_config(Document(trial.config, "config"), trial.config_folder, {})


def prepare_run(trial: Trial) -> None:
    """Create the trial's run folder, unless it exists."""
    folder, config = RunFolder(trial.folder), _planned_config(trial)
    require_same_code(trial.code, config)
    if not folder.exists:
        manifest = create(config, folder.path, continues_a_study=True).manifest
        write_json(folder.path / "run.json", manifest | {"variant": trial.variant}, is_state=True)


def train_and_test(
    trial: Trial, config: RunConfig, tags: Mapping[str, str] | None, watch: loop.Watcher | None
) -> dict[str, Any]:
    """Train the trial's run to its end, and return the content for its held-out.json.

    The code of `config` must stay the trial's meanwhile.
    """
    measured: dict[str, Any] = {}

    def evaluate_and_test(job: Job, weights: Path, final: bool) -> dict[str, float]:
        if not final:
            return evaluate(job, weights, final)
        metrics, episodes = measure_policy(job, weights)
        require_same_code(trial.code, config)
        measured.update(_test(trial, job.config, episodes))
        return metrics | {f"held_out/{key}": measured[key] for key in ("episodes", *_headline_keys(measured))}

    stages, labels = Stages(evaluate=evaluate_and_test), run_tags(trial, tags or {})
    summary = loop.resume(trial.folder, stages=stages, track=tags is not None, tags=labels, watch=watch)
    require_same_code(trial.code, config)
    if not measured:  # a finished run that keeps its result skips the final evaluation
        measured.update(_test(trial, config, None))
    return {"test": _test_key(trial), "train_steps": summary["train_steps"]} | measured


def run_tags(trial: Trial, tags: Mapping[str, str]) -> dict[str, str]:
    """Return the tags of the trial's MLflow run, which include the study's `tags`."""
    return {**tags, "mlflow.runName": _run_name(trial), "rlcore.variant": trial.variant}


def _run_name(trial: Trial) -> str:
    return f"{trial.variant}, seed {trial.config['seed']}"


def record_pruning(trial: Trial, tags: Mapping[str, str] | None) -> dict[str, Any]:
    """Tell MLflow that the trial was pruned, unless `tags` is None, and return the result of such a trial."""
    folder = RunFolder(trial.folder)
    if tags is not None:
        verdict = {"rlcore.verdict": "Pruned: it was behind the other trials."}
        publish(trial.config["name"], folder.manifest["id"], _run_name(trial), status="KILLED", tags=verdict)
    return {"train_steps": folder.read_summary()["train_steps"]}


def record_result(trial: Trial, result: dict[str, Any], tags: Mapping[str, str] | None) -> dict[str, Any]:
    """Write `result` to the run's held-out.json and, unless `tags` is None, to MLflow. Return it."""
    if tags is not None:
        metrics = {f"held_out/{key}": result[key] for key in _headline_keys(result)}
        publish(trial.config["name"], RunFolder(trial.folder).manifest["id"], _run_name(trial), metrics=metrics)
    write_json(trial.folder / "held-out.json", result)
    return result


def _headline_keys(measured: Mapping[str, Any]) -> list[str]:
    return [*(key for key in MEASURES if key in measured), *metric_names(measured)]


def _test(trial: Trial, config: RunConfig, own: Episodes | None) -> dict[str, Any]:
    """Return the measures of the trial's policy on the study's episodes.

    Those are the `own` episodes that measured the run's return, unless its `config` has another target than the study
    or other `evaluation:` settings.
    """
    folder = RunFolder(trial.folder)
    tested = folder.read_config({"evaluation": trial.evaluation})
    with Evaluator(tested, Request(bound=trial.bound), run=folder) as evaluator:
        evaluator.bound, settings = trial.bound, config.evaluation
        is_same_test = (
            settings.seed is not None
            and all(getattr(settings, key) == trial.evaluation.get(key) for key in ("seed", "greedy", "discount"))
            and np.array_equal(target_draws(evaluator.context_space, settings.episodes, settings.seed), trial.held_out)
        )
        measured = evaluator.summarise(own) if own and is_same_test else evaluator.measure(trial.held_out)
    return measured | {"reports_success": evaluator.reports_success}
