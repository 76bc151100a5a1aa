"""Running one trial of a study, which is one training run and its test, in a child process.

A process of its own keeps a crash from ending other trials. It also gives each trial a main thread and its own global
random generators, even on a threaded Dask worker. Processes are reused, since starting one takes seconds.
"""

import json
import os
import signal
import threading
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.run_config import RunConfig, build_config
from rlcore.errors import InputError, RunError
from rlcore.evaluation.reports.metrics import metric_names
from rlcore.evaluation.reports.robustness import MEASURES
from rlcore.evaluation.request import Request
from rlcore.evaluation.robustness import Evaluator
from rlcore.evaluation.target import target_draws
from rlcore.jobs.studies.plan import Trial, require_same_code
from rlcore.jobs.studies.pruning import Pruned
from rlcore.rollout.episodes import Episodes
from rlcore.runs.folder import RunFolder
from rlcore.support.child import Child, serve_parent
from rlcore.support.files import write_json
from rlcore.support.home import home
from rlcore.support.yaml_file import Document
from rlcore.tracking.results import publish
from rlcore.training import loop
from rlcore.training.opening import create
from rlcore.training.stages import Job, Stages, evaluate, measure_policy

IDLE_SECONDS = 20


@dataclass(frozen=True)
class Surroundings:
    """What a trial's process inherits from the command that started the study, on whichever machine it runs."""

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
    while folder.is_busy():  # a worker that was given up on may still be at it
        time.sleep(0.5)
    if result := finished_result(trial):
        return result
    config = build_config(Document(trial.config, "config"), trial.config_folder, {})
    require_same_code(trial.code, config)
    if not folder.exists:
        manifest = create(config, folder.path, continues_a_study=True).manifest
        write_json(
            folder.path / "run.json", manifest | {"variant": trial.variant}, is_state=True
        )  # others may lie beside it
    name = f"{trial.variant}, seed {trial.config['seed']}"
    watch = trial.pruning.watcher(folder) if trial.pruning else None
    measured: dict[str, Any] = {}

    def evaluate_and_test(job: Job, weights: Path, final: bool) -> dict[str, float]:
        if not final:
            return evaluate(job, weights, final)
        metrics, episodes = measure_policy(job, weights)
        require_same_code(trial.code, config)
        measured.update(_test(trial, job.config, episodes))
        return metrics | {f"held_out/{key}": measured[key] for key in ("episodes", *_headline_keys(measured))}

    try:
        stages = Stages(evaluate=evaluate_and_test)
        labels = {**(tags or {}), "mlflow.runName": name, "rlcore.variant": trial.variant}
        summary = loop.resume(folder.path, stages=stages, track=tags is not None, tags=labels, watch=watch)
    except Pruned:
        if tags is not None:
            verdict = {"rlcore.verdict": "Pruned: it was behind the other trials."}
            publish(trial.config["name"], folder.manifest["id"], name, status="KILLED", tags=verdict)
        return {"train_steps": folder.read_summary()["train_steps"]}
    require_same_code(trial.code, config)
    if not measured:  # a finished run that keeps its result skips the final evaluation
        measured.update(_test(trial, config, None))
    result = {"test": _test_key(trial), "train_steps": summary["train_steps"]} | measured
    metrics = {f"held_out/{key}": measured[key] for key in _headline_keys(measured)}
    if tags is not None:
        publish(trial.config["name"], folder.manifest["id"], name, metrics=metrics)
    write_json(folder.path / "held-out.json", result)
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


class Stopped(InputError):
    """Raised for a trial whose study is being stopped. It is an InputError, so that nothing retries the trial."""


_idle: dict[str, list[tuple[Child, float]]] = {}
"""The processes that wait for another trial, by the key of their study, each with the time when it became idle."""
_busy: dict[Child, str] = {}
"""Each working process, with the key of the study that it works for."""
_stopped: set[str] = set()
_changing = threading.Lock()  # so that no process slips past `stop_processes` on its way to or from work


def run_isolated(trial: Trial, surroundings: Surroundings) -> dict[str, Any]:
    """Call `run_trial` in a child process, and return its result or raise its error. Raise RunError if the process
    dies.
    """
    child = _take_child(surroundings)
    reusable = False
    try:
        child.send(trial, surroundings.tags)
        reply = child.connection.recv()
        reusable = True
    except (EOFError, OSError):
        child.close()
        _refuse_if_stopped(surroundings.key)
        raise RunError(f"The run's process died (exit code {child.process.returncode}).") from None
    finally:
        _release(child, reusable)
    if isinstance(reply, Exception):
        raise reply
    return reply


def _refuse_if_stopped(key: str) -> None:
    if key in _stopped:
        raise Stopped("The command was stopped.") from None


def _take_child(surroundings: Surroundings) -> Child:
    with _changing:
        _refuse_if_stopped(surroundings.key)
        child = _recent_child(surroundings.key) or Child(__name__, environment=os.environ | surroundings.environment)
        _busy[child] = surroundings.key
        return child


def _recent_child(key: str) -> Child | None:
    """Return an idle process of this study, unless it has waited so long that it may be about to exit."""
    with suppress(LookupError):
        child, since = _idle[key].pop()
        if time.monotonic() - since < IDLE_SECONDS / 2:
            return child
        child.close()
    return None


def _release(child: Child, reusable: bool) -> None:
    with _changing:
        key = _busy.pop(child)
        if reusable and key not in _stopped:
            _idle.setdefault(key, []).append((child, time.monotonic()))
            return
    if not child.connection.closed:
        child.close()


def stop_processes(key: str) -> None:
    """Stop the study with this key. Its running trials record that they were interrupted, and no more start."""
    with _changing:
        _stopped.add(key)
        for child, owner in _busy.items():
            if owner == key:
                child.process.terminate()
        idle = _idle.pop(key, [])
    for child, _ in idle:
        child.close()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve_parent(run_trial, IDLE_SECONDS)
    os._exit(0)  # nothing is left to write, and unloading the libraries takes a second
