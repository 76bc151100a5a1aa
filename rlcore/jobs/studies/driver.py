"""The one loop of every study: ask for trials, have them run, and tell how they came out."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from rlcore.errors import describe
from rlcore.jobs.studies.plan import Trial
from rlcore.jobs.studies.trial import finished_result
from rlcore.redaction import redact

Outcome = dict[str, Any] | str
"""A trial's result, or why it has none."""


class Source(Protocol):
    def ask(self) -> Trial | None:
        """None once there are no more."""

    def tell(self, trial: Trial, outcome: Outcome) -> None: ...

    def progress(self) -> tuple[int, int]:
        """Trials done, and in all."""


class Runner(Protocol):
    """Where trials run."""

    @property
    def width(self) -> int:
        """How many at a time."""

    def submit(self, trial: Trial) -> Any:
        """Gives a future."""

    def first_done(self, futures: Sequence[Any]) -> Any: ...


def drive(source: Source, runner: Runner, say: Callable[[str], None]) -> None:
    done, total = source.progress()
    say(f"{total - done} of {total} runs to do.")
    running: dict[Any, Trial] = {}
    while True:
        while len(running) < runner.width and (trial := source.ask()):
            running[runner.submit(trial)] = trial
        if not running:
            return
        future = runner.first_done(list(running))
        trial = running.pop(future)
        try:
            outcome = future.result()
            news = f"held-out return {outcome['mean']:.4g}" if "mean" in outcome else "pruned"
        except Exception as error:
            outcome = redact(describe(error))
            news = f"failed. {outcome}"
        source.tell(trial, outcome)
        say("[{}/{}] {}: {}".format(*source.progress(), trial.folder.name, news))


class Listed:
    """Trials that are all known beforehand."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._outcomes: dict[Any, Outcome | None] = {trial.folder: finished_result(trial) for trial in trials}
        self._waiting = (trial for trial in trials if self._outcomes[trial.folder] is None)

    def ask(self) -> Trial | None:
        return next(self._waiting, None)

    def tell(self, trial: Trial, outcome: Outcome) -> None:
        self._outcomes[trial.folder] = outcome

    def progress(self) -> tuple[int, int]:
        return sum(outcome is not None for outcome in self.outcomes), len(self._outcomes)

    @property
    def outcomes(self) -> list[Any]:
        return list(self._outcomes.values())
