"""Keeping a policy in step with a folder of logs: refit, judge the policy, and retrain only if it falls short."""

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
from rlcore.fitting.logs.files import SUFFIXES, logs_in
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
"""How much of its lead over random play a policy may lose on a new fit."""

Scores = dict[str, float]


@dataclass(frozen=True)
class Steps:
    """The work itself, so that a flow can make tasks of it."""

    fit: Callable[[RunConfig, list[Path], Path], Any]
    score: Callable[[Path, Path | None], Scores]
    train: Callable[[RunConfig, Path], Any]


def require_refittable(config: RunConfig, logs: Path, policy: Path | None, bound: float | None) -> None:
    require_logs_section(config)
    if model_file(config):
        raise InputError("env: a refit also trains, so it needs a task. `rlcore init` writes one for an MJCF file.")
    if not logs.is_dir():
        raise InputError(f"{logs} is no folder. A refit watches a folder of {', '.join(SUFFIXES)} files.")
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
    """One round; gives the content of `out`/refit.json. After a stop, the next call goes on where this one was."""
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
    scores: dict[str, Any] = {"current": None, "needed": None, "retrained": None}
    if current:
        scores["current"] = steps.score(Path(current), fitted)
        scores["needed"] = _needed(RunFolder(current), fitted, steps) if bound is None else {"mean": bound}
        if scores["needed"] and all(scores["current"][name] >= least for name, least in scores["needed"].items()):
            return {"outcome": "kept", "scores": scores}
    run = out / f"run-{hashlib.sha256(f'{key} {current}'.encode()).hexdigest()[:10]}"
    steps.train(load_config(fitted, {"warm_start": current} if current else {}), run)
    scores["retrained"] = steps.score(run, fitted)
    judged = list(TOLERANCE) if bound is None else ["mean"]
    if current and sum(scores["retrained"][name] - scores["current"][name] for name in judged) <= 0:
        return {"outcome": "no better", "scores": scores}
    return {"outcome": "retrained" if current else "trained", "scores": scores, "policy": str(run)}


def _needed(policy: RunFolder, fitted: Path, steps: Steps) -> Scores | None:
    """None if it was trained on another task, whose returns say nothing of this one's."""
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
    env = config.env
    return env.id, env.kwargs, env.wrappers, env.max_episode_steps, config.evaluation.discount


def score(policy: Path, config_file: Path | None) -> Scores:
    """A run's policy on another config's target, or on its own. Every policy gets the same episodes."""
    if config_file:
        evaluator = Evaluator(resolve(load_config(config_file))[0], policy=policy)
        require_obeyed(evaluator.config, lambda: evaluator.actor)
    else:
        run = RunFolder(policy)
        evaluator = Evaluator(run.read_config(), run=run)
    with evaluator:
        returns = evaluator.play_target(max(evaluator.config.evaluation.episodes, LEAST_EPISODES)).returns
    return {"mean": float(statistics.mean(returns)), "worst_tenth": float(statistics.worst_decile(returns))}


def track_round(config: RunConfig, state: dict[str, Any], out: Path, tags: dict[str, str]) -> dict[str, Any]:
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
