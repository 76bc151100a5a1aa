"""Executes a deployment's flow runs on this machine, one at a time, and carries on through outages of the server.

Prefect's own runner exits after three failed polls, and kills its flow run. Here a flow run needs the server only to
begin, and the states that the server missed are sent when it is back.
"""

import fcntl
import logging
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import State
from prefect.client.schemas.responses import SetStateStatus
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed, Pending, Scheduled

from rlcore.errors import describe
from rlcore.support.folder_lock import try_lock
from rlcore.support.home import home
from rlcore_flows import abandoned, deployments
from rlcore_flows.bookkeeping import SERVER_ERRORS, is_outage
from rlcore_flows.commands.terminal import out, raise_if_stopped
from rlcore_flows.scheduling import run_process
from rlcore_flows.servers.choice import PrefectServer

GRACE_SECONDS = 30
BUSY_TRIES = 5  # a server on SQLite answers 503 while it records a run's last tasks

log = logging.getLogger("rlcore")


@dataclass
class _Run:
    """A flow run that this runner is responsible for, until Prefect has recorded how it ended."""

    id: UUID
    turn: IO
    """The locked file that keeps the schedule's other runs from starting.

    The flow run's process inherits the lock, so that it still holds if the runner is killed.
    """
    process: subprocess.Popen | None = None
    cancelled: bool = False

    def is_going(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def cancel(self) -> None:
        self.cancelled |= self.process is None or self.is_going()
        if self.process and self.is_going():
            self.process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(GRACE_SECONDS)
            self.process.kill()
            self.process.wait()


class Runner:
    """Polls Prefect for the flow runs of one deployment that are due, and executes each in a process of its own.

    A new flow run that falls due while another is still going is cancelled. One that was resumed or retried waits.
    """

    def __init__(self, server: PrefectServer, deployment: RunnerDeployment, deployment_id: UUID) -> None:
        self._server, self._deployment, self._deployment_id = server, deployment, deployment_id
        self._run: _Run | None = None
        self._away = self._removed = False

    def serve(self) -> None:
        """Execute flow runs until Ctrl-C, or until the deployment is removed.

        Ctrl-C cancels the current flow run and pauses the schedule.
        """
        try:
            with suppress(KeyboardInterrupt):
                while self._run or not self._removed:
                    self._poll_if_possible()
                    raise_if_stopped()
                    time.sleep(get_current_settings().runner.poll_frequency)
                out.print(f"'{self._deployment.name}' was removed.")
        finally:
            self._shut_down()

    def _poll_if_possible(self) -> None:
        try:
            self._revive_local_server()
            with get_client(sync_client=True) as client:
                self._poll(client)
        except Exception as error:  # whatever a half-dead server or its proxy answers, the run must go on
            if not self._away:
                log.warning("Prefect is away (%s). A run under way goes on; later ones wait for it.", describe(error))
            self._away = True
        else:
            if self._away:
                out.print(f"Prefect is back, at {self._server.ui_url}")
            self._away = False

    def _revive_local_server(self) -> None:
        if self._server.local:
            before = self._server.ui_url
            self._server.wait()
            if self._server.ui_url != before:
                out.print(f"Prefect's server died, and has moved to {self._server.ui_url}")

    def _poll(self, client: SyncPrefectClient) -> None:
        if self._run:
            self._follow(client, self._run)
        try:
            client.read_deployment(self._deployment_id)
        except ObjectNotFound:
            if self._removed or not self._away:
                self._removed = True
                return
            self._deployment_id, _ = deployments.apply(self._deployment)  # it came back with an empty database
        with self._open_lock("polling") as polling:
            if try_lock(polling, fcntl.LOCK_EX):  # a second command may serve the same schedule
                self._take_due_runs(client)

    def _open_lock(self, role: str) -> IO:
        folder = home() / "schedules"
        folder.mkdir(exist_ok=True)
        return (folder / f"{self._deployment_id}.{role}").open("a")

    def _take_due_runs(self, client: SyncPrefectClient) -> None:
        """Start one of the due flow runs if none is going, and cancel those of the rest that have not run before.

        After an outage, therefore, only the newest of the missed runs is made up for.
        """
        due = client.get_scheduled_flow_runs_for_deployments([self._deployment_id], datetime.now(UTC))
        # One that has work to finish wins, and after it one that was asked for by hand.
        due.sort(key=lambda run: (run.run_count > 0, not run.auto_scheduled, run.next_scheduled_start_time))
        if due and not self._run and (turn := self._take_turn()):
            self._run = _Run(due.pop().id, turn)
            self._start(client, self._run)
        dropped = [run for run in due if not run.run_count]
        for run in dropped:
            client.set_flow_run_state(run.id, Cancelled(message="Another run of this schedule is still going."))
        if dropped:
            out.print(f"Cancelled {', '.join(run.name for run in dropped)}: another run is still going.")

    def _take_turn(self) -> IO | None:
        turn = self._open_lock("running")
        if try_lock(turn, fcntl.LOCK_EX):
            return turn
        turn.close()
        return None

    def _start(self, client: SyncPrefectClient, run: _Run) -> None:
        if client.set_flow_run_state(run.id, Pending()).status == SetStateStatus.ACCEPT:
            arguments = [str(self._deployment.entrypoint), str(run.id), *sys.path]
            # The process inherits this mask, so a Ctrl-C waits until it is ready for one.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                run.process = subprocess.Popen(
                    [sys.executable, "-P", "-m", run_process.__name__, *arguments],
                    pass_fds=[run.turn.fileno()],
                    stdin=subprocess.DEVNULL,
                )
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        else:  # it was cancelled meanwhile, or another machine took it
            self._let_go(run)

    def _follow(self, client: SyncPrefectClient, run: _Run) -> None:
        """Record the end of `run` if its process has ended, or stop the process if the run was cancelled in Prefect."""
        ended = not run.is_going()  # asked first, or the state could be older than the run's last word
        try:
            state = client.read_flow_run(run.id).state
        except ObjectNotFound:
            state = None
        if ended:
            if state:
                _record_end(client, run, state)
            self._let_go(run)
        elif state and (state.is_cancelling() or state.is_cancelled()):
            run.cancel()
            self._follow(client, run)

    def _let_go(self, run: _Run) -> None:
        abandoned.forget_end(run.id)
        with run.turn:
            fcntl.flock(run.turn, fcntl.LOCK_UN)  # closing would leave it to any process that the run forked
        self._run = None

    def _shut_down(self) -> None:
        if self._run:
            self._run.cancel()
        for tries_left in reversed(range(BUSY_TRIES)):
            try:
                return self._settle_and_pause()
            except SERVER_ERRORS as error:
                busy = isinstance(error, httpx.HTTPStatusError) and is_outage(error)
                if not (busy and tries_left):
                    log.warning("The schedule could not be paused (%s). Nothing runs it meanwhile.", describe(error))
                    return

    def _settle_and_pause(self) -> None:
        with get_client(sync_client=True) as client:
            if self._run:
                self._follow(client, self._run)
            if not self._removed:
                client.pause_deployment(self._deployment_id)


def _record_end(client: SyncPrefectClient, run: _Run, known: State) -> None:
    """Give a flow run whose process has ended its final state, unless the state `known` to Prefect is right already."""
    code = run.process.returncode if run.process else run_process.PREFECT_AWAY
    remembered = abandoned.remembered_end(run.id)
    # Prefect's engine reports a crash when its first try at another state fails, or a stop finds it between steps.
    mistaken = known.is_crashed() and (remembered or run.cancelled)
    if known.type not in abandoned.UNFINISHED and not mistaken:
        if known.is_final():
            abandoned.close_task_runs(client, run.id, known)
    elif remembered:
        abandoned.close_run(client, run.id, remembered)
    elif run.cancelled or known.is_cancelling():
        abandoned.close_run(client, run.id, Cancelled(message="It was cancelled. Retrying it resumes it."))
    elif code == run_process.PREFECT_AWAY:
        client.set_flow_run_state(run.id, Scheduled(message="Prefect went away as it began."), force=True)
    else:
        abandoned.close_run(client, run.id, Crashed(message=f"Its process ended with exit code {code}."))
