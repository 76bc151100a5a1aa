"""Stages that run while Prefect's server is still starting, and become task runs once it is up.

Until then their records wait in a file, so that after a kill the run's next flow enters them.
"""

import itertools
import json
import time
import traceback
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rlcore.errors import describe
from rlcore.redaction import redact
from rlcore.runs.folder import RunFolder
from rlcore.support.home import home
from rlcore.training.stages import Attempt, Job, Stages
from rlcore_tasks.retry_policy import RETRY_DELAYS, will_retry

NAMES = {"train": "train-subroutine", "sample": "sample-rollouts", "solve": "solve-spdr", "evaluate": "evaluate"}


def run_name(task: str, job: Job) -> str:
    if task == NAMES["sample"] and job.attempt == 0:
        return f"{task} {job.iteration}, last accepted policy"
    return f"{task} {job.iteration}" + (f", attempt {job.attempt}" if job.attempt > 1 else "")


def _file(folder: RunFolder) -> Path:
    return home() / "unrecorded" / f"tasks-{uuid.uuid5(uuid.NAMESPACE_OID, folder.manifest['id'])}.jsonl"


def _noted(task: str, stage: Callable[..., Any]) -> Callable[..., Any]:
    def call(job: Job, *arguments: Any) -> Any:
        record = {"id": str(uuid.uuid4()), "task": task, "name": run_name(task, job), "start": time.time()}
        tries, crashes = 0, []
        state: dict[str, Any] = {"type": "COMPLETED"}
        try:
            for tries in itertools.count(1):
                try:
                    result = stage(job, *arguments)
                    break
                except Exception as error:
                    if not will_retry(run_name(task, job), error, tries):
                        raise
                    crashes.append(redact("".join(traceback.format_exception(error))))
                    time.sleep(RETRY_DELAYS[tries - 1])
            if isinstance(result, Attempt) and result.fault and job.attempt:
                state |= {"name": "PoorAttempt", "message": result.fault}
            return result
        except BaseException as error:
            state = {
                "type": "FAILED" if isinstance(error, Exception) else "CRASHED",
                "message": redact(describe(error)),
            }
            raise
        finally:
            _file(job.folder).parent.mkdir(exist_ok=True)
            with _file(job.folder).open("a") as file:
                file.write(
                    "\n" + json.dumps(record | {"end": time.time(), "state": state, "tries": tries, "crashes": crashes})
                )

    return call


EARLY_STAGES = Stages(**{field: _noted(task, getattr(Stages, field)) for field, task in NAMES.items()})


def enter_early_stages(folder: RunFolder) -> list[str]:
    """As task runs of the current flow run, with their true times. Gives their ids."""
    from prefect.client.schemas.objects import State, TaskRun
    from prefect.context import FlowRunContext
    from prefect.logging.loggers import task_run_logger
    from prefect.utilities.engine import emit_task_run_state_change_event

    ids, context = [], FlowRunContext.get()
    assert context and context.flow_run
    for line in _file(folder).read_text().splitlines() if _file(folder).exists() else ():
        try:
            record = json.loads(line)
        except ValueError:  # cut off by a kill
            continue
        start, end = (datetime.fromtimestamp(record[key], UTC) for key in ("start", "end"))
        times: dict[str, Any] = {"expected_start_time": start, "start_time": start, "end_time": end}
        names = {"id": record["id"], "name": record["name"], "task_key": record["task"], "dynamic_key": record["id"]}
        task_run = TaskRun(
            **names, **times, total_run_time=end - start, run_count=record["tries"], flow_run_run_count=1
        )
        emit_task_run_state_change_event(task_run, None, State(**record["state"], timestamp=end))
        logger = task_run_logger(task_run, flow_run_id=str(context.flow_run.id))
        for number, crash in enumerate(record.get("crashes", ()), 1):
            logger.warning("Retry %d/%d, after this:\n%s", number, len(RETRY_DELAYS), crash)
        if message := record["state"].get("message"):
            logger.warning("%s: %s", record["name"], message)
        ids.append(record["id"])
    return ids


def forget_early_stages(folder: RunFolder) -> None:
    _file(folder).unlink(missing_ok=True)
