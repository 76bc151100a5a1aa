"""The loop that every study runs: ask a source for trials, submit them to a runner, and report their outcomes back."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from rlcore.errors import describe
from rlcore.jobs.studies.plan import Trial
from rlcore.jobs.studies.trial import finished_result
from rlcore.redaction import redact
from rlcore.support.page import cell_text

Outcome = dict[str, Any] | str
"""A trial's result as a dict, or the error message if the trial failed."""


class Source(Protocol):
    """Supplies a study's trials and receives their outcomes. `Listed` and `tuning.Search` are the two sources."""

    def ask(self) -> Trial | None:
        """Return the next trial to run, or None if there are no more."""

    def tell(self, trial: Trial, outcome: Outcome) -> None:
        """Receive the outcome of a trial that `ask` returned."""

    def progress(self) -> tuple[int, int]:
        """Return the number of trials that are done, and the total number."""


class Runner(Protocol):
    """Executes trials in parallel, for example as Prefect tasks on this machine or on a Dask cluster."""

    @property
    def width(self) -> int:
        """The number of trials that can run at the same time."""

    def submit(self, trial: Trial) -> Any:
        """Start a trial, and return a future whose `result()` is the trial's result."""

    def first_done(self, futures: Sequence[Any]) -> Any:
        """Wait until one of these futures has finished, and return that future."""


def drive(source: Source, runner: Runner, say: Callable[[str], None]) -> None:
    """Run all the trials of `source` on `runner`, and pass a line of progress to `say` as each one ends.

    A trial that fails does not stop the others. Its error message becomes its outcome.
    """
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
            news = f"held-out return {cell_text(outcome['mean'])}" if "mean" in outcome else "pruned"
        except Exception as error:
            outcome = redact(describe(error))
            news = f"failed. {outcome}"
        source.tell(trial, outcome)
        say("[{}/{}] {}: {}".format(*source.progress(), trial.folder.name, news))


class Listed:
    """The source for a fixed list of trials, as in a comparison or a sweep. Trials that are already finished are
    skipped.
    """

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
        """The outcome of each trial in the order given, with None for those that have not ended."""
        return list(self._outcomes.values())
