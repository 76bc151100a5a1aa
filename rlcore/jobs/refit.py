"""Keeping a policy in step with a real machine's logs: refit the simulator, test the policy, and retrain if needed."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcore.config.run_config import RunConfig, load_config
from rlcore.errors import InputError
from rlcore.evaluation import statistics
from rlcore.evaluation.robustness import Evaluator
from rlcore.fitting.fit import checksum, require_logs_section
from rlcore.fitting.fit_warnings import reasons_to_distrust
from rlcore.fitting.logs.files import READERS, logs_in
from rlcore.fitting.mjcf import model_file
from rlcore.runs.folder import RunFolder
from rlcore.runs.loading import load_policy
from rlcore.runs.manifests import read_manifest
from rlcore.runs.output import open_output
from rlcore.support.files import write_json
from rlcore.support.folder_lock import locked
from rlcore.training.checks.check import random_return, resolve
from rlcore.training.checks.evidence import require_obeyed

LEAST_EPISODES = 256
TOLERANCE = {"mean": 0.05, "worst_tenth": 0.1}
"""How far each score may drop on a new fit before retraining, as a share of the policy's lead over random play."""

Scores = dict[str, float]
"""A policy's `mean` return, and the mean of the `worst_tenth` of its returns."""


@dataclass(frozen=True)
class Steps:
    """The three kinds of work in a refit, as functions, so that a flow can pass them wrapped as Prefect tasks."""

    fit: Callable[[RunConfig, list[Path], Path], Any]
    """`fit(config, log_files, out)` fits the simulator's parameters to the logs, and writes the fit to `out`."""
    score: Callable[[Path, Path | None], Scores]
    """`score(run, config_file)` does what this module's `score` does."""
    train: Callable[[RunConfig, Path], Any]
    """`train(config, out)` trains a run in `out`, or resumes the one that is there."""


def require_refittable(config: RunConfig, logs: Path, policy: Path | None, bound: float | None) -> None:
    """Raise InputError unless the config, the folder of logs, the run in `policy` and `bound` can all serve a refit."""
    require_logs_section(config)
    if model_file(config):
        raise InputError("env: a refit also trains, so it needs a task. `rlcore init` writes one for an MJCF file.")
    if not logs.is_dir():
        raise InputError(f"{logs} is no folder. A refit watches a folder of {', '.join(READERS)} files.")
    if not math.isfinite(bound or 0):
        raise InputError(f"bound: {bound} is not a finite number.")
    if policy:
        _ = RunFolder(policy).manifest  # refuses anything but a run, since retraining starts from its weights
        load_policy(policy, trusted=True)


def refit(
    config: RunConfig,
    logs: Path,
    out: Path,
    steps: Steps,
    *,
    policy: Path | None = None,
    bound: float | None = None,
    latest: int | None = None,
) -> dict[str, Any]:
    """Carry out one round of refitting, and return the content of `out`/refit.json.

    A round fits the config's parameters to the log files in the folder `logs`, or to the `latest` few. It then scores
    the current policy on the fitted simulator, and retrains it if it falls short. `policy` is the run to begin with.
    With `bound`, a policy falls short if its mean return is below that. Otherwise it does if it has lost more than
    `TOLERANCE` allows.

    The result's `outcome` is `no logs`, `unchanged`, `unsound fit`, `kept`, `trained`, `retrained` or `no better`. If a
    round is interrupted, the next call continues it.
    """
    require_refittable(config, logs, policy, bound)
    files = logs_in(logs)[-latest if latest else 0 :]
    with _state(out) as state:
        watched = Path(state["watched"] or logs)
        if watched.is_dir() and not watched.samefile(logs):
            raise InputError(f"{out} follows the logs in {watched}. For another machine, give the config another name.")
        state["watched"] = str(logs.resolve())
        if policy and str(policy) != state["first_policy"]:
            state |= {"first_policy": str(policy), "policy": str(policy), "round": None}
        assert config.logs
        inputs = [config.given(), config.logs.model_dump(exclude_defaults=True), sorted(map(checksum, files))]
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:10]
        if not files or (key, bound) == (state["round"], state["bound"]):
            return state | {"outcome": "unchanged" if files else "no logs"}
        fitted = out / f"fit-{key}"
        if not read_manifest(fitted, "fit"):
            steps.fit(config, files, fitted)
        state |= {"round": key, "bound": bound, "fit": str(fitted), "logs": [path.name for path in files]}
        state["unsound"] = reasons_to_distrust(read_manifest(fitted, "fit"))
        if state["unsound"]:  # what a policy does on such a simulator says nothing of the real machine
            state |= {"outcome": "unsound fit", "scores": {}}
        else:
            state |= _renewed_policy(state["policy"], fitted / "config.yaml", out, key, steps, bound)
        state["history"].append({key: value for key, value in state.items() if key not in ("history", "format")})
        write_json(out / "refit.json", state, is_state=True)
        return state


@contextmanager
def _state(out: Path) -> Iterator[dict[str, Any]]:
    """Lock the folder `out`, and yield the content of its refit.json, or a blank state if there is none."""
    open_output(out, "refit")
    with locked(out):
        path = out / "refit.json"
        blank: dict[str, Any] = {
            "format": 1,
            "watched": None,
            "first_policy": None,
            "policy": None,
            "round": None,
            "bound": None,
            "history": [],
        }
        try:
            state = blank | (json.loads(path.read_bytes()) if path.exists() else {})
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Move it away to begin again.") from error
        yield state


def _renewed_policy(
    current: str | None, fitted: Path, out: Path, key: str, steps: Steps, bound: float | None
) -> dict[str, Any]:
    """Keep the `current` run's policy or train a new one on the config `fitted`. Return the changes to the refit's
    state.
    """
    scores: dict[str, Any] = {"current": None, "needed": None, "retrained": None}
    if current:
        scores["current"] = steps.score(Path(current), fitted)
        scores["needed"] = _needed(RunFolder(current), fitted, steps) if bound is None else {"mean": bound}
        if scores["needed"] and all(scores["current"][name] >= least for name, least in scores["needed"].items()):
            return {"outcome": "kept", "scores": scores}
    run = out / f"run-{hashlib.sha256(f'{key} {current}'.encode()).hexdigest()[:10]}"
    # On the episodes that `score` plays, the run's own return is also its score.
    changes: dict[str, Any] = {"evaluation.episodes": _episodes(resolve(load_config(fitted))[0])}
    steps.train(load_config(fitted, changes | ({"warm_start": current} if current else {})), run)
    scores["retrained"] = steps.score(run, fitted)
    judged = list(TOLERANCE) if bound is None else ["mean"]
    if current and sum(scores["retrained"][name] - scores["current"][name] for name in judged) <= 0:
        return {"outcome": "no better", "scores": scores}
    return {"outcome": "retrained" if current else "trained", "scores": scores, "policy": str(run)}


def _needed(policy: RunFolder, fitted: Path, steps: Steps) -> Scores | None:
    """Return the least scores with which a policy is kept on the config `fitted`.

    Return None if the policy was trained on another task, since its returns there say nothing about this one.
    """
    config = policy.read_config()
    if _task(config) != _task(load_config(fitted)):
        return None
    as_scored = config.curriculum.model_copy(update={"discount": config.evaluation.discount})
    config, spaces = resolve(config.model_copy(update={"curriculum": as_scored, "reward": None}))
    with config.simulator() as simulator:
        random = random_return(config, simulator, spaces)
    own = steps.score(policy.path, None)
    return {name: own[name] - share * abs(own["mean"] - random) for name, share in TOLERANCE.items()}


def _task(config: RunConfig) -> tuple[Any, ...]:
    """Return the settings that must be equal for the returns under two configs to be comparable."""
    env = config.env
    return env.id, env.kwargs, env.wrappers, env.max_episode_steps, config.evaluation.discount


def score(policy: Path, config_file: Path | None) -> Scores:
    """Return the scores of the run in `policy` on the target distribution of `config_file`, or on the run's own.

    Every policy plays the same episodes under the same config.
    """
    if config_file:
        evaluator = Evaluator(resolve(load_config(config_file))[0], policy=policy)
        require_obeyed(evaluator.config, lambda: evaluator.actor)
    else:
        run = RunFolder(policy)
        evaluator = Evaluator(run.read_config(), run=run)
    with evaluator:
        returns = evaluator.play_target(_episodes(evaluator.config)).returns
    return {"mean": float(statistics.mean(returns)), "worst_tenth": float(statistics.worst_decile(returns))}


def _episodes(config: RunConfig) -> int:
    return max(config.evaluation.episodes, LEAST_EPISODES)


def track_round(config: RunConfig, state: dict[str, Any], out: Path, tags: dict[str, str]) -> dict[str, Any]:
    """Record the last round of a refit as an MLflow run, which is marked as failed if the fit was unsound."""
    from rlcore.tracking.results import publish

    return publish(
        f"{config.name} refits",
        hashlib.sha256(f"{out} {len(state['history'])} {state['round']}".encode()).hexdigest(),
        f"round {len(state['history'])}: {state['outcome']}",
        parameters={key: state[key] for key in ("outcome", "logs", "fit", "policy", "bound")},
        metrics={f"{whose}/{name}": x for whose, by in state["scores"].items() for name, x in (by or {}).items()},
        status="FAILED" if state["unsound"] else "FINISHED",
        tags=tags | ({"rlcore.verdict": " ".join(state["unsound"])} if state["unsound"] else {}),
        folder=out,
        artifacts=("refit.json",),
    )
