"""`rlcore.run` and `rlcore.resume`, which train from a script or a notebook, without Prefect."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from tqdm import tqdm

from rlcore.config.run_config import ConfigSource, Overrides, RunConfig, load_config, parse_overrides
from rlcore.errors import InputError, suggest
from rlcore.jobs.result import Result
from rlcore.runs.folder import RunFolder
from rlcore.runs.hand_over import code_of
from rlcore.runs.journal import Record
from rlcore.runs.labels import Labels, own_tags
from rlcore.support import live
from rlcore.support.files import new_folder
from rlcore.training import loop
from rlcore.training.opening import create
from rlcore.training.stages import Stages

Callback = Callable[[dict[str, float]], Any]
_SHOWN = {"train/return": "return", "target/return": "interim on target"}


class _UnknownKeyword(InputError, TypeError):
    """The error for an unknown keyword argument. It is also a TypeError, which is what Python itself would raise."""


class _Enough(BaseException):
    """Raised when a callback stops the run. As a BaseException, it counts as an interruption, not a failure."""


def run(
    config: ConfigSource | None = None,
    out: str | Path | None = None,
    overrides: Overrides = (),
    *,
    env: Any = None,
    stages: Stages | None = None,
    track: bool = True,
    tags: Mapping[str, str] | None = None,
    watch: loop.Watcher | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
    note: str | None = None,
    **settings: Any,
) -> Result:
    """Start a training run in the new folder `out`, by default under runs/, and train it to its end.

    ```python
    result = rlcore.run("pendulum", iterations=20)
    result = rlcore.run(env="Pendulum-v1", parameters={"m": {"range": [0.5, 1.5]}}, learner={"epochs": 4})
    ```

    `config` is a preset's name, a YAML file or a mapping. `overrides` changes single keys, as in `{"learner.epochs":
    4}`. `env` is a Gymnasium id, an `env:` section, or a class or function that makes the environment. Any other
    keyword that is a key of the config sets that key. A section given in this way is merged into the config's, except
    that `parameters` replaces it.

    `rlcore.resume` describes the remaining options.
    """
    changes = _changes(overrides, settings | ({} if env is None else {"env": _env_section(env)}))
    if isinstance(config, Mapping) and "env" in config:
        config = {**config, "env": _env_section(config["env"])}
    loaded = load_config({} if config is None else config, changes)
    options: dict[str, Any] = {"tags": tags, "note": note, "watch": watch, "callback": callback, "progress": progress}
    with new_folder(loaded.name, out) as folder, loop.accounting_for(RunFolder(folder)):
        create(loaded, folder)
        return resume(folder, stages=stages, track=track, **options)


def resume(
    out: str | Path,
    overrides: Overrides = (),
    *,
    env: Any = None,
    stages: Stages | None = None,
    track: bool = True,
    tags: Mapping[str, str] | None = None,
    watch: loop.Watcher | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
    note: str | None = None,
    saved_code: bool = False,
    require_same_code: bool = False,
    **settings: Any,
) -> Result:
    """Train the run in the folder `out` from its newest checkpoint to its end.

    ```python
    result = rlcore.resume("runs/pendulum", iterations=40)  # also makes the run longer
    ```

    `overrides` and other keywords change the config as in `rlcore.run`, where a run under way allows that.

    - `env` gives the environment's class or function again, if it came from a script or a notebook.
    - `stages` replaces the functions that carry out the stages of an iteration.
    - `track=False` leaves MLflow out.
    - `note` and `tags` are stored in the run folder, to find the run again. `tags` also go on the MLflow run.
    - `callback(metrics)` is called after every iteration, and stops the run by returning False.
    - `watch(summary, record)` is called after every iteration too, and once at the start with None as the record.
    - `progress` shows a progress bar. By default, one is shown in a terminal or a notebook.
    - `saved_code` runs the copy of your code that the run folder holds, in place of the current files.
    - `require_same_code` refuses to go on if your code has changed since the run last trained.
    """
    folder = RunFolder(out)
    section = dict(env) if isinstance(env, Mapping) else {} if env is None else {"id": env}
    given, settings = section.pop("id", None), settings | ({"env": section} if section else {})
    in_a_notebook = "ipykernel" in sys.modules
    is_shown = in_a_notebook or sys.stderr.isatty() if progress is None else progress
    look = "{percentage:3.0f}% {bar} {elapsed}<{remaining}{postfix}"
    with tqdm(total=1, disable=not is_shown, file=sys.stdout if in_a_notebook else None, bar_format=look) as bar:
        latest: dict[str, float] = {}

        def follow(summary: loop.Summary, record: Record | None) -> None:
            latest.update(record["metrics"] if record else {})
            bar.set_postfix({label: f"{latest[x]:.4g}" for x, label in _SHOWN.items() if x in latest}, refresh=False)
            bar.update(min(summary["progress"], 1) - bar.n)
            if watch:
                watch(summary, record)
            answer = record and callback and callback({"iteration": record["iteration"], **record["metrics"]})
            if answer is False or answer is np.False_:
                raise _Enough

        options: dict[str, Any] = {"labels": Labels(note, own_tags(tags)), "require_same_code": require_same_code}
        with suppress(_Enough), _given_again(folder, given), code_of(folder, saved_code):
            changes = _changes(overrides, settings)
            summary = loop.resume(out, changes, stages=stages, track=track, tags=tags, watch=follow, **options)
            return Result(summary, folder.path)
    return Result(folder.read_summary(), folder.path)


@contextmanager
def _given_again(folder: RunFolder, env: Any) -> Iterator[None]:
    """Bind the run's reference to an environment that cannot be imported to `env`, the class or function itself."""
    if env is None:
        yield
        return
    if not (live.is_live(reference := folder.manifest["config"]["env"]["id"]) and callable(env)):
        raise InputError(f"env: this run's is {reference}. `env=` only takes one again that cannot be imported.")
    live.rebind(reference, env)
    try:
        yield
    except InputError:
        live.forget(reference)  # or the next resume would use the one that was refused
        raise


def _changes(overrides: Overrides, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides and keyword settings as one mapping from dotted config keys to values."""
    changes = parse_overrides(overrides)
    for key, value in settings.items():
        if key.partition(".")[0] not in RunConfig.model_fields:
            known = [*inspect.signature(resume).parameters, *RunConfig.model_fields]
            raise _UnknownKeyword(f"{key} is neither an argument nor a key of the config. {suggest(key, known)}")
        is_merged = isinstance(value, Mapping) and key != "parameters"
        changes |= {f"{key}.{name}": item for name, item in value.items()} if is_merged else {key: value}
    return changes


def _env_section(env: Any) -> Any:
    """Return the `env:` section for an id, a section, or a class or function that makes the environment."""
    section = dict(env) if isinstance(env, Mapping) else {"id": env}
    if isinstance(section.get("id"), gymnasium.Env):
        raise InputError(
            "env: rlcore makes many copies, so give its class or a function that makes it, not one itself."
        )
    return section | ({"id": live.reference_to(section["id"])} if callable(section.get("id")) else {})
