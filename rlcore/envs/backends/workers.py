"""The backend that divides Gymnasium environments among worker processes, with the same results as one process."""

import mmap
import sys
import tempfile
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.backends.gym_batch import BUILDING, GymBatch
from rlcore.envs.batch import Batch, EnvironmentFault, RawObservation, StepResult
from rlcore.envs.info import joined
from rlcore.envs.make import EnvConfig
from rlcore.envs.spaces import choices, concatenate
from rlcore.errors import RunError
from rlcore.support.child import Child, serve_parent

START_SECONDS = 600
_SHARED = ("observation_space", "action_space", "nominal", "allowed", "max_episode_steps")


def _turn_board(descriptor: int) -> np.ndarray:
    """Return the shared memory in which a worker posts how many turns it has begun, and which environment has one."""
    return np.frombuffer(mmap.mmap(descriptor, 16), np.int64)


class _Worker(Child):
    def __init__(self, envs: slice) -> None:
        self.envs = envs
        with tempfile.TemporaryFile() as board:
            board.truncate(16)
            self._board = _turn_board(board.fileno())
            self._board[1] = BUILDING
            super().__init__(__name__, board.fileno())

    def receive(self, timeout: float) -> Any:
        turns, since = -1, 0.0
        while not self.connection.poll(0.1):
            if self._board[0] != turns:
                turns, since = self._board[0], time.monotonic()
            elif time.monotonic() - since > (START_SECONDS if self._board[1] == BUILDING else timeout):
                self.process.kill()
                raise self._fault(f"The environment hung for {timeout:g} s")
        try:
            reply = self.connection.recv()
        except (EOFError, OSError):
            raise self._fault(f"The environment's worker died (exit code {self.process.wait()})") from None
        if isinstance(reply, EnvironmentFault):
            reply.row += self.envs.start
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _fault(self, what: str) -> EnvironmentFault:
        return EnvironmentFault(what, self.envs.start + max(int(self._board[1]), 0))


class WorkerBatch(Batch):
    """A batch whose environments live in `env.workers` processes, each of which steps its share as a `GymBatch`.

    A worker that hangs or dies raises an `EnvironmentFault` for the environment that it was stepping.
    """

    def __init__(self, config: EnvConfig, parameters: Mapping[str, ParameterConfig], size: int) -> None:
        self.size, self._timeout = size, config.timeout
        shares = np.array_split(np.arange(size), min(config.workers, size))
        self.workers = [_Worker(slice(int(envs[0]), int(envs[-1]) + 1)) for envs in shares]
        try:
            for worker, envs in zip(self.workers, shares, strict=True):
                worker.send("make", config, dict(parameters), len(envs))
            for worker in self.workers:
                vars(self).update(worker.receive(self._timeout))
        except BaseException as error:
            self.close()
            if isinstance(error, EnvironmentFault):
                raise RunError(f"{error.what} while it was being made.") from None
            raise

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        return self._join(self._ask_all("reset", mask, values, seeds))

    def step(self, actions: np.ndarray) -> StepResult:
        return self._outcome(self._ask_all("step", actions))

    def step_altered(self, actions: np.ndarray, policy_actions: np.ndarray) -> StepResult:
        return self._outcome(self._ask_all("step_altered", actions, policy_actions))

    def _outcome(self, parts: list[StepResult]) -> StepResult:
        seen, *columns, infos = zip(*parts, strict=True)
        info = joined([(worker.envs, part) for worker, part in zip(self.workers, infos, strict=True)], self.size)
        return StepResult._make((self._join(seen), *map(np.concatenate, columns), info))

    def halt(self) -> None:
        self._ask_all("halt")

    def get_state(self) -> np.ndarray:
        return np.concatenate(self._ask_all("get_state"))

    def set_state(self, mask: np.ndarray, states: np.ndarray) -> None:
        self._ask_all("set_state", mask, states)

    def go_on(self, mask: np.ndarray) -> bool:
        return all(self._ask_all("go_on", mask))

    def step_seconds(self) -> float | None:
        return self._ask_all("step_seconds")[0]

    def close(self) -> None:
        for worker in self.workers:
            worker.close()

    def _ask_all(self, method: str, *arrays: np.ndarray) -> list[Any]:
        for worker in self.workers:
            worker.send(method, *(array[worker.envs] for array in arrays))
        replies, faults = [], []
        # Read every reply, even after a fault, or it would be taken for the answer to the next request.
        for worker in self.workers:
            try:
                replies.append(worker.receive(self._timeout))
            except EnvironmentFault as fault:
                faults.append(fault)
        if faults:
            raise faults[0]
        return replies

    def _join(self, parts: Any) -> RawObservation:
        observations = concatenate([part.observations for part in parts])
        if all(part.action_mask is None for part in parts):
            return RawObservation(observations)
        mask = np.ones((self.size, choices(self.action_space).sum()), bool)
        for worker, part in zip(self.workers, parts, strict=True):
            mask[worker.envs] = True if part.action_mask is None else part.action_mask
        return RawObservation(observations, mask)


def _serve(board: np.ndarray) -> None:
    batch: GymBatch | None = None

    def announce(index: int) -> None:
        board[:] = board[0] + 1, index

    def answer(method: str, *arguments: Any) -> Any:
        nonlocal batch
        if batch:
            return getattr(batch, method)(*arguments)
        config, parameters, size = arguments
        batch = GymBatch(config, parameters, size, announce)
        return {name: getattr(batch, name) for name in _SHARED}

    serve_parent(answer)
    if batch:
        batch.close()


if __name__ == "__main__":
    _serve(_turn_board(int(sys.argv[2])))
