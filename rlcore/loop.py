"""The one outer loop: train → sample → gate → solve → evaluate → commit."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlcore.attempts import train_until_accepted
from rlcore.config import ConfigSource, Overrides, RunConfig, load_config, parse_overrides
from rlcore.errors import InputError, describe
from rlcore.evaluation.check import check, resolve
from rlcore.evaluation.report import write_report
from rlcore.evaluation.reward_validation import write_validation
from rlcore.evaluation.rollouts import MAX_ROWS, close_environments
from rlcore.evaluation.verdict import judge
from rlcore.files import write_json
from rlcore.journal import Position, Record
from rlcore.stages import Job, Stages
from rlcore.state import RunFolder
from rlcore.tensor_file import read_tensors, write_tensors
from rlcore.threads import limited_threads
from rlcore.tracking.mirror import Mirror
from rlcore.tracking.records import Tables, make_record

Summary = dict[str, Any]
"""The content of summary.json."""
Watcher = Callable[[Summary, Record | None], None]


def run(
    config: ConfigSource,
    out: str | Path,
    overrides: Overrides = (),
    *,
    stages: Stages | None = None,
    track: bool = True,
    tags: Mapping[str, str] | None = None,
    watch: Watcher | None = None,
) -> Summary:
    """Train in the new folder `out`. `config` is a preset's name, a file or a mapping; see `resume` for options."""
    create(load_config(config, overrides), out)
    return resume(out, stages=stages, track=track, tags=tags, watch=watch)


def create(source: ConfigSource, out: str | Path) -> RunFolder:
    """Check a config and make its run folder, without training."""
    folder, config = RunFolder(out), load_config(source)
    folder.refuse_if_taken()
    if (config.max_steps or math.inf) < _least_steps(config):
        raise InputError(f"max_steps: at least {_least_steps(config)} are needed for one iteration.")
    with limited_threads(config.threads):
        checked = check(config)
    sources = {folder.reward_net: config.reward and config.reward.path, folder.warm_start: checked.warm_start}
    inputs = {copy: Path(source).read_bytes() for copy, source in sources.items() if source}
    folder.create(checked.config, checked.spaces, inputs, random_return=checked.random_return)
    if checked.reward_validation:
        write_validation(checked.reward_validation, folder.path / "reward-validation")
    return folder


def reopen(out: str | Path, overrides: Overrides = ()) -> Job:
    """Verify a run folder and find where it stands, without writing to it."""
    folder, changes = RunFolder(out), parse_overrides(overrides)
    config = folder.read_config(changes)
    if any(key.startswith("env.") for key in folder.changed_settings(config)):
        spaces, before = resolve(config)[1], folder.observer(config).spaces
        if (spaces.inputs, spaces.action) != (before.inputs, before.action):
            raise InputError("env: these settings change its observations or actions. Start a new run instead.")
    checkpoint, position = folder.journal.latest()
    if config.iterations < position.iterations:
        raise InputError(f"iterations: the run has already done {position.iterations}. Set at least that.")
    if (config.max_steps or math.inf) < position.train_steps:
        raise InputError(f"max_steps: the run has already taken {position.train_steps}. Set at least that.")
    folder.journal.history(position.iterations)
    folder.learner(config, checkpoint)
    job = Job(folder, config, position, checkpoint)
    if "iterations" in changes and config.iterations > job.iteration and job.steps_left < _least_steps(config):
        raise InputError(f"max_steps: the run has used up its {config.max_steps:,}. Raise that too, or set it to null.")
    if (
        "max_steps" in changes
        and config.iterations == job.iteration
        and (config.max_steps or math.inf) > (folder.read_config().max_steps or math.inf)
    ):
        raise InputError(f"iterations: the run has done all {job.iteration}. Raise that too.")
    job.curriculum()
    job.reward_options()  # also imports torch, if a reward net needs it, before threads are limited
    return job


def resume(
    out: str | Path,
    overrides: Overrides = (),
    *,
    stages: Stages | None = None,
    track: bool = True,
    tags: Mapping[str, str] | None = None,
    watch: Watcher | None = None,
) -> Summary:
    """Train the run in `out` from its newest checkpoint to its end, and return its summary.

    `track=False` leaves MLflow out, and `tags` go on the MLflow run. `watch(summary, record)` is
    called once at the start, without a record, and after every iteration.
    """
    folder = RunFolder(out)
    with folder.writing():
        job = reopen(out, overrides)
        history = folder.journal.history(job.iteration)
        folder.claim_identity()
        folder.write_config(job.config)
        folder.journal.discard_uncommitted(history)
        mirror = Mirror(folder, job.config, history, tags or {})
        session = _Session(job, history, stages or Stages(), mirror)
        try:
            if track:
                mirror.open()
            with limited_threads(job.config.threads):
                session.train(watch or (lambda *_: None))
        except BaseException as error:
            status = "failed" if isinstance(error, Exception) else "interrupted"
            with suppress(OSError):  # a full disk must not hide the first error
                session.summarise(status=status, error=describe(error) if status == "failed" else None)
            mirror.close(status)
            raise
        finally:
            close_environments()
        mirror.close("finished")
        return session.summarise()


class _Session:
    """One process's stretch of a run."""

    def __init__(self, job: Job, history: list[Record], stages: Stages, mirror: Mirror) -> None:
        self.job, self.history, self.stages, self.mirror = job, history, stages, mirror
        self.tables = Tables(job.folder.path, history)
        earlier = job.folder.read_summary()
        self.summary: Summary = {"status": "running", "target_return": None}
        self.summary |= {key: earlier.get(key) for key in mirror.identity()}

    def train(self, watch: Watcher) -> None:
        watch(self.summarise(), None)
        while _progress(self.job) < 1:
            self.job, record = _iterate(self.job, self.stages)
            self.history.append(record)
            self.tables.append(record)
            watch(self.summarise(), record)
        job, folder = self.job, self.job.folder
        assert job.checkpoint
        final = self.stages.evaluate(job, job.checkpoint, True)
        arrays, _ = read_tensors(job.checkpoint)
        for part in ("policy", "critic"):
            if own := {name: array for name, array in arrays.items() if name.startswith(f"{part}.")}:
                write_tensors(folder.path / f"{part}.safetensors", own)
        results = {name.replace("/", "_"): value for name, value in final.items()}
        self.summarise(status="finished", **results, **judge(job.config, job.curriculum(), self.history, final))
        write_report(folder)

    def summarise(self, **news: Any) -> Summary:
        position = self.job.position
        self.summary |= {"iterations": position.iterations, "train_steps": position.train_steps}
        self.summary |= {"progress": _progress(self.job), **news}
        self.summary |= {key: value for key, value in self.mirror.identity().items() if value is not None}
        write_json(self.job.folder.path / "summary.json", self.summary)
        return dict(self.summary)


def _least_steps(config: RunConfig) -> int:
    """With fewer left, some stage could not take a single step."""
    return max(config.learner.envs, MAX_ROWS)


def _progress(job: Job) -> float:
    return 1.0 if job.steps_left < _least_steps(job.config) else job.progress()


def _iterate(job: Job, stages: Stages) -> tuple[Job, Record]:
    started, config = time.perf_counter(), job.config
    attempts, kept, steps = train_until_accepted(job, stages)
    assert kept.weights
    solution = stages.solve(replace(job, steps_spent=steps), kept)
    due = (job.iteration + 1) % config.evaluation.every == 0
    metrics = kept.metrics | (stages.evaluate(job, kept.weights, False) if due else {})
    position = Position(job.iteration + 1, job.position.train_steps + steps, solution.curriculum)
    tried = [{"score": x.score, "fault": x.fault, "steps": x.steps, "kept": x is kept} for x in attempts]
    record = make_record(config, position, metrics, solution.row, tried, time.perf_counter() - started)
    checkpoint = job.folder.journal.commit(read_tensors(kept.weights)[0], position, record)
    return Job(job.folder, config, position, checkpoint), record
