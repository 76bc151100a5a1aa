"""The training loop. Each iteration trains, scores the policy, updates the curriculum, evaluates and checkpoints."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlcore.config.run_config import Overrides
from rlcore.errors import InputError, describe, keeping_interrupts
from rlcore.evaluation.reports.withdrawal import withdraw_results
from rlcore.runs.code_snapshot import listed, snapshot_running_code
from rlcore.runs.crashes import record_crash, why_it_crashed
from rlcore.runs.folder import RunFolder
from rlcore.runs.hand_over import code_of
from rlcore.runs.identity import claim_identity, result_key, standing_result
from rlcore.runs.journal import Position, Record
from rlcore.runs.labels import Labels
from rlcore.runs.output import require_room
from rlcore.runs.records import Tables, make_record
from rlcore.runs.replay_files import discard_unlisted
from rlcore.support.files import write_json
from rlcore.support.tensor_file import read_tensors, write_tensors
from rlcore.support.threads import limited_threads
from rlcore.tracking.mirror import Mirror
from rlcore.training.attempts import train_until_accepted
from rlcore.training.job import Job
from rlcore.training.opening import least_steps, reopen
from rlcore.training.reports.report import write_report
from rlcore.training.reports.verdict import summarise_outcome
from rlcore.training.selection import keep_candidate
from rlcore.training.stages import Stages

Summary = dict[str, Any]
"""The content of summary.json."""
Watcher = Callable[[Summary, Record | None], None]
"""A callback `watch(summary, record)` that is told of a run's progress. `record` describes the latest iteration."""

log = logging.getLogger("rlcore")


def resume(
    out: str | Path,
    overrides: Overrides = (),
    *,
    stages: Stages | None = None,
    track: bool = True,
    tags: Mapping[str, str] | None = None,
    watch: Watcher | None = None,
    labels: Labels | None = None,
    require_same_code: bool = False,
) -> Summary:
    """Train the run in the folder `out` from its newest checkpoint to its end, and return its summary.

    ```python
    summary = rlcore.resume("runs/pendulum", {"iterations": 40})
    print(summary["target_return"])
    ```

    `overrides` change the run's config, and `stages` replaces the functions that an iteration calls. With
    `track=False`, nothing is logged to MLflow. Otherwise `tags` are set on the MLflow run. `labels` are stored with the
    run. `watch(summary, record)` is called once at the start, with None as the record, and after every iteration. With
    `require_same_code`, the run is refused if its code has changed since it last trained.
    """
    tags = (tags or {}) if track else None
    with _opened(out, overrides, stages or Stages(), tags, labels, require_same_code) as session:
        session.train(watch or (lambda *_: None))
        session.conclude()
    return session.summary


def track_finished(folder: RunFolder) -> None:
    """Log a finished run to MLflow without training or evaluating it. Do nothing if its result is missing or stale."""
    if folder.read_summary().get("status") == "finished" and standing_result(folder, folder.read_config()):
        with _opened(folder.path, (), Stages(), {}):
            pass


@contextmanager
def accounting_for(folder: RunFolder) -> Iterator[None]:
    """Return a context that writes summary.json for a new run that fails or is interrupted before it has one."""
    existed = folder.exists
    try:
        yield
    except BaseException as error:
        if not existed and folder.exists and not folder.read_summary() and not folder.is_busy():
            unbegun = {"target_return": None, "mlflow_run_id": None, "iterations": 0, "train_steps": 0, "progress": 0.0}
            with suppress(OSError):
                write_json(folder.path / "summary.json", stopped_by(error) | unbegun, is_state=True)
        raise


def stopped_by(error: BaseException) -> Summary:
    failed = isinstance(error, Exception)
    return {"status": "failed" if failed else "interrupted", "error": describe(error) if failed else None}


@contextmanager
def _opened(
    out: str | Path,
    overrides: Overrides,
    stages: Stages,
    tags: Mapping[str, str] | None,
    labels: Labels | None = None,
    require_same_code: bool = False,
) -> Iterator["_Session"]:
    """Lock and open a run for training, and record how it stops. If `tags` is None, nothing is logged to MLflow."""
    folder = RunFolder(out)
    with folder.writing(), code_of(folder):
        job = reopen(out, overrides, require_same_code)
        history = folder.journal.history(job.iteration)
        measured = standing_result(folder, job.config)  # before config.yaml is replaced
        has_work = not measured or _progress(job) < 1
        require_room(folder.path, "run")
        if has_work and job.config.evaluation.maps:
            require_room(folder.path / "evaluation", "evaluation")
        claim_identity(folder)
        (labels or Labels()).add_to(folder.path)
        if cause := why_it_crashed(folder):
            record_crash(folder, "training", cause)
        if has_work and _record_code(job):
            measured = {}
        folder.write_config(job.config)
        folder.journal.discard_uncommitted(history)
        mirror = Mirror(folder, job.config, history, tags) if tags is not None else None
        session = _Session(job, history, stages, mirror, measured)
        try:
            session.summarise()
            if mirror:
                mirror.open(will_train=_progress(job) < 1)
            ranks = closing(job.ranks) if job.ranks else nullcontext()
            with limited_threads(job.config.threads), job.simulator, ranks, keeping_interrupts():
                yield session
        except BaseException as error:
            with suppress(OSError, InputError):  # a full disk must not hide the first error
                try:
                    session.record_stop(error)
                finally:
                    session.close()
            raise
        session.close()


class _Session:
    """One process's work on a run, from opening its folder to closing it. It keeps summary.json up to date."""

    def __init__(
        self, job: Job, history: list[Record], stages: Stages, mirror: Mirror | None, measured: Mapping[str, float]
    ) -> None:
        """`measured` has the metrics of an earlier final evaluation that is still valid, and is otherwise empty."""
        self.job, self.history, self.stages, self.mirror = job, history, stages, mirror
        self.tables = Tables(job.folder.path, history)
        earlier = job.folder.read_summary()
        self._result = self._judge(measured) if measured else {}
        self._already_finished = bool(measured) and earlier.get("status") == "finished" and _progress(job) == 1
        self._state: Summary = {"status": "finished" if self._already_finished else "running"}
        self._tracking: Summary = {key: earlier.get(key) for key in ("mlflow_run_id", "mlflow_url")}
        # Assume that MLflow's copy of the run is out of date until the mirror reports otherwise.
        self._tracking["mlflow_behind"] = bool(earlier.get("mlflow_behind") or earlier.get("mlflow_run_id"))

    def train(self, watch: Watcher) -> None:
        """Run iterations until the run's limit of iterations or steps is reached."""
        watch(self.summarise(), None)
        first = self.job.iteration
        while _progress(self.job) < 1:
            self.job, record = _iterate(self.job, self.stages, self.history)
            self._result = {}
            if record["iteration"] == first:
                withdraw_results(self.job.folder)
            self.history.append(record)
            self.tables.append(record)
            watch(self.summarise(), record)

    def conclude(self) -> None:
        """Run the final evaluation, and write the policy's weights, the summary and the report."""
        job, folder = self.job, self.job.folder
        assert job.checkpoint
        if changed := folder.code.change(snapshot_running_code(job.config)).files:
            if self._result:
                log.warning(
                    "%s changed since this run was trained. It is finished, and keeps its result.", listed(changed)
                )
                self._state = {"status": "finished"}
                self.summarise()
                write_report(folder)
                return
            log.warning("%s changed during training. The run records the code that it began with.", listed(changed))
        final = self.stages.evaluate(job, job.checkpoint, True)
        folder.code.add_new_files(job.config)
        arrays, _ = read_tensors(folder.journal.policy() or job.checkpoint)
        for part in ("policy", "critic"):
            if own := {name: array for name, array in arrays.items() if name.startswith(f"{part}.")}:
                write_tensors(folder.path / f"{part}.safetensors", own)
        self._result, self._state = self._judge(final), {"status": "finished"}
        self.summarise()
        write_report(folder)

    def _judge(self, final: Mapping[str, float]) -> Summary:
        config, chosen = self.job.config, self.job.folder.journal.chosen_iteration()
        return (
            {name.replace("/", "_", 1): value for name, value in final.items()}
            | summarise_outcome(config, self.job.curriculum(), self.history, final, self.job.folder)
            | {"policy_iteration": self.job.iteration - 1 if chosen is None else chosen}
            | {"result_key": result_key(self.job.folder, config)}
        )

    def record_stop(self, error: BaseException) -> None:
        """Note that `error` stopped the session. A run that was finished, and has not changed since, stays finished."""
        if not self._already_finished:
            self._state = stopped_by(error)
        # The stop may have come between a commit and its bookkeeping.
        journal = self.job.folder.journal
        checkpoint, position = journal.latest()
        self.job = replace(self.job, position=position, checkpoint=checkpoint)
        if self._result.get("result_key") != result_key(self.job.folder, self.job.config):
            self._result = {}
        self.history.extend(journal.history(position.iterations)[len(self.history) :])
        self.tables = Tables(self.job.folder.path, self.history)

    def close(self) -> None:
        """Close the MLflow run. The summary first says that MLflow is behind, so that it is right even after a kill."""
        if self.mirror:
            self.mirror.expect_closing()
            try:
                self.summarise()
            finally:
                self.mirror.close(self._state["status"])
        self.summary = self.summarise()

    def summarise(self) -> Summary:
        """Write summary.json, and return its content."""
        position = self.job.position
        summary = {**self._state, "target_return": None, **self._tracking}
        summary |= self.mirror.identity() if self.mirror else {}
        summary |= {"iterations": position.iterations, "train_steps": position.train_steps}
        summary |= {"progress": _progress(self.job), **self._result}
        write_json(self.job.folder.path / "summary.json", summary, is_state=True)
        return summary


def _record_code(job: Job) -> bool:
    """Store a snapshot of the user's code if it is new or has changed, and return whether it has changed."""
    folder, now = job.folder, snapshot_running_code(job.config)
    if (changed := folder.code.change(now).files) and job.iteration:
        log.warning(
            "%s changed since this run last trained. It goes on under the new code, and records that. "
            "--require-same-code would refuse, and --saved-code would use the run's own copy.",
            listed(changed),
        )
    if changed or not folder.code.newest():
        folder.code.record(now, job.config.folder, job.iteration, folder.journal.policy())
    return bool(changed)


def _progress(job: Job) -> float:
    return 1.0 if job.steps_left < least_steps(job.config) else job.progress()


def _iterate(job: Job, stages: Stages, history: list[Record]) -> tuple[Job, Record]:
    """Run and commit one iteration. Return the job for the next iteration, and this one's record."""
    started, config = time.perf_counter(), job.config
    attempts, kept, steps = train_until_accepted(job, stages)
    assert kept.weights
    solution = stages.solve(replace(job, steps_spent=steps), kept)
    due = (job.iteration + 1) % config.evaluation.every == 0
    metrics = kept.metrics | solution.metrics | (stages.evaluate(job, kept.weights, False) if due else {})
    position = Position(job.iteration + 1, job.position.train_steps + steps, solution.curriculum)
    tried = [{"score": x.score, "fault": x.fault, "steps": x.steps, "kept": x is kept} for x in attempts]
    record = make_record(config, position, metrics, solution.row, tried, time.perf_counter() - started)
    if solution.draws:
        record["draws"] = [[float(f"{value:.5g}") for value in draw] for draw in solution.draws]
    job.folder.code.add_new_files(config)
    if code := job.folder.code.changed_to():
        record["code"] = code
    keep_candidate(job.folder.journal, history, record, kept.weights)
    learner = job.resident.take(config, kept.weights)
    checkpoint = job.folder.journal.commit(read_tensors(kept.weights)[0], position, record)
    job.resident.keep(learner, config, checkpoint)
    discard_unlisted(job.folder)
    return replace(job, position=position, checkpoint=checkpoint), record
