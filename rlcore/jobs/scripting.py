"""`rlcore.run` and `rlcore.resume`: training from a script or a notebook."""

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
_SHOWN = {"train/return": "return", "target/return": "on target"}


class _UnknownKeyword(InputError, TypeError):
    """Python's own error for one is a TypeError."""


class _Enough(BaseException):
    """Ends a run as an interruption does, and not as a failure."""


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
    """Train in the new folder `out`, by default under runs/. See `resume` for the options.

    `config` is a preset's name, a file or a mapping. `env` is an id, an `env:` section, or any class or function
    that makes the environment. Other keywords are the config's keys; a section is merged into the config's.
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
    """Train the run in `out` from its newest checkpoint to its end.

    `env` gives an environment again that cannot be imported. `track=False` leaves MLflow out, and `tags` go on the
    MLflow run. `callback(metrics)` is called after every iteration, and stops the run by returning False.
    `watch(summary, record)` is too, and once at the start without a record. `progress` shows a bar, by default in a
    terminal or a notebook. `note` and `tags` also stay with the folder. `saved_code` runs the folder's own copy of
    the code, and `require_same_code` refuses code that has changed.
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
    changes = parse_overrides(overrides)
    for key, value in settings.items():
        if key.partition(".")[0] not in RunConfig.model_fields:
            known = [*inspect.signature(resume).parameters, *RunConfig.model_fields]
            raise _UnknownKeyword(f"{key} is neither an argument nor a key of the config. {suggest(key, known)}")
        is_merged = isinstance(value, Mapping) and key != "parameters"
        changes |= {f"{key}.{name}": item for name, item in value.items()} if is_merged else {key: value}
    return changes


def _env_section(env: Any) -> Any:
    section = dict(env) if isinstance(env, Mapping) else {"id": env}
    if isinstance(section.get("id"), gymnasium.Env):
        raise InputError(
            "env: rlcore makes many copies, so give its class or a function that makes it, not one itself."
        )
    return section | ({"id": live.reference_to(section["id"])} if callable(section.get("id")) else {})
