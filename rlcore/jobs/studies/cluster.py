"""Running one trial of a study on a Dask worker that need not see the study's folder.

The run's folder is made here and stays the authority. A worker asks for a copy, trains on that, and sends back what has
changed after every iteration. If it is lost, Dask gives the task to another worker, which asks for a copy in turn.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from rlcore.errors import LostProcess
from rlcore.jobs.studies.plan import Trial
from rlcore.jobs.studies.pruning import Pruned
from rlcore.jobs.studies.trial import (
    Surroundings,
    finished_result,
    prepare_run,
    record_pruning,
    record_result,
    run_tags,
    train_and_test,
)
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import claim_identity
from rlcore.runs.travelling import Changes, travelling_files, visiting
from rlcore.support.child import tell_parent
from rlcore.support.dask_cluster import call_on_this_worker
from rlcore.support.files import write_json
from rlcore.support.parcels import Parcel, pack, unpack
from rlcore.support.process_pool import Stopped, call_isolated, refuse_if_stopped
from rlcore.support.threads import cores
from rlcore.tracking.mirror import Mirror
from rlcore.training.loop import Summary, Watcher, stopped_by

REPLY_SECONDS = 600  # after which a worker takes the command to be gone, and gives up its trial
POLL_SECONDS = 0.5

_preparing = threading.Semaphore(cores())


def run_on_cluster(client: Any, trial: Trial, surroundings: Surroundings) -> dict[str, Any]:
    """Do what `run_trial` does, with the training and the test on a worker of the Dask `client`."""
    if result := finished_result(trial):
        return result
    with _preparing:
        call_isolated(surroundings.key, surroundings.environment, prepare_run, trial)
    folder, tags = RunFolder(trial.folder), surroundings.tags
    watch = trial.pruning.watcher(folder) if trial.pruning else None
    try:
        with folder.writing(), _mirrored(folder, run_tags(trial, tags), watch) as receive:
            result = _converse(client, trial, surroundings.key, folder, receive)
    except Pruned:
        return record_pruning(trial, tags)
    return record_result(trial, result, tags)


@contextmanager
def _mirrored(folder: RunFolder, tags: dict[str, str], watch: Watcher | None) -> Iterator[Callable[[Parcel], None]]:
    """Yield a function that writes a worker's files into `folder`, and keep MLflow and the summary in step with it."""
    claim_identity(folder)
    history = folder.journal.history()
    mirror = Mirror(folder, folder.read_config(trusted=False), history, tags)

    def summarise(**changes: Any) -> Summary:
        summary = folder.read_summary() | mirror.identity() | changes
        write_json(folder.path / "summary.json", summary, is_state=True)
        return summary

    def receive(parcel: Parcel) -> None:
        unpack(parcel, folder.path, durable=True)
        summary, known = summarise(mlflow_behind=True), len(history)
        history.extend(folder.journal.history()[known:])
        if watch and len(history) > known:
            watch(summary, history[-1])

    mirror.open(will_train=folder.read_summary().get("status") != "finished")
    ending: Summary = {}
    try:
        yield receive
    except BaseException as error:
        ending = stopped_by(KeyboardInterrupt() if isinstance(error, Stopped) else error)
        raise
    finally:
        mirror.expect_closing()
        try:
            status = summarise(**ending)["status"]
            mirror.close(status)
        finally:
            summarise()


def _converse(client: Any, trial: Trial, key: str, folder: RunFolder, receive: Callable[[Parcel], None]) -> Any:
    """Have a worker train the trial, answer its messages, and return its result."""
    from distributed import KilledWorker, Queue

    inbox = Queue(client=client)
    replies: list[Any] = []  # a queue for each worker that has begun. Only the last one is listened to.
    remote = replace(trial, pruning=None, code={})  # the worker's copy of the code is checked against the run's record
    future = client.submit(_host, key, version("rlcore"), inbox.name, remote, pure=False)
    try:
        while not future.done():
            refuse_if_stopped(key)
            try:
                sender, parcel = inbox.get(timeout=POLL_SECONDS)
            except TimeoutError:
                continue
            if parcel is None:
                if replies:  # Dask has given that worker up, but it may be alive
                    replies[-1].put(False)
                replies.append(Queue(sender, client=client))
                replies[-1].put(pack(folder.path, travelling_files(folder)))
            elif sender == replies[-1].name:
                receive(parcel)
                replies[-1].put(True)
        return future.result()
    except KilledWorker as error:
        raise LostProcess("Every worker that took this run died.") from error
    finally:
        with suppress(Exception):  # the cluster may be what has failed
            future.cancel()
            if replies:
                replies[-1].put(False)
            for queue in (inbox, *replies):
                queue.close()


def _host(key: str, rlcore_version: str, inbox: str, trial: Trial) -> dict[str, Any]:
    """The Dask task. It trains in a process of its own, and passes that one's messages on to the command."""
    from distributed import Queue

    outbox, replies = Queue(inbox), Queue()

    def ask(parcel: Parcel | None) -> Any:
        outbox.put([replies.name, parcel])
        if not (reply := replies.get(timeout=REPLY_SECONDS)):
            raise Stopped("The command no longer waits for this worker.")
        return reply

    try:
        return call_on_this_worker(key, rlcore_version, _train_copy, ask(None), trial, on_notice=ask)
    finally:
        outbox.close()
        replies.close()


def _train_copy(parcel: Parcel, trial: Trial) -> dict[str, Any]:
    with visiting(parcel) as folder:
        changes = Changes(folder)

        def send_home(*_: Any) -> None:
            tell_parent(changes.take())

        try:
            return train_and_test(replace(trial, folder=folder.path), folder.read_config(), None, send_home)
        finally:
            send_home()
